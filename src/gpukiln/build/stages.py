"""One cell through the flow: provision, wheel, audit, conda, audit."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from gpukiln.audit import Expectation, audit
from gpukiln.build import artifact_records, compile_counts, diagnose, packed_tests
from gpukiln.build.cache.store import Store, Stored
from gpukiln.build.cell_log import CellLog
from gpukiln.build.conda import availability, borrowed_libraries, conda_build, recipe, unbundling
from gpukiln.build.container import frontend
from gpukiln.build.container.cell_container import CellContainer
from gpukiln.build.core_metadata import Metadata
from gpukiln.build.costs import longest_first, record
from gpukiln.build.downloads import refusals
from gpukiln.build.jobs import Job, with_members
from gpukiln.build.linked_libraries import LinkedLibraries
from gpukiln.build.packed_tests import PackedTests
from gpukiln.build.rejected import RejectedError
from gpukiln.build.run_resources import RunResources
from gpukiln.build.wheel import cibuildwheel, labelling, outside_libraries, repair
from gpukiln.core.errors import CommandError, KilnError, UnavailableError, writing_to
from gpukiln.core.wheel_layout import without_label
from gpukiln.dist.index import metadata
from gpukiln.guest import container_paths
from gpukiln.model import Format
from gpukiln.model.manifest import Audit
from gpukiln.toolchain import conda_gaps
from gpukiln.toolchain.requirements import compiles_for_conda

_MOST_FINDINGS_SHOWN = 5


class CellBuild:
    """Makes a cell's artifacts and puts them in the store. `counts` tells what the compilers did, even on failure."""

    def __init__(self, job: Job, resources: RunResources, store: Store, log: CellLog) -> None:
        self.job = job
        self.cell = job.cell
        self.counts: Counter[str] = Counter()
        self.costs: dict[str, record.Cost] = {}
        self.differences: list[str] = []  # under --verify, what came out otherwise than the cache had it
        self.conda_gap: UnavailableError | None = None  # why a cell that has its wheel has no conda package
        self._verify = resources.stager.verify
        self._wheel: Stored | None = None
        self._compiling_in: CellContainer | None = None  # it stays set if that fails
        self._resources = resources
        self._store = store
        self._log = log
        self._epoch = resources.planner.matrix.source_date_epoch
        self._left_out_of_sdist: frozenset[str] = frozenset()

    def artifacts(self, on_compiled: Callable[[], None]) -> list[Stored]:
        """The job's artifacts, from the store or newly built. `on_compiled` hears when its objects are in the cache."""
        for job in with_members([self.job]):
            self._check_environments(job, "wheel")
        artifacts = []
        if "wheel" in self.job.formats:
            artifacts.append(self._get_wheel(on_compiled))
        if "conda" in self.job.formats:
            try:
                self._check_environments(self.job, "conda")
                artifacts.append(self._get_conda_package(on_compiled))
            except UnavailableError as gap:
                if not artifacts:
                    raise
                self.conda_gap = gap
        return artifacts

    def wheel(self, on_compiled: Callable[[], None]) -> Stored:
        """Build the wheel, audit it and store it."""
        with self._stage("provision"):
            container = self._provision("wheel")
            self._start_tools(container)
        with frontend.listening(self.cell, container.folder), self._naming_refusals(container):
            with self._stage("sdist"):
                tests = self._unpack_sources(container)
            with self._stage("wheel"):
                server = self._resources.tools.cibuildwheel(container.engine)
                run_build = partial(cibuildwheel.build, self.job, container, server, self._log.path)
                raw_wheel = self._compile(container, run_build)
                refusals.check_wheel(raw_wheel)
        on_compiled()
        with self._stage("repair"):
            wheel = self._repair(raw_wheel, container)
        with self._stage("audit"):
            report = self._audit(wheel.path, container)
            if self.cell.label:
                wheel = labelling.label(wheel, self.cell, report, self._epoch)
                report = self._audit(wheel.path, container)

        artifact = artifact_records.of_wheel(self.job, wheel, report, tests, container)
        sources = {artifact.path: wheel.path}
        if artifact.suite:
            sources[artifact.suite] = tests.file
        return self._store.put(artifact, sources)

    def conda(self, wheel: Stored) -> Stored:
        """Build the conda package that goes with the wheel, audit it and store it."""
        wheel_metadata = Metadata(metadata.read(wheel.artifact_file).decode())
        planner, reporter = self._resources.planner, self._resources.reporter
        borrowed_libraries.check(self.job, wheel.artifact_file, wheel_metadata, planner.settings, reporter)
        availability.check(self.job, wheel_metadata, planner, reporter)
        with ExitStack() as around_the_stage, self._stage("conda"):
            container = self._provision("conda")
            around_the_stage.enter_context(self._naming_refusals(container))
            self._write_recipe(wheel, wheel_metadata, container)
            if compiles_for_conda(self.cell):
                self._compile_conda_package(container)
            else:
                self._repack_wheel(wheel, container)
            package = conda_build.collect(container.folder, self._epoch)
        with self._stage("audit"):
            report = self._audit(package, container)

        artifact = artifact_records.of_conda_package(self.job, package, report, wheel.artifact, container)
        sources = {artifact.path: package}
        if artifact.suite:
            sources[artifact.suite] = wheel.file(artifact.suite)
        return self._store.put(artifact, sources)

    def _check_environments(self, job: Job, purpose: Format) -> None:
        conda_gaps.check_environments(job.env_requests[purpose].values(), self._resources.planner.lock.gaps)

    def _get_wheel(self, on_compiled: Callable[[], None]) -> Stored:
        if not self._wheel:
            self._wheel = self._get("wheel", lambda: self.wheel(on_compiled))
            on_compiled()
        return self._wheel

    def _get_conda_package(self, on_compiled: Callable[[], None]) -> Stored:
        return self._get("conda", lambda: self.conda(self._get_wheel(on_compiled)))

    def _get(self, purpose: Format, make: Callable[[], Stored]) -> Stored:
        """The stored artifact, or else a new one. Under --verify it is made in any case, and the two are compared."""
        stored = self._store.get(self.job.fingerprints[purpose])
        if stored and not self._verify:
            return stored
        made = make()
        if stored and stored.artifact.sha256 != made.artifact.sha256:
            self.differences.append(made.artifact.file_name)
        return made

    def _provision(self, purpose: Format) -> CellContainer:
        member_wheels = []
        for member in self.job.members:
            stored = self._store.get(member.fingerprints["wheel"])
            if not stored:
                names = ", ".join(job.cell.id for job in self.job.members)
                raise KilnError(f"it is built against {names}, which did not build", "mend that first")
            member_wheels.append(stored.artifact_file)
        return self._resources.containers.make(self.job, purpose, member_wheels, log=self._log.path)

    def _start_tools(self, container: CellContainer) -> None:
        """Start loading the tools that the job will need. Until the first sdist is made, the other cores are idle."""
        tools = self._resources.tools
        tools.cibuildwheel(container.engine).start()
        if "conda" in self.job.formats and not compiles_for_conda(self.cell):
            with suppress(KilnError):  # the wheel can do without; the conda stage reports it
                tools.conda_containers.warm(self._resources.containers.make(self.job, "conda"))

    def _unpack_sources(self, container: CellContainer) -> PackedTests:
        """Put the tree to build in the container, and pack the package's tests."""
        staged = self._resources.stager.stage(self.job, container, container.project, self._log.path)
        self._left_out_of_sdist = staged.left_out
        suite = container.folder.with_name("suite.tar.gz")
        return packed_tests.pack(self.cell.package, staged.sources, suite, self._epoch)

    def _repair(self, raw_wheel: Path, container: CellContainer) -> repair.Repaired:
        static_nccl = self._resources.static_nccl.for_cell(self.cell)
        return repair.repair(
            raw_wheel,
            job=self.job,
            toolchain=container.toolchain,
            static_nccl=static_nccl.pin if static_nccl else None,
            matrix=self._resources.planner.matrix,
            settings=self._resources.planner.settings,
            log=self._log.path,
        )

    def _write_recipe(self, wheel: Stored, wheel_metadata: Metadata, container: CellContainer) -> None:
        min_driver = wheel.artifact.audit.min_driver
        recipe_files = recipe.render(self.job, wheel_metadata, min_driver, self._resources.planner, container.toolchain)
        conda_build.write_recipe(recipe_files, container.folder)

    def _compile_conda_package(self, container: CellContainer) -> None:
        self._resources.stager.stage(self.job, container, container.project, self._log.path)
        self._compile(container, partial(conda_build.compile_from_source, container, self._log.path))

    def _repack_wheel(self, wheel: Stored, container: CellContainer) -> None:
        copy = container.folder / "wheelhouse" / without_label(wheel.artifact_file.name)
        env = self._resources.planner.settings.host_env()
        unbundling.copy_unbundled(wheel.artifact_file, wheel.artifact.components, copy, container.toolchain, env)
        with self._resources.tools.conda_containers.take(container) as conda_container:
            conda_container.build(container.folder, self._log.path)

    def _audit(self, path: Path, container: CellContainer) -> Audit:
        """Audit an artifact against what the cell promises. An error among the findings fails the cell."""
        expectation = Expectation(
            targets=self.cell.targets if self.cell.package.kernels == "compiled" else None,
            kernels=self.cell.package.kernels,
            nccl=self.cell.nccl,
            cuda_major=self.cell.cuda_major,
            waivers=self.cell.package.waivers,
            host_libraries=outside_libraries.left_to_others(self.cell, container.toolchain),
            max_size=self.cell.package.max_size,
            linked_against=LinkedLibraries(container.toolchain).read,
            release=self.cell.release,
        )
        report = audit(path, expectation)
        for finding in report.findings:
            self._log.note(f"{finding.severity}: {finding.rule}: {finding.message}")

        errors = [finding for finding in report.findings if finding.severity == "error"]
        if errors:
            shown = errors[:_MOST_FINDINGS_SHOWN]
            message = "\n".join(f"{error.rule}: {error.message}" for error in shown)
            distinct_fixes = dict.fromkeys(error.fix for error in shown)
            raise RejectedError(message, "; ".join(distinct_fixes), path)
        return report

    def _naming_refusals(self, container: CellContainer) -> AbstractContextManager[None]:
        def warn(text: str) -> None:
            self._log.note(text)
            self._resources.reporter.warn(f"{self.cell.id}: {text}")

        return refusals.explained(self.cell.package, container, self._log.path, warn)

    def _compile(self, container: CellContainer, run_build: Callable[[], Path]) -> Path:
        """Run a build as planned from earlier costs, and count what the compilers did. Objects outlast a failure."""
        objects, limits = container.writable[container_paths.OBJECTS], self._resources.limits
        self._store.shared.pull_folder(self.job.objects)
        known_costs = record.read(objects)
        record.write_forecast(known_costs, limits.memory, container.folder)
        self._compiling_in = container
        with self._store.shared.pushing_folder(self.job.objects):
            try:
                if longest_first.is_worthwhile(known_costs, limits.compilers) and not self._verify:
                    made = longest_first.build(container, run_build, known_costs, self._log.path)
                else:
                    made = run_build()
            finally:
                self.costs |= record.of_build(container.folder)
                record.add(objects, self.costs)
        self._compiling_in = None

        counts = compile_counts.count(container.folder)
        self._log.note(*compile_counts.calls(container.folder))
        self._log.note(f"{counts['device_compiles']} device compiles, {counts['device_hits']} replayed")
        self.counts += counts
        self.differences += compile_counts.differences(container.folder)
        return made

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        """Log and time a stage. If a program fails in it, raise the first real error in that program's output."""
        home = self._resources.planner.settings.home
        with self._log.stage(name), writing_to(home):
            try:
                yield
            except CommandError as error:
                raise diagnose.explain(error, self.cell, self._left_out_of_sdist, home, self._compiling_in) from None

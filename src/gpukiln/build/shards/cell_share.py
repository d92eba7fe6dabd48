"""One cell in a shard: its surveys, and then its part of their calls."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpukiln.build import compile_counts, diagnose, surveys
from gpukiln.build.cache.store import Store
from gpukiln.build.cell_log import CellLog
from gpukiln.build.container import frontend
from gpukiln.build.container.cell_container import CellContainer
from gpukiln.build.costs import record
from gpukiln.build.downloads import refusals
from gpukiln.build.jobs import Job
from gpukiln.build.run_resources import RunResources
from gpukiln.build.shards import objects
from gpukiln.build.shards.dealing import Work
from gpukiln.build.wheel import cibuildwheel
from gpukiln.core.errors import CommandError, UnavailableError, writing_to
from gpukiln.guest import container_paths
from gpukiln.model import Format
from gpukiln.toolchain import conda_gaps
from gpukiln.toolchain.requirements import compiles_for_conda


@dataclass(frozen=True)
class _Surveyed:
    container: CellContainer
    calls: Collection[surveys.Call]


class CellShare:
    def __init__(self, job: Job, resources: RunResources, store: Store, out: Path) -> None:
        self.job = job
        self.log = CellLog(job, out, resources.reporter)
        self.sources: list[str] = []  # those of this shard
        self.counts: Counter[str] = Counter()
        self.hollow_wheel: Path | None = None  # it has the headers that other members are built against
        self._resources = resources
        self._store = store
        self._out = out
        self._costs: record.Costs = {}
        self._surveyed: list[_Surveyed] = []

    def survey(self, others: Mapping[str, "CellShare"], *, replays: bool) -> None:
        """Find the cell's calls. `others` has the members that it is built against, which have been surveyed."""
        member_wheels = [self._wheel_of(others[member.cell.id]) for member in self.job.members]
        self._store.shared.pull_folder(self.job.objects)
        self.hollow_wheel = self._survey("wheel", member_wheels, replays)
        if "conda" in self.job.formats and compiles_for_conda(self.job.cell):
            try:
                self._survey("conda", member_wheels, replays)
            except UnavailableError as gap:
                self.log.note(f"no conda package: {gap.message}")

    def calls(self) -> Iterator[tuple[Work, float]]:
        for surveyed in self._surveyed:
            for call in surveyed.calls:
                yield (self.job.objects, call.source), call.seconds(self._costs)

    def compile(self, share: Collection[Work]) -> None:
        """Make the calls that are in `share`. Their recordings go to the shard's folder, even after a failure."""
        for surveyed in self._surveyed:
            container = surveyed.container
            ours = [call for call in surveyed.calls if (self.job.objects, call.source) in share]
            self.sources += [call.source for call in ours if call.source not in self.sources]
            try:
                with self._stage("compile", container), self._store.shared.pushing_folder(self.job.objects):
                    if ours:
                        surveys.catch_up(container, surveys.longest_first(ours, self._costs), self.log.path)
            finally:
                self.counts += compile_counts.count(container.folder)
                self.log.note(*compile_counts.calls(container.folder))
                objects.export(self.job, container, self._out)

    def _survey(self, purpose: Format, member_wheels: list[Path], replays: bool) -> Path | None:
        resources = self._resources
        conda_gaps.check_environments(self.job.env_requests[purpose].values(), resources.planner.lock.gaps)
        with self._stage("provision", None):
            container = resources.containers.make(self.job, purpose, member_wheels, log=self.log.path)
            server = resources.tools.cibuildwheel(container.engine)
            server.start()
        self._costs = record.read(container.writable[container_paths.OBJECTS])
        record.write_forecast(self._costs, resources.limits.memory, container.folder)

        refused = refusals.explained(self.job.cell.package, container, self.log.path, self.log.note)
        with frontend.listening(self.job.cell, container.folder), refused, self._stage("survey", container):
            resources.stager.stage(self.job, container, container.project, self.log.path)
            run_build = partial(cibuildwheel.build, self.job, container, server, self.log.path)
            survey = surveys.take(container, run_build, replays=replays)
        if not survey.result:
            self.log.note(
                "the build has stopped, as it may with hollow objects. Any later source is left to the last job"
            )
        self._surveyed.append(_Surveyed(container, survey.calls))
        return survey.result

    def _wheel_of(self, member: "CellShare") -> Path:
        if stored := self._store.get(member.job.fingerprints["wheel"]):
            return stored.artifact_file
        if member.hollow_wheel:
            return member.hollow_wheel
        raise UnavailableError(f"it is built against {member.job.cell.id}, so it is left to the last job")

    @contextmanager
    def _stage(self, name: str, container: CellContainer | None) -> Iterator[None]:
        home = self._resources.planner.settings.home
        with self.log.stage(name), writing_to(home):
            try:
                yield
            except CommandError as error:
                raise diagnose.explain(error, self.job.cell, (), home, container) from None

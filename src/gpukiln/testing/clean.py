"""Clean environments: a venv for a wheel, a conda prefix for a conda package. Online, or from a bundle."""

import errno
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpukiln.core import certificates, files, holds, process
from gpukiln.core.errors import KilnError, NetworkError, UnavailableError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.core.wheel_layout import without_label
from gpukiln.dist import index, siblings
from gpukiln.model import facts, manifest, torch_builds
from gpukiln.model.machine import driver_meets
from gpukiln.model.manifest import Artifact
from gpukiln.testing import emulated, installed_files, low_disk, lowest, overwriting, pip_check
from gpukiln.testing.bundle import Bundle
from gpukiln.testing.environment import Environment
from gpukiln.testing.work_items import WorkItem
from gpukiln.toolchain import conda_gaps, conda_packages, emulation, envs, uv_runner
from gpukiln.toolchain.pins import CondaPin

Arguments = Sequence[str | Path]

_ERROR_LINES = 8  # the end of uv's output that an error shows


@dataclass(frozen=True)
class CleanInstaller:
    settings: Settings
    reporter: Reporter
    offline: Bundle | None = None
    deletes_archives: bool = False  # for a home that no other command uses
    _installing: threading.Lock = field(default_factory=threading.Lock, init=False)

    def install(self, job: WorkItem, prefix: Path, log: Path, driver: str | None) -> Environment:
        environment = Environment(prefix, job.python)
        if job.artifact.format == "wheel":
            self._install_wheel(job, environment, log)
        else:
            self._install_conda(job, prefix, log, driver)
        if not job.is_foreign:
            return environment
        emulator = self._emulation(job).emulator()
        if job.artifact.format == "conda":
            emulation.take_over_python(prefix, prefix, emulator)
        elif self._cpu_torch(job):
            environment = replace(environment, remark="beside PyTorch's CPU build")
        return replace(environment, ldd=emulator.ldd)

    def driver_stub(self, job: WorkItem) -> Path | None:
        if self.offline:
            return None
        artifact = job.artifact
        platform = facts.host_platform()
        specs = [f"cuda-driver-dev_{platform.conda_subdir}", f"cuda-version {artifact.cuda}.*"]
        prefix = envs.host_env(f"driver-stub-{artifact.cuda}", specs, self.settings, self.reporter)
        stub = prefix / "targets" / platform.conda_target / "lib/stubs/libcuda.so"
        return self._emulation(job).driver_stub(stub) if job.is_foreign else stub

    def fetch(self, job: WorkItem, bundle: Bundle, scratch: Path) -> None:
        """Put all that `install` would download for `job` into `bundle`."""
        if job.artifact.format == "conda":
            pins = self._solve(job, driver=None)
            bundle.add(job.key, pins, self.settings, self.reporter)
            return
        python_pins = conda_packages.solve(envs.python_specs(job.python), self.settings, platform=job.target)
        wheels = self._fetch_wheels(job, scratch)
        bundle.add(job.key, python_pins, self.settings, self.reporter, wheels=wheels)

    def _fetch_wheels(self, job: WorkItem, scratch: Path) -> list[Path]:
        """A wheel of each dependency but the members themselves. uv chooses them, and pip downloads or builds them."""
        venv = Environment(scratch / "venv", job.python)
        log = scratch / "fetch.log"
        self._uv(["venv", "--seed", "--python", self._base_python(job), venv.prefix], scratch, log)

        pinned = scratch / "pinned.txt"
        resolve: list[str | Path] = ["pip", "compile", "-", "--python", venv.python]
        resolve += ["--emit-index-url", "--emit-find-links", "--quiet", "-o", pinned]
        resolve += [f"--no-emit-package={member.name}" for member in job.members]
        self._uv(resolve, scratch, log, self._wheel_lines(job, venv, log))

        folder = scratch / "wheels"
        env = certificates.client_env(self.settings, "PIP_")
        env["PIP_CACHE_DIR"] = str(holds.hold(self.settings.home / "pip", self.settings.home))
        command: Arguments = [venv.python, "-m", "pip", "wheel", "--no-deps", "-r", pinned, "--wheel-dir", folder]
        process.run(command, env=env, log=log)
        return sorted(folder.glob("*.whl"))

    def _install_wheel(self, job: WorkItem, venv: Environment, log: Path) -> None:
        scratch = venv.prefix.parent
        self._uv(["venv", "--python", self._base_python(job), venv.prefix], scratch, log)
        install: list[str | Path] = ["pip", "install", "--python", venv.python, "--link-mode", "hardlink"]
        install += [*self._offline_options(), "-r", "-"]
        lines = self._wheel_lines(job, venv, log, self._cpu_torch(job))
        with self._installing:  # side by side, each uv would fetch and keep a PyTorch of its own
            self._uv(install, scratch, log, lines)
        members = [member.name for member in job.members]
        check: Arguments = ["pip", "check", "--python", venv.python]
        checked = uv_runner.attempt(check, (), self.settings, env=self._uv_env(), cwd=scratch, log=log)
        if checked.returncode and not pip_check.is_harmless(checked.output, members):
            raise self._uv_error(checked.output.strip())
        overwriting.refuse(venv.site, members)

    def _wheel_lines(self, job: WorkItem, venv: Environment, log: Path, cpu_torch: str | None = None) -> list[str]:
        """The requirements for uv: the members by file, so that no index can outbid them, and what the tests need."""
        exact = [f"{member.name} @ {_as_plain_wheel(job, member, log.parent).as_uri()}" for member in job.members]
        others = [str(requirement) for requirement in job.test_requirements]
        torch = _torch_for(job)
        if cpu_torch:
            others.append(cpu_torch)
        elif torch and torch.build.on_pypi:
            others.append(torch.requirement)
        elif torch:
            exact.append(torch.requirement)
        if job.lowest:
            others += self._lowest_pins(job, exact, others, venv, log)
        return [*exact, *others]

    def _emulation(self, job: WorkItem) -> emulated.Emulation:
        return emulated.Emulation(job.target, self.settings, self.reporter)

    def _cpu_torch(self, job: WorkItem) -> str | None:
        """The PyTorch for an emulated run, if PyPI has no CUDA build for it, and its CPU build will do."""
        torch = _torch_for(job) if job.is_foreign else None
        if not torch or torch.build.on_pypi:
            return None
        return emulated.cpu_torch(job, siblings.needed_by(job.members, job.needs))

    def _lowest_pins(
        self, job: WorkItem, exact: Sequence[str], others: Sequence[str], venv: Environment, log: Path
    ) -> list[str]:
        """Pin the artifact's dependencies to their oldest releases that go together, and that have a wheel."""
        scratch = venv.prefix.parent
        bounded = lowest.bounded(job.requirements(), [member.name for member in job.members])
        compiled = scratch / "lowest.txt"
        resolve: list[str | Path] = ["pip", "compile", "-", "--python", venv.python, "--quiet", "-o", compiled]
        resolve += ["--resolution=lowest-direct", *(f"--only-binary={each.name}" for each in bounded)]
        resolve += self._offline_options()
        self._uv(resolve, scratch, log, [*map(str, bounded), *exact, lowest.indirectly(others, scratch / "tests")])
        return lowest.pins(compiled.read_text(encoding="utf-8"), bounded)

    def _offline_options(self) -> list[str]:
        if not self.offline:
            return []
        return ["--offline", "--no-index", "--find-links", self.offline.wheels.as_uri()]

    def _install_conda(self, job: WorkItem, prefix: Path, log: Path, driver: str | None) -> None:
        pins = self.offline.pins(job.key) if self.offline else self._solve(job, driver)
        pins += tuple(_pin_of(job.dist, member) for member in job.members)
        with log.open("a", encoding="utf-8") as file:
            for pin in pins:
                file.write(f" + {pin.file}\n")
        install = low_disk.install_conda if self.deletes_archives else conda_packages.install
        install(pins, prefix, self.settings, self.reporter)

    def _base_python(self, job: WorkItem) -> Path:
        """The interpreter from which the job's venv is made."""
        if job.is_foreign:
            return self._emulation(job).python_env(job.python) / "bin" / "python"
        if not self.offline:
            return envs.python_env(job.python, self.settings, self.reporter) / "bin" / "python"
        pins = self.offline.pins(job.key)

        def make(scratch: Path, final: Path) -> None:
            conda_packages.install(pins, scratch, self.settings, self.reporter, target=final)

        content = [[pin.sha256 for pin in pins], self.settings.home]
        prefix = envs.ensure(f"host-python-{job.python}", content, make, self.settings, self.reporter)
        return prefix / "bin" / "python"

    def _uv(self, arguments: Arguments, cwd: Path, log: Path, lines: Sequence[str] = ()) -> None:
        """Run uv, with `lines` as its input."""
        result = uv_runner.attempt(arguments, lines, self.settings, env=self._uv_env(), cwd=cwd, log=log)
        if "No space left" in result.output:
            raise OSError(errno.ENOSPC, "No space left", str(self.settings.home))
        if result.returncode:
            raise self._uv_error(result.output.strip())

    def _uv_env(self) -> dict[str, str]:
        """uv's variables. Offline, none of them and no file of settings may name a source of packages."""
        env = uv_runner.uv_env(self.settings)
        if not self.offline:
            return env
        offline_env = {"UV_NO_CONFIG": "1"}
        for name, value in env.items():
            if "INDEX" not in name and "FIND_LINKS" not in name:
                offline_env.setdefault(name, value)
        return offline_env

    def _uv_error(self, output: str) -> KilnError:
        if certificates.is_distrust(output):
            fix = certificates.remedy(self.settings.environ)
            return NetworkError(f"the index's certificate is not trusted:\n{output}", fix)
        if "error sending request" in output:
            return NetworkError(f"the index cannot be reached:\n{output}")
        lines = [line for line in output.splitlines() if not line.startswith("Using ")]
        message = "\n".join(["the dependencies cannot be installed:", *lines[-_ERROR_LINES:]])
        if self.offline:
            return KilnError(message, "run gpukiln test --fetch again")
        return KilnError(message, "check the requirements, and pip's or uv's index")

    def _solve(self, job: WorkItem, driver: str | None) -> tuple[CondaPin, ...]:
        """The conda packages that the job needs, all but the members themselves."""
        channel = _indexed_channel(job.dist)
        members = {member.name for member in job.members}
        for_tests = [wanted for wanted in job.test_requirements if canonicalize_name(wanted.name) not in members]
        beside = [*envs.python_specs(job.python), *_conda_specs(job, for_tests)]
        specs = [*map(_exact_spec, job.members), *beside]
        channels = (str(channel), conda_packages.CHANNEL)
        (outcome,) = conda_packages.try_each(
            [specs], self.settings, channels=channels, cuda=self._solver_cuda(job, driver), platform=job.target
        )
        if isinstance(outcome, conda_packages.Conflict):
            if job.target.is_cross_built and conda_gaps.lacks_cuda(job.artifact.as_cell(), self.settings):
                self._check_partial_channel(job, beside)
            self._check_pytorch_exists(job, channels)
            raise outcome.error()
        return tuple(pin for pin in outcome if pin.name not in members)

    def _check_partial_channel(self, job: WorkItem, beside: Sequence[str]) -> None:
        """Raise UnavailableError, naming the gap, if a mirror of part of the platform lacks what the job needs."""
        members = {member.name for member in job.members}
        problem = [*beside, *(spec for spec in _conda_depends(job) if spec.split()[0] not in members)]
        (outcome,) = conda_packages.try_each([problem], self.settings, cuda=conda_gaps.NEWEST_CUDA, platform=job.target)
        if isinstance(outcome, conda_packages.Conflict):
            lacking = " with ".join(outcome.specs)
            raise UnavailableError(f"the conda channel has only part of {job.target.conda_subdir}, and lacks {lacking}")

    def _check_pytorch_exists(self, job: WorkItem, channels: Sequence[str]) -> None:
        """Raise UnavailableError if the job needs a CUDA build of PyTorch, and there is none for its Python."""
        on_torch = [spec for spec in _conda_depends(job) if spec.startswith("pytorch ")]
        if not on_torch:
            return
        major = facts.major_of(job.artifact.cuda)
        problem = [*on_torch, *envs.python_specs(job.python), f"cuda-version {major}.*"]
        (outcome,) = conda_packages.try_each(
            [problem], self.settings, channels=channels, cuda=conda_gaps.NEWEST_CUDA, platform=job.target
        )
        if isinstance(outcome, conda_packages.Conflict):
            raise UnavailableError(
                conda_gaps.reason(outcome, job.target), "test it on a Python for which the channel has that"
            )

    def _solver_cuda(self, job: WorkItem, driver: str | None) -> str | None:
        """The __cuda to solve for. Only for GPU tests does the real driver bound the solve."""
        if driver:
            return _cuda_of(driver)
        return self.settings.environ.get("CONDA_OVERRIDE_CUDA") or job.artifact.cuda


def _torch_for(job: WorkItem) -> torch_builds.Choice | None:
    needed = siblings.needed_by(job.members, job.needs)
    return torch_builds.choose(needed, job.artifact.cuda, oldest=job.lowest, platform=job.artifact.platform)


def _indexed_channel(dist: Path) -> Path:
    """The dist's conda channel. Its indexes are written if they are missing."""
    channel = dist / "conda"
    if not (channel / "noarch" / "repodata.json").is_file():
        with manifest.editing(dist) as listed:
            index.write(dist, listed)
    return channel


def _as_plain_wheel(job: WorkItem, member: Artifact, scratch: Path) -> Path:
    """The member's file. A wheel variant gets a plain name, as uv would refuse it on a machine that it is not for."""
    file = job.dist / member.path
    if not member.wheel_variant:
        return file
    copy = scratch / "variants" / without_label(file.name)
    files.copy(file, copy)
    return copy


def _conda_depends(job: WorkItem) -> list[str]:
    return [spec for member in job.members for spec in installed_files.conda_depends(job.dist / member.path)]


def _exact_spec(member: Artifact) -> str:
    """A conda spec that only this package matches."""
    name, version, build = PurePosixPath(member.path).stem.rsplit("-", 2)
    return f"{name} =={version} {build}"


def _pin_of(dist: Path, member: Artifact) -> CondaPin:
    subdir = (dist / member.path).parent
    return CondaPin(channel=str(subdir.parent), subdir=subdir.name, file=member.file_name, sha256=member.sha256)


def _conda_specs(job: WorkItem, requirements: Sequence[Requirement]) -> list[str]:
    from gpukiln.toolchain import conda_names

    cell = job.artifact.as_cell()
    return conda_names.specs(cell, requirements, conda_names.guessed_names(cell, requirements))


def _cuda_of(driver: str) -> str | None:
    """The newest CUDA release that the driver supports, which is what conda calls __cuda."""
    supported = [name for name, release in facts.RELEASES.items() if driver_meets(driver, release.driver)]
    return max(supported, key=facts.version_key, default=None)

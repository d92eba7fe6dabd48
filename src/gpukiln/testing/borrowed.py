"""An environment that holds only the artifact and borrows the rest from this interpreter. It fetches nothing."""

import os
import site
import venv
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from gpukiln.core.settings import Settings
from gpukiln.dist import siblings
from gpukiln.host import interpreters
from gpukiln.model import facts
from gpukiln.testing import installed_files
from gpukiln.testing.environment import Environment, link_into
from gpukiln.testing.work_items import WorkItem


@dataclass(frozen=True)
class HostInstaller:
    settings: Settings

    def install(self, job: WorkItem, prefix: Path, log: Path, driver: str | None) -> Environment:
        environment = Environment(prefix, job.python, borrowed=True)
        folders = self._host_folders()
        venv.create(prefix, symlinks=True)
        _borrow(folders, environment)
        for member in job.members:
            installed_files.unpack(job.dist / member.path, prefix, environment.site)
        _add_scripts(environment)
        libraries = _find(folders, "nvidia/*/lib/*.so*")
        if job.artifact.format == "wheel":  # whose RPATH leads to its neighbours in site-packages
            link_into(environment.site / "nvidia", _find(folders, "nvidia/[!_]*"))
            torch_folders = [library.parents[1] for library in _find(folders, "torch/lib/libtorch.so")]
            link_into(environment.site, torch_folders)
        else:
            link_into(prefix / "lib", libraries + _find(folders, "torch/lib/*.so*"))
        return replace(environment, lacks=_lacking(job, folders, libraries))

    def driver_stub(self, job: WorkItem) -> None:
        return None

    def _host_folders(self) -> list[Path]:
        """The folders in which this interpreter finds packages, in its order."""
        folders = self.settings.environ.get("PYTHONPATH", "").split(os.pathsep)
        if site.ENABLE_USER_SITE:
            folders.append(site.getusersitepackages())
        folders += site.getsitepackages()
        return [Path(folder).absolute() for folder in folders if folder]


def _borrow(folders: list[Path], environment: Environment) -> None:
    """Let the environment import from `folders`, after its own site-packages."""
    lines = [f"import site; site.addsitedir({str(folder)!a})\n" for folder in folders]
    (environment.site / "host.pth").write_text("".join(lines), encoding="ascii")


def _find(folders: list[Path], pattern: str) -> list[Path]:
    paths = []
    for folder in folders:
        paths += sorted(folder.glob(pattern))
    return paths


def _add_scripts(environment: Environment) -> None:
    """Write the console scripts of the unpacked packages, as an installer would."""
    for distribution in metadata.distributions(path=[str(environment.site)]):
        for entry in distribution.entry_points.select(group="console_scripts"):
            function = f"{entry.module}:{entry.attr}"
            text = f"#!/usr/bin/env python\nimport pkgutil, sys\nsys.exit(pkgutil.resolve_name({function!r})())\n"
            script = environment.python.with_name(entry.name)
            script.unlink(missing_ok=True)
            script.write_text(text, encoding="utf-8")
            script.chmod(0o755)


def _lacking(job: WorkItem, folders: list[Path], libraries: list[Path]) -> tuple[str, ...]:
    """What the job needs and the host does not have, with no repeats."""
    lacking = _unmet_requirements(job, folders)
    if job.artifact.format == "conda":  # whose metadata names none of NVIDIA's wheels
        lacking += _missing_nvidia_wheels(job, libraries)
    return tuple(dict.fromkeys(lacking))


def _unmet_requirements(job: WorkItem, folders: list[Path]) -> list[str]:
    host = replace(interpreters.running(), paths=tuple(map(str, folders)))
    installed = host.distributions()
    needed = [*job.requirements(), *job.test_requirements]
    unmet = []
    for wanted in needed:
        if any(siblings.provides(member, wanted) for member in job.members):
            continue
        distribution = installed.get(canonicalize_name(wanted.name))
        if distribution is None or not wanted.specifier.contains(distribution.version, prereleases=True):
            unmet.append(f"{wanted.name}{wanted.specifier}")
    return unmet


def _missing_nvidia_wheels(job: WorkItem, libraries: list[Path]) -> list[str]:
    """The wheels that have the NVIDIA libraries which a conda package depends on, and which are not in `libraries`."""
    depends = {requirement.name for requirement in job.needs(job.artifact)}
    present = {library.name for library in libraries}
    major = facts.major_of(job.artifact.cuda)
    missing = []
    for library in facts.LIBRARIES:
        is_needed = library.major == major and library.conda_run in depends
        if is_needed and library.sonames[0] not in present:
            missing.append(library.wheel)
    return missing

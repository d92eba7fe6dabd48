"""A cell with everything that decides its output, and the fingerprints that stand for that."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gpukiln import __version__, facts, files, lock
from gpukiln.errors import UsageError
from gpukiln.lock import Lock
from gpukiln.lock.wants import Role, Want, wants
from gpukiln.model import Cell, Format, Matrix, Package
from gpukiln.provision import sdists
from gpukiln.settings import Settings
from gpukiln.sources import project, snapshot
from gpukiln.sources.project import Project
from gpukiln.sources.snapshot import Snapshot

# The parts of gpukiln that shape an artifact. They count beside its version, which a checkout does not change.
_TOOL_CODE = (
    "build/*.py",
    "inside/*.py",
    "provision/*.py",
    "sources/*.py",
    "audit/**/*.py",
    "data/*.toml",
    "data/symbols*",
    "floors.py",
    "sbom.py",
    "sm.py",
)


@dataclass(frozen=True)
class Job:
    cell: Cell
    project: Project
    sources: Snapshot  # with no entries when the package is an sdist
    wants: Mapping[Format, Mapping[Role, Want]]
    members: tuple["Job", ...]  # whose wheels this one is built against
    renames: Mapping[str, str]  # the matrix's other distributions, by the names that this variant gives them
    passed_env: Mapping[str, str]
    fingerprints: Mapping[Format, str]
    nightly: int | None

    @property
    def objects(self) -> str:
        """Where in the cache the compiled objects lie, shared by the cells of one package and CUDA version."""
        return f"objects/{self.cell.package.name}-{self.cell.cuda}"


class Planner:
    """Makes jobs. Each package's sources are read once, however many cells it has."""

    def __init__(self, matrix: Matrix, locked: Lock, out: Path, nightly: int | None, settings: Settings) -> None:
        self.matrix, self.lock, self.nightly, self.settings = matrix, locked, nightly, settings
        self.projects = lock.projects(matrix, locked)
        beside = [matrix.root / name for name in ("dist", "rendered", "noxfile.py")]
        self._skip = [out, settings.home, settings.cache, matrix.file, matrix.lock_file, *beside]
        self._snapshots: dict[str, Snapshot] = {}
        self._pins: dict[Want, str] = {}
        self._jobs: dict[str, Job] = {}
        folders = files.template_folders("recipes", matrix.root)
        self._recipes = [
            (path.name, files.sha256_file(path))
            for folder in folders
            for path in sorted(folder.glob("*"))
            if path.is_file()
        ]

    def jobs(self, cells: Collection[Cell]) -> list[Job]:
        """Jobs for `cells` and for the members that they are built against, each after those."""
        self._jobs = {}
        chosen = {cell.id: cell for cell in cells}
        for cell in cells:
            self._job(cell, chosen, ())
        return list(self._jobs.values())

    def _job(self, cell: Cell, chosen: Mapping[str, Cell], waiting: tuple[str, ...]) -> Job:
        if cell.id in self._jobs:
            return self._jobs[cell.id]
        key = cell.package.name
        if key in waiting:
            raise UsageError(f"{' needs '.join([*waiting, key])} to build", "break the circle of build requirements")
        own = self.projects[key]
        needed = project.members_among(own.build_requires + cell.package.build_requires, self.projects) - {key}
        partners = [self._partner(cell, name) or _no_partner(cell, name) for name in sorted(needed)]
        members = tuple(self._job(chosen.get(each.id, each), chosen, (*waiting, key)) for each in partners)
        purposes: tuple[Format, ...] = ("wheel", "conda") if "conda" in cell.formats else ("wheel",)
        job = Job(
            cell=cell,
            project=own,
            sources=self._snapshot(cell.package),
            wants={purpose: wants(cell, own, self.projects, purpose) for purpose in purposes},
            members=members,
            renames=self._renames(cell),
            passed_env={
                name: self.settings.environ[name] for name in cell.package.pass_env if name in self.settings.environ
            },
            fingerprints={},
            nightly=self.nightly,
        )
        self._jobs[cell.id] = job = dataclasses.replace(job, fingerprints=self._fingerprints(job))
        return job

    def _partner(self, cell: Cell, package: str) -> Cell | None:
        """The cell of another package that is installed together with `cell`."""
        fitting = [
            other
            for other in self.matrix.cells
            if (other.package.name, other.cuda) == (package, cell.cuda)
            and cell.pythons[0] in other.pythons
            and (other.torch in (None, cell.torch) or not cell.torch)
        ]
        return min(fitting, key=lambda other: (other.nccl != cell.nccl, other.nccl == "static"), default=None)

    def _renames(self, cell: Cell) -> dict[str, str]:
        if self.matrix.naming != "suffix":
            return {}
        partners = {own.name: self._partner(cell, key) for key, own in self.projects.items()}
        return {name: name + partner.name_suffix for name, partner in partners.items() if partner}

    def _snapshot(self, package: Package) -> Snapshot:
        if package.name not in self._snapshots:
            if package.path:
                requires = self.projects[package.name].build_requires + package.build_requires
                taken = snapshot.take(package.path, requires, self._skip, self.settings)
            elif package.sdist and package.sdist.file:
                taken = Snapshot((), files.sha256_file(package.sdist.file))
            else:
                taken = Snapshot((), self.lock.sdists[sdists.request_of(package) or ""].sha256)
            self._snapshots[package.name] = taken
        return self._snapshots[package.name]

    def _fingerprints(self, job: Job) -> dict[Format, str]:
        cell, matrix = job.cell, self.matrix
        package = dataclasses.replace(cell.package, path=None, sdist=None)  # where the sources lie makes no difference
        wheel = files.digest(
            _tool_digest(),
            job.sources.digest,
            dataclasses.replace(cell, package=package, formats=()),
            [matrix.naming, matrix.source_date_epoch, matrix.image, job.nightly, job.renames, job.passed_env],
            self._locked(job.wants["wheel"]),
            self.lock.static_nccl.get(cell.cuda) if cell.nccl == "static" else None,
            [member.fingerprints["wheel"] for member in job.members],
        )
        if "conda" not in job.wants:
            return {"wheel": wheel}
        return {"wheel": wheel, "conda": files.digest(wheel, self._locked(job.wants["conda"]), self._recipes)}

    def _locked(self, needed: Mapping[Role, Want]) -> dict[str, str]:
        for want in needed.values():
            if want not in self._pins:
                self._pins[want] = files.digest([pin.sha256 for pin in self.lock.pins(want)])
        return {role: self._pins[want] for role, want in needed.items()}


def _no_partner(cell: Cell, package: str) -> Cell:
    raise UsageError(
        f"{cell.id} is built against {package}, which has no cell for CUDA {cell.cuda} and Python {cell.pythons[0]}",
        f"give {package} the same axes, or exclude this cell",
    )


@cache
def _tool_digest() -> str:
    paths = sorted(path for pattern in _TOOL_CODE for path in facts.DATA.parent.glob(pattern))
    return files.digest(__version__, *map(files.sha256_file, paths))

"""Planning: from cells to jobs."""

import copy
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from gpukiln.build.fingerprints import Fingerprinter
from gpukiln.build.jobs import Job, formats_as_member
from gpukiln.core import files
from gpukiln.core.errors import UsageError
from gpukiln.core.package_files import template_folders
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import Cell, Format, Matrix, Package
from gpukiln.sources import snapshot
from gpukiln.sources.project import Project, members_among
from gpukiln.sources.snapshot import Snapshot
from gpukiln.toolchain import cell_needs, lock, remote_locking, sdists
from gpukiln.toolchain.lock import Lock
from gpukiln.toolchain.pins import NcclPin

_RECIPE_SUFFIXES = (".j2", ".sh", ".py")


class Planner:
    """Makes jobs. Each package's sources are read once, however many cells it has."""

    def __init__(
        self,
        matrix: Matrix,
        locked: Lock,
        out: Path,
        nightly: int | None,
        settings: Settings,
        reporter: Reporter | None = None,
        *,
        post: bool = False,
    ) -> None:
        self.matrix = matrix
        self.lock = locked
        self.settings = settings
        self.projects = lock.projects(matrix, locked)
        _refuse_twins(self.projects)
        self.recipes = _read_recipes(matrix.root)
        self._nightly = nightly
        self._post = post
        self._reporter = reporter or Reporter()
        self._not_sources = [
            out,
            settings.home,
            settings.cache,
            matrix.file,
            matrix.lock_file,
            matrix.root / "dist",
            matrix.root / "rendered",
            matrix.root / "noxfile.py",
        ]
        self._snapshots: dict[str, Snapshot] = {}

    def leave_out(self, folders: Collection[Path]) -> None:
        """These are no package's sources either. It has no effect once a job has been made."""
        self._not_sources += folders

    def with_lock(self, locked: Lock) -> "Planner":
        """The planner for a lock that has since grown. The sources are not read again."""
        planner = copy.copy(self)
        planner.lock = locked
        return planner

    def without_sources(self) -> "Planner":
        """The planner for another machine, which gets the sources with its jobs."""
        planner = copy.copy(self)
        planner._snapshots = {}
        return planner

    def jobs(self, cells: Collection[Cell]) -> list[Job]:
        """Make jobs for `cells` and for the members that they are built against. Each job comes after its members."""
        asked_formats = {cell.id: cell.formats for cell in cells}
        whole_cells = {cell.id: cell for cell in self.matrix.cells}  # a selected cell may have lost a format
        jobs: dict[str, Job] = {}

        def plan(cell: Cell, dependents: tuple[str, ...]) -> Job:
            chain = (*dependents, cell.package.name)
            if cell.package.name in dependents:
                raise UsageError(f"{' needs '.join(chain)} to build", "break the circle of build requirements")
            if cell.id not in jobs:
                members = tuple(plan(member, chain) for member in self._built_against(cell))
                formats = asked_formats.get(cell.id, formats_as_member(cell))
                jobs[cell.id] = self._job(cell, formats, members)
            return jobs[cell.id]

        for cell in cells:
            plan(whole_cells[cell.id], ())
        return self.fingerprinted(list(jobs.values()), self.lock.static_nccl)

    def fingerprinted(self, jobs: Sequence[Job], static_nccl: Mapping[str, NcclPin]) -> list[Job]:
        """Return the jobs with the fingerprints that they have with these static NCCL archives."""
        return Fingerprinter(self.matrix, self.lock, self.recipes, static_nccl).stamp(jobs)

    def _job(self, cell: Cell, formats: tuple[Format, ...], members: tuple[Job, ...]) -> Job:
        environ = self.settings.environ
        return Job(
            cell=cell,
            formats=formats,
            project=cell_needs.project(cell, self.projects, self.lock),
            sources=self._snapshot(cell.package),
            env_requests=cell_needs.environments(cell, self.projects, self.lock),
            members=members,
            renames=self._renames(cell),
            passed_env={name: environ[name] for name in cell.package.pass_env if name in environ},
            fingerprints={},
            nightly=self._nightly,
            post=self._post,
        )

    def _build_requires(self, package: Package) -> tuple[str, ...]:
        return self.projects[package.name].build_requires + package.build_requires

    def _built_against(self, cell: Cell) -> list[Cell]:
        """The cells of the matrix's other packages that this one needs in order to build."""
        project = cell_needs.project(cell, self.projects, self.lock)
        needed = members_among(project.build_requires + cell.package.build_requires, self.projects)
        members = []
        for package in sorted(needed - {cell.package.name}):
            partner = self.partner(cell, package)
            if not partner:
                raise UsageError(
                    f"{cell.id} is built against {package}, "
                    f"which has no cell for CUDA {cell.cuda} and Python {cell.pythons[0]} on {cell.platform}",
                    f"give {package} the same axes, or exclude this cell",
                )
            members.append(partner)
        return members

    def partner(self, cell: Cell, package: str) -> Cell | None:
        """The cell of `package` that is installed together with `cell`."""

        def preference(other: Cell) -> tuple[bool, bool]:
            """The same NCCL linkage comes first, and else the static one last."""
            return other.nccl != cell.nccl, other.nccl == "static"

        candidates = [other for other in self.matrix.cells if other.package.name == package]
        fitting = [other for other in candidates if _fits_beside(cell, other)]
        return min(fitting, key=preference, default=None)

    def _renames(self, cell: Cell) -> dict[str, str]:
        if self.matrix.naming != "suffix":
            return {}
        renames = {}
        for package, project in self.projects.items():
            if partner := self.partner(cell, package):
                renames[project.name] = project.name + partner.name_suffix
        return renames

    def _snapshot(self, package: Package) -> Snapshot:
        if package.name not in self._snapshots:
            self._snapshots[package.name] = self._read_sources(package)
        return self._snapshots[package.name]

    def _read_sources(self, package: Package) -> Snapshot:
        build_requires = self._build_requires(package)
        if package.path:
            return snapshot.of_folder(package.path, package, build_requires, self._not_sources, self.settings)
        if package.git:
            folder = remote_locking.checkout(package, self.lock.remote, self.settings, self._reporter)
            return snapshot.of_folder(folder, package, build_requires, (), self.settings)
        if package.sdist and package.sdist.file:
            return snapshot.of_archive(files.sha256_file(package.sdist.file), package)
        request = sdists.request_of(package)
        assert request
        return snapshot.of_archive(self.lock.sdists[request].sha256, package)


def _fits_beside(cell: Cell, other: Cell) -> bool:
    """Whether `other` can be installed in the environment that `cell` is built for."""
    if other.cuda != cell.cuda or other.platform != cell.platform or cell.pythons[0] not in other.pythons:
        return False
    if cell.torch and other.torch:
        return other.torch == cell.torch
    return True


def _read_recipes(root: Path) -> dict[str, str]:
    """Read the files of recipes/ by name: the user's in place of ours, and ours also under gpukiln/."""
    users_folder, our_folder = template_folders("recipes", root)
    ours = _read_folder(our_folder)
    extendable = {f"gpukiln/{name}": text for name, text in ours.items()}
    return extendable | ours | _read_folder(users_folder)


def _read_folder(folder: Path) -> dict[str, str]:
    texts = {}
    for path in sorted(folder.rglob("*")):
        if path.suffix in _RECIPE_SUFFIXES and path.is_file():
            name = path.relative_to(folder).as_posix()
            texts[name] = path.read_text("utf-8-sig", errors="replace")
    return texts


def _refuse_twins(projects: Mapping[str, Project]) -> None:
    """Raise UsageError if two packages of the matrix are the same project."""
    packages: dict[str, str] = {}  # by the project's name
    for package, project in projects.items():
        if project.name in packages:
            raise UsageError(
                f"the packages {packages[project.name]} and {package} would both write the files of {project.name}",
                "keep one of them, or give each a matrix and an --out of its own",
            )
        packages[project.name] = package

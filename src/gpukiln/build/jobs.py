"""A job: a cell with everything that decides its output."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpukiln.core import files
from gpukiln.model import Cell, Format
from gpukiln.sources.project import Project
from gpukiln.sources.snapshot import Snapshot
from gpukiln.toolchain.requirements import EnvRequest, Role


@dataclass(frozen=True)
class Job:
    cell: Cell  # with all the formats that the matrix gives it
    formats: tuple[Format, ...]  # those that this run is to put into dist/
    project: Project
    sources: Snapshot  # with no entries when the package is an sdist
    env_requests: Mapping[Format, Mapping[Role, EnvRequest]]  # the environments that each format is built in
    members: tuple["Job", ...]  # whose wheels this one is built against
    renames: Mapping[str, str]  # the matrix's other distributions, by the names that this variant gives them
    passed_env: Mapping[str, str]
    fingerprints: Mapping[Format, str]
    nightly: int | None
    post: bool = False  # the nightly sorts above the project's own version

    @property
    def objects(self) -> str:
        return objects_folder(self.cell)

    @property
    def source_state(self) -> str:
        """One digest of the package's files, and of those of the members that it is built against."""
        return files.digest(self.sources.state, [member.source_state for member in self.members])


def objects_folder(cell: Cell) -> str:
    """Where in the cache the compiled objects lie, shared by the cells of one package, CUDA and platform."""
    return f"objects/{cell.package.name}-{cell.cuda_key}"


def formats_as_member(cell: Cell) -> tuple[Format, ...]:
    """The formats of a cell that is in a run only because another is built against it: its first alone."""
    return cell.formats[:1]


def with_members(jobs: Sequence[Job]) -> list[Job]:
    """Add the members that `jobs` are built against. Each job comes after its members."""
    asked = {job.cell.id for job in jobs}
    ordered: dict[str, Job] = {}

    def add(job: Job) -> None:
        if job.cell.id in ordered:
            return
        for member in job.members:
            add(member)
        if job.cell.id not in asked:
            job = dataclasses.replace(job, formats=formats_as_member(job.cell))
        ordered[job.cell.id] = job

    for job in jobs:
        add(job)
    return list(ordered.values())

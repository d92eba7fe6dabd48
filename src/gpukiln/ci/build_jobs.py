"""Deal cells out to build jobs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass

from gpukiln.model import Cell, Matrix, facts, squeeze

MOST_JOBS = 256  # in one matrix of GitHub's

Uses = Mapping[str, Set[str]]  # for each package, the packages of the matrix that it needs


@dataclass(frozen=True)
class WorkflowJob:
    """The cells that one job builds.

    `name` also keys the job's cache, so it does not depend on which packages a run builds.
    """

    name: str
    cuda_major: int
    cells: tuple[Cell, ...]


def to_build(touched: Iterable[str], uses: Uses) -> frozenset[str]:
    """The touched packages, whatever uses them, and whatever those need in order to build and install."""
    affected = _reachable(touched, _users(uses))
    return _reachable(affected, uses)


def build_jobs(matrix: Matrix, packages: Set[str], uses: Uses) -> list[WorkflowJob]:
    """Make a job for each of `packages` and each CUDA version and platform, since such cells share compiled objects.

    Packages that use one another share a job. Past GitHub's limit, so do neighbours of one CUDA major.
    """
    jobs = []
    for job in _within_limit(_job_per_family_and_cuda(matrix, uses)):
        cells = tuple(cell for cell in job.cells if cell.package.name in packages)
        if cells:
            jobs.append(WorkflowJob(job.name, job.cuda_major, cells))
    return jobs


def _job_per_family_and_cuda(matrix: Matrix, uses: Uses) -> list[WorkflowJob]:
    leaders = _family_leaders(matrix, uses)
    groups: dict[tuple[str, str, str], list[Cell]] = defaultdict(list)
    for cell in matrix.cells:
        leader = leaders[cell.package.name]
        groups[leader, cell.cuda, cell.target.suffix].append(cell)

    jobs = []
    for (leader, cuda, suffix), cells in groups.items():
        name = f"{leader}-cu{squeeze(cuda)}{suffix}"
        jobs += _job_per_torch(WorkflowJob(name, facts.major_of(cuda), tuple(cells)))
    return jobs


def _job_per_torch(job: WorkflowJob) -> list[WorkflowJob]:
    """Split a job by PyTorch release, as each fills a disk. A cell with no such axis may need any of the others."""
    by_torch: dict[str, list[Cell]] = defaultdict(list)
    for cell in job.cells:
        if not cell.torch:
            return [job]
        by_torch[cell.torch].append(cell)
    if len(by_torch) == 1:
        return [job]
    return [
        WorkflowJob(f"{job.name}-torch{squeeze(torch)}", job.cuda_major, tuple(cells))
        for torch, cells in by_torch.items()
    ]


def _family_leaders(matrix: Matrix, uses: Uses) -> dict[str, str]:
    """Map each package to the first package of its family. A family is all that is joined by use, either way."""
    related = _users(uses)
    for user, used in uses.items():
        related.setdefault(user, set()).update(used)

    leaders: dict[str, str] = {}
    for cell in matrix.cells:
        name = cell.package.name
        if name in leaders:
            continue
        for relative in _reachable([name], related):
            leaders[relative] = name
    return leaders


def _within_limit(jobs: list[WorkflowJob]) -> Iterator[WorkflowJob]:
    """Join neighbouring jobs of one CUDA major, as few at a time as will leave at most MOST_JOBS."""
    by_major: dict[int, list[WorkflowJob]] = defaultdict(list)
    for job in jobs:
        by_major[job.cuda_major].append(job)

    counts = [len(neighbours) for neighbours in by_major.values()]
    at_a_time = 1
    while sum(math.ceil(count / at_a_time) for count in counts) > MOST_JOBS:
        at_a_time += 1

    for neighbours in by_major.values():
        for start in range(0, len(neighbours), at_a_time):
            yield _joined(neighbours[start : start + at_a_time])


def _joined(jobs: list[WorkflowJob]) -> WorkflowJob:
    first, *others = jobs
    if not others:
        return first
    cells: list[Cell] = []
    for job in jobs:
        cells += job.cells
    name = f"{first.name}-and-{len(others)}-more"
    return WorkflowJob(name, first.cuda_major, tuple(cells))


def _users(uses: Uses) -> dict[str, set[str]]:
    """Turn `uses` round: for each package, the packages that need it."""
    users: dict[str, set[str]] = {}
    for user, used in uses.items():
        for name in used:
            users.setdefault(name, set()).add(user)
    return users


def _reachable(starts: Iterable[str], edges: Uses) -> frozenset[str]:
    """`starts`, and every package that a chain of `edges` leads to from them."""
    pending = list(starts)
    reached = set(pending)
    while pending:
        for name in edges.get(pending.pop(), ()):
            if name not in reached:
                reached.add(name)
                pending.append(name)
    return frozenset(reached)

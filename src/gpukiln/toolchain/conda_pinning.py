"""Locking the conda environments, and noting those that conda-forge cannot give."""

from collections.abc import Iterator, Mapping, Sequence

from gpukiln.core.errors import UsageError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import Matrix, facts
from gpukiln.sources.project import Project
from gpukiln.toolchain import cell_needs, conda_gaps, conda_packages, tool_bounds
from gpukiln.toolchain.conda_packages import Conflict
from gpukiln.toolchain.lock_file import Lock
from gpukiln.toolchain.pins import CondaPin
from gpukiln.toolchain.requirements import PODMAN, EnvRequest, Role

_SPELLED_BY_THE_USER: Mapping[Role, str] = {"system": "system_libraries", "tools": "tools"}  # with their keys
_NEEDED_BY_ALL = ("base", PODMAN.label)


def pin(
    requests: Sequence[EnvRequest], old: Lock, settings: Settings
) -> tuple[dict[EnvRequest, tuple[CondaPin, ...]], dict[EnvRequest, str]]:
    """The pins and the gaps. What `old` has stays, unless a tool in it is out of its bounds."""
    pins = {}
    gaps = {}
    unsolved = []
    for request in requests:
        if request in old.gaps:
            gaps[request] = old.gaps[request]
        elif request in old.conda and not tool_bounds.violations(old.conda[request]):
            pins[request] = old.conda[request]
        else:
            unsolved.append(request)

    for request, outcome in _solved(unsolved, settings):
        if not isinstance(outcome, Conflict):
            pins[request] = outcome
        elif request.label in _NEEDED_BY_ALL:  # the mirror is at fault
            raise outcome.error()
        else:
            gaps[request] = conda_gaps.reason(outcome, facts.PLATFORMS[request.platform])
    return pins, gaps


def _solved(
    requests: Sequence[EnvRequest], settings: Settings
) -> Iterator[tuple[EnvRequest, tuple[CondaPin, ...] | Conflict]]:
    for platform in facts.PLATFORMS.values():
        alike = [request for request in requests if request.platform == platform.name]
        if alike:
            problems = [tool_bounds.bounded(request.specs) for request in alike]
            outcomes = conda_packages.try_each(problems, settings, cuda=conda_gaps.NEWEST_CUDA, platform=platform)
            yield from zip(alike, outcomes, strict=True)


def report_gaps(matrix: Matrix, projects: Mapping[str, Project], lock: Lock, old: Lock, reporter: Reporter) -> None:
    """Warn of what each new gap makes unavailable. One in the user's own words that no cell escapes is a mistake."""
    if not lock.gaps:
        return
    _refuse_mistakes(matrix, projects, lock)
    lost: dict[str, list[str]] = {}  # by reason
    for cell in matrix.cells:
        for purpose, requests in cell_needs.environments(cell, projects, lock).items():
            new_gaps = [request for request in requests.values() if request in lock.gaps and request not in old.gaps]
            if new_gaps:
                subject = cell.id if purpose == "wheel" else f"{cell.id} (conda package only)"
                lost.setdefault(lock.gaps[new_gaps[0]], []).append(subject)
                break
    for reason, subjects in lost.items():
        reporter.warn(f"{reason}; unavailable: {', '.join(subjects)}")


def _refuse_mistakes(matrix: Matrix, projects: Mapping[str, Project], lock: Lock) -> None:
    for package in projects:
        cells = [cell for cell in matrix.cells if cell.package.name == package]
        needs = [cell_needs.environments(cell, projects, lock)["wheel"] for cell in cells]
        for role, key in _SPELLED_BY_THE_USER.items():
            reasons = [lock.gaps.get(requests[role]) if role in requests else None for requests in needs]
            if all(reasons):
                raise UsageError(
                    f"no set of conda packages satisfies {', '.join(needs[0][role].specs)}: {reasons[0]}",
                    f"under {package}, correct the name in {key}, or choose a version that conda-forge has",
                )

"""Which environments a matrix needs, and pinning them. A requirement that is built first brings more of them."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial

from gpukiln.core import process
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import Matrix, facts
from gpukiln.sources.project import Project
from gpukiln.toolchain import built_first, cell_needs, conda_pinning, pypi, sdist_resolution
from gpukiln.toolchain.lock_file import Lock
from gpukiln.toolchain.pins import SdistPin, WheelPin
from gpukiln.toolchain.requirements import PODMAN, EnvRequest, in_lock_order

_RESOLVES_AT_ONCE = 4


def requests(matrix: Matrix, projects: Mapping[str, Project], lock: Lock) -> list[EnvRequest]:
    """Every environment that some cell needs, once, as far as the lock shows them."""
    needed = {PODMAN}
    for environments in _by_builder(matrix, projects, lock).values():
        needed.update(environments)
    return in_lock_order(needed)


def pin(
    matrix: Matrix, projects: Mapping[str, Project], start: Lock, old: Lock, settings: Settings, reporter: Reporter
) -> Lock:
    """Give the lock `start` its environments. Those that `old` has stay as they are."""
    lock = dataclasses.replace(start, conda=old.conda, asked=old.asked)
    solved = old
    while True:
        conda_requests = [request for request in requests(matrix, projects, lock) if not request.python]
        conda, gaps = conda_pinning.pin(conda_requests, solved, settings)
        solved = dataclasses.replace(old, conda={**solved.conda, **conda}, gaps={**solved.gaps, **gaps})
        lock = dataclasses.replace(lock, conda=conda, gaps=gaps)

        lacking = [request for request in requests(matrix, projects, lock) if request not in lock]
        if not lacking:
            break
        lock = _with_wheels(lock, lacking, old, settings, reporter)

    conda_pinning.report_gaps(matrix, projects, lock, old, reporter)
    builders = _by_builder(matrix, projects, lock)
    return dataclasses.replace(lock, asked={asker: lines for asker, lines in old.asked.items() if asker in builders})


def _by_builder(matrix: Matrix, projects: Mapping[str, Project], lock: Lock) -> dict[str, set[EnvRequest]]:
    """The environments of each cell, and of each requirement that is built first, by its id."""
    needs: dict[str, set[EnvRequest]] = {}
    for cell in matrix.cells:
        for by_role in cell_needs.environments(cell, projects, lock).values():
            needs.setdefault(cell.id, set()).update(by_role.values())
            for requirement in built_first.behind(cell, by_role, lock):
                needs[requirement.cell.id] = set(requirement.requests.values())
    return needs


def _with_wheels(lock: Lock, lacking: Sequence[EnvRequest], old: Lock, settings: Settings, reporter: Reporter) -> Lock:
    jobs = [partial(_pin_wheels, request, old, settings, reporter) for request in lacking]
    wheels = dict(lock.wheels)
    sdists = dict(lock.sdists)
    for request, (pins, archives) in zip(lacking, process.in_parallel(jobs, _RESOLVES_AT_ONCE), strict=True):
        wheels[request] = pins
        sdists.update({archive.request: archive for archive in archives})
    return dataclasses.replace(lock, wheels=wheels, sdists=sdists)


def _pin_wheels(
    request: EnvRequest, old: Lock, settings: Settings, reporter: Reporter
) -> tuple[tuple[WheelPin, ...], list[SdistPin]]:
    """The files of an environment, and what the sdists among them declare."""
    assert request.python
    if request in old.wheels:
        pins = old.wheels[request]
        return pins, [built_first.declared(pin, old) for pin in pins if pin.is_sdist]
    platform = facts.PLATFORMS[request.platform]
    if not request.deps:
        return pypi.resolve(request.specs, request.python, settings, deps=False, platform=platform), []
    pins, archives = sdist_resolution.resolve(request.specs, request.python, settings, reporter, platform)
    for archive in archives:
        reporter.note(f"{archive.request} has no wheel for Python {request.python}, so it is built from its sdist")
    return pins, archives

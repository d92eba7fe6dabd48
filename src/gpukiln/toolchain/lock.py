"""Keeping matrix.lock in step with the matrix. What is already locked stays as it is, unless upgraded."""

import dataclasses
from collections.abc import Mapping

from gpukiln.core import files
from gpukiln.core.errors import UnavailableError, UsageError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import Matrix, Package
from gpukiln.sources import project
from gpukiln.sources.project import Project, name_of
from gpukiln.toolchain import env_locking, lock_file, nccl_sources, remote_locking, sdists, tool_bounds
from gpukiln.toolchain.lock_file import Lock
from gpukiln.toolchain.pins import NcclPin, SdistPin

__all__ = ["Lock", "current", "differences", "projects", "update"]

_REASONS_SHOWN = 3
_SPECS_SHOWN = 4


def current(matrix: Matrix, settings: Settings, reporter: Reporter) -> Lock:
    """The lock to build with. A missing one is written; a stale one is refused in CI and updated elsewhere."""
    name = matrix.lock_file.name
    lock = lock_file.read(matrix.lock_file)
    if lock is None:
        reporter.note(f"writing {name}")
        return update(matrix, Lock(), settings, reporter)
    reasons = differences(matrix, lock, settings)
    if not reasons:
        return lock
    if settings.ci:
        raise stale_error(matrix, reasons)
    reporter.note(f"{name} is stale ({reasons[0]}): updating it")
    return update(matrix, lock, settings, reporter)


def stale_error(matrix: Matrix, reasons: list[str]) -> UsageError:
    shown = "; ".join(reasons[:_REASONS_SHOWN])
    return UsageError(f"{matrix.lock_file} is stale: {shown}", "run gpukiln lock and commit the result")


def differences(matrix: Matrix, lock: Lock, settings: Settings | None = None) -> list[str]:
    """What the matrix needs and the lock lacks, in words. Needs no network.

    With `settings`, a static NCCL archive is read only if it has changed since it was last hashed.
    """
    unpinned = [request for request in _sdist_requests(matrix) if request not in lock.sdists]
    if unpinned:  # the rest depends on what they declare
        return [f"it lacks the sdist {request}" for request in unpinned]
    if lacking := remote_locking.lacking(_packages(matrix).values(), lock.remote):
        return lacking

    reasons = []
    for request in env_locking.requests(matrix, projects(matrix, lock), lock):
        if request not in lock:
            last_specs = ", ".join(request.specs[-_SPECS_SHOWN:])
            reasons.append(f"it lacks {request.label} with {last_specs}")
        reasons += tool_bounds.violations(lock.conda.get(request, ()))
    for cuda in sorted(_static_cudas(matrix)):
        if reason := _static_nccl_difference(matrix, cuda, lock.static_nccl.get(cuda), settings):
            reasons.append(reason)
    return reasons


def _static_nccl_difference(matrix: Matrix, cuda: str, locked: NcclPin | None, settings: Settings | None) -> str | None:
    """Why the static NCCL for one CUDA version must be pinned again, if it must."""
    if locked and not nccl_sources.lists(matrix, locked):
        return f"its static NCCL source for CUDA {cuda} is no longer in the matrix"
    if folder := nccl_sources.folder_change(matrix, cuda, locked, settings):
        return f"the static NCCL for CUDA {cuda} in the {folder} is not the locked one"
    return None


def projects(matrix: Matrix, lock: Lock) -> dict[str, Project]:
    """Each package's project, by its key in the matrix."""
    return {key: _project(package, lock) for key, package in _packages(matrix).items()}


def update(matrix: Matrix, old: Lock, settings: Settings, reporter: Reporter) -> Lock:
    """Resolve what `old` lacks, drop what the matrix no longer needs, and write the result."""
    reporter.progress("lock", "resolving")
    sdist_pins = _pin_sdists(matrix, old, settings, reporter)
    remote = remote_locking.update(_packages(matrix).values(), old.remote, settings, reporter)
    start = Lock(sdists=sdist_pins, remote=remote)
    members = projects(matrix, start)
    lock = env_locking.pin(matrix, members, start, old, settings, reporter)
    lock = dataclasses.replace(lock, static_nccl=_pin_static_nccl(matrix, old, settings, reporter))
    lock_file.write(matrix.lock_file, lock)
    reporter.progress("lock", None)
    return lock


def upgrade(matrix: Matrix, old: Lock, settings: Settings, reporter: Reporter) -> Lock:
    """Resolve everything again, and write the result. A static NCCL that this machine cannot get keeps its pin."""
    kept = {}
    for cuda in sorted(_static_cudas(matrix) & old.static_nccl.keys()):
        try:
            kept[cuda] = nccl_sources.acquire(matrix, cuda, None, settings, reporter).pin
        except UnavailableError as error:
            reporter.warn(f"{error.message}\nIts pin stays, if the matrix still lists that source")
            kept[cuda] = old.static_nccl[cuda]
    return update(matrix, Lock(static_nccl=kept), settings, reporter)


def with_asked(matrix: Matrix, lacking: Mapping[str, tuple[str, ...]], settings: Settings, reporter: Reporter) -> Lock:
    """Add to the lock's file what backends have asked for, in place of their earlier requests for those projects."""
    with files.locked(settings.home / "locks" / files.digest(matrix.lock_file)[:32]):  # another run may add its own
        old = lock_file.read(matrix.lock_file) or Lock()
        asked = dict(old.asked)
        for asker, lines in lacking.items():
            reporter.note(f"the build backend of {asker} asks for {', '.join(lines)}: updating {matrix.lock_file.name}")
            names = {name_of(line) for line in lines}
            kept = [line for line in asked.get(asker, ()) if name_of(line) not in names]
            asked[asker] = tuple(sorted({*kept, *lines}))
        return update(matrix, dataclasses.replace(old, asked=asked), settings, reporter)


def _pin_sdists(matrix: Matrix, old: Lock, settings: Settings, reporter: Reporter) -> dict[str, SdistPin]:
    pins = {}
    for request, package in _sdist_requests(matrix).items():
        if request in old.sdists:
            pins[request] = old.sdists[request]
        else:
            pins[request] = sdists.pin(package, settings, reporter)
    return pins


def _pin_static_nccl(matrix: Matrix, old: Lock, settings: Settings, reporter: Reporter) -> dict[str, NcclPin]:
    """A pin for each CUDA version with static cells. One whose NCCL cannot be had gets a warning instead."""
    pins = {}
    for cuda in sorted(_static_cudas(matrix)):
        locked = old.static_nccl.get(cuda)
        if locked and not _static_nccl_difference(matrix, cuda, locked, settings):
            pins[cuda] = locked
            continue
        try:
            pins[cuda] = nccl_sources.acquire(matrix, cuda, None, settings, reporter).pin
        except UnavailableError as error:
            reporter.warn(error.message)
    return pins


def _project(package: Package, lock: Lock) -> Project:
    if package.git:
        return remote_locking.project_of(package, lock.remote)
    request = sdists.request_of(package)
    if not request:
        return project.read(package)
    pin = lock.sdists[request]
    return Project(name=pin.name, build_requires=pin.build_requires, requires=pin.requires)


def _static_cudas(matrix: Matrix) -> set[str]:
    return {cell.cuda_key for cell in matrix.cells if cell.nccl == "static"}


def _packages(matrix: Matrix) -> dict[str, Package]:
    return {cell.package.name: cell.package for cell in matrix.cells}


def _sdist_requests(matrix: Matrix) -> dict[str, Package]:
    """The packages whose sdist is downloaded, by its key in the lock."""
    packages = {}
    for package in _packages(matrix).values():
        if request := sdists.request_of(package):
            packages[request] = package
    return packages

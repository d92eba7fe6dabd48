"""Completing a lock without building: each cell's backend is asked, in the cell's container, what more it needs."""

import dataclasses
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from gpukiln.build import budget, check_platform, diagnose, preparation
from gpukiln.build.cache.shared import Shared
from gpukiln.build.cache.store import Store
from gpukiln.build.container import frontend
from gpukiln.build.container.cell_container import CellContainer
from gpukiln.build.downloads import refusals
from gpukiln.build.jobs import Job
from gpukiln.build.nccl_archives import NcclArchives
from gpukiln.build.planner import Planner
from gpukiln.build.rounds import MOST_ROUNDS
from gpukiln.build.run_resources import RunResources, open_resources
from gpukiln.core import files, process
from gpukiln.core.errors import CommandError, KilnError, NetworkError, UnavailableError, UnlockedError, UsageError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.guest import ask_and_build, container_paths
from gpukiln.model import Cell, Matrix, Package
from gpukiln.sources import archive, backend_signs
from gpukiln.toolchain import built_first, cell_needs, lock, remote_locking, sdists
from gpukiln.toolchain.lock import Lock


def complete(
    matrix: Matrix,
    locked: Lock,
    have_asked: Collection[str],
    settings: Settings,
    reporter: Reporter,
    *,
    every_cell: bool,
) -> dict[str, KilnError]:
    """Add to the lock's file what the backends ask for. Return, by cell, why some could not be asked.

    Without `every_cell`, a package is asked only if one of its cells is in `have_asked`, or its files show that it may.
    """
    failures: dict[str, KilnError] = {}
    cells = []
    for package in dict.fromkeys(cell.package.name for cell in matrix.cells):
        its_cells = [cell for cell in matrix.cells if cell.package.name == package]
        known_to_ask = any(cell.id in have_asked for cell in its_cells)
        try:
            if every_cell or known_to_ask or _may_ask(its_cells[0].package, locked, settings, reporter):
                cells += its_cells
            else:
                cells += _with_requirements_to_build(its_cells, matrix, locked)
        except NetworkError as error:
            failures |= {cell.id: error for cell in its_cells}
    if not cells:
        return failures
    try:
        check_platform()
    except UsageError as error:
        return failures | {cell.id: error for cell in cells}
    planner = Planner(matrix, locked, matrix.root / "dist", None, settings, reporter)
    return failures | _ask_until_met(cells, planner, reporter)


def _may_ask(package: Package, locked: Lock, settings: Settings, reporter: Reporter) -> bool:
    if package.patches:
        return True
    folder = remote_locking.checkout(package, locked.remote, settings, reporter) if package.git else package.path
    if folder:
        paths = [folder / package.subdirectory / name for name in backend_signs.FILES]
        return backend_signs.may_ask(archive.from_disk(path.name, path) for path in paths if path.is_file())
    if package.sdist and package.sdist.file:
        return backend_signs.may_ask(archive.entries(package.sdist.file), package.subdirectory)
    if request := sdists.request_of(package):
        file = sdists.fetch(package, locked.sdists[request], settings, reporter)
        return backend_signs.may_ask(archive.entries(file), package.subdirectory)
    return True


def _with_requirements_to_build(cells: Sequence[Cell], matrix: Matrix, locked: Lock) -> list[Cell]:
    """The cells that have a build requirement with a backend of its own to ask."""
    if not any(pin.is_sdist for pins in locked.wheels.values() for pin in pins):
        return []
    projects = lock.projects(matrix, locked)
    return [
        cell for cell in cells if built_first.of(cell, cell_needs.environments(cell, projects, locked)["wheel"], locked)
    ]


def _ask_until_met(cells: Sequence[Cell], planner: Planner, reporter: Reporter) -> dict[str, KilnError]:
    failures: dict[str, KilnError] = {}
    for _ in range(MOST_ROUNDS):
        errors = _ask_all(cells, planner, reporter)
        lacking = {error.asker: error.requires for error in errors.values() if isinstance(error, UnlockedError)}
        failures |= {cell_id: error for cell_id, error in errors.items() if not isinstance(error, UnlockedError)}
        if not lacking:
            return failures
        planner = planner.with_lock(lock.with_asked(planner.matrix, lacking, planner.settings, reporter))
        cells = [cell for cell in cells if isinstance(errors.get(cell.id), UnlockedError)]
    endless = KilnError("it asks for something else each time", "name what it needs in build_requires")
    return failures | {cell.id: endless for cell in cells}


def _ask_all(cells: Collection[Cell], planner: Planner, reporter: Reporter) -> dict[str, KilnError]:
    """The error of each cell that lacks something, or cannot be asked."""
    cell_ids = {cell.id for cell in cells}
    jobs = [job for job in planner.jobs(cells) if job.cell.id in cell_ids]
    limits = budget.of_this_machine(None)
    store = Store(Shared(planner.settings, reporter), reporter)
    static_nccl = NcclArchives.acquire(cells, planner, reporter)
    errors = {}

    def ask(job: Job, resources: RunResources) -> None:
        reporter.progress(job.cell.id, "asking its build backend")
        built_members = [store.get(member.fingerprints["wheel"]) for member in job.members]
        try:
            _ask(job, [member.artifact_file for member in built_members if member], resources)
        except UnavailableError:
            pass  # it is not built either
        except KilnError as error:
            errors[job.cell.id] = error
        finally:
            reporter.progress(job.cell.id, None)
            files.remove(resources.work.path / job.cell.id)

    with open_resources(planner, static_nccl, limits, reporter) as resources:
        process.in_parallel([partial(ask, job, resources) for job in jobs], limits.cells)
    return errors


def _ask(job: Job, member_wheels: Sequence[Path], resources: RunResources) -> None:
    """Make the tree that the wheel would be built from, which asks for the sdist, and then ask for the wheel."""
    container = resources.containers.make(job, "wheel", member_wheels)
    log = container.folder.with_name("asking.log")
    with refusals.explained(job.cell.package, container, log, warn=lambda _text: None):  # the build itself will
        try:
            with frontend.listening(job.cell, container.folder):
                resources.stager.stage(job, container, container.project, log)
                _ask_for_wheel(job, container, log)
        except CommandError as error:
            raise diagnose.explain(error, job.cell, left_out=(), container=container) from None


def _ask_for_wheel(job: Job, container: CellContainer, log: Path) -> None:
    tree = "/project"  # where cibuildwheel has it, and the matrix's settings may expect it
    container = dataclasses.replace(container, writable={**container.writable, tree: container.project})
    if preparation.scripts(job):
        container.run(["bash", f"{container_paths.RUN}/{preparation.SCRIPT}"], log, workdir=tree)
    command = [*frontend.COMMAND, ask_and_build.ONLY_ASK, "--wheel", *frontend.NO_INSTALLING, "--outdir=/tmp"]
    command += [f"--config-setting={key}={value}" for key, value in job.cell.package.config_settings]
    container.run([*command, f"./{preparation.layout(job).package}"], log, workdir=tree)

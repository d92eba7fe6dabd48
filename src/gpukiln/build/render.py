"""Each cell's sources, cibuildwheel settings and recipe, as files for the stock tools."""

import shlex
from pathlib import Path

from gpukiln.build import (
    budget,
    check_platform,
    core_metadata,
    diagnose,
    preparation,
    rendered_files,
    shell_scripts,
    tree_metadata,
)
from gpukiln.build.conda import availability, recipe
from gpukiln.build.container.cell_container import CellContainer
from gpukiln.build.jobs import Job
from gpukiln.build.nccl_archives import NcclArchives
from gpukiln.build.planner import Planner
from gpukiln.build.run_resources import RunResources, open_resources
from gpukiln.build.wheel import built_against, cibuildwheel
from gpukiln.core import files
from gpukiln.core.errors import CommandError, UnavailableError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.guest.network import places
from gpukiln.model import Matrix, facts
from gpukiln.toolchain import conda_gaps, lock


def render(whole: Matrix, selected: Matrix, out: Path, settings: Settings, reporter: Reporter) -> dict[str, Path]:
    """Write a folder for each cell under `out`, and return them by id. The toolchains that they mount are made too."""
    check_platform()
    for cell in selected.cells:
        rendered_files.refuse_foreign(out / cell.id)
    locked = lock.current(whole, settings, reporter)
    planner = Planner(whole, locked, out, None, settings, reporter)
    jobs = planner.jobs(selected.cells)
    static_nccl = NcclArchives.acquire([job.cell for job in jobs], planner, reporter)

    folders = {}
    with open_resources(planner, static_nccl, budget.of_this_machine(None), reporter) as resources:
        for job in jobs:
            cell_id = job.cell.id
            try:
                _render_cell(job, resources, out / cell_id)
                folders[cell_id] = out / cell_id
            except UnavailableError as error:
                reporter.warn(f"{cell_id} is left out: {error.message}")
            finally:
                reporter.progress(cell_id, None)
    return folders


def _render_cell(job: Job, resources: RunResources, folder: Path) -> None:
    if job.cell.target.is_cross_built:
        raise UnavailableError("it is cross-built, which stock cibuildwheel cannot do")
    if job.members:
        raise UnavailableError("it is built against another package's wheel")
    resources.reporter.progress(job.cell.id, "rendering")
    with rendered_files.renewing(folder):
        _write_cell(job, resources, folder)


def _write_cell(job: Job, resources: RunResources, folder: Path) -> None:
    cell = job.cell
    container = resources.containers.make(job, "wheel", lasting=folder / "container")
    try:
        resources.stager.stage(job, container, folder / "project", log=folder / "container/sdist.log")
    except CommandError as error:
        raise diagnose.explain(error, cell, left_out=()) from None

    if not container.engine.is_real:
        resources.reporter.warn(
            "stock cibuildwheel needs Docker or Podman: render again where one works, to run build.sh"
        )
    # Stock cibuildwheel gives the container a first process of its own, which does not start the proxy.
    files.write(folder / cibuildwheel.FILE_NAME, cibuildwheel.settings_text(job, container, before_all=places.START))
    if "conda" in cell.formats:
        try:
            _write_recipe(job, container, resources, folder)
        except UnavailableError as error:
            resources.reporter.warn(f"{cell.id} has no recipe: {error.message}")
    script = _build_script(job, container, resources.planner.settings)
    shell_scripts.write_program(folder / "build.sh", script)


def _write_recipe(job: Job, container: CellContainer, resources: RunResources, folder: Path) -> None:
    planner = resources.planner
    conda_gaps.check_environments(job.env_requests["conda"].values(), planner.lock.gaps)

    # Nothing is built yet, so every declared library counts, at the release that it would be built against.
    bounds = {}
    for name in ("cudart", *job.cell.dynamic_libraries):
        library = facts.library(name, job.cell.cuda_major)
        bounds[library] = built_against.release(library, container.toolchain)

    try:
        own_metadata = tree_metadata.read(job, container, folder / "project", folder / "container/sdist.log")
    except CommandError as error:
        raise diagnose.explain(error, job.cell, left_out=()) from None
    wheel_metadata = core_metadata.for_wheel(own_metadata, job, planner.matrix.naming, bounds)
    availability.check(job, wheel_metadata, planner, resources.reporter)
    recipe_files = recipe.render(job, wheel_metadata, min_driver=None, planner=planner, toolchain=container.toolchain)
    for name, text in recipe_files.items():
        files.write(folder / "recipe" / name, text)


def _build_script(job: Job, container: CellContainer, settings: Settings) -> str:
    preamble = f"{rendered_files.SIGNATURE} for {job.cell.id}: the stock tools on the files beside this one.\n"
    preamble += f"package_folder={shlex.quote(preparation.layout(job).package)}\n"
    first_on_path = container.engine.env["PATH"].partition(":")[0]
    if container.engine.is_real and Path(first_on_path).is_relative_to(settings.home):  # the embedded Podman's
        preamble += f"PATH={shlex.quote(first_on_path)}:$PATH\n"
    return shell_scripts.text("rendered_build.sh", preamble)

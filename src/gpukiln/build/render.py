"""Each cell's sources, cibuildwheel settings and recipe, as files for the stock tools."""

import shlex
from pathlib import Path

from gpukiln import facts, files, lock
from gpukiln.build import budget, check_platform, cibuildwheel, diagnose, metadata, recipe, repair, runner
from gpukiln.build.jobs import Job, Planner
from gpukiln.build.metadata import Metadata
from gpukiln.build.workshop import Workshop
from gpukiln.cache.shared import local_folder
from gpukiln.errors import CommandError, UnavailableError, UsageError
from gpukiln.model import Matrix
from gpukiln.provision.toolchain import Provisioner
from gpukiln.reporting import Reporter
from gpukiln.settings import Settings

_SCRIPT = """\
#!/bin/sh
# Rendered by gpukiln for {id}: the stock tools on the files beside this one.
set -e
cd "$(dirname "$0")"
{engine}(cd project && cibuildwheel --platform linux --config-file ../cibuildwheel.toml --output-dir ../wheelhouse)
conda-build recipe --channel conda-forge --output-folder channel "$@"
"""


def render(whole: Matrix, selected: Matrix, out: Path, settings: Settings, reporter: Reporter) -> dict[str, Path]:
    """Write a folder for each cell under `out`, and return them by id. The toolchains that they mount are made too."""
    check_platform()
    planner = Planner(whole, lock.current(whole, settings, reporter), out, None, settings)
    found, missing = runner.static_nccl(selected.cells, planner, reporter)
    members, folders = [each.name for each in planner.projects.values()], {}
    with Workshop(
        whole, Provisioner(planner.lock, settings, reporter), budget.of_this_machine(None), found
    ) as workshop:
        for job in planner.jobs(selected.cells):
            if job.cell.nccl == "static" and (error := missing.get(job.cell.cuda)):
                if not isinstance(error, UnavailableError):
                    raise error
                reporter.warn(f"{job.cell.id} is left out: {error.message}")
            elif job.members:
                reporter.warn(f"{job.cell.id} is left out: it is built against another package's wheel")
            else:
                folders[job.cell.id] = _render(job, workshop, members, out / job.cell.id)
    return folders


def _render(job: Job, workshop: Workshop, members: list[str], folder: Path) -> Path:
    cell, matrix = job.cell, workshop.matrix
    if folder.exists() and not (folder / "container").is_dir():
        raise UsageError(f"{folder} exists, and gpukiln did not write it", "choose another folder with --out")
    workshop.reporter.progress(cell.id, "rendering")
    files.remove(folder)
    objects = local_folder(workshop.settings) / job.objects
    sandbox = workshop.sandbox(job, "wheel", objects, [], folder / "container")
    try:
        workshop.stage(job, sandbox, folder / "project", folder / "container/sdist.log")
    except CommandError as error:
        raise diagnose.explain(error, cell, ()) from None
    files.write(folder / cibuildwheel.FILE_NAME, cibuildwheel.settings_text(cell, sandbox))
    # Nothing is built yet, so every declared library counts, at the release that would be built against.
    declared = {"cudart", *cell.package.libraries} - ({"nccl"} if cell.nccl == "static" else set())
    rows = [facts.library(name, cell.cuda_major) for name in declared]
    bounds = {row: repair.built_against(row, sandbox.toolchain) for row in rows}
    described = metadata.for_wheel(
        Metadata((folder / "project/PKG-INFO").read_text("utf-8")), job, matrix.naming, bounds
    )
    for name, text in recipe.render(
        job, described, None, matrix, members, workshop.settings, workshop.reporter
    ).items():
        files.write(folder / "recipe" / name, text)
    first = sandbox.engine.env["PATH"].partition(":")[0]
    engine = f"PATH={shlex.quote(first)}:$PATH\n" if Path(first).is_relative_to(workshop.settings.home) else ""
    files.write(folder / "build.sh", _SCRIPT.format(id=cell.id, engine=engine))
    (folder / "build.sh").chmod(0o755)
    workshop.reporter.progress(cell.id, None)
    return folder

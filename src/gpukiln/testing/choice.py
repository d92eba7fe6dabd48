"""Which artifacts of a dist to test, and on which Pythons."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpukiln.core.errors import UsageError
from gpukiln.core.progress import Reporter
from gpukiln.dist import fit
from gpukiln.matrix import Selection, select
from gpukiln.model import Cell, Matrix, facts, manifest
from gpukiln.model.manifest import Artifact
from gpukiln.testing.work_items import WorkItem

_CELLS_NAMED = 3  # in a warning


def plan(dist: Path, matrix: Matrix | None, selection: Selection, reporter: Reporter) -> list[WorkItem]:
    """One job for each selected artifact and Python. With no matrix, the manifest's cells stand in for one."""
    usable = [artifact for artifact in manifest.read(dist).artifacts if artifact.is_usable]
    usable.sort(key=lambda artifact: artifact.path)
    if not usable:
        raise UsageError(f"{dist} has no artifact that passed its audit", "run gpukiln build")
    if matrix is None:
        listed_cells = tuple(artifact.as_cell() for artifact in usable)
        matrix = Matrix(dist / manifest.FILE_NAME, listed_cells)
    cells = select(matrix, selection).cells
    chosen = _built_from(cells, usable)
    jobs = []
    for artifact in chosen:
        others = tuple(other for other in usable if other.package != artifact.package)
        for python in artifact.pythons:
            if not selection.pythons or python in selection.pythons:
                jobs.append(WorkItem(dist, artifact, python, others))
    if not jobs:
        raise UsageError(f"{dist} has no artifact of the selected cells", f"run gpukiln build {selection}".strip())
    _warn_of_unbuilt(cells, chosen, reporter)
    return jobs


def runnable(jobs: list[WorkItem], why_no_emulation: str, reporter: Reporter) -> list[WorkItem]:
    """The jobs for this machine's platform. All of them, if nothing stands against emulation."""
    here = facts.host_platform()
    if here.is_cross_built:
        why_no_emulation = f"gpukiln emulates only on {facts.BUILD_PLATFORM.name}"
    native = [job for job in jobs if not job.is_foreign]
    if not why_no_emulation or native == jobs:
        return jobs
    others = " and ".join(sorted({job.artifact.platform for job in jobs if job.is_foreign}))
    if not native:
        raise UsageError(f"the selected artifacts are for {others}, and {why_no_emulation}", f"test them on {others}")
    reporter.note(f"The artifacts for {others} are left out, as {why_no_emulation}.")
    return native


def on_python(jobs: list[WorkItem], python: str, reporter: Reporter) -> list[WorkItem]:
    """One job for each artifact that this Python can install."""
    by_path = {job.artifact.path: replace(job, python=python) for job in jobs}
    fitting = [job for job in by_path.values() if not fit.python_objection(job.artifact, python)]
    if not fitting:
        raise UsageError(f"no selected artifact is for Python {python}", "run gpukiln with a Python that one is for")
    left_out = len(by_path) - len(fitting)
    if left_out:
        reporter.note(f"Only Python {python} is tested; that leaves out {left_out} of {len(by_path)} artifacts.")
    return fitting


def at_lower_bounds(jobs: list[WorkItem]) -> list[WorkItem]:
    """The wheels' jobs, each with its dependencies at their lower bounds."""
    wheels = [replace(job, lowest=True) for job in jobs if job.artifact.format == "wheel"]
    if not wheels:
        raise UsageError("--lowest tests wheels, and none is selected", "leave out --lowest or --format conda")
    return wheels


def _built_from(cells: Sequence[Cell], artifacts: Sequence[Artifact]) -> list[Artifact]:
    """The artifacts of these cells in the cells' formats, by cell, with its wheel first."""
    wanted = set()
    for cell in cells:
        for artifact_format in cell.formats:
            wanted.add((cell.id, artifact_format))
    chosen = [artifact for artifact in artifacts if (artifact.cell, artifact.format) in wanted]
    return sorted(chosen, key=lambda artifact: (artifact.cell, artifact.format != "wheel"))


def _warn_of_unbuilt(cells: Sequence[Cell], artifacts: Sequence[Artifact], reporter: Reporter) -> None:
    built = {artifact.cell for artifact in artifacts}
    unbuilt = [cell.id for cell in cells if cell.id not in built]
    if not unbuilt:
        return
    names = ", ".join(unbuilt[:_CELLS_NAMED])
    if len(unbuilt) > _CELLS_NAMED:
        names += f" and {len(unbuilt) - _CELLS_NAMED} more"
    reporter.warn(f"not built, and so not tested: {names}")

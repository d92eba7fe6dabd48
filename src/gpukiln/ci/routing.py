"""Which GPU runner tests which cell, judged by what each binary holds and never by what the matrix promised."""

import re
from collections.abc import Iterable, Sequence

from gpukiln.dist.gpu_fit import gpu_objection
from gpukiln.model import Matrix, Runner, facts, machine
from gpukiln.model.manifest import Artifact, Manifest
from gpukiln.model.sm import Sm

Routes = dict[str, dict[int, list[str]]]  # cell ids by GPU job and CUDA major

_COMMON_LABELS = ("gpu", "linux", "x64")  # they tell no runner from another
_LONGEST_STEM = 60


def gpu_jobs(matrix: Matrix) -> dict[str, Runner]:
    """The runners by the id of their job, such as gpu-h100."""
    jobs: dict[str, Runner] = {}
    for runner in matrix.runners:
        stem = _job_stem(runner)
        name = f"gpu-{stem}"
        number = 1
        while name in jobs:
            number += 1
            name = f"gpu-{stem}-{number}"
        jobs[name] = runner
    return jobs


def _job_stem(runner: Runner) -> str:
    """Name a runner by its telling labels, or else by its SM."""
    labels = " ".join(runner.labels).lower().replace("self-hosted", "")
    words = re.findall(r"[a-z0-9]+", labels)
    stem = "-".join(word for word in words if word not in _COMMON_LABELS)
    return stem[:_LONGEST_STEM] or f"sm{runner.sm}"


def majors(matrix: Matrix, runner: Runner) -> list[int]:
    """The matrix's CUDA majors that the runner's driver is new enough for."""
    served = []
    for major in sorted({cell.cuda_major for cell in matrix.cells}):
        if machine.driver_meets(runner.driver, facts.MAJORS[major].driver):
            served.append(major)
    return served


def by_cell(built: Manifest) -> dict[str, list[Artifact]]:
    cells: dict[str, list[Artifact]] = {}
    for artifact in built.artifacts:
        cells.setdefault(artifact.cell, []).append(artifact)
    return cells


def routes(matrix: Matrix, built: Manifest) -> Routes:
    """Send each cell to every runner that can run all its artifacts. A runner with nothing to do is left out."""
    by_job: Routes = {}
    cells = by_cell(built)
    for job, runner in gpu_jobs(matrix).items():
        for cell_id, artifacts in cells.items():
            if all(_runs(artifact, runner) for artifact in artifacts):
                major = facts.major_of(artifacts[0].cuda)
                by_major = by_job.setdefault(job, {})
                by_major.setdefault(major, []).append(cell_id)
    return by_job


def gaps(matrix: Matrix, built: Manifest) -> list[str]:
    """In words, the cells and the SMs that no runner covers."""
    if matrix.runners:
        lines = [f"{cell_id}: no runner can run it" for cell_id in _unrouted_cells(matrix, built)]
    else:
        lines = ["everything: the matrix lists no runners"]
    uncovered = _uncovered_sms(matrix.runners, built)
    for cuda, platform in sorted(uncovered, key=lambda key: (facts.version_key(key[0]), key[1])):
        sms = ", ".join(str(sm) for sm in sorted(uncovered[cuda, platform]))
        where = "" if platform == facts.DEFAULT_PLATFORM else f" on {platform}"
        lines.append(f"CUDA {cuda}{where}: no runner covers SM {sms}")
    return lines


def _unrouted_cells(matrix: Matrix, built: Manifest) -> list[str]:
    routed: set[str] = set()
    for by_major in routes(matrix, built).values():
        for cell_ids in by_major.values():
            routed.update(cell_ids)
    return [cell_id for cell_id in by_cell(built) if cell_id not in routed]


def _uncovered_sms(runners: Sequence[Runner], built: Manifest) -> dict[tuple[str, str], set[Sm]]:
    """By CUDA version and platform, the SMs whose code in some artifact is loaded by no runner."""
    uncovered: dict[tuple[str, str], set[Sm]] = {}
    for artifact in built.artifacts:
        sass = [Sm.parse(sm) for sm in artifact.audit.sass]
        able_runners = [runner for runner in runners if _runs(artifact, runner)]
        loaded = {_nearest(sass, runner.sm) for runner in able_runners}
        for sm in sass:
            if sm.number not in loaded:
                uncovered.setdefault((artifact.cuda, artifact.platform), set()).add(sm)
    return uncovered


def _runs(artifact: Artifact, runner: Runner) -> bool:
    if artifact.platform != runner.platform:
        return False
    return artifact.audit.ok and not gpu_objection(artifact.audit, [runner.sm], runner.driver)


def _nearest(sass: Iterable[Sm], gpu: int) -> int | None:
    """The SM whose code the driver chooses: an SM 89 GPU tests the code for 80 only if there is none for 86."""
    return max((sm.number for sm in sass if sm.sass_runs_on(gpu)), default=None)

"""The one verdict on a run. It asks for evidence of each planned cell, so silence is never a pass."""

import html
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from gpukiln.ci import hosted_limits, routing
from gpukiln.dist import run_history
from gpukiln.model import Cell, Matrix, Runner, machine
from gpukiln.model.manifest import Artifact, CellRun, Manifest, TestRun

_MOST_LINES = 200  # GitHub drops a summary of over 1 MiB

RunnersByJob = dict[str, Runner]


@dataclass(frozen=True)
class Verdict:
    cells: int
    problems: tuple[str, ...]
    gaps: tuple[str, ...]  # what no GPU tested, and none could have
    not_run: tuple[str, ...] = ()  # why the plan left cells out, and then their ids

    @property
    def headline(self) -> str:
        if self.problems:
            return "The gate is red"
        return f"The gate is green: {self.cells} of {self.cells} planned cells passed"

    def markdown(self) -> str:
        sections = [f"## {self.headline}"]
        if self.problems:
            sections.append(_preformatted(self.problems))
        if self.not_run:
            sections.append("### Not run")
            sections.append(_preformatted(self.not_run))
        if self.gaps:
            sections.append("### Not tested on a GPU")
            sections.append(_preformatted(self.gaps))
        return "\n\n".join(sections) + "\n"


def judge(
    matrix: Matrix,
    packages: Set[str] | None,
    results: Mapping[str, str],
    dist: Manifest,
    *,
    fork: bool,
    left_out: Set[str] = frozenset(),
) -> Verdict:
    """Decide whether the run passed.

    `packages` is what the plan chose, all but the cells in `left_out`. `results` is what GitHub says of each job, and
    `dist` all that came back.
    """
    must_run = {"plan": True}
    if packages is None:
        problems = list(_job_problems(results, must_run))
        problems.append("there is no plan to check against")
        return Verdict(cells=0, problems=tuple(problems), gaps=())

    cells = [cell for cell in matrix.cells if cell.package.name in packages and cell.id not in left_out]
    routes = {} if fork else routing.routes(matrix, dist)
    must_run["build"] = bool(cells)
    if matrix.runners:
        must_run["route"] = bool(cells) and not fork
        must_run["gpu"] = bool(routes)

    problems = list(_job_problems(results, must_run))
    problems += _plan_problems(packages, cells, dist)
    problems += _problems_by_cell(cells, dist, _runners_by_cell(matrix, routes))
    gaps = _gaps(matrix, dist, fork)
    not_run = (
        (f"These cells were left out, as {hosted_limits.why_no_nccl(fork=fork)}:", *sorted(left_out))
        if left_out
        else ()
    )
    return Verdict(cells=len(cells), problems=tuple(problems), gaps=tuple(gaps), not_run=not_run)


def _job_problems(results: Mapping[str, str], must_run: Mapping[str, bool]) -> Iterator[str]:
    """Name each job that did not succeed. A job may be skipped only if `must_run` says that it need not run."""
    for job in {**must_run, **results}:
        result = results.get(job) or "missing"
        may_skip = not must_run.get(job, True)
        if result == "success" or (result == "skipped" and may_skip):
            continue
        yield f"job {job}: {result}"


def _plan_problems(packages: Set[str], cells: Sequence[Cell], dist: Manifest) -> Iterator[str]:
    """Name what the plan has and the matrix lacks, and what was built and the plan lacks."""
    known = {cell.package.name for cell in cells}
    for name in sorted(packages - known):
        yield f"{name}: planned, but the matrix has no cell of it"

    planned = {cell.id for cell in cells}
    built = {artifact.cell for artifact in dist.artifacts}
    for cell_id in sorted(built - planned):
        yield f"{cell_id}: built, but not planned"


def _runners_by_cell(matrix: Matrix, routes: routing.Routes) -> dict[str, RunnersByJob]:
    jobs = routing.gpu_jobs(matrix)
    runners: dict[str, RunnersByJob] = {}
    for job, by_major in routes.items():
        for cell_ids in by_major.values():
            for cell_id in cell_ids:
                runners.setdefault(cell_id, {})[job] = jobs[job]
    return runners


def _problems_by_cell(cells: Sequence[Cell], dist: Manifest, runners: Mapping[str, RunnersByJob]) -> Iterator[str]:
    artifacts = routing.by_cell(dist)
    builds = {run.id: run for run in dist.cells}
    for cell in cells:
        problems = _cell_problems(
            cell,
            build=builds.get(cell.id),
            artifacts=artifacts.get(cell.id, []),
            runners=runners.get(cell.id, {}),
        )
        for problem in dict.fromkeys(problems):
            yield f"{cell.id}: {problem}"


def _cell_problems(
    cell: Cell, build: CellRun | None, artifacts: Sequence[Artifact], runners: RunnersByJob
) -> Iterator[str]:
    if build is None:
        yield "no build job reported it"
        return
    if build.status not in ("built", "cached"):
        yield f"build {build.status}: {build.message}".splitlines()[0]
        return
    yield from _missing_artifacts(cell, build, artifacts)
    for artifact in artifacts:
        yield from _artifact_problems(artifact, runners)


def _missing_artifacts(cell: Cell, build: CellRun, artifacts: Sequence[Artifact]) -> Iterator[str]:
    for format_ in cell.formats:
        if format_ == "conda" and build.conda_unavailable:
            continue
        served: set[str] = set()
        for artifact in artifacts:
            if artifact.format == format_:
                served.update(artifact.pythons)
        for python in cell.pythons:
            if python not in served:
                yield f"no {format_} for Python {python}"


def _artifact_problems(artifact: Artifact, runners: RunnersByJob) -> Iterator[str]:
    if not artifact.audit.ok:
        yield f"the {artifact.format} failed its audit"
        return
    runs = run_history.counted(artifact)
    cpu_runs = [run for run in runs if run.device == "cpu"]
    if runners or not _why_not_emulated(artifact):
        yield from _test_problems(artifact, "the CPU", cpu_runs)
    for job, runner in runners.items():
        gpu_runs = [run for run in runs if _ran_on(run, runner)]
        yield from _test_problems(artifact, job, gpu_runs)


def _why_not_emulated(artifact: Artifact) -> str:
    """The reason, if emulation was tried for each Python and could run nothing. That is a gap, and no fault."""
    runs = [run for run in run_history.counted(artifact) if run.device == "cpu"]
    unable = [run for run in runs if run.emulated and run.status == "not run"]
    if unable != runs or {run.python for run in unable} != set(artifact.pythons):
        return ""
    return unable[0].reason


def _test_problems(artifact: Artifact, place: str, runs: Sequence[TestRun]) -> Iterator[str]:
    """Name the Pythons on which the artifact failed at `place`, and those that have no result from there."""
    failed = [run.python for run in runs if run.status == "failed"]
    if failed:
        yield f"the {artifact.format}'s tests failed on {place} (Python {', '.join(failed)})"

    finished = {run.python for run in runs if run.status in ("passed", "failed")}
    silent = [python for python in artifact.pythons if python not in finished]
    if silent:
        problem = f"the {artifact.format} has no test result from {place} (Python {', '.join(silent)})"
        reasons = [run.reason for run in runs if run.status == "not run" and run.reason]
        if reasons:
            problem += f": {reasons[0]}"
        yield problem


def _ran_on(run: TestRun, runner: Runner) -> bool:
    if run.device != "gpu" or run.sm != runner.sm:
        return False
    return machine.driver_meets(run.driver or "0", runner.driver)


def _gaps(matrix: Matrix, dist: Manifest, fork: bool) -> list[str]:
    if not dist.artifacts:
        return []
    gaps = routing.gaps(matrix, dist)
    for artifact in dist.artifacts:
        if reason := _why_not_emulated(artifact):
            gaps.append(f"{artifact.cell}: the {artifact.format} was not tested under emulation either: {reason}")
    if fork and matrix.runners:
        gaps.insert(0, "everything: a fork's code never reaches a self-hosted runner")
    return gaps


def _preformatted(lines: Sequence[str]) -> str:
    shown = list(lines[:_MOST_LINES])
    if len(lines) > _MOST_LINES:
        shown.append("and more: see the job's log")
    text = html.escape("\n".join(shown), quote=False)
    return f"<pre>\n{text}\n</pre>"

"""Building the cells that dist/ does not already hold, several at once. One cell's failure stops no other."""

import dataclasses
import traceback
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpukiln.build import budget, rejected, schedule
from gpukiln.build.cache.shared import Shared
from gpukiln.build.cache.store import Store
from gpukiln.build.cell_log import CellLog
from gpukiln.build.costs import savings
from gpukiln.build.failed_trees import FailedTrees
from gpukiln.build.jobs import Job, with_members
from gpukiln.build.nccl_archives import NcclArchives
from gpukiln.build.output_folder import OutputFolder
from gpukiln.build.planner import Planner
from gpukiln.build.results import Options, Result
from gpukiln.build.run_resources import RunResources, open_resources
from gpukiln.build.schedule import Turn
from gpukiln.build.shards import objects
from gpukiln.build.stages import CellBuild
from gpukiln.build.watch import Watch
from gpukiln.core import files, process
from gpukiln.core.errors import KilnError, UnavailableError, UnlockedError, from_exception
from gpukiln.core.progress import Reporter
from gpukiln.model.manifest import CellRun


def run(
    pending: Sequence[Job],
    planner: Planner,
    dist: OutputFolder,
    options: Options,
    reporter: Reporter,
    on_result: Callable[[Result], None],
) -> None:
    """Build the pending jobs into dist/, each after the members that it is built against."""
    store = Store(Shared(planner.settings, reporter), reporter)
    limits = budget.of_this_machine(options.jobs)
    jobs = with_members(pending)
    objects.take_in(options.objects, jobs, planner.settings, reporter)

    # An archive that is not the locked one gives other fingerprints, so this is settled before anything starts.
    cells_to_link = [job.cell for job in jobs if _needs_static_nccl(job, store, options)]
    static_nccl = NcclArchives.acquire(cells_to_link, planner, reporter)
    turns = schedule.turns(planner.fingerprinted(jobs, static_nccl.pins))

    with open_resources(planner, static_nccl, limits, reporter, verify=options.verify) as resources:
        runner = _Runner(
            resources=resources,
            store=store,
            dist=dist,
            failed_trees=FailedTrees(planner.matrix.file, planner.settings.home),
            asked={job.cell.id for job in pending},
            on_result=on_result,
            verbose=options.verbose,
        )
        process.in_parallel([partial(runner.take, turn) for turn in turns], limits.cells)


def _needs_static_nccl(job: Job, store: Store, options: Options) -> bool:
    """A static cell whose last artifact is in the cache links nothing, and so needs no archive."""
    if job.cell.nccl != "static":
        return False
    last_format = job.formats[-1]
    return options.verify or store.get(job.fingerprints[last_format]) is None


def _outcome(build: CellBuild, log: CellLog) -> CellRun:
    """How a cell went that has made its artifacts."""
    if not build.differences:
        gap = build.conda_gap
        run = dataclasses.replace(
            log.outcome("built" if log.stages else "cached"), slowest=savings.slowest(build.costs)
        )
        return dataclasses.replace(run, conda_unavailable=gap.message, fix=gap.fix) if gap else run
    return log.outcome(
        "failed",
        "built again with no cache, these differ:" + "".join(f"\n  {name}" for name in build.differences),
        "dist/ and the cache now hold the new results. If they differ again, the project's own build is not "
        "reproducible; if not, report this to gpukiln's maintainers",
    )


@dataclass(frozen=True)
class _Runner:
    resources: RunResources
    store: Store
    dist: OutputFolder
    failed_trees: FailedTrees
    asked: Collection[str]  # any other cell is a member that dist/ already holds, and is mentioned only if it fails
    on_result: Callable[[Result], None]
    verbose: bool

    def take(self, turn: Turn) -> None:
        """Wait for a job's turn, build it, and report the result."""
        cell = turn.job.cell
        try:
            turn.wait()
            with files.locked(self.dist.lock_file(cell)):  # another run may be at the same cell, and its log
                result = self._attempt(turn.job, on_compiled=turn.compiled.set)
        finally:
            turn.compiled.set()
            turn.finished.set()
            self.resources.reporter.progress(cell.id, None)
            files.remove(self.resources.work.path / cell.id)
        if cell.id in self.asked or result.run.message:
            self.on_result(result)

    def _attempt(self, job: Job, on_compiled: Callable[[], None]) -> Result:
        reporter = self.resources.reporter
        log = CellLog(job, self.dist.folder, reporter)
        watch = Watch(job, self.resources.work.path / job.cell.id, log, reporter, verbose=self.verbose)

        def compiled() -> None:
            on_compiled()
            watch.wheel_is_compiled()

        with watch.running():
            return self._build(job, log, compiled)

    def _build(self, job: Job, log: CellLog, on_compiled: Callable[[], None]) -> Result:
        """Build one job into dist/. Any exception becomes this cell's result."""
        build = CellBuild(job, self.resources, self.store, log)
        try:
            rejected.forget(job.cell, self.dist.folder)
            self.failed_trees.forget(job)
            stored = build.artifacts(on_compiled)
            run = _outcome(build, log)
            if log.stages or not log.path.exists():  # a cached cell keeps the log of the run that built it
                log.note(run.status)
            self.dist.record(job, run, stored)
        except UnlockedError as error:
            return Result(self._record_failure(job, log, error), (), build.counts, {error.asker: error.requires})
        except Exception as cause:
            kept = None
            if isinstance(cause, rejected.RejectedError):
                kept = self._keep_rejected(cause, job)
            run = self._record_failure(job, log, cause)
            return Result(run, (), build.counts, rejected=kept, has_failed_tree=self._keep_tree(job, log))
        artifacts = tuple(entry.artifact for entry in stored)
        return Result(run, artifacts, build.counts)

    def _keep_rejected(self, error: rejected.RejectedError, job: Job) -> Path | None:
        """Keep the artifact that failed its audit, and have the error say where."""
        try:
            kept = rejected.keep(error.artifact, job.cell, self.dist.folder)
        except OSError as cause:
            self.resources.reporter.warn(f"cannot keep {error.artifact.name}: {from_exception(cause).message}")
            return None
        root = self.resources.planner.matrix.root
        shown = kept.relative_to(root) if kept.is_relative_to(root) else kept
        error.message += f"\nIt is kept, apart from the good ones, at {shown}"
        return kept

    def _keep_tree(self, job: Job, log: CellLog) -> bool:
        if not log.stages:
            return False
        stage, _seconds = log.stages[-1]
        try:
            return self.failed_trees.keep(job, stage, self.resources.work.path / job.cell.id)
        except OSError as cause:
            self.resources.reporter.warn(f"cannot keep the tree of {job.cell.id}: {from_exception(cause).message}")
            return False

    def _record_failure(self, job: Job, log: CellLog, cause: Exception) -> CellRun:
        error = from_exception(cause)
        if isinstance(error, UnavailableError):
            run = log.outcome("unavailable", error.message, error.fix)
        else:
            run = log.outcome("failed", error.message, error.fix)
        try:
            if not isinstance(cause, KilnError):
                log.note("".join(traceback.format_exception(cause)))
            self.dist.record(job, run, [])
        except Exception as second_cause:
            reason = from_exception(second_cause).message
            self.resources.reporter.warn(f"cannot record that {run.id} failed: {reason}")
        return run

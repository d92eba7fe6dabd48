"""All the cells of one shard. One cell's failure stops no other."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal

from gpukiln.build import budget, schedule
from gpukiln.build.cache.shared import Shared
from gpukiln.build.cache.store import Store
from gpukiln.build.jobs import Job
from gpukiln.build.nccl_archives import NcclArchives
from gpukiln.build.planner import Planner
from gpukiln.build.results import Options
from gpukiln.build.run_resources import RunResources, open_resources
from gpukiln.build.shards.cell_share import CellShare
from gpukiln.build.shards.dealing import Work
from gpukiln.build.watch import Watch
from gpukiln.core import process
from gpukiln.core.errors import KilnError, UnavailableError, UnlockedError, from_exception
from gpukiln.core.progress import Reporter


@dataclass(frozen=True)
class ShardResult:
    id: str  # of the cell
    status: Literal["compiled", "failed", "unavailable"]
    sources: Sequence[str]
    counts: Mapping[str, int]
    seconds: float
    log: str | None  # from the shard's folder
    message: str = ""
    fix: str = ""


class Shares:
    def __init__(self, jobs: Sequence[Job], resources: RunResources, options: Options) -> None:
        store = Store(Shared(resources.planner.settings, resources.reporter), resources.reporter)
        self.jobs = jobs
        self.planner = resources.planner
        self._shares = {job.cell.id: CellShare(job, resources, store, options.out) for job in jobs}
        self._resources = resources
        self._verbose = options.verbose
        self._errors: dict[str, KilnError] = {}

    def survey(self, *, replays: bool) -> None:
        work = [partial(self._survey, turn, replays) for turn in schedule.turns(self.jobs)]
        process.in_parallel(work, self._resources.limits.cells)

    def lacking(self) -> dict[str, tuple[str, ...]]:
        """What backends have asked for beyond the lock."""
        return {error.asker: error.requires for error in self._errors.values() if isinstance(error, UnlockedError)}

    def calls(self) -> list[tuple[Work, float]]:
        """Every call that the surveys found, with the seconds that it is expected to take."""
        return [call for share in self._surveyed() for call in share.calls()]

    def compile(self, ours: Collection[Work]) -> None:
        work = [partial(self._attempt, share, partial(share.compile, ours)) for share in self._surveyed()]
        process.in_parallel(work, self._resources.limits.cells)

    def results(self) -> list[ShardResult]:
        return [_result(share, self._errors.get(cell_id)) for cell_id, share in self._shares.items()]

    def _surveyed(self) -> list[CellShare]:
        return [share for cell_id, share in self._shares.items() if cell_id not in self._errors]

    def _survey(self, turn: schedule.Turn, replays: bool) -> None:
        turn.compiled.set()  # a survey compiles nothing that another should wait for
        share = self._shares[turn.job.cell.id]
        try:
            turn.wait()
            self._attempt(share, partial(share.survey, self._shares, replays=replays))
        finally:
            turn.finished.set()

    def _attempt(self, share: CellShare, work: Callable[[], None]) -> None:
        cell, reporter = share.job.cell, self._resources.reporter
        watch = Watch(share.job, self._resources.work.path / cell.id, share.log, reporter, verbose=self._verbose)
        try:
            with watch.running():
                work()
        except (KilnError, OSError) as error:
            self._errors[cell.id] = from_exception(error)
        finally:
            reporter.progress(cell.id, None)


@contextmanager
def surveyed(
    planner: Planner, jobs: Sequence[Job], options: Options, reporter: Reporter, *, replays: bool
) -> Iterator[Shares]:
    """The jobs after their surveys, ready to compile within the block. `replays` leaves out what the cache has."""
    static_nccl = NcclArchives.acquire([job.cell for job in jobs], planner, reporter)
    with open_resources(planner, static_nccl, budget.of_this_machine(options.jobs), reporter) as resources:
        shares = Shares(jobs, resources, options)
        shares.survey(replays=replays)
        yield shares


def _result(share: CellShare, error: KilnError | None) -> ShardResult:
    status: Literal["compiled", "failed", "unavailable"] = "compiled"
    if error:
        status = "unavailable" if isinstance(error, UnavailableError) else "failed"
    run = share.log.outcome("failed", error.message, error.fix) if error else share.log.outcome("built")
    log = run.log if share.log.is_of_this_run else None
    return ShardResult(run.id, status, share.sources, share.counts, run.seconds, log, run.message, run.fix)

"""Running one shard over the selected cells."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from gpukiln.build import check_platform
from gpukiln.build.planner import Planner
from gpukiln.build.results import Options
from gpukiln.build.rounds import MOST_ROUNDS
from gpukiln.build.shards import dealing, objects, shares
from gpukiln.build.shards.dealing import Shard
from gpukiln.build.shards.shares import ShardResult, Shares
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import Cell, Matrix
from gpukiln.toolchain import lock


def run(
    whole: Matrix, selected: Matrix, shard: Shard, options: Options, settings: Settings, reporter: Reporter
) -> list[ShardResult]:
    """Compile the shard's share of the selected cells, and of the members that they need, into `options.out`."""
    check_platform()
    objects.prepare(options.out)
    locked = lock.current(whole, settings, reporter)
    planner = Planner(whole, locked, options.out, options.nightly, settings, reporter, post=options.post)
    with surveyed(planner, selected.cells, options, reporter, replays=False) as cells:
        cells.compile(dealing.share(shard, cells.calls()))
        return cells.results()


@contextmanager
def surveyed(
    planner: Planner, cells: Collection[Cell], options: Options, reporter: Reporter, *, replays: bool
) -> Iterator[Shares]:
    """Survey the cells, and again with a larger lock while a backend asks for more than it has."""
    rounds_left = 0 if planner.settings.ci else MOST_ROUNDS
    while True:
        with shares.surveyed(planner, planner.jobs(cells), options, reporter, replays=replays) as found:
            lacking = found.lacking()
            if not (lacking and rounds_left):
                yield found
                return
        planner = planner.with_lock(lock.with_asked(planner.matrix, lacking, planner.settings, reporter))
        rounds_left -= 1

"""The main job: from a matrix to audited wheels and conda packages in dist/.

The flow, and where to read on:

    load       the matrix, and its lock                          toolchain/lock.py
    plan       a job for each cell, with its fingerprints        planner.py, fingerprints.py
    provision  the cell's toolchain and container                stages.py, container/
    wheel      sdist, cibuildwheel, repair; then the audit       stages.py, wheel/
    conda      recipe, conda-build; then the audit               stages.py, conda/
    index      the manifest, the pip indexes and the channel     output_folder.py

runner.py takes several jobs at once from provision to conda, and cache/ saves them the work that was done before.
rounds.py has it go again for a cell whose backend asks for more than the lock has. shards/ spreads the compiles over
several machines, and costs/ has them planned by what they took before.
"""

import platform
import sys
from collections import Counter
from collections.abc import Callable, Iterable

from gpukiln.build.cache import shared, usage
from gpukiln.build.output_folder import OutputFolder
from gpukiln.build.planner import Planner
from gpukiln.build.results import Options, Result
from gpukiln.core.errors import UsageError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import Matrix, facts
from gpukiln.toolchain import lock

__all__ = ["Options", "Result", "build", "check_platform"]


def build(
    whole: Matrix,
    selected: Matrix,
    options: Options,
    settings: Settings,
    reporter: Reporter,
    on_result: Callable[[Result], None],
) -> list[Result]:
    """Build the selected cells. `on_result` hears of each as it ends; the results come back in the matrix's order."""
    check_platform()
    results: dict[str, Result] = {}

    def finished(result: Result) -> None:
        results[result.run.id] = result
        on_result(result)

    # Load.
    locked = lock.current(whole, settings, reporter)
    planner = Planner(whole, locked, options.out, options.nightly, settings, reporter, post=options.post)
    planner.leave_out(options.objects)
    dist = OutputFolder(options.out, settings, selected.cells)

    # Plan.
    jobs = planner.jobs(selected.cells)
    pending = []
    unchanged = []
    for job in jobs:
        result = dist.result_if_unchanged(job)
        if result and not options.verify:
            unchanged.append((job, result.run))
            finished(result)
        else:
            pending.append(job)

    try:
        if pending and options.scheduler:
            from gpukiln.build.shards import cluster

            cluster.compile_on(options.scheduler, pending, planner, options, reporter)

        # Provision, wheel, audit, conda, audit.
        if pending:
            from gpukiln.build import rounds  # most of the tool, which a run with nothing to do need not load

            rounds.run(pending, planner, dist, options, reporter, finished)
    finally:
        # Index.
        dist.finish(whole, unchanged)

    _count_cache_use(results.values(), settings)
    return [results[job.cell.id] for job in jobs]


def check_platform() -> None:
    """Raise UsageError unless this machine can build."""
    here = f"{sys.platform}-{platform.machine()}"
    if here != facts.BUILD_PLATFORM.name:
        raise UsageError(
            f"gpukiln cannot build on {here}",
            f"build on {facts.BUILD_PLATFORM.name}, for any platform; plan, audit and pick work here",
        )


def _count_cache_use(results: Iterable[Result], settings: Settings) -> None:
    """Add this run to the hit rates that `gpukiln cache` shows."""
    counts: Counter[str] = Counter()
    for result in results:
        counts[f"cells_{result.run.status}"] += 1
        counts.update(result.counts)
    usage.add_counts(shared.local_folder(settings), counts)

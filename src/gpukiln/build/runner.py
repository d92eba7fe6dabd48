"""Building the cells that dist/ does not already hold, several at once. One cell's failure stops no other."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from gpukiln import files, process
from gpukiln.build import budget, schedule
from gpukiln.build.cell import CellBuild
from gpukiln.build.dist import Dist
from gpukiln.build.jobs import Planner
from gpukiln.build.results import Result
from gpukiln.build.schedule import Turn
from gpukiln.build.workshop import Workshop
from gpukiln.cache.shared import Shared
from gpukiln.cache.store import Store, Stored
from gpukiln.errors import KilnError, UnavailableError, explain
from gpukiln.manifest import CellRun, Status
from gpukiln.model import Cell, Format
from gpukiln.provision import nccl_sources
from gpukiln.provision.toolchain import Provisioner
from gpukiln.reporting import Reporter


def run(
    cells: Sequence[Cell],
    planner: Planner,
    dist: Dist,
    jobs: int | None,
    reporter: Reporter,
    on_result: Callable[[Result], None],
) -> None:
    settings, matrix = planner.settings, planner.matrix
    store = Store(Shared(settings, reporter), reporter)
    uncached = [
        job.cell
        for job in planner.jobs(cells)
        if job.cell.nccl == "static" and not all(store.get(each) for each in job.fingerprints.values())
    ]
    found, missing = static_nccl(uncached, planner, reporter)
    allowed = budget.of_this_machine(jobs)
    ids = {cell.id for cell in cells}
    with Workshop(matrix, Provisioner(planner.lock, settings, reporter), allowed, found) as workshop:
        runner = _Runner(workshop, store, dist, missing, [each.name for each in planner.projects.values()], on_result)
        turns = schedule.turns(planner.jobs(cells))
        process.in_parallel([partial(runner.take, turn, tell=turn.job.cell.id in ids) for turn in turns], allowed.cells)


def static_nccl(
    cells: Sequence[Cell], planner: Planner, reporter: Reporter
) -> tuple[dict[str, nccl_sources.Found], dict[str, KilnError]]:
    """Get the archives that `cells` need, by CUDA version. One that is not the lock's changes the fingerprints."""
    found, missing = {}, {}
    for cuda in sorted({cell.cuda for cell in cells if cell.nccl == "static"}):
        locked = planner.lock.static_nccl.get(cuda)
        try:
            found[cuda] = nccl_sources.acquire(planner.matrix, cuda, locked, planner.settings, reporter)
        except KilnError as error:
            missing[cuda] = error
            continue
        if found[cuda].pin != locked:
            reporter.warn(f"the static NCCL for CUDA {cuda} is not the locked one, but {found[cuda].pin.source}")
    pins = {**planner.lock.static_nccl, **{cuda: each.pin for cuda, each in found.items()}}
    planner.lock = dataclasses.replace(planner.lock, static_nccl=pins)
    return found, missing


@dataclass(frozen=True)
class _Runner:
    workshop: Workshop
    store: Store
    dist: Dist
    missing_nccl: Mapping[str, KilnError]
    members: Sequence[str]
    on_result: Callable[[Result], None]

    def take(self, turn: Turn, *, tell: bool) -> None:
        try:
            turn.wait()
            result = self._attempt(turn)
        finally:
            turn.compiled.set()
            turn.finished.set()
            self.workshop.reporter.progress(turn.job.cell.id, None)
            files.remove(self.workshop.folder / turn.job.cell.id)
        if tell or result.run.message:
            self.on_result(result)

    def _attempt(self, turn: Turn) -> Result:
        job, cell, started = turn.job, turn.job.cell, time.time()
        log = f"logs/{cell.id}.log"
        build = CellBuild(job, self.workshop, self.store, self.dist.folder / log, self.members)

        def outcome(status: Status, error: KilnError | None = None) -> CellRun:
            said = (error.message, error.fix) if error else ()
            seconds = round(time.time() - started, 2)
            return CellRun(cell.id, status, round(started, 2), seconds, tuple(build.stages), log, *said)

        try:
            files.write(build.log, f"== {cell.id}, fingerprint {job.fingerprints['wheel']}\n")
            made = self._make(turn, build)
            placed = [made[each] for each in cell.formats]
            run = outcome("built" if build.stages else "cached")
            self.dist.record(run, placed, lambda old: old.cell == cell.id and old.format in cell.formats)
        except (KilnError, OSError) as caught:
            error = caught if isinstance(caught, KilnError) else explain(caught)
            run = outcome("unavailable" if isinstance(error, UnavailableError) else "failed", error)
            self.dist.record(
                run, [], lambda old: old.cell == cell.id and old.fingerprint not in job.fingerprints.values()
            )
            return Result(run, (), build.counts)
        return Result(run, tuple(each.artifact for each in placed), build.counts)

    def _make(self, turn: Turn, build: CellBuild) -> dict[Format, Stored]:
        job, cell = turn.job, turn.job.cell
        with files.locked(
            self.workshop.settings.home / "locks" / job.fingerprints["wheel"][:32]
        ):  # another run may be at it
            made = {name: stored for name, each in job.fingerprints.items() if (stored := self.store.get(each))}
            if (
                len(made) < len(job.fingerprints)
                and cell.nccl == "static"
                and cell.cuda not in self.workshop.static_nccl
            ):
                raise self.missing_nccl.get(cell.cuda) or KilnError(
                    "the cache changed during the run", "run the build again"
                )
            if "wheel" not in made:
                made["wheel"] = build.wheel(turn.compiled.set)
            turn.compiled.set()
            if "conda" in job.fingerprints and "conda" not in made:
                made["conda"] = build.conda(made["wheel"])
        return made

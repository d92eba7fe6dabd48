"""Starting a build's longest compiles first, whatever order its own build system has."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpukiln.build import compile_counts, surveys
from gpukiln.build.container.cell_container import CellContainer
from gpukiln.build.costs.record import Costs
from gpukiln.core.errors import CommandError

# With no source as slow as this, a second run of the project's scripts would cost more than it saves.
_LONG_SECONDS = 20


def is_worthwhile(costs: Costs, compilers: int) -> bool:
    return compilers > 1 and len(costs) > 1 and max(cost.seconds for cost in costs.values()) >= _LONG_SECONDS


def build(container: CellContainer, run_build: Callable[[], Path], costs: Costs, log: Path) -> Path:
    """Survey the build, make the calls that the cache lacks, and build again. With none, the survey is the build."""
    survey = surveys.take(container, run_build, replays=True)
    if survey.is_whole and survey.result:
        return survey.result

    compile_counts.take(container.folder)  # the build will replay all that again
    with suppress(CommandError):  # the build itself will meet that error, and its script may even expect it
        surveys.catch_up(container, surveys.longest_first(survey.calls, costs), log)
    made = compile_counts.take(container.folder)
    surveys.clear(container)
    result = run_build()
    compile_counts.credit(container.folder, made)
    return result

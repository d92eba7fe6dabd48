"""Finding out which compiles a build makes, without making them, and then making those that are chosen.

A survey is the project's own build with hollow objects, as guest/compiler/hollow.py describes.
"""

import ast
import dataclasses
import marshal
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpukiln.build import failed_trees
from gpukiln.build.container.cell_container import CellContainer
from gpukiln.build.costs.record import Costs
from gpukiln.core import files
from gpukiln.core.errors import CommandError
from gpukiln.guest import container_paths
from gpukiln.guest.compiler import catch_up as catching_up
from gpukiln.guest.compiler import hollow
from gpukiln.guest.compiler.cell import SURVEY

_MOST_PASSES = 6  # each gets past one more program that the build makes and then runs
_USUAL_SECONDS = 3.0  # of one pass over a source that has never been timed
_CATCH_UP = [f"{container_paths.BASE}/bin/python", "-ES", "-m", "guest.compiler.catch_up"]
_OUTPUTS = ("left", "wheelhouse", "channel/*")  # of a build, in its container's folder


@dataclass(frozen=True)
class Call:
    source: str
    device_passes: int
    folder: str
    command: list[str]
    env: Mapping[str, str] = dataclasses.field(repr=False)

    def seconds(self, costs: Costs) -> float:
        """What it took in the last build, or else a guess."""
        if self.source in costs:
            return costs[self.source].seconds
        return _USUAL_SECONDS * (1 + self.device_passes)


@dataclass(frozen=True)
class Survey:
    calls: Sequence[Call]
    result: Path | None  # None if the build failed, as it may with hollow objects

    @property
    def is_whole(self) -> bool:
        """Whether nothing was put off. Only then is the result fit to use."""
        return not self.calls


def take(container: CellContainer, run_build: Callable[[], Path], *, replays: bool) -> Survey:
    """Run the build as a survey. With `replays`, a call that the cache has is not put off.

    An error is raised only if it came before anything was hollow.
    """
    needed: set[str] = set()
    for _ in range(_MOST_PASSES):
        clear(container)
        _write(container.folder / SURVEY, (replays, sorted(needed)))
        try:
            result = run_build()
        except CommandError:
            if not (container.folder / hollow.PUT_OFF).exists():
                raise
            result = None
        finally:
            files.remove(container.folder / SURVEY)
        newly_needed = {line.removeprefix(hollow.MARK) for line in _lines(container.folder / hollow.NEEDED)} - needed
        if not newly_needed:
            break
        needed |= newly_needed
    calls = [Call(*ast.literal_eval(line)) for line in _lines(container.folder / hollow.PUT_OFF)]
    return Survey(calls, result)


def longest_first(calls: Iterable[Call], costs: Costs) -> list[Call]:
    return sorted(calls, key=lambda call: (-call.seconds(costs), call.source))


def catch_up(container: CellContainer, calls: Sequence[Call], log: Path) -> None:
    """Make these calls of the container's survey, and so bring their results into the cache."""
    _write(container.folder / catching_up.FILE, [(call.source, call.folder, call.command, call.env) for call in calls])
    in_tree = dataclasses.replace(container, writable={**container.writable, **failed_trees.left_in(container.folder)})
    in_tree.run(_CATCH_UP, log, workdir=container_paths.CODE)


def clear(container: CellContainer) -> None:
    """Remove all that a survey has made."""
    for pattern in (*_OUTPUTS, hollow.PUT_OFF, hollow.NEEDED, catching_up.FILE):
        for path in container.folder.glob(pattern):
            files.remove(path)


def _write(path: Path, value: tuple[object, ...] | list[tuple[object, ...]]) -> None:
    files.write(path, marshal.dumps(value, container_paths.MARSHAL_VERSION))  # type: ignore[arg-type]


def _lines(path: Path) -> list[str]:
    if not path.exists():
        return []
    return path.read_text("utf-8", errors="surrogateescape").splitlines()

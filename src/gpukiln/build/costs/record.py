"""Each source's time and peak memory. They are kept for later builds, with its package's objects."""

import ast
import json
import marshal
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpukiln.core import files
from gpukiln.guest import container_paths
from gpukiln.guest.compiler import forecast
from gpukiln.guest.compiler.cell import COSTS
from gpukiln.guest.compiler.recording import Step

FOLDER = "costs"  # in a folder of objects. A shared cache takes one name for one content, so each record has a new name


@dataclass(frozen=True)
class Cost:
    seconds: float  # of CPU time
    peak: int  # the bytes of its largest process
    steps: tuple[Step, ...] = ()  # these are not kept


Costs = Mapping[str, Cost]  # by source


def of_build(folder: Path) -> Costs:
    """What the wrappers have noted in a container's folder. A source counts by its slowest call."""
    costs: dict[str, Cost] = {}
    if not (folder / COSTS).exists():
        return costs
    for line in (folder / COSTS).read_text("ascii").splitlines():
        try:
            source, seconds, peak, steps = ast.literal_eval(line)
        except (SyntaxError, ValueError):  # a killed wrapper may leave half a line
            continue
        if source not in costs or seconds > costs[source].seconds:
            costs[source] = Cost(round(seconds, 2), peak, tuple(steps))
    return costs


def read(objects: Path) -> Costs:
    """The latest record. A damaged one counts as none."""
    try:
        latest = max((objects / FOLDER).glob("*.json"))
        return {source: Cost(float(seconds), int(peak)) for source, seconds, peak in json.loads(latest.read_bytes())}
    except (OSError, TypeError, ValueError):
        return {}


def add(objects: Path, costs: Costs) -> None:
    """Write a new record, if these costs change the latest."""
    with suppress(OSError), files.locked(objects / FOLDER / ".lock"):  # to do without it costs only time
        known = read(objects)
        merged = {**known, **{source: Cost(cost.seconds, cost.peak) for source, cost in costs.items()}}
        if merged == known:
            return
        earlier = list((objects / FOLDER).glob("*.json"))
        rows = [[source, cost.seconds, cost.peak] for source, cost in sorted(merged.items())]
        files.write(objects / FOLDER / f"{time.time_ns()}.json", json.dumps(rows))
        for path in earlier:
            files.remove(path)


def write_forecast(costs: Costs, memory: int, folder: Path) -> None:
    """Tell the wrappers of a container how much memory there is, and what each source took."""
    peaks = {source: cost.peak for source, cost in costs.items()}
    files.write(folder / forecast.FILE, marshal.dumps((memory, peaks), container_paths.MARSHAL_VERSION))

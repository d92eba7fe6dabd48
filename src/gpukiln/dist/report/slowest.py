"""The sources that took longest to compile, over all cells."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpukiln.model.manifest import CellRun, SlowSource

_MOST_ROWS = 10


@dataclass(frozen=True)
class Row:
    package: str
    cell: str  # the one in which it was slowest
    cost: SlowSource


def rows(cells: Iterable[CellRun]) -> list[Row]:
    """The slowest first, and each package's source once."""
    every = [Row(cell.axes.package if cell.axes else "", cell.id, cost) for cell in cells for cost in cell.slowest]
    distinct: dict[tuple[str, str], Row] = {}
    for row in sorted(every, key=lambda row: (-row.cost.seconds, row.cell, row.cost.source)):
        distinct.setdefault((row.package, row.cost.source), row)
    return list(distinct.values())[:_MOST_ROWS]

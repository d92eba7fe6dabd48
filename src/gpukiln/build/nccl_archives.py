"""Settling, before a run starts, which archive its static NCCL cells link."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from gpukiln.build.planner import Planner
from gpukiln.core.errors import KilnError, UsageError, from_exception
from gpukiln.core.progress import Reporter
from gpukiln.model import Cell, Matrix
from gpukiln.toolchain import lock, nccl_sources
from gpukiln.toolchain.nccl_sources import NcclArchive
from gpukiln.toolchain.pins import NcclPin


@dataclass(frozen=True)
class NcclArchives:
    """The static NCCL of one run. Each mapping is by Cell.cuda_key."""

    archives: Mapping[str, NcclArchive]
    errors: Mapping[str, KilnError]  # why there is no archive
    pins: Mapping[str, NcclPin]  # the lock's, except where another archive is at hand

    @classmethod
    def acquire(cls, cells: Iterable[Cell], planner: Planner, reporter: Reporter) -> Self:
        """Get the archives that `cells` need. One that is not the locked one is refused in CI."""
        archives = {}
        errors = {}
        pins = dict(planner.lock.static_nccl)
        for cuda in sorted({cell.cuda_key for cell in cells if cell.nccl == "static"}):
            locked = pins.get(cuda)
            try:
                archive = nccl_sources.acquire(planner.matrix, cuda, locked, planner.settings, reporter)
            except Exception as error:  # it fails the cells that need this archive, and no other
                errors[cuda] = from_exception(error)
                continue
            if archive.pin != locked:
                message = f"the static NCCL at hand for CUDA {cuda} ({archive.pin.source}) is not the locked one"
                if planner.settings.ci:
                    raise _not_locked_error(planner.matrix, message, locked, archive.pin)
                reporter.warn(message)
            archives[cuda] = archive
            pins[cuda] = archive.pin
        return cls(archives, errors, pins)

    def for_cell(self, cell: Cell) -> NcclArchive | None:
        """The archive that the cell links, or None if it links none. Raises if it needs one that is not at hand."""
        if cell.nccl != "static":
            return None
        if cell.cuda_key in self.errors:
            raise self.errors[cell.cuda_key]
        if cell.cuda_key not in self.archives:
            raise KilnError("the cache changed during the run", "run the build again")
        return self.archives[cell.cuda_key]


def _not_locked_error(matrix: Matrix, message: str, locked: NcclPin | None, at_hand: NcclPin) -> UsageError:
    """The error for an archive that is not the locked one. `gpukiln lock` keeps a source that is only out of reach."""
    if locked and locked.source != at_hand.source:
        fix = f"provide the locked one ({locked.source}), or take it out of static_nccl and run gpukiln lock"
        return UsageError(message, fix)
    return lock.stale_error(matrix, [message])

"""The order in which cells start, so that each file is compiled by one of them and reused by the rest."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpukiln import process
from gpukiln.build.jobs import Job


@dataclass
class Turn:
    """A job, the events that it waits for, and the events that it sets."""

    job: Job
    after: list[threading.Event] = field(default_factory=list)
    depth: int = 0
    compiled: threading.Event = field(default_factory=threading.Event)
    finished: threading.Event = field(default_factory=threading.Event)

    def wait(self) -> None:
        for event in self.after:
            while not event.wait(0.1):
                process.raise_if_cancelled()


def turns(jobs: Sequence[Job]) -> list[Turn]:
    """Each turn comes after those it waits for. `jobs` has members before the cells that are built against them.

    A cell lets the first one go ahead that shares its kernels (package and CUDA), its bindings (and Python), or its
    SM list (and NCCL linkage).
    """
    by_id: dict[str, Turn] = {}
    first: dict[tuple[object, ...], Turn] = {}
    for job in jobs:
        cell, turn = job.cell, Turn(job)
        kernels = (cell.package.name, cell.cuda)
        shared = (kernels, (*kernels, cell.pythons, cell.torch), (*kernels, cell.nccl))
        leaders = [leader for key in shared if (leader := first.setdefault(key, turn)) is not turn]
        members = [by_id[member.cell.id] for member in job.members if member.cell.id in by_id]
        turn.after = [leader.compiled for leader in leaders] + [member.finished for member in members]
        turn.depth = max((other.depth + 1 for other in leaders + members), default=0)
        by_id[cell.id] = turn
    return sorted(by_id.values(), key=lambda turn: turn.depth)

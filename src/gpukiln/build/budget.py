"""How much may run at once, from the cores and the memory that this process is allowed."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from gpukiln.guest.compiler.forecast import USUAL_BYTES

GIB = 1 << 30
_SPARE_CELLS = 2  # beyond the compilers, as a cell spends part of its time waiting on containers and files
_MOST_CELLS = 12


@dataclass(frozen=True)
class Budget:
    compilers: int  # compiler processes and nvcc threads together, over all cells
    cells: int
    memory: int  # in bytes. Fewer compilers run at once if their sources are known to need more than their part of it


def size(cores: int, memory: int, jobs: int | None) -> Budget:
    """The budget for this many cores and bytes. `jobs`, the user's own limit, takes the place of the cores."""
    fit_in_memory = memory // USUAL_BYTES
    compilers = max(1, min(jobs or cores, fit_in_memory))
    if jobs == 1:
        return Budget(compilers, cells=1, memory=memory)
    return Budget(compilers, cells=min(compilers + _SPARE_CELLS, _MOST_CELLS), memory=memory)


def of_this_machine(jobs: int | None, cgroups: Path = Path("/sys/fs/cgroup")) -> Budget:
    core_limits = [len(os.sched_getaffinity(0))]
    memory_limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _control_groups(cgroups):
        memory_limits += _numbers(group / "memory.max")  # version 2
        memory_limits += _numbers(group / "memory.limit_in_bytes")  # version 1
        core_limit = _core_limit(group)
        if core_limit is not None:
            core_limits.append(core_limit)
    return size(min(core_limits), min(memory_limits), jobs)


def _core_limit(group: Path) -> int | None:
    """How many cores the control group's CPU quota is worth, if it has one."""
    numbers = _numbers(group / "cpu.max")  # version 2
    if not numbers:
        numbers = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
    match numbers:
        case [quota, period]:
            return math.ceil(quota / period)
    return None


def _control_groups(root: Path) -> list[Path]:
    """This process's control groups and their ancestors, for versions 1 and 2."""
    groups = [root]
    membership = Path("/proc/self/cgroup")
    if not membership.exists():
        return groups
    for line in membership.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        for group in (Path(name), *Path(name).parents):
            groups.append(root / controllers / group.relative_to("/"))
    return groups


def _numbers(path: Path) -> list[int]:
    """The whole numbers in a file. `max` and -1, which mean no limit, are not among them."""
    try:
        words = path.read_text().split()
    except OSError:
        return []
    return [int(word) for word in words if word.isdigit()]

"""How much may run at once, from the cores and the memory that this process is allowed."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

GIB = 1 << 30
_PER_COMPILER = 3 * GIB  # what one nvcc thread can take on template-heavy code
_MOST_CELLS = 12


@dataclass(frozen=True)
class Budget:
    compilers: int  # compiler processes and nvcc threads together, over all cells
    cells: int


def size(cores: int, memory: int, jobs: int | None) -> Budget:
    """More cells than compilers are kept going, as a cell spends part of its time waiting on containers and files."""
    compilers = max(1, min(jobs or cores, memory // _PER_COMPILER))
    return Budget(compilers, 1 if jobs == 1 else min(compilers + 2, _MOST_CELLS))


def of_this_machine(jobs: int | None, cgroups: Path = Path("/sys/fs/cgroup")) -> Budget:
    cores = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for group in _groups(cgroups):
        memory = min([memory, *_numbers(group / "memory.max"), *_numbers(group / "memory.limit_in_bytes")])
        quota = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us") + _numbers(
            group / "cpu.cfs_period_us"
        )
        if len(quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return size(cores, memory, jobs)


def _groups(root: Path) -> list[Path]:
    """This process's control groups and their ancestors, for versions 1 and 2."""
    own = Path("/proc/self/cgroup")
    groups = [root]
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controllers, path = line.split(":", 2)
        groups += [root / controllers / each.relative_to("/") for each in (Path(path), *Path(path).parents)]
    return groups


def _numbers(path: Path) -> list[int]:
    try:
        return [int(word) for word in path.read_text().split() if word.isdigit()]
    except OSError:
        return []

"""Which GPUs the planned cells will run on, and which they lose."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from gpukiln.model import Cell, facts, gpu_models
from gpukiln.model.sm import Targets

Reach = Literal["sass", "ptx", "lost", "other CPU"]

_MOST_NAMES = 4  # of packages in one label


@dataclass(frozen=True)
class Coverage:
    """What the cells with one platform, CUDA and SM list do on each GPU, by its SM."""

    cuda: str
    cells: str  # which of that CUDA's cells these are
    reach: Mapping[int, Reach]
    ptx_driver: str
    platform: str = facts.DEFAULT_PLATFORM


def coverage(cells: Sequence[Cell]) -> list[Coverage]:
    """Make one row for each platform, CUDA and SM list that the cells have, oldest CUDA first."""
    lists = {cell.targets for cell in cells}
    gpus = _gpus_to_show({sm.number for targets in lists for sm in targets.sass})
    rows = []
    for platform in facts.PLATFORMS:
        rows += _rows([cell for cell in cells if cell.platform == platform], platform, gpus)
    return rows


def _rows(cells: Sequence[Cell], platform: str, gpus: Sequence[int]) -> list[Coverage]:
    groups_by_cuda = _group(cells)
    rows = []
    for cuda in sorted(groups_by_cuda, key=facts.version_key):
        groups = groups_by_cuda[cuda]
        for targets, members in groups.items():
            label = "all" if len(groups) == 1 else _label(members)
            reach = {gpu: _reach(targets, gpu, platform) for gpu in gpus}
            rows.append(Coverage(cuda, label, reach, members[0].release.driver, platform))
    return rows


def _reach(targets: Targets, gpu: int, platform: str) -> Reach:
    if not gpu_models.comes_with(gpu, platform):
        return "other CPU"
    return targets.reach(gpu) or "lost"


def _group(cells: Sequence[Cell]) -> dict[str, dict[Targets, list[Cell]]]:
    """Group cells by their CUDA, and then by their targets."""
    groups_by_cuda: dict[str, dict[Targets, list[Cell]]] = {}
    for cell in cells:
        groups = groups_by_cuda.setdefault(cell.cuda, {})
        groups.setdefault(cell.targets, []).append(cell)
    return groups_by_cuda


def _gpus_to_show(listed_sms: Collection[int]) -> list[int]:
    """The GPUs that the newest CUDA still serves, and older ones back to the oldest listed. Tegra only if listed."""
    oldest_listed = min(listed_sms, default=0)
    gpus = set(listed_sms)
    for number, chip in facts.CHIPS.items():
        is_ordinary_gpu = chip.gpus and not chip.tegra
        is_recent_enough = not chip.last or number > oldest_listed
        if is_ordinary_gpu and is_recent_enough:
            gpus.add(number)
    return sorted(gpus)


def _label(cells: Sequence[Cell]) -> str:
    """Name a group of cells by its packages."""
    names = list(dict.fromkeys(cell.package.name for cell in cells))
    label = ", ".join(names)
    if len(names) > _MOST_NAMES:
        shown = names[: _MOST_NAMES - 1]
        label = f"{', '.join(shown)} and {len(names) - len(shown)} more"
    if all(cell.nccl == "static" for cell in cells):
        label += " (static NCCL)"
    return label

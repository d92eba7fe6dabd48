"""Multiplies a package's axes into cells."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gpukiln.matrix import versions
from gpukiln.matrix.axes import AxisValues
from gpukiln.matrix.cell_templates import PackageTemplates
from gpukiln.matrix.excludes import Excludes
from gpukiln.matrix.reader import Reader
from gpukiln.matrix.targets import WrittenSms, check_sms, for_cuda
from gpukiln.model import Cell, Exclusion, Linkage, Package, facts
from gpukiln.model.sm import Targets

_NO_SMS = WrittenSms(Targets(), {})


class Factors(NamedTuple):
    """A package has one cell for each way to take one value from every field."""

    platforms: Sequence[str]
    cudas: Sequence[str]
    python_groups: Sequence[tuple[str, ...]]
    torches: Sequence[str | None]
    linkages: Sequence[Linkage]


@dataclass(frozen=True)
class PackageEntry:
    """A package with its axes and its templates."""

    package: Package
    axes: AxisValues
    templates: PackageTemplates

    @cached_property
    def factors(self) -> Factors:
        """What multiplies into cells. A stand-in for a broken axis lets the other checks run."""
        platforms = self.axes.platform or [facts.DEFAULT_PLATFORM]
        return Factors(platforms, self.axes.cuda, self._python_groups(), self._torches(), self._linkages())

    def _python_groups(self) -> list[tuple[str, ...]]:
        """Group the Pythons that one build can serve."""
        pythons = self.axes.python or versions.PYTHONS[:1]
        if self.package.abi == "cpython":
            return [(python,) for python in pythons]
        if self.package.abi == "none":
            return [pythons]
        with_gil = tuple(python for python in pythons if not _is_free_threaded(python))
        groups = [with_gil] if with_gil else []
        for python in pythons:
            if _is_free_threaded(python):
                groups.append((python,))
        return groups

    def _torches(self) -> Sequence[str | None]:
        if self.axes.torch and self.package.abi != "none":
            return self.axes.torch
        return [None]

    def _linkages(self) -> Sequence[Linkage]:
        if "nccl" not in self.package.libraries:
            return ["none"]
        return self.axes.nccl or ["shared"]


class CellMaker:
    """Makes each package's cells: applies the excludes, checks the SMs and libraries, and fills in the templates."""

    def __init__(self, reader: Reader, excludes: Excludes) -> None:
        self._reader = reader
        self._excludes = excludes
        self._checked: set[tuple[object, ...]] = set()

    def cells(self, entry: PackageEntry) -> Iterator[Cell]:
        packages = {platform: _on_platform(entry.package, platform) for platform in entry.factors.platforms}
        for platform, cuda, pythons, torch, nccl in itertools.product(*entry.factors):
            sms = _sms_for(entry.axes, cuda, nccl)
            whole_cell = Cell(
                package=packages[platform],
                cuda=cuda,
                pythons=pythons,
                targets=sms.targets,
                nccl=nccl,
                torch=torch,
                formats=entry.axes.formats,
                platform=platform,
                described_release=self._reader.known.described_release(cuda),
                described_torch=self._reader.known.described_torch(torch),
            )
            cell = self._excludes.apply(whole_cell)
            if cell is None:
                continue
            if exclusion := _exclusion_if_impossible(cell):
                self._excludes.excluded.append(exclusion)
                continue
            self._check_sms(cell, sms, entry.axes)
            self._check_libraries(cell, entry.axes)
            yield entry.templates.fill(cell)

    def _check_libraries(self, cell: Cell, axes: AxisValues) -> None:
        """Refuse a library that does not exist for a cell's CUDA, once for each package and CUDA."""
        package = cell.package.name
        if (package, cell.cuda) in self._checked:
            return
        self._checked.add((package, cell.cuda))
        for name in cell.package.libraries:
            if reason := facts.why_missing(name, cell.cuda):
                fix = f'drop {name} from its libraries, or add  exclude: [{{package: {package}, cuda: "{cell.cuda}"}}]'
                self._reader.report(axes.nodes["cuda"], f"{package} needs {name}, but {reason}", fix)

    def _check_sms(self, cell: Cell, sms: WrittenSms, axes: AxisValues) -> None:
        """Check a cell's SMs, unless a cell with the same SMs, CUDA and use of PyTorch has been checked."""
        if sms is _NO_SMS and axes.sm:
            fix = f'add  "{cell.cuda}": [80, 90+ptx]'
            self._reader.report(axes.nodes["sm"], f"sm has no list for CUDA {cell.cuda}", fix)
        uses_torch = bool(cell.torch)
        # Targets are slow to hash, and differ from the written list only if an exclude has cut them.
        cut_targets = None
        if len(cell.targets.sass) < len(sms.places):
            cut_targets = cell.targets
        case = (sms, cut_targets, cell.cuda, uses_torch)
        if case not in self._checked:
            self._checked.add(case)
            check_sms(self._reader, sms, cell.targets, cell.cuda, uses_torch)


def _on_platform(package: Package, platform: str) -> Package:
    """The package with only the CPU level and the system libraries of one platform."""
    levels = [level for level in (package.cpu, *package.other_cpus) if level in facts.PLATFORMS[platform].cpu_levels]
    cpu = levels[0] if levels else None
    libraries = tuple(each for each in package.system_libraries if not each.platforms or platform in each.platforms)
    if (cpu, libraries) == (package.cpu, package.system_libraries) and not package.other_cpus:
        return package
    return dataclasses.replace(package, cpu=cpu, other_cpus=(), system_libraries=libraries)


def _sms_for(axes: AxisValues, cuda: str, nccl: Linkage) -> WrittenSms:
    if nccl == "static":
        static_sms = for_cuda(axes.static_sm, cuda)
        if static_sms:
            return static_sms
    return for_cuda(axes.sm, cuda) or _NO_SMS


def _exclusion_if_impossible(cell: Cell) -> Exclusion | None:
    """Leave out a cell that nobody could build, with the reason."""
    if cell.package.abi == "abi3" and _is_free_threaded(cell.pythons[0]):
        # It is listed under the id of a build for that one Python, as the abi3 id belongs to the other Pythons' cell.
        package = dataclasses.replace(cell.package, abi="cpython")
        twin = dataclasses.replace(cell, package=package)
        reason = f"free-threaded Python {cell.pythons[0]} cannot load an abi3 extension"
        return Exclusion(twin.id, reason, twin)
    if cell.target.is_cross_built and (lack := _why_not_cross_built(cell)):
        return Exclusion(cell.id, lack, cell)
    if cell.torch and not cell.own_index_cuda:
        mismatch = versions.torch_mismatch(cell.torch, cell.torch_builds(cell.torch), cell.cuda)
        if mismatch:
            return Exclusion(cell.id, mismatch, cell)
    return None


def _why_not_cross_built(cell: Cell) -> str | None:
    target = cell.target
    if facts.version_key(cell.cuda) < facts.version_key(target.first_cuda):
        return f"{target.name} needs CUDA {target.first_cuda} or later: before that, {target.why}"
    if not cell.torch or cell.has_torch_on_pypi or cell.own_index_cuda:
        return None
    builds = cell.torch_builds(cell.torch)
    on_pypi = f"CUDA {builds.pypi}" if target.has_cuda_torch_on_pypi(cell.torch) else "the CPU alone"
    reason = f"PyPI's PyTorch {cell.torch} for {target.name} is built for {on_pypi}"
    if any(facts.major_of(cuda) == cell.cuda_major for cuda in builds.index):
        reason += "; with torch_index: true, the wheel is built against PyTorch's own index"
    return reason


def _is_free_threaded(python: str) -> bool:
    return python.endswith("t")

"""A wheel that depends on PyTorch uses PyTorch's OpenMP runtime, so that the process has only one."""

from collections.abc import Collection, Sequence

from packaging.requirements import Requirement

from gpukiln.audit.borrowed import Borrowed
from gpukiln.audit.elffile import Dynamic
from gpukiln.model import Cell, facts, markers, torch_builds

LIBRARY = Borrowed("libgomp.so.1", torch_builds.NAME, "torch/lib")


def bound(binaries: Collection[Dynamic], requirements: Sequence[Requirement], cell: Cell) -> str | None:
    """The requirement under which PyTorch's runtime will serve; None if the wheel cannot count on it."""
    on_torch = torch_builds.among(requirements)
    arch = cell.target.arch
    if not all(any(markers.applies(each, python, arch=arch) for each in on_torch) for python in cell.pythons):
        return None
    since, newest = facts.TORCH_OPENMP["since"], facts.TORCH_OPENMP["newest"]
    for binary in binaries:
        versions = [version for soname, version in binary.versions if soname == LIBRARY.soname]
        if not all(_is_at_most(version, newest) for version in versions):
            return None
    requirement = f"{torch_builds.NAME}>={since}"
    return requirement if torch_builds.allowed([*on_torch, Requirement(requirement)]) else None


def _is_at_most(symbol_version: str, newest: str) -> bool:
    family, _, number = symbol_version.partition("_")
    return family in ("OMP", "GOMP") and number[0].isdigit() and facts.version_key(number) <= facts.version_key(newest)

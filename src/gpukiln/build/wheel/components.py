"""What went into a wheel besides the project's own code: the toolchain, and what is linked statically or bundled."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gpukiln.audit.span import Span
from gpukiln.build.wheel import bundling, rpaths
from gpukiln.model import facts
from gpukiln.model.manifest import Component
from gpukiln.toolchain import conda_packages, conda_records, cross_toolkit, cxx_runtime, nccl_static
from gpukiln.toolchain.pins import NcclPin
from gpukiln.toolchain.provision import LICENCES, Toolchain

_COMPILERS = ("cuda-nvcc-tools", "gcc_impl", "binutils_impl", "sysroot")
_LIBSTDCXX = "libstdcxx-devel"
_CUDART = "cuda-cudart-static_"
# Bytes that only the code of a static archive leaves in a binary, and the conda package that the archive is from.
_STATIC_SIGNS = {
    cxx_runtime.SIGN: _LIBSTDCXX,
    b"terminate called without an active exception": _LIBSTDCXX,  # the whole of it, by -static-libstdc++
    b"cudaErrorInsufficientDriver\0": _CUDART,
}
_LONGEST_SIGN = max(map(len, _STATIC_SIGNS))


@dataclass(frozen=True)
class Inventory:
    components: tuple[Component, ...]
    licences: dict[str, Path]  # by name under the wheel's licenses folder


def survey(tree: Path, toolchain: Toolchain, static_nccl: NcclPin | None, bundled: Collection[str]) -> Inventory:
    """List the components of an unpacked wheel, and find their licences. `bundled` names the files copied into it."""
    cuda = toolchain.folders["cuda"]
    static_packages = _linked_statically(tree)
    compilers = [_component(record, "toolchain") for record in _for_the_target(cuda, _COMPILERS)]
    shipped = [_component(record, "static") for record in _for_the_target(cuda, static_packages)]
    if _CUDART in static_packages and (cudart := cross_toolkit.cudart_record(cuda)):
        shipped.append(replace(_component(cudart, "static"), source="PyPI"))
    shipped += _bundled_components(toolchain, bundled)

    licences = {}
    for component in shipped:
        licences.update(_licences(component.name, toolchain))
    if _LIBSTDCXX in static_packages:  # its package has no licence folder of its own
        for path in cuda.glob("share/licenses/libstdc++/*"):
            licences[f"libstdc++/{path.name}"] = path
    if static_nccl:
        nccl_home = toolchain.folders["nccl"]
        shipped.append(_nccl_component(static_nccl, nccl_home))
        licence = nccl_home / nccl_static.LICENCE
        if licence.is_file():
            licences["nccl/LICENSE"] = licence

    distinct = dict.fromkeys(compilers + shipped)
    return Inventory(tuple(distinct), licences)


def _for_the_target(cuda: Path, name_starts: Collection[str]) -> list[conda_records.Record]:
    """The toolchain's packages with such names. A cross toolchain has native ones too, which no wheel uses."""
    records = list(conda_records.read(cuda, name_starts))
    if not cross_toolkit.cudart_record(cuda):
        return records
    return [record for record in records if not record["name"].endswith(facts.BUILD_PLATFORM.conda_subdir)]


def _linked_statically(tree: Path) -> set[str]:
    """The packages of _STATIC_SIGNS whose code is in one of the wheel's binaries."""
    packages: set[str] = set()
    for path in rpaths.binaries(tree):
        with path.open("rb") as file:
            for _, piece in Span.of(file).windows(overlap=_LONGEST_SIGN):
                packages.update(package for sign, package in _STATIC_SIGNS.items() if sign in piece)
    return packages


def _bundled_components(toolchain: Toolchain, names: Collection[str]) -> list[Component]:
    """The conda packages that these libraries came from."""
    if not names:
        return []
    paths = {f"lib/{name}" for name in names}
    components = []
    for prefix in reversed(bundling.environments(toolchain)):
        for record in conda_records.read(prefix):
            if paths.intersection(record["files"]):
                components.append(_component(record, "bundled"))
    return components


def _licences(package: str, toolchain: Toolchain) -> dict[str, Path]:
    licences = {}
    for prefix in toolchain.folders.values():
        for path in (prefix / LICENCES / package).rglob("*"):
            if path.is_file():
                licences[f"{package}/{path.name}"] = path
    return licences


def _component(record: conda_records.Record, role: Literal["toolchain", "static", "bundled"]) -> Component:
    return Component(
        name=record["name"],
        version=record["version"],
        role=role,
        license=record.get("license", ""),
        source=conda_packages.CHANNEL,
        sha256=record["sha256"],
    )


def _nccl_component(pin: NcclPin, home: Path) -> Component:
    return Component(
        name="nccl",
        version=nccl_static.version(home),
        role="static",
        license="BSD-3-Clause",
        source=pin.source,
        sha256=pin.sha256,
    )

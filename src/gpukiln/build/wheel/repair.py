"""From the backend's wheel to the one that ships: relinked, declared, named for its variant, reproducible."""

from dataclasses import dataclass
from pathlib import Path

from gpukiln.audit import borrowed
from gpukiln.build import core_metadata
from gpukiln.build.core_metadata import Metadata
from gpukiln.build.jobs import Job
from gpukiln.build.wheel import (
    borrowing,
    built_against,
    bundling,
    components,
    forgotten_libraries,
    lower_bounds,
    outside_libraries,
    rpaths,
    sbom,
    soname_copies,
    wheel_file,
)
from gpukiln.core import files
from gpukiln.core.settings import Settings
from gpukiln.model import Cell, Matrix, facts, squeeze
from gpukiln.model.manifest import Component
from gpukiln.model.wheel_variant import WheelVariant
from gpukiln.toolchain.pins import NcclPin
from gpukiln.toolchain.provision import Toolchain

_RUN_TIME_COMPILERS = ("nvrtc", "nvjitlink")


@dataclass(frozen=True)
class Repaired:
    path: Path
    metadata: Metadata
    components: tuple[Component, ...]
    tree: Path  # the same, unpacked
    variant: WheelVariant | None = None


def repair(
    raw_wheel: Path,
    *,
    job: Job,
    toolchain: Toolchain,
    static_nccl: NcclPin | None,
    matrix: Matrix,
    settings: Settings,
    log: Path,
) -> Repaired:
    """Make the wheel that ships, in a folder beside `raw_wheel`."""
    cell = job.cell
    tree = raw_wheel.parent / "tree"
    wheel_file.unpack(raw_wheel, tree)
    soname_copies.drop(tree, cell.package.waivers)

    tools = toolchain.folders["base"] / "bin"
    env = settings.host_env()
    env["PATH"] += f":{tools}"
    forgotten_libraries.link(tree, tools / "patchelf", env)
    built_metadata = Metadata((wheel_file.dist_info(tree) / "METADATA").read_text("utf-8"))
    taken = borrowing.borrow(tree, built_metadata, job, toolchain, env)
    dependencies = outside_libraries.in_conda_pytorch(toolchain) | taken.folders
    links = rpaths.relink(tree, cell, dependencies, tools / "patchelf", env)
    bundled = bundling.bundle(tree, raw_wheel.name, cell, links, toolchain, env, log)
    if bundled:  # they may need NVIDIA's libraries themselves
        links = rpaths.relink(tree, cell, dependencies, tools / "patchelf", env)
    inventory = components.survey(tree, toolchain, static_nccl, bundled)

    info = wheel_file.dist_info(tree)
    bounds = _runtime_bounds(cell, links, toolchain)
    metadata = core_metadata.for_wheel(built_metadata, job, matrix.naming, bounds, taken.requirements)
    files.write(info / "METADATA", metadata.text)
    if taken.libraries:
        files.write(info / borrowed.FILE_NAME, borrowed.dumps(taken.libraries))
    _add_licences_and_sbom(info, metadata, inventory)
    _retag(info, cell)
    _rename_folders(info, metadata.file_stem)

    path = raw_wheel.parent / "repaired" / _file_name(metadata, cell)
    wheel_file.pack(tree, path, matrix.source_date_epoch)
    return Repaired(path, metadata, inventory.components, tree)


def _runtime_bounds(cell: Cell, links: rpaths.Links, toolchain: Toolchain) -> dict[facts.Library, str]:
    """The oldest release of each of NVIDIA's libraries that the wheel works with."""
    used = dict(links.runtime)
    if cell.package.kernels == "runtime":  # Python code may load these, and then no binary names them
        for name in _RUN_TIME_COMPILERS:
            if name in cell.dynamic_libraries:
                used.setdefault(facts.library(name, cell.cuda_major), frozenset())
    bounds = {}
    for library, symbols in used.items():
        release = built_against.release(library, toolchain)
        if library.needs_release_built_against:
            bounds[library] = release
        else:
            bounds[library] = lower_bounds.lower_bound(library, symbols, release)
    for library in used:
        for companion in facts.runtime_libraries(facts.CATALOG[library.name].as_new, cell.cuda_major):
            bounds[companion] = max(bounds.get(companion, cell.cuda), cell.cuda, key=facts.version_key)
    return bounds


def _add_licences_and_sbom(info: Path, metadata: Metadata, inventory: components.Inventory) -> None:
    for name, licence in inventory.licences.items():
        files.copy(licence, info / "licenses/third-party" / name)
    document = sbom.document(metadata.get("Name"), metadata.get("Version"), inventory.components)
    files.write(info / "sboms" / sbom.FILE_NAME, document)


def _retag(info: Path, cell: Cell) -> None:
    """Put the cell's tag and build number in the file WHEEL."""
    number = cell.package.build_number
    header = Metadata((info / "WHEEL").read_text("utf-8"))
    header = header.replace("Root-Is-Purelib", ["false"])
    header = header.replace("Tag", [_wheel_tag(cell)])
    header = header.replace("Build", [number] if number else [])
    files.write(info / "WHEEL", header.text)


def _rename_folders(info: Path, stem: str) -> None:
    """Give the .dist-info and .data folders the distribution's new name and version."""
    for folder in (info, info.with_suffix(".data")):
        if folder.exists():
            folder.rename(folder.with_stem(stem))


def _file_name(metadata: Metadata, cell: Cell) -> str:
    parts = [metadata.file_stem]
    if cell.package.build_number:
        parts.append(str(cell.package.build_number))
    parts.append(_wheel_tag(cell))
    return "-".join(parts) + ".whl"


def _wheel_tag(cell: Cell) -> str:
    platform = facts.PLATFORMS[cell.platform].wheel_tag
    python = f"cp{squeeze(cell.pythons[0])}"
    if cell.package.abi == "none":
        return f"py3-none-{platform}"
    if cell.package.abi == "abi3":
        return f"{python}-abi3-{platform}"
    return f"{python.removesuffix('t')}-{python}-{platform}"

"""Having auditwheel copy libraries of the toolchain and of the system packages into a wheel."""

import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpukiln.build.wheel import outside_libraries, rpaths, wheel_file
from gpukiln.build.wheel.rpaths import Links
from gpukiln.core import files, process
from gpukiln.model import Cell, facts
from gpukiln.toolchain.provision import Toolchain
from gpukiln.toolchain.requirements import Role

_NAME_OF_COPY = re.compile(r"(?P<stem>[^.]+)-(?P<hash>[0-9a-f]{8})(?P<ending>\..*)")


def bundle(
    tree: Path,
    wheel_name: str,
    cell: Cell,
    links: Links,
    toolchain: Toolchain,
    env: Mapping[str, str],
    log: Path,
) -> frozenset[str]:
    """Copy the libraries that it needs into the unpacked wheel, and return the file names of the originals.

    Only the toolchain's and the system packages' are copied. The audit reports any other that is missing.
    """
    folders = library_folders(toolchain)
    left_to_others = outside_libraries.left_to_others(cell, toolchain)
    candidates = links.foreign.difference(left_to_others)
    bundled = frozenset(soname for soname in candidates if _is_in_any(folders, soname))
    if not bundled:
        return bundled

    source = tree.parent / "to-graft" / wheel_name
    output = tree.parent / "grafted"
    wheel_file.pack(tree, source, epoch=0, compress=False)
    command = _auditwheel_command(cell, source, output, _excluded(links, bundled).union(left_to_others))
    search_path = ":".join(map(str, folders))
    process.run(command, env={**env, "AUDITWHEEL_LD_LIBRARY_PATH": search_path}, log=log)

    files.remove(tree)
    wheel_file.unpack(files.only(output, "*.whl", "auditwheel"), tree)
    for sbom in tree.glob("*.dist-info/sboms/auditwheel*"):  # it describes this machine's packages, not ours
        sbom.unlink()
    return frozenset(original.name for original in originals(tree, folders).values())


def originals(tree: Path, folders: Sequence[Path]) -> dict[Path, Path]:
    """For each library that auditwheel copied into the unpacked wheel from one of `folders`, the file that it took."""
    found = {}
    for copy in sorted(tree.glob("*.libs/*")):
        match = _NAME_OF_COPY.fullmatch(copy.name)
        if not match:
            continue
        for folder in folders:
            original = folder / (match["stem"] + match["ending"])
            if original.is_file() and files.sha256_file(original).startswith(match["hash"]):
                found[copy] = original
    return found


def library_folders(toolchain: Toolchain) -> list[Path]:
    """The folders from which a library can be bundled."""
    return [prefix / "lib" for prefix in environments(toolchain)]


def environments(toolchain: Toolchain) -> list[Path]:
    """The environments of those folders. The one with a cross compiler has only the build machine's libraries."""
    with_gccs_libraries: Role = "runtime" if "runtime" in toolchain.folders else "cuda"
    return [toolchain.folders[role] for role in ("system", with_gccs_libraries) if role in toolchain.folders]


def _is_in_any(folders: list[Path], soname: str) -> bool:
    return any((folder / soname).exists() for folder in folders)


def _excluded(links: Links, bundled: frozenset[str]) -> set[str]:
    """The sonames that auditwheel must leave alone."""
    excluded = set(facts.DRIVER_SONAMES)
    for library in facts.LIBRARIES:
        excluded.update(library.sonames)
    excluded |= links.borrowed
    excluded |= links.foreign - bundled
    return excluded


def _auditwheel_command(cell: Cell, wheel: Path, output: Path, excluded: set[str]) -> list[str]:
    command = [sys.executable, "-P", "-m", "auditwheel", "repair"]
    if cell.target.is_cross_built:  # it can be given only this machine's tags. The wheel gets its own afterwards
        command += ["--plat", "auto", "--only-plat"]
        excluded = excluded | rpaths.on_every_host(cell)
    else:
        command += ["--plat", cell.target.wheel_tag, "--only-plat"]
    command.append("--zip-compression-level=0")
    command += [f"--exclude={soname}" for soname in sorted(excluded)]
    command += ["-w", str(output), str(wheel)]
    return command

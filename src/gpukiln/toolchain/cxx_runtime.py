"""One C++ runtime in a process: links take from the system's libstdc++ all that the platform's tag promises.

GCC's own runtime is newer than the tag allows. So its `libstdc++.so` becomes a linker script, which names a copy that
withholds the newer symbols, and an archive of just those. A whole private libstdc++ in each library would not do: each
would have its own error categories, locale facets and count of uncaught exceptions. libgcc_s is treated likewise.
"""

import os
import tempfile
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpukiln.audit import policy
from gpukiln.core import files, process
from gpukiln.core.package_files import GUEST
from gpukiln.core.settings import Settings
from gpukiln.model import facts
from gpukiln.toolchain import cuda_home, elf_symbols

FOLDER = "cxx-runtime"  # in GCC's own folder
# For GCC's `specs` file: search FOLDER before any folder that a project names. Python's lib has a libstdc++.so too.
SPECS = f"*link:\n+ -L {FOLDER}%s\n"
ARCHIVE = "libstdc++_newer.a"
SIGN = b"libstdc++: the parts newer than the platform's"  # in the .comment section of what links any of them

_LIBSTDCXX = "libstdc++.so.6"
_LIBGCC = "libgcc_s.so.1"
# By the name that a link looks for. A linker looks for a relative path beside the script first.
_SCRIPTS = {
    # The library comes again for the archive's sake, as --as-needed may have dropped it the first time.
    "libstdc++.so": "INPUT({folder}/{libstdcxx} {folder}/{archive} {folder}/{libstdcxx} AS_NEEDED(-lm -lpthread -ldl))",
    "libgcc_s.so": "GROUP({folder}/{libgcc} -lgcc)",  # libgcc.a has the newer arithmetic, and no unwinder
}
_OWN_SOURCES = GUEST / "cxx"
_OWN_FLAGS = ("-std=c++17", "-O2", "-fPIC", "-w")  # -w: a constructor's priority is one that is kept for the runtime
# Functions that share_memory_resources.cpp stands in front of, and the names by which it calls them.
_RENAMED = {
    "_ZNSt3pmr19new_delete_resourceEv": "gpukiln_new_delete_resource",
    "_ZNSt3pmr20null_memory_resourceEv": "gpukiln_null_memory_resource",
    "_ZNSt3pmr20get_default_resourceEv": "gpukiln_get_default_resource",
    "_ZNSt3pmr20set_default_resourceEPNS_15memory_resourceE": "gpukiln_set_default_resource",
}


@dataclass(frozen=True)
class _Tools:
    """The toolchain's programs. They run in `folder` and are given bare names, so no path gets into what they make."""

    prefix: Path
    triplet: str
    folder: Path
    env: Mapping[str, str]

    def run(self, program: str, *args: str | Path) -> None:
        process.run([self.prefix / "bin" / f"{self.triplet}-{program}", *args], env=self.env, cwd=self.folder)


def install(prefix: Path, platform: facts.Platform, settings: Settings) -> None:
    """Have the GCC in `prefix` link for this platform. The libraries that its own programs load stay as they are."""
    host = policy.for_tag(platform.wheel_tag)
    assert host
    gcc_folder = cuda_home.gcc_folder(prefix, platform)
    runtime = gcc_folder / FOLDER
    runtime.mkdir()
    originals = gcc_folder if platform.is_cross_built else prefix / "lib"
    with tempfile.TemporaryDirectory(dir=runtime) as scratch:
        tools = _Tools(prefix, platform.triplet, Path(scratch), settings.host_env())
        _copy_for_linking(originals / _LIBGCC, runtime, host, tools)
        exports = _copy_for_linking(originals / _LIBSTDCXX, runtime, host, tools)
        members = _archive_members(gcc_folder / "libstdc++.a", exports, tools)
        tools.run("ar", "rcsD", runtime / ARCHIVE, *members)
    _write_scripts(gcc_folder if platform.is_cross_built else prefix, runtime)


def _copy_for_linking(library: Path, folder: Path, host: policy.Policy, tools: _Tools) -> elf_symbols.Exports:
    """Copy a library into `folder`, and have the copy withhold what the host may lack."""
    copy = folder / library.name
    tools.run("objcopy", "--strip-all", library, copy)
    return elf_symbols.withhold(copy, host.allows)


def _write_scripts(searched: Path, runtime: Path) -> None:
    """Put the scripts in `runtime`, and wherever else under `searched` a link could find one of the two libraries."""
    for name, script in _SCRIPTS.items():
        for path in [runtime / name, *searched.rglob(name)]:
            folder = os.path.relpath(runtime, path.parent)
            text = script.format(folder=folder, libstdcxx=_LIBSTDCXX, archive=ARCHIVE, libgcc=_LIBGCC)
            path.unlink(missing_ok=True)  # a link to the real library, or a hard link into the package cache
            path.write_text(f"{text}\n", encoding="utf-8")


def _archive_members(whole_archive: Path, exports: elf_symbols.Exports, tools: _Tools) -> list[str]:
    """Make the object files that define the newer symbols, and return their names."""
    tools.run("ar", "x", whole_archive)
    originals = sorted(tools.folder.iterdir())
    owners = _owners(originals, exports.allowed)
    _rename_shared_functions(owners, tools)

    own_objects = _compile_own_sources(tools)
    wanted = set(exports.too_new).union(_RENAMED.values())
    for path in own_objects:
        replaced = elf_symbols.defined(path) & exports.too_new
        elf_symbols.hide(path, replaced)
        wanted -= replaced

    parts = _cut_out_all(wanted, owners, exports.allowed, tools)
    return sorted(path.name for path in [*own_objects, *parts])


def _owners(objects: Collection[Path], on_system: Collection[str]) -> dict[str, Path]:
    """For each name that the system lacks, the object to take it from: the smallest, as many may hold one template."""
    owners: dict[str, Path] = {}
    for path in sorted(objects, key=lambda path: path.stat().st_size):
        for name in elf_symbols.defined(path):
            if name not in on_system:
                owners.setdefault(name, path)
    return owners


def _rename_shared_functions(owners: dict[str, Path], tools: _Tools) -> None:
    for name, new_name in _RENAMED.items():
        owner = owners.pop(name)
        tools.run("objcopy", f"--redefine-sym={name}={new_name}", owner.name)
        owners[new_name] = owner


def _compile_own_sources(tools: _Tools) -> list[Path]:
    objects = []
    for source in sorted(_OWN_SOURCES.glob("*.cpp")):
        files.copy(source, tools.folder / source.name)
        tools.run("g++", *_OWN_FLAGS, "-c", source.name)
        objects.append(tools.folder / f"{source.stem}.o")
    return objects


def _cut_out_all(wanted: set[str], owners: Mapping[str, Path], on_system: Collection[str], tools: _Tools) -> set[Path]:
    """Cut out the wanted names, and then the names internal to libstdc++ that those need, until none is missing."""
    kept: dict[Path, set[str]] = defaultdict(set)
    parts = set()
    missing = wanted & owners.keys()
    while missing:
        for name in missing:
            kept[owners[name]].add(name)
        needed = set()
        for original in {owners[name] for name in missing}:
            part = _cut_out(original, kept[original], on_system, tools)
            parts.add(part)
            needed |= elf_symbols.undefined(part) & owners.keys()
        missing = {name for name in needed if name not in kept[owners[name]]}
    return parts


def _cut_out(original: Path, names: Collection[str], on_system: Collection[str], tools: _Tools) -> Path:
    """Make an object file with these names, hidden, and only as much of `original` as they use.

    So a library gets neither code nor a second copy of the state behind what the system has, whatever its link's flags.
    """
    elf_symbols.undefine(original, on_system)
    elf_symbols.hide(original, elf_symbols.defined(original))
    part = original.with_name(f"newer-{original.name}")
    roots = [f"--undefined={name}" for name in sorted(names)]
    tools.run("ld", "-r", "--gc-sections", "--force-group-allocation", *roots, original.name, "-o", part.name)

    # All else becomes local: a project's own instance of the same template would otherwise turn hidden with it.
    only_global = [f"--keep-global-symbol={name}" for name in sorted(names)]
    (tools.folder / "sign").write_bytes(b"\0" + SIGN + b"\0")
    tools.run("objcopy", "--strip-unneeded", "--update-section=.comment=sign", *only_global, part.name)
    return part

"""Running another platform's programs with qemu, as an ordinary user and with no change to the machine.

The emulator looks for each absolute path in a root folder first, which holds the platform's C and C++ libraries.
"""

import json
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath

from gpukiln.audit import policy
from gpukiln.core import files, process
from gpukiln.core.package_files import GUEST
from gpukiln.core.settings import Settings
from gpukiln.guest import container_paths
from gpukiln.model import facts
from gpukiln.toolchain import launchers

LAYOUT = 1  # raise when these functions would leave something else
RUNTIME_SPECS = ("libgcc", "libgomp", "libstdcxx", "libzlib")  # for the emulated platform
PRELOAD_SOURCE = GUEST / "foreign_programs.c"

# In a container.
PRELOAD = f"{container_paths.CODE}/lib/foreign-programs.so"
ROOT = f"{container_paths.CODE}/root"
PROGRAM = "emulate"  # on PATH, for a script that has to name an emulator

_ON_EVERY_HOST = ("libatomic.so.1", "libgcc_s.so.1", "libstdc++.so.6", "libz.so.1")
_OF_THE_TOOLCHAIN = ("libgomp.so.1",)
_CPU = "max,sme=off,sve-default-vector-length=16"  # vectors as wide as Grace's, and far quicker than qemu's default
_REAL_PYTHON = "libexec/python"  # as deep in the prefix as bin, for its RPATH


@dataclass(frozen=True)
class Emulator:
    """`prefix` is the environment with qemu. Both paths are as the programs will see them."""

    platform: facts.Platform
    prefix: PurePath
    root: PurePath

    @property
    def command(self) -> list[str]:
        return [f"{self.prefix}/bin/{_package(self.platform)}", "-cpu", _CPU, "-L", str(self.root)]

    @property
    def ldd(self) -> tuple[str, ...]:
        """A command that does for the platform's libraries what ldd does."""
        return (*self.command, "-E", "LD_TRACE_LOADED_OBJECTS=1", f"{self.root}/lib/ld-linux-{self.platform.arch}.so.1")


def in_container(platform: facts.Platform) -> Emulator:
    return Emulator(platform, PurePosixPath(container_paths.EMULATOR), PurePosixPath(ROOT))


def specs(platform: facts.Platform) -> tuple[str, ...]:
    """What to ask conda-forge for, for the machine that emulates."""
    return _package(platform), f"sysroot_{platform.conda_subdir} {platform.glibc}.*"


def fill_root(root: Path, platform: facts.Platform, qemu: Path, runtime: Path, more: Sequence[str] = ()) -> None:
    """Give `root` the oldest glibc that the platform's wheels run on, and the other libraries that every host has."""
    glibc = qemu / platform.triplet / "sysroot/lib64"
    (root / "lib64").mkdir(parents=True)
    for library in [*glibc.glob("*.so.*"), *(runtime / "lib" / name for name in (*_ON_EVERY_HOST, *more))]:
        shutil.copy(library, root / "lib64")
    (root / "lib").mkdir()
    for loader in root.glob("lib64/ld-linux*"):
        (root / "lib" / loader.name).symlink_to(f"../lib64/{loader.name}")
    files.write(root / "etc/ld.so.cache", "")  # the machine's own may list another glibc of that platform


def take_over_python(prefix: Path, seen_at: PurePath, emulator: Emulator) -> None:
    """Put a launcher in the place of an environment's interpreter. The Python takes that for itself, in a venv too."""
    interpreter = (prefix / "bin/python").resolve()
    real = prefix / _REAL_PYTHON
    real.parent.mkdir(exist_ok=True)
    interpreter.rename(real)
    command = f'{shlex.join(emulator.command)} -0 "$0" {shlex.quote(str(seen_at / _REAL_PYTHON))}'
    launchers.write(interpreter, f'#!/bin/sh\nexec {command} "$@"\n')
    for linker in [*prefix.glob("bin/*-ld"), *prefix.glob("compiler_compat/ld")]:  # a build takes the native one
        linker.unlink()


def add_to_wrappers(
    folder: Path, platform: facts.Platform, *, compilers: Path, qemu: Path, runtime: Path, settings: Settings
) -> None:
    """Add the root, PROGRAM and PRELOAD to the folder that is mounted at container_paths.CODE.

    The emulated programs' PRELOAD lies at the same path under the root, so one LD_PRELOAD serves both kinds.
    """
    emulator = in_container(platform)
    root = folder / PurePosixPath(ROOT).name
    fill_root(root, platform, qemu, runtime, _OF_THE_TOOLCHAIN)
    launchers.write(folder / "bin" / PROGRAM, f'#!/bin/sh\nexec {shlex.join(emulator.command)} "$@"\n')

    libraries = {
        facts.BUILD_PLATFORM: folder / PurePosixPath(PRELOAD).relative_to(container_paths.CODE),
        platform: root / PRELOAD.lstrip("/"),
    }
    for runs_on, library in libraries.items():
        compile_preload(library, emulator, compilers / "bin" / f"{runs_on.triplet}-gcc", settings)


def compile_preload(library: Path, emulator: Emulator, gcc: Path, settings: Settings) -> None:
    """Have `gcc` make the library with which a process starts the platform's programs through `emulator`."""
    arch = emulator.platform.arch
    flags = ["-O2", "-Wall", "-Werror", "-shared", "-fPIC"]
    flags += [f"-DARCH={json.dumps(arch)}", f"-DMACHINE={policy.MACHINES[arch]}"]
    flags.append(f"-DEMULATOR={','.join(map(json.dumps, emulator.command))}")
    library.parent.mkdir(parents=True, exist_ok=True)
    process.run([gcc, *flags, PRELOAD_SOURCE, "-ldl", "-o", library], env=settings.host_env())


def _package(platform: facts.Platform) -> str:
    """conda-forge's qemu, whose program has the same name. gpukiln uses nothing of it that plain qemu lacks."""
    return f"qemu-execve-{platform.arch}"

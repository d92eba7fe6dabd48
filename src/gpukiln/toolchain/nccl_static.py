"""An NCCL_HOME for static cells: the archive, made fit for glibc 2.28 and pruned to the cell's SMs."""

import lzma
import mmap
import os
import re
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from gpukiln.audit import policy
from gpukiln.audit.fatbin import archive_targets
from gpukiln.core import files, process
from gpukiln.core.errors import KilnError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import Cell, facts
from gpukiln.model.sm import Targets
from gpukiln.toolchain import envs
from gpukiln.toolchain.nccl_sources import ARCHIVE, HEADER, NcclArchive, find_in, folder_digest

LICENCE = "LICENSE"
_ARCHIVE_PATH = f"lib/{ARCHIVE}"
_HEADER_PATH = f"include/{HEADER}"
# Where each file goes in the NCCL_HOME, by its name in the source.
_TARGETS = {
    ARCHIVE: _ARCHIVE_PATH,
    HEADER: _HEADER_PATH,
    "LICENSE.txt": LICENCE,
    "copyright": LICENCE,
}
_C23_NAMES = ("fscanf", "sscanf", "vsscanf", "strtol", "strtoll", "strtoul", "strtoull")  # renamed by glibc 2.38
# Linked in place of the shared library, so that a plain -lnccl takes the archive and what it needs.
_LINKER_SCRIPT = f"GROUP(-l:{ARCHIVE} -lcudart_static -lstdc++ -lpthread -ldl -lrt)\n"
_VERSION_PART = re.compile(r"#define NCCL_(?:MAJOR|MINOR|PATCH) +(\d+)")
_COPY_BYTES = 1 << 20

_ELF_MAGIC = b"\x7fELF\x02\x01"  # 64-bit and little-endian
_ELF_MACHINE_AT = 18
_AR_MAGIC = b"!<arch>\n"
_AR_HEADER_BYTES = 60
_AR_NAME = slice(0, 16)
_AR_SIZE = slice(48, 58)


def prepare(
    nccl: NcclArchive, cell: Cell, toolchain: Path, nvprune: Path, settings: Settings, reporter: Reporter
) -> Path:
    """The NCCL_HOME for a static cell. `toolchain` and `nvprune` are the environments that hold the tools."""
    triplet = facts.PLATFORMS[cell.platform].triplet
    objcopy = toolchain / "bin" / f"{triplet}-objcopy"
    env = settings.host_env()

    def make(scratch: Path, _final: Path) -> None:
        _extract(nccl, scratch, cell.platform)
        archive = scratch / _ARCHIVE_PATH
        _check_machine(archive, cell.target, nccl.pin.source)
        pruned = scratch / "pruned.a"
        kept = serving(archive_targets(archive), cell.targets, nccl.pin.source)
        process.run([nvprune / "bin/nvprune", *kept.gencode_flags(), archive, "-o", pruned], env=env)
        renames = [f"--redefine-sym=__isoc23_{name}={name}" for name in _C23_NAMES]
        process.run([objcopy, "--strip-debug", "-D", *renames, pruned, archive], env=env)
        files.remove(pruned)
        (scratch / "lib/libnccl.so").write_text(_LINKER_SCRIPT)

    content = [nccl.pin.sha256, cell.targets, nvprune.name]
    if cell.target.is_cross_built:
        content.append(cell.platform)
    return envs.ensure("nccl-static", content, make, settings, reporter)


def serving(available: Targets, promised: Targets, source: str) -> Targets:
    """The least code that serves every promised SM: for each, the nearest SASS, or PTX, that loads on it."""
    sass = []
    ptx = []
    unserved = []
    for sm in promised.sass:
        usable = [code for code in available.sass if code.sass_runs_on(sm.number)]
        if usable:
            sass.append(max(usable))
        else:
            unserved.append(str(sm))
    for sm in promised.ptx:
        usable = [code for code in available.ptx if code.ptx_runs_on(sm.number)]
        if usable:
            ptx.append(max(usable))
        else:
            unserved.append(f"{sm}+ptx")
    if unserved:
        has = ", ".join(map(str, available.sass))
        raise KilnError(
            f"the static NCCL ({source}) cannot serve SM {', '.join(unserved)}: it has {has}",
            "give static cells a list of their own with static_sm, or list a newer NCCL under static_nccl",
        )
    return Targets.of(sass, ptx)


def version(home: Path) -> str:
    """The NCCL release in an NCCL_HOME, as its header gives it."""
    header = (home / _HEADER_PATH).read_text(errors="replace")
    return ".".join(_VERSION_PART.findall(header))


def _check_machine(archive: Path, platform: facts.Platform, source: str) -> None:
    """Raise KilnError if the archive's first object is for another CPU."""
    if not archive.stat().st_size:
        return
    with archive.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.find(_ELF_MAGIC)
        machine = int.from_bytes(content[start + _ELF_MACHINE_AT : start + _ELF_MACHINE_AT + 2], "little")
    if start >= 0 and machine != policy.MACHINES[platform.arch]:
        raise KilnError(
            f"the static NCCL ({source}) is not for {platform.name}",
            "under static_nccl, give each source the platform that its archive is for",
        )


def _extract(nccl: NcclArchive, home: Path, platform: str) -> None:
    """Put the archive, the header and any licence into `home`."""
    (home / "lib").mkdir()
    (home / "include").mkdir()
    if nccl.path.is_dir():
        _copy_from_folder(nccl.path, home, platform)
        if folder_digest(home) != nccl.pin.sha256:
            raise KilnError(f"the static NCCL ({nccl.pin.source}) changed during the build", "run the build again")
        return
    fix = "list a .deb, .tar.gz, .tar.xz or .txz file that holds both"
    try:
        _unpack(nccl.path, home)
    except (tarfile.TarError, lzma.LZMAError, EOFError, ValueError) as error:
        raise KilnError(f"cannot unpack the static NCCL ({nccl.pin.source}): {error}", fix) from None
    for path in (_ARCHIVE_PATH, _HEADER_PATH):
        if not (home / path).is_file():
            raise KilnError(f"the static NCCL ({nccl.pin.source}) lacks {ARCHIVE} or {HEADER}", fix)


def _copy_from_folder(folder: Path, home: Path, platform: str) -> None:
    for name, target in _TARGETS.items():
        if path := find_in(folder, name, platform):
            shutil.copyfile(path, home / target)


def _unpack(package: Path, home: Path) -> None:
    with _tar_stream(package) as stream, tarfile.open(fileobj=stream, mode="r|*") as tar:
        for member in tar:
            name = PurePosixPath(member.name).name
            if not member.isfile() or name not in _TARGETS:
                continue
            content = tar.extractfile(member)
            assert content
            with (home / _TARGETS[name]).open("wb") as file:
                shutil.copyfileobj(content, file, _COPY_BYTES)


@contextmanager
def _tar_stream(path: Path) -> Iterator[IO[bytes]]:
    """The file itself or, for a Debian package, which is an ar archive, its data member."""
    import zstandard

    with path.open("rb") as file:
        if file.read(len(_AR_MAGIC)) != _AR_MAGIC:
            file.seek(0)
            yield file
            return
        member_name = _seek_data_member(file)
        if member_name.endswith(b".zst"):
            with zstandard.ZstdDecompressor().stream_reader(file) as reader:
                yield reader
        else:
            yield file


def _seek_data_member(file: IO[bytes]) -> bytes:
    """Move to the content of a Debian package's data.tar.*, and return that name. With none, raises ValueError."""
    while True:
        header = file.read(_AR_HEADER_BYTES)
        name = header[_AR_NAME].rstrip(b"/ ")
        if name.startswith(b"data.tar"):
            return name
        size = int(header[_AR_SIZE])
        padding = size % 2
        file.seek(size + padding, os.SEEK_CUR)

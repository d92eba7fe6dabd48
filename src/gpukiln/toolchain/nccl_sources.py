"""Getting libnccl_static.a from the first of the matrix's sources that can be had. `cuda` is a Cell.cuda_key."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from gpukiln.core import download, files
from gpukiln.core.errors import CommandError, NetworkError, UnavailableError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import Matrix, NcclSource, facts
from gpukiln.toolchain import nccl_apt, remembered_hashes
from gpukiln.toolchain.pins import NcclPin

ARCHIVE = "libnccl_static.a"
HEADER = "nccl.h"
_SUBFOLDERS = ("", "lib/", "lib64/", "lib/{arch}-linux-gnu/", "include/")
_FIX = (
    "under static_nccl in the matrix, list a folder with an NCCL install, or the URL and sha256 of NVIDIA's archive "
    "(PyPI and conda-forge have no static NCCL); or exclude the static cells"
)


@dataclass(frozen=True)
class NcclArchive:
    """`path` is a folder that holds the archive and nccl.h, or a .deb or tar file that does."""

    pin: NcclPin
    path: Path


def lists(matrix: Matrix, pin: NcclPin) -> bool:
    """Whether the matrix still lists the source of this pin."""
    return any(_is_pinned(source, pin, matrix) for source in _sources(matrix, pin.cuda))


def folder_change(matrix: Matrix, cuda: str, locked: NcclPin | None, settings: Settings | None) -> str | None:
    """Name the folder that holds an NCCL which the lock should pin and does not. Without `settings`, all is hashed.

    A folder that this machine lacks has not changed, and one beside the locked source does not count.
    """
    for source in _sources(matrix, cuda):
        if not source.folder or (locked and not _is_pinned(source, locked, matrix)):
            continue
        with suppress(UnavailableError):
            sha256 = folder_digest(source.folder, settings, source.platform)
            if not locked or sha256 != locked.sha256:
                return _describe(source, matrix)
    return None


def acquire(matrix: Matrix, cuda: str, locked: NcclPin | None, settings: Settings, reporter: Reporter) -> NcclArchive:
    """Try the locked source, then the others in order. A wrong hash is an error, not a reason to move on."""
    sources = _sources(matrix, cuda)
    if not sources:
        raise UnavailableError(f"no static NCCL for CUDA {cuda}: the matrix lists no source", _fix(cuda))
    pinned = [source for source in sources if _is_pinned(source, locked, matrix)]
    others = [source for source in sources if source not in pinned]

    lines = [f"no static NCCL for CUDA {cuda}:"]
    for source in pinned + others:
        label = _describe(source, matrix)
        expected = source.sha256
        if not expected and locked and locked.source == label:
            expected = locked.sha256
        try:
            sha256, path = _get(source, expected, settings, reporter)
        except (CommandError, NetworkError, UnavailableError) as error:
            reason = error.message.splitlines()[-1]
            lines.append(f"  {label}: {reason}")
        else:
            return NcclArchive(NcclPin(cuda=cuda, source=label, sha256=sha256), path)
    raise UnavailableError("\n".join(lines), _fix(cuda))


def find_in(folder: Path, name: str, platform: str = facts.DEFAULT_PLATFORM) -> Path | None:
    """The file of this name in an NCCL install, if it has one."""
    for subfolder in _SUBFOLDERS:
        path = folder / subfolder.format(arch=facts.PLATFORMS[platform].arch) / name
        if path.is_file():
            return path
    return None


def _fix(cuda: str) -> str:
    for platform in facts.PLATFORMS.values():
        if platform.suffix and cuda.endswith(platform.suffix):
            return f"{_FIX}. A source for these cells must say  platform: {platform.name}"
    return _FIX


def _sources(matrix: Matrix, cuda: str) -> tuple[NcclSource, ...]:
    return dict(matrix.static_nccl).get(cuda, ())


def _is_pinned(source: NcclSource, pin: NcclPin | None, matrix: Matrix) -> bool:
    if pin is None:
        return False
    return _describe(source, matrix) == pin.source and source.sha256 in (None, pin.sha256)


def _describe(source: NcclSource, matrix: Matrix) -> str:
    """A source's name for the lock and the manifest, which hold no address."""
    if source.folder:
        return f"folder {_portable_path(source.folder, matrix.root)}"
    if source.url:
        return f"url {_file_name(source.url)}"
    return f"apt {source.apt} from {source.suite}/{source.component}"


def _portable_path(folder: Path, root: Path) -> str:
    """The path from the matrix's folder, if `folder` is in it or beside it. Otherwise the absolute path."""
    if root.parent != Path("/") and folder.is_relative_to(root.parent):
        return os.path.relpath(folder, root)
    return str(folder)


def _file_name(url: str) -> str:
    return Path(urlsplit(url).path).name


def _get(source: NcclSource, sha256: str | None, settings: Settings, reporter: Reporter) -> tuple[str, Path]:
    """The sha256 of what a source holds, and its place on this machine."""
    if source.folder:
        return folder_digest(source.folder, settings, source.platform), source.folder
    if source.url and sha256:
        url = source.url
        name = _file_name(url) or "nccl"
        return sha256, download.fetch(name, sha256, lambda: url, settings, reporter)
    return nccl_apt.fetch(source, sha256, settings, reporter)


def folder_digest(folder: Path, settings: Settings | None = None, platform: str = facts.DEFAULT_PLATFORM) -> str:
    """One digest of a folder's archive and header. With `settings`, an unchanged archive is not read again."""
    archive = find_in(folder, ARCHIVE, platform)
    if not archive:
        raise UnavailableError(f"it has no {ARCHIVE}")
    header = find_in(folder, HEADER)
    if not header:
        raise UnavailableError(f"it has no {HEADER}")
    archive_sha256 = remembered_hashes.sha256(archive, settings.home) if settings else files.sha256_file(archive)
    return files.digest(archive_sha256, files.sha256_file(header))

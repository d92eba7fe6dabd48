"""What an artifact says of itself: a wheel's METADATA, a conda package's info/index.json.

A copy lies beside each artifact. For a wheel that is PEP 658; for both, it lets `publish` rebuild a bucket's indexes
without fetching the artifacts.
"""

import tarfile
import zipfile
import zlib
from fnmatch import fnmatchcase
from pathlib import Path

from gpukiln.errors import KilnError

SUFFIX = ".metadata"


def read(artifact: Path) -> bytes:
    try:
        with zipfile.ZipFile(artifact) as archive:
            return _conda_index(archive) if artifact.suffix == ".conda" else _wheel_metadata(archive)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, ValueError) as error:
        raise KilnError(f"{artifact} is damaged: {error}", "delete it and run gpukiln build") from None


def _wheel_metadata(archive: zipfile.ZipFile) -> bytes:
    return archive.read(_only(archive, "*.dist-info/METADATA"))


def _conda_index(archive: zipfile.ZipFile) -> bytes:
    import zstandard

    try:
        with (
            archive.open(_only(archive, "info-*.tar.zst")) as packed,
            tarfile.open(fileobj=zstandard.ZstdDecompressor().stream_reader(packed), mode="r|") as tar,
        ):
            for member in tar:
                if member.name == "info/index.json" and (file := tar.extractfile(member)):
                    return file.read()
    except zstandard.ZstdError as error:
        raise ValueError(error) from None
    raise ValueError("it has no info/index.json")


def _only(archive: zipfile.ZipFile, pattern: str) -> str:
    """The one member that matches at the pattern's own depth; a vendored package's lies deeper."""
    names = [
        name for name in archive.namelist() if name.count("/") == pattern.count("/") and fnmatchcase(name, pattern)
    ]
    if len(names) != 1:
        raise ValueError(f"it has {len(names)} files named {pattern}")
    return names[0]

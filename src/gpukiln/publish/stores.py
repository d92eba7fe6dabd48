"""A folder and a bucket behind the same few operations. Each write is conditional, and whole or not at all."""

import hashlib
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Protocol

from gpukiln.core import files
from gpukiln.core.errors import NetworkError, UsageError
from gpukiln.core.s3 import Bucket

_TREES = ("wheels", "conda", "simple")
_ROOT_FILES = ("index.html", "manifest.json")
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".json": "application/json",
    ".metadata": "text/plain; charset=utf-8",
}
_CACHE_FOREVER = "public, max-age=31536000, immutable"
_ETAG_OF_NOTHING = '"00000000000000000000000000000000"'
_FOLDER_PROBE = ".gpukiln/"  # it stays, as the keys need not be allowed to delete
_FOLDER_PROBE_TEXT = b"gpukiln reads this to learn whether a key that ends in a slash keeps its content.\n"


@dataclass(frozen=True)
class SiteFile:
    content: bytes
    tag: str  # changes with the content


class SiteStore(Protocol):
    name: str
    max_size: int | None

    def paths(self) -> set[str]:
        """Every file in the places that gpukiln writes to."""

    def read(self, path: str) -> SiteFile | None: ...

    def sha256(self, path: str) -> str | None: ...

    def writing(self) -> AbstractContextManager[None]:
        """The block within which `add`, `swap` and `delete` may be called."""

    def keeps_folder_keys(self) -> bool:
        """Whether a path that ends in a slash can have content. Finding that out may write."""

    def add(self, path: str, source: Path, sha256: str) -> bool:
        """Store a file for good. False if the name is taken."""

    def swap(self, path: str, content: bytes, old: SiteFile | None) -> bool:
        """Replace `old`, or nothing. False if someone else wrote first."""

    def delete(self, path: str) -> None:
        """A missing file is no error."""


class Folder:
    """A site in a folder. Writers take turns by a lock, which ends with its holder."""

    max_size: int | None = None

    def __init__(self, root: Path) -> None:
        if root.exists() and not root.is_dir():
            raise UsageError(f"{root} is not a folder", "give --to a folder, which need not exist")
        self._root = root
        self.name = str(root)

    def paths(self) -> set[str]:
        candidates = [self._root / name for name in _ROOT_FILES]
        candidates += self._below("*")
        return {path.relative_to(self._root).as_posix() for path in candidates if path.is_file()}

    def read(self, path: str) -> SiteFile | None:
        try:
            content = (self._root / path).read_bytes()
        except FileNotFoundError:
            return None
        return SiteFile(content, hashlib.sha256(content).hexdigest())

    def sha256(self, path: str) -> str | None:
        file = self._root / path
        if not file.exists():
            return None
        return files.sha256_file(file)

    @contextmanager
    def writing(self) -> Iterator[None]:
        with files.locked(self._root / ".lock"):
            self._remove_what_a_kill_left()
            yield

    def keeps_folder_keys(self) -> bool:
        return False

    def add(self, path: str, source: Path, sha256: str) -> bool:
        if (self._root / path).exists():
            return False
        files.copy(source, self._root / path)
        return True

    def swap(self, path: str, content: bytes, old: SiteFile | None) -> bool:
        if self.read(path) != old:
            return False
        files.write(self._root / path, content)
        return True

    def delete(self, path: str) -> None:
        (self._root / path).unlink(missing_ok=True)
        with suppress(OSError):  # it is not empty
            for folder in PurePosixPath(path).parents[:-1]:
                (self._root / folder).rmdir()

    def _remove_what_a_kill_left(self) -> None:
        pattern = f"{files.PARTIAL}*"
        for path in [*self._root.glob(pattern), *self._below(pattern)]:
            files.remove(path)

    def _below(self, pattern: str) -> list[Path]:
        """What matches at any depth of the folders that gpukiln writes to."""
        paths: list[Path] = []
        for tree in _TREES:
            paths += (self._root / tree).rglob(pattern)
        return paths


class BucketStore:
    """A site in an S3 bucket. There is no lock to be left behind: the server decides each race."""

    max_size: int | None = 5 * 1024**3  # the most that S3 takes in one request

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self.name = bucket.url

    def paths(self) -> set[str]:
        paths: set[str] = set()
        for tree in _TREES:
            paths.update(entry.key for entry in self._bucket.list(f"{tree}/"))
        paths.update(name for name in _ROOT_FILES if self._bucket.head(name))
        return paths

    def read(self, path: str) -> SiteFile | None:
        answer = self._bucket.get_with_etag(path)
        if not answer:
            return None
        content, etag = answer
        return SiteFile(content, etag)

    def sha256(self, path: str) -> str | None:
        entry = self._bucket.head(path)
        if entry is None:
            return None
        if entry.sha256:
            return entry.sha256
        with tempfile.TemporaryDirectory() as folder:  # another program put it there
            copy = Path(folder, "copy")
            if not self._bucket.download(path, copy):
                return None
            return files.sha256_file(copy)

    @contextmanager
    def writing(self) -> Iterator[None]:
        probe = f"{files.PARTIAL}{uuid.uuid4().hex}"
        if self._bucket.put(probe, b"", if_etag=_ETAG_OF_NOTHING):
            self._bucket.delete(probe)
            message = f"the server of {self.name} ignores conditional writes, so a publish could undo another"
            raise UsageError(message, "upgrade the server, or publish to a folder and copy that")
        yield

    def keeps_folder_keys(self) -> bool:
        """Amazon's does. A server that stores keys as files refuses such a key, or drops its content."""
        stored = self._bucket.get(_FOLDER_PROBE)
        if stored is None:
            with suppress(NetworkError):
                self._bucket.put(_FOLDER_PROBE, _FOLDER_PROBE_TEXT, if_absent=True)
                stored = self._bucket.get(_FOLDER_PROBE)
        return stored == _FOLDER_PROBE_TEXT

    def add(self, path: str, source: Path, sha256: str) -> bool:
        return self._bucket.put(path, source, if_absent=True, sha256=sha256, cache_control=_CACHE_FOREVER)

    def swap(self, path: str, content: bytes, old: SiteFile | None) -> bool:
        suffix = ".html" if path.endswith("/") else PurePosixPath(path).suffix
        return self._bucket.put(
            path,
            content,
            if_absent=old is None,
            if_etag=old.tag if old else None,
            content_type=_TYPES[suffix],
            cache_control="no-cache",
        )

    def delete(self, path: str) -> None:
        self._bucket.delete(path)

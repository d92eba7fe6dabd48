"""The cache behind the local one: a bucket, or a folder that may only be read. Its faults cost time, never a result."""

import errno
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from gpukiln.core import files, holds, process
from gpukiln.core.errors import Cancelled, NetworkError
from gpukiln.core.progress import Reporter
from gpukiln.core.s3 import Bucket
from gpukiln.core.settings import Settings

_TRANSFERS_AT_ONCE = 8
_SECONDS_BETWEEN_PUSHES = 30
_LEAST_ROOM = 4 * 1024 * 1024  # bytes. A cache with less counts as full


def local_folder(settings: Settings) -> Path:
    """Where this machine writes. A read-only GPUKILN_CACHE is left alone, and the home stands in for it."""
    if settings.cache_read_only:
        return spare_folder(settings)
    return settings.cache


def spare_folder(settings: Settings) -> Path:
    """The folder that stands in for a GPUKILN_CACHE that may not, or cannot, be written."""
    return settings.home / "cache"


def writable_folder(settings: Settings, key: str) -> Path:
    """The folder `key` of the local cache, or of the spare one if that is full or cannot be written."""
    spare = holds.hold(spare_folder(settings) / key, settings.home)
    folder = local_folder(settings) / key
    try:
        _try_writing(folder)
    except OSError:
        return spare
    return folder


def _try_writing(folder: Path) -> None:
    """Make the folder, and raise OSError unless it can take files."""
    folder.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(folder).free < _LEAST_ROOM:
        raise OSError(errno.ENOSPC, "No space left on device")
    with tempfile.TemporaryFile(dir=folder, prefix=files.PARTIAL) as file:
        file.write(b"room")


class Shared:
    """Copies files between the shared cache and the local one. A key is a file's path in either.

    After its first failure it warns once, and from then on acts as if it were empty.
    """

    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self.local = local_folder(settings)
        self.spare = spare_folder(settings)
        self._home = settings.home
        self._reporter = reporter
        self._warned_of_local = threading.Lock()  # taken for good by the first thread that warns
        if self.local != self.spare:
            try:
                _try_writing(self.local)
            except OSError as error:  # it can still be read, like one that is read-only by choice
                self.warn_of_local_fault(error)
                self.local = self.spare

        self._bucket: Bucket | None = None
        self._folder: Path | None = None
        if settings.cache_bucket:
            self._bucket = Bucket(settings.cache_bucket, settings)
        elif settings.cache != self.local:
            self._folder = settings.cache
        self._writable = not settings.cache_read_only
        self._failed = threading.Lock()  # taken for good by the first thread that fails

    def hold(self, key: str) -> None:
        """Keep the home's copy of a folder from being pruned as unused."""
        holds.hold(self.spare / key, self._home)

    def warn_of_local_fault(self, error: OSError) -> None:
        """Say, once, that GPUKILN_CACHE cannot be written."""
        if self._warned_of_local.acquire(blocking=False):
            self._reporter.warn(
                f"cannot write to GPUKILN_CACHE, {self.local}: {error.strerror}; using {self.spare} instead. "
                "Make room there (gpukiln cache --prune SIZE), change its permissions, or choose another folder"
            )

    def pull(self, key: str) -> bool:
        """Fetch a file into the local cache, and return whether there was one."""
        if self._failed.locked():
            return False
        with self._tolerating_faults():
            if self._bucket:
                return self._bucket.download(key, self.local / key)
            if self._folder and (self._folder / key).is_file():
                files.copy(self._folder / key, self.local / key)
                return True
        return False

    def push(self, key: str) -> None:
        """Upload a file of the local cache, if there is a bucket that may be written."""
        if self._failed.locked():
            return
        if self._bucket and self._writable:
            with self._tolerating_faults():
                self._bucket.put(key, self.local / key)

    def pull_folder(self, prefix: str) -> None:
        """Fetch the files under `prefix` that are not here. Their names are hashes, so one name has one content."""
        if shared_keys := self._shared_keys(prefix):
            _transfer_all(self.pull, shared_keys - _keys_in(self.local, prefix))

    def push_folder(self, prefix: str) -> None:
        """Upload the files under `prefix` that the bucket lacks."""
        if self._bucket and self._writable:
            missing_there = _keys_in(self.local, prefix) - self._shared_keys(prefix)
            _transfer_all(self.push, missing_there)

    @contextmanager
    def pushing_folder(self, prefix: str) -> Iterator[None]:
        """Upload the folder's new files while the block runs and however it ends, so that a stopped build resumes."""
        ended = threading.Event()

        def push_until_ended() -> None:
            with suppress(Cancelled):
                while not ended.wait(_SECONDS_BETWEEN_PUSHES):
                    self.push_folder(prefix)

        pusher = threading.Thread(target=push_until_ended, daemon=True)
        pusher.start()
        try:
            yield
        finally:
            ended.set()
            pusher.join()
            self.push_folder(prefix)

    def _shared_keys(self, prefix: str) -> set[str]:
        if self._folder:
            with self._tolerating_faults():
                return _keys_in(self._folder, prefix)
        if self._bucket and not self._failed.locked():
            with self._tolerating_faults():
                keys = [entry.key for entry in self._bucket.list(f"{prefix}/")]
                return {key for key in keys if ".." not in key.split("/")}
        return set()

    @contextmanager
    def _tolerating_faults(self) -> Iterator[None]:
        """End the block, but not the build, if the network or a disk fails."""
        try:
            yield
        except FileNotFoundError:
            pass  # pruned meanwhile
        except (NetworkError, OSError) as error:
            if self._failed.acquire(blocking=False):
                self._reporter.warn(f"going on without the shared cache: {error}")


def _transfer_all(transfer: Callable[[str], object], keys: set[str]) -> None:
    transfers = [partial(transfer, key) for key in sorted(keys)]
    process.in_parallel(transfers, _TRANSFERS_AT_ONCE)


def _keys_in(root: Path, prefix: str) -> set[str]:
    keys = set()
    for path in (root / prefix).rglob("*"):
        if path.is_file() and not path.name.startswith("."):
            keys.add(path.relative_to(root).as_posix())
    return keys

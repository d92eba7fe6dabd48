"""Downloads, each fetched once and kept under its sha256."""

import hashlib
import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from gpukiln.core import files, holds, retries
from gpukiln.core.errors import BrokenOffError, KilnError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings

T = TypeVar("T")
_REFUSED_ADDRESS = re.compile(r"(?:for url \(|Failed to fetch )(https?://[^\s)]+)")  # as uv and apt name it


@dataclass(frozen=True)
class Source:
    """An address that needs these headers."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


def location(name: str, sha256: str, settings: Settings) -> Path:
    """Where a download is kept. From now on, this process holds it against pruning."""
    return holds.hold(settings.home / "downloads" / sha256, settings.home) / name


def fetch(name: str, sha256: str, url: Callable[[], str | Source], settings: Settings, reporter: Reporter) -> Path:
    """The local copy of a file. `url` is called only if there is none, as finding it may need the network too."""
    path = location(name, sha256, settings)
    if path.is_file():
        return path
    with files.locked(settings.home / "locks" / sha256):
        if path.is_file():  # another run fetched it while this one waited
            return path
        for leftover in path.parent.glob(f"{files.PARTIAL}*"):
            files.remove(leftover)
        with files.replacing(path) as partial:
            actual = save(url(), partial, name, settings, reporter)
            check_hash(name, sha256, actual)
    return path


def keep_unchecked(name: str, url: str, settings: Settings, reporter: Reporter) -> str:
    """Download a file whose sha256 is not known, keep it with the others, and return its sha256."""
    settings.home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=settings.home, prefix=files.PARTIAL) as scratch:
        sha256 = save(url, Path(scratch, name), name, settings, reporter)
        files.copy(Path(scratch, name), location(name, sha256, settings))
    return sha256


def check_hash(name: str, expected: str, actual: str) -> None:
    if actual != expected:
        raise KilnError(
            f"{name} has the wrong hash: expected sha256 {expected}, got {actual}",
            "the download was damaged or the file was replaced; try again, and if you trust the new file, "
            "correct its sha256 in the matrix or run gpukiln lock --upgrade",
        )


def save(url: str | Source, path: Path, name: str, settings: Settings, reporter: Reporter) -> str:
    """Download `url` to `path` and return its sha256."""
    source = Source(url) if isinstance(url, str) else url
    try:
        return _until_whole(lambda: _save_once(source, path, name, settings, reporter))
    finally:
        reporter.progress(name, None)


def read(url: str, settings: Settings) -> bytes:
    """The content at `url`, which is not kept."""
    from gpukiln.core import http

    def read_once() -> bytes:
        with http.get(url, settings.environ) as reply:
            return reply.body()

    return _until_whole(read_once)


def pause_asked(source: Source, settings: Settings) -> float:
    """The seconds for which a server wants to be left alone."""
    from gpukiln.core import http

    return http.pause_asked(source.url, settings.environ, source.headers)


def pause_asked_in(complaint: str, settings: Settings) -> float:
    """The same, for the address that a program complains of."""
    addresses = _REFUSED_ADDRESS.findall(complaint)
    if not addresses:
        return 0
    return pause_asked(Source(re.sub(r"(?<=://)[^/]*@", "", addresses[-1])), settings)  # its password is masked


def _until_whole(transfer: Callable[[], T]) -> T:
    """Start a transfer anew if it breaks off. `http` tries again only until the body has begun."""
    attempt = 1
    while True:
        try:
            return transfer()
        except BrokenOffError:
            if not retries.pause(attempt):
                raise
        attempt += 1


def _save_once(source: Source, path: Path, name: str, settings: Settings, reporter: Reporter) -> str:
    from gpukiln.core import http

    sha256 = hashlib.sha256()
    with path.open("wb") as file, http.get(source.url, settings.environ, headers=source.headers) as reply:
        for chunk in reply.chunks():
            sha256.update(chunk)
            file.write(chunk)
            reporter.fraction(name, file.tell(), reply.size)
    return sha256.hexdigest()

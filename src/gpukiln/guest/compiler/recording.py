"""A finished call as one file in the cache: what it depended on, and what it wrote and said.

The file holds the length of a header, the header, and then the results end to end. Its name ends in the header's
sha256, and the header has each result's, so a damaged file is a miss.
"""

from __future__ import annotations

import hashlib
import io
import mmap
import os

from . import header
from .call import digest

STREAMS = ("/dev/stdout", "/dev/stderr")  # the names of the two results that are not files

Lookups = dict[str, tuple[str, str]]  # by path: the kind of lookup, and the state that it found
Result = tuple[str, int, int, str]  # path, mode, size and sha256
Step = tuple[str, str, float, str]  # one of nvcc's: its program, its SM, its seconds, and what else was noted of it

_LENGTH_BYTES = 8
_CHUNK = 1 << 20
_LARGEST_SHARED = 16 << 20  # bytes. A larger link is done again sooner than it is fetched


class DamagedError(OSError):
    """The cache's file is not what was written."""


class Recording:
    """Its paths are free of CMake's random names."""

    def __init__(self) -> None:
        self.lookups: Lookups = {}
        self.variables: dict[str, str] = {}
        self.folders: list[str] = []
        self.output = ""
        self.macros: list[str] = []
        self.results: list[Result] = []
        self.status = 0
        self.linked = False
        self.working_folder = ""  # of a step whose results name it
        self.seconds = 0.0  # of CPU time, with that of the steps that were replayed
        self.peak = 0  # the bytes of its largest process
        self.steps: list[Step] = []
        self.file = ""

    @classmethod
    def load(cls, path: str) -> Recording:
        with open(path, "rb") as file:
            packed = _read_header(file)
        if not path.endswith(digest(packed)):
            raise DamagedError(path)
        recording = cls()
        recording.file = path
        try:
            recording._fill(header.unpack(packed))
        except (KeyError, ValueError):
            raise DamagedError(path) from None
        return recording

    def _tables(self) -> dict[str, list[header.Row]]:
        return {
            "call": [(self.output, self.working_folder, str(self.status), str(int(self.linked)))],
            "cost": [(f"{self.seconds:.2f}", str(self.peak))],
            "steps": [(program, sm, f"{seconds:.2f}", note) for program, sm, seconds, note in self.steps],
            "lookups": [(path, kind, state) for path, (kind, state) in self.lookups.items()],
            "variables": list(self.variables.items()),
            "folders": [(folder,) for folder in self.folders],
            "macros": [(word,) for word in self.macros],
            "results": [(path, str(mode), str(size), sha256) for path, mode, size, sha256 in self.results],
        }

    def _fill(self, tables: dict[str, list[header.Row]]) -> None:
        ((self.output, self.working_folder, status, linked),) = tables["call"]
        self.status, self.linked = int(status), linked == "1"
        ((seconds, peak),) = tables["cost"]
        self.seconds, self.peak = float(seconds), int(peak)
        self.steps = [(program, sm, float(seconds), note) for program, sm, seconds, note in tables["steps"]]
        self.lookups = {path: (kind, state) for path, kind, state in tables["lookups"]}
        self.variables = {name: value for name, value in tables["variables"]}  # noqa: C416  # which checks the width
        self.folders = [folder for (folder,) in tables["folders"]]
        self.macros = [word for (word,) in tables["macros"]]
        self.results = [(path, int(mode), int(size), sha256) for path, mode, size, sha256 in tables["results"]]

    def save(self, folder: str, label: str, sources: list[str]) -> None:
        """`sources` has the file that holds each result. A name with a leading dot stays on this machine."""
        packed = header.pack(self._tables())
        if self.linked and sum(size for _, _, size, _ in self.results) > _LARGEST_SHARED:
            label = f".{label}"
        os.makedirs(folder, exist_ok=True)
        partial = partial_name(f"{folder}/{label}")
        try:
            with open(partial, "wb") as file:
                file.write(len(packed).to_bytes(_LENGTH_BYTES) + packed)
                for source, result in zip(sources, self.results, strict=True):
                    with open(source, "rb") as content:
                        _copy(content, file, result)
            os.replace(partial, f"{folder}/{label}-{digest(packed)}")
            self.file = f"{folder}/{label}-{digest(packed)}"
        finally:
            remove(partial)

    def extract(self, targets: list[str]) -> None:
        """Write each result to its target."""
        with open(self.file, "rb") as file:
            _read_header(file)
            for target, result in zip(targets, self.results, strict=True):
                _, mode, _, _ = result
                with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as copy:
                    _copy(file, copy, result)

    def mentions(self, texts: set[str]) -> bool:
        """Whether any of `texts` occurs in a result."""
        with open(self.file, "rb") as file:
            _read_header(file)
            return file_mentions(self.file, texts, start=file.tell())


def file_mentions(path: str, texts: set[str], start: int = 0) -> bool:
    if not os.path.getsize(path):
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return any(content.find(os.fsencode(text), start) >= 0 for text in texts)


def partial_name(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".partial-{os.urandom(6).hex()}")


def remove(path: str) -> None:
    if os.path.lexists(path):
        os.unlink(path)


def _read_header(file: io.BufferedReader) -> bytes:
    length = int.from_bytes(file.read(_LENGTH_BYTES))
    if length > os.fstat(file.fileno()).st_size:
        raise DamagedError(file.name)
    return file.read(length)


def _copy(source: io.BufferedReader, target: io.BufferedWriter, result: Result) -> None:
    path, _, left, sha256 = result
    hashed = hashlib.sha256()
    while chunk := source.read(min(left, _CHUNK)):
        hashed.update(chunk)
        target.write(chunk)
        left -= len(chunk)
    if hashed.hexdigest() != sha256:
        raise DamagedError(path)

"""Replaying a finished compile without starting a compiler, which sccache cannot do: it must preprocess once per SM.

An entry is used only if every header that any pass read has the same content, and the include path still leads to
the same headers. Anything else is a miss, and goes on to sccache.
"""

import fcntl
import hashlib
import json
import os
import re

from . import BASE, CUDA_HOME, OBJECTS, SLOTS, TOOLCHAIN, slots

_IN_THE_KEY = (f"{TOOLCHAIN}/", f"{CUDA_HOME}/", f"{BASE}/")  # read-only, and covered by the toolchain's digest
_ENTRIES_TRIED = 12
_HAS_INCLUDE = re.compile(rb'__has_include\w*\s*\(\s*[<"]([^>"]+)')


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_toolchain(path: str) -> bool:
    return path.startswith(_IN_THE_KEY)


def read(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def write(path: str, data: bytes) -> None:
    partial = os.path.join(os.path.dirname(path), f".partial-{os.urandom(6).hex()}")
    with open(partial, "wb") as file:
        file.write(data)
    os.replace(partial, path)


class Entry:
    """What one call read, and what it wrote and said."""

    def __init__(self, inputs: list[str], outputs: dict[str, bytes], messages: list[str]) -> None:
        self.inputs, self.outputs, self.messages = inputs, outputs, messages


class Memo:
    """The remembered results of one command. `folders` is its include path, each with its flag."""

    def __init__(self, key: object, folders: list[tuple[str, str]]) -> None:
        self._place = f"{OBJECTS}/replay/{digest(json.dumps(key).encode())[:32]}"
        self._folders = folders

    def __enter__(self) -> "Memo":
        """Wait while another cell of this run is the first to compile this command, or be that cell.

        Those that still miss after it depend on their Python or the like, and need not wait for each other.
        """
        self._lock = slots.hold(f"{SLOTS}/{os.path.basename(self._place)}")
        if os.fstat(self._lock).st_size:
            fcntl.flock(self._lock, fcntl.LOCK_UN)
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lock)

    def find(self) -> Entry | None:
        try:
            files = sorted(os.scandir(self._place), key=lambda each: -each.stat().st_mtime)
        except OSError:
            return None
        for file in files[:_ENTRIES_TRIED]:
            content = read(file.path) or b""
            if digest(content) != file.name:
                continue
            head, _, body = content.partition(b"\n")
            record = json.loads(head)
            if self._state(record["inputs"]) == record["state"]:
                os.utime(file.path)  # pruning goes by last use
                outputs = {name: body[start:end] for name, (start, end) in record["outputs"].items()}
                return Entry(record["inputs"], outputs, record["messages"])
        return None

    def keep(self, entry: Entry) -> None:
        spans, body = {}, b""
        for name, data in entry.outputs.items():
            spans[name] = (len(body), len(body) + len(data))
            body += data
        record = {
            "inputs": entry.inputs,
            "state": self._state(entry.inputs),
            "outputs": spans,
            "messages": entry.messages,
        }
        content = json.dumps(record).encode() + b"\n" + body
        try:
            os.makedirs(self._place, exist_ok=True)
            write(f"{self._place}/{digest(content)}", content)
            os.write(self._lock, b"compiled")
        except OSError:
            return  # a full or read-only cache costs time, not the build

    def _state(self, inputs: list[str]) -> str:
        contents = {path: read(path) for path in inputs if not is_toolchain(path)}
        hashes = [data is not None and digest(data) for data in contents.values()]
        return digest(json.dumps([hashes, self._reachable(inputs), self._asked_for(contents)]).encode())

    def _asked_for(self, contents: dict[str, bytes | None]) -> list[str]:
        """The headers that __has_include would find. Such a header can decide a result without being read."""
        folders = [folder for _, folder in self._folders] + os.environ.get("CPATH", "").split(":")
        found = []
        for path, data in contents.items():
            for name in _HAS_INCLUDE.findall(data) if data and b"__has_include" in data else ():
                places = (os.path.join(folder, os.fsdecode(name)) for folder in (os.path.dirname(path), *folders))
                found += [os.fsdecode(name)] * any(map(os.path.isfile, places))
        return found

    def _reachable(self, inputs: list[str]) -> list[object]:
        """For each include folder, the names there that could stand for one of `inputs`.

        A folder with none, such as Python's for a kernel that does not include it, has no say in the result.
        """
        endings: dict[str, set[str]] = {}
        for path in inputs:
            parts = os.path.normpath(path).split("/")
            for index, part in enumerate(parts):
                endings.setdefault(part, set()).add("/".join(parts[index:]))
        found: list[object] = []
        for flag, folder in self._folders:
            present = endings.keys() & os.listdir(folder) if os.path.isdir(folder) else ()
            names = sorted(name for top in present for name in endings[top] if os.path.isfile(f"{folder}/{name}"))
            if names or any(path.startswith(f"{folder}/..") for path in inputs):
                found.append([flag, folder, names])
        return found

"""Sharing a source's device code between Pythons, though the source reads Python's headers.

cicc's steps for one SM are twins if they differ only in the host half of their text, as preprocessed.py defines it.
A twin's code is not taken on trust. In each call of nvcc one SM is compiled in earnest, and only if it comes out as
its twin did do the others take their twins' code. That proof holds for the SMs that differ from their twins in the
very same files as that one, and any other needs its own.

cicc also writes the stub file, which the host compiler includes, and whose names are numbered by all of the text. A
borrowing step takes the proof's, if the twins of the two had one and the same.
"""

import os
import re

from ..container_paths import OBJECTS
from . import arguments, caching, finding, slots
from .call import Call, digest
from .recording import STREAMS, Recording, partial_name

# In a kernel's mangled name. Such a type may have another size in each Python.
_PYTHONS_TYPE = re.compile(rb"\d(?:_object|_typeobject|_?Py[A-Z_]|pybind11)")
_UNREAD = ("--gen_c_file_name", "--gen_device_file_name")  # what cicc writes there, nothing reads
_ITS_FOLDER = b"\0"  # stands for the step's own folder, which a stub file names


class _Twin:
    def __init__(self, difference: str, code: str, stub: str, recording: Recording) -> None:
        self.difference = difference  # a digest of the files in which its text differs from ours
        self.code = code  # the digests of its results
        self.stub = stub
        self.recording = recording


class Step:
    """`kind` stands for the step's command and its other inputs. `proofs` is a folder that lasts for nvcc's call."""

    def __init__(self, call: Call, folder: str, kind: object, halves: tuple[str, set[str]], proofs: str) -> None:
        device_half, self._host_half = halves
        self._call = call
        self._folder = folder
        self._proofs = proofs
        self._twins = f"{OBJECTS}/twins/{digest([call.cell.toolchain, kind, device_half])[:32]}"
        self._stub = arguments.value_of("--stub_file_name", call.words)

    def run(self) -> caching.Outcome:
        twins = self._find_twins()
        if not twins:
            return self._compile(twins)
        turn = slots.hold(f"{self._proofs}/turn")  # the first step makes the proof, and nvcc's other threads wait
        is_first = not os.fstat(turn).st_size
        os.write(turn, b"taken")
        if not is_first:
            os.close(turn)
        outcome = self._borrow_any(twins) or self._compile(twins)
        if is_first:
            os.close(turn)
        return outcome

    def _compile(self, twins: list[_Twin]) -> caching.Outcome:
        outcome = caching.replay_or_run(self._call)
        results = _files(outcome.recording)
        if not outcome.recording.file or self._stub not in results:
            return outcome
        if {os.path.dirname(path) for path in results} != {self._folder}:  # as with --keep
            return outcome
        unread = [arguments.value_of(flag, self._call.words) for flag in _UNREAD]
        contents = [*outcome.messages, *(_read(path) for path in results if path not in (self._stub, *unread))]
        if any(map(_PYTHONS_TYPE.search, contents)):
            return outcome

        code = digest([digest(content) for content in contents])[:32]
        stub = _read(self._stub).replace(self._folder.encode(), _ITS_FOLDER)
        self._offer(code, digest(stub)[:32], outcome.recording)
        for twin in twins:
            if twin.code == code:
                _write(self._proof(twin), stub)
        return outcome

    def _borrow_any(self, twins: list[_Twin]) -> caching.Outcome | None:
        for twin in twins:
            if os.path.exists(self._proof(twin)) and (outcome := self._borrow(twin)):
                return outcome
        return None

    def _borrow(self, twin: _Twin) -> caching.Outcome | None:
        recording = twin.recording
        recording.results = [(self._as_ours(path), mode, size, sha) for path, mode, size, sha in recording.results]
        outcome = caching.replay_recording(self._call, recording)
        if outcome:
            _write(self._stub, _read(self._proof(twin)).replace(_ITS_FOLDER, self._folder.encode()))
        return outcome

    def _as_ours(self, path: str) -> str:
        return path if path in STREAMS else f"{self._folder}/{os.path.basename(path)}"

    def _proof(self, twin: _Twin) -> str:
        """The file holds our own stub."""
        return f"{self._proofs}/proof-{twin.difference}-{twin.stub}"

    def _offer(self, code: str, stub: str, recording: Recording) -> None:
        key, name = recording.file.split("/")[-2:]
        try:
            os.makedirs(self._twins, exist_ok=True)
            _write(f"{self._twins}/{code}.{stub}.{key}.{name}", " ".join(sorted(self._host_half)).encode())
        except OSError:
            return  # the other Pythons then compile their own

    def _find_twins(self) -> list[_Twin]:
        """The recordings that other Pythons have made, if all else that they read is the same."""
        twins = []
        for entry in os.listdir(self._twins) if os.path.isdir(self._twins) else []:
            try:
                code, stub, key, name = entry.split(".")
                differing = self._host_half.symmetric_difference(_read(f"{self._twins}/{entry}").decode().split())
                recording = Recording.load(f"{OBJECTS}/calls/{key}/{name}")
            except (OSError, ValueError):
                continue
            if differing and finding.holds(self._call, recording):
                twins.append(_Twin(digest(sorted(differing))[:32], code, stub, recording))
        return twins


def _files(recording: Recording) -> list[str]:
    return [path for path, _, _, _ in recording.results if path not in STREAMS]


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _write(path: str, content: bytes) -> None:
    partial = partial_name(path)
    with open(partial, "wb") as file:
        file.write(content)
    os.replace(partial, path)

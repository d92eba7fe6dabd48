"""Sharing a source's device code between Pythons, though the source reads Python's headers.

cicc's steps for one SM are twins if they differ only in the host half of their text, as preprocessed.py defines it.
A twin's result is not taken on trust. In each call of nvcc one SM is compiled in earnest, and only if it comes out as
its twin did do the others take their twins' results. An SM whose host half differs from that SM's, as it does if the
project's own code asks for __CUDA_ARCH__, needs a proof of its own.
"""

import os
import re

from ..container_paths import OBJECTS
from . import caching, finding, slots
from .call import Call, digest
from .recording import STREAMS, Recording

# In a kernel's mangled name. Such a type may have another size in each Python.
_PYTHONS_TYPE = re.compile(rb"\d(?:_object|_typeobject|_?Py[A-Z_]|pybind11)")


class _Twin:
    def __init__(self, host_half: str, results: str, recording: Recording) -> None:
        self.host_half = host_half
        self.results = results  # their digest, but for the name of their folder
        self.recording = recording


class Step:
    """`kind` stands for the step's command and its other inputs. `proofs` is a folder that lasts for nvcc's call."""

    def __init__(self, call: Call, folder: str, kind: object, halves: tuple[str, str], proofs: str) -> None:
        device_half, self._host_half = halves
        self._call = call
        self._folder = folder
        self._twins = f"{OBJECTS}/twins/{digest([call.cell.toolchain, kind, device_half])[:32]}"
        self._turn = f"{proofs}/twin-{self._host_half}"

    def run(self) -> caching.Outcome:
        twins = self._find_twins()
        if twins:
            turn = slots.hold(self._turn)
            if not os.path.getsize(self._turn):
                outcome = self._compile(twins)
                os.write(turn, b"tried")
                os.close(turn)
                return outcome
            os.close(turn)
        for twin in twins:
            if os.path.exists(self._proof(twin)) and (borrowed := self._borrow(twin.recording)):
                return borrowed
        return self._compile(twins)

    def _compile(self, twins: list[_Twin]) -> caching.Outcome:
        outcome = caching.replay_or_run(self._call)
        if not outcome.recording.file:
            return outcome
        contents = [*outcome.messages, *map(_read, _files(outcome.recording))]
        if any(map(_PYTHONS_TYPE.search, contents)):
            return outcome
        results = digest([digest(content.replace(self._folder.encode(), b"")) for content in contents])[:32]
        self._offer(results, outcome.recording)
        for twin in twins:
            if twin.results == results:
                os.close(os.open(self._proof(twin), os.O_CREAT, 0o666))
        return outcome

    def _borrow(self, twin: Recording) -> caching.Outcome | None:
        """cicc's stub file names its own folder, and that reaches the host's debug information."""
        (theirs,) = {os.path.dirname(path) for path in _files(twin)}
        twin.results = [(path.replace(theirs, self._folder), mode, size, sha) for path, mode, size, sha in twin.results]
        outcome = caching.replay_recording(self._call, twin)
        if outcome:
            for path in _files(twin):
                content = _read(path).replace(theirs.encode(), self._folder.encode())
                with open(path, "wb") as file:
                    file.write(content)
        return outcome

    def _proof(self, twin: _Twin) -> str:
        return f"{self._turn}-as-{twin.host_half}"

    def _offer(self, results: str, recording: Recording) -> None:
        """The file's name says it all. A step that has written elsewhere, as with --keep, is no twin."""
        if {os.path.dirname(path) for path in _files(recording)} != {self._folder}:
            return
        key, name = recording.file.split("/")[-2:]
        try:
            os.makedirs(self._twins, exist_ok=True)
            os.close(os.open(f"{self._twins}/{self._host_half}.{results}.{key}.{name}", os.O_CREAT, 0o666))
        except OSError:
            return  # the other Pythons then compile their own

    def _find_twins(self) -> list[_Twin]:
        """The recordings that other Pythons have made, if all else that they read is the same."""
        twins = []
        for entry in os.listdir(self._twins) if os.path.isdir(self._twins) else []:
            try:
                host_half, results, key, name = entry.split(".")
                recording = Recording.load(f"{OBJECTS}/calls/{key}/{name}")
            except (OSError, ValueError):
                continue
            if host_half != self._host_half and finding.holds(self._call, recording):
                twins.append(_Twin(host_half, results, recording))
        return twins


def _files(recording: Recording) -> list[str]:
    return [path for path, _, _, _ in recording.results if path not in STREAMS]


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()

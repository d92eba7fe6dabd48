"""Finding a recording that is the result of a call, as things stand now."""

import os

from ..container_paths import OBJECTS
from . import substitution
from .call import Call
from .file_state import FileStates, UnsteadyError
from .recording import Lookups, Recording

_MOST_TRIED = 16


def folder_of(call: Call) -> str:
    return f"{OBJECTS}/calls/{call.key}"


def matching(call: Call) -> tuple[Recording | None, Recording | None]:
    """A recording of the call; or else, as the second value, one that differs from it only in its macros."""
    with_other_macros = None
    states = _RememberedStates(call)
    for path in _candidates(call):
        try:
            recording = Recording.load(path)
            if with_other_macros and recording.macros != call.macros:
                continue
            if not _holds(call, recording, states):
                continue
        except (OSError, UnsteadyError):
            continue
        if recording.macros == call.macros:
            return recording, None
        with_other_macros = recording
    return None, with_other_macros


def holds(call: Call, recording: Recording) -> bool:
    """Whether all that the recording depends on, beyond its key, is as it was."""
    try:
        return _holds(call, recording, _RememberedStates(call))
    except (OSError, UnsteadyError):
        return False


def _candidates(call: Call) -> list[str]:
    """Those of the very same command first, and among them the last used."""

    def rank(file: os.DirEntry[str]) -> tuple[bool, float]:
        return call.exact_key in file.name, file.stat().st_mtime

    try:
        files = sorted(os.scandir(folder_of(call)), key=rank, reverse=True)
    except OSError:
        return []
    return [file.path for file in files[:_MOST_TRIED]]


class _RememberedStates:
    """A call's recordings ask mostly about the same files."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._files = FileStates(call)
        self._known: dict[tuple[str, str], str] = {}

    def are(self, lookups: Lookups) -> bool:
        for path, (kind, state) in lookups.items():
            if (path, kind) not in self._known:
                self._known[path, kind] = self._files.of(self._call.actual(path), kind)
            if self._known[path, kind] != state:
                return False
        return True


def _holds(call: Call, recording: Recording, states: _RememberedStates) -> bool:
    if recording.working_folder and recording.working_folder != call.steady(os.getcwd()):
        return False
    if any(call.variable(name) != value for name, value in recording.variables.items()):
        return False
    lookups = substitution.lookups_for(call, recording)
    return lookups is not None and states.are(lookups)

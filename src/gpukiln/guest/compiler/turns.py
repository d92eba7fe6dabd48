"""Cells that reach the same call at once take turns, so that one runs it and the others replay it."""

from __future__ import annotations

import fcntl
import os

from ..container_paths import SLOTS
from . import arguments, nvcc_options, slots
from .arguments import having, words_of
from .call import Call, digest
from .cell import in_cmake_check


class Turn:
    """A cell with the very same include path waits to the end, and any other only while the result may serve it."""

    def __init__(self, call: Call) -> None:
        self._same = f"{SLOTS}/{digest([call.key, call.macros, call.steady(ascii(call.folders))])[:32]}"
        self._shares_steps = call.is_nvcc and call.wanted_slots > 1
        self._similar = f"{SLOTS}/{digest(_likeness(call))[:32]}"
        self._released = f"{self._similar}.released"  # exists once no similar call need wait
        self._waiting: int | None = None

    def __enter__(self) -> Turn:
        self._same_lock = slots.hold(self._same)
        self._similar_lock = slots.hold(self._similar)
        if os.path.exists(self._released):
            if self._shares_steps:  # else the first to be let go would take every slot, and have work for one
                self._waiting = slots.count_as_waiting()
            self.let_others_go()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_waiting()
        lock, self._similar_lock = self._similar_lock, -1
        os.close(lock)
        os.close(self._same_lock)

    def stop_waiting(self) -> None:
        """The call asks for its slots now, or needs none."""
        if self._waiting is not None:
            os.close(self._waiting)
            self._waiting = None

    def has_read_python(self) -> None:
        """Each Python needs a result of its own. With several SMs, the others can still take most of the steps."""
        if not self._shares_steps:
            self.let_others_go()

    def let_others_go(self) -> None:
        """Those that miss from now on depend on their Python or the like, and need not wait for each other."""
        if self._similar_lock >= 0:
            os.close(os.open(self._released, os.O_CREAT, 0o666))
            fcntl.flock(self._similar_lock, fcntl.LOCK_UN)


def _likeness(call: Call) -> list[object]:
    """nvcc's steps are shared between calls that differ in their folders too, as those of PyTorch's extensions do."""
    if call.is_nvcc and call.source and not in_cmake_check():
        choices = having(call.options, *arguments.MACRO_FLAGS, *nvcc_options.ARCH_FLAGS)
        return [call.cell.toolchain, call.source, words_of(choices)]
    return [call.key, call.macros]

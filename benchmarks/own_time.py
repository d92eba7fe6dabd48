"""The CPU time of a piece of work and of all that it starts, containers too, whatever else the machine is doing."""

import ctypes
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_TO_END = 1.0  # for Podman, which clears a container away after its caller has gone


def of(work: Callable[[], T]) -> tuple[T, float]:
    """Podman's monitors leave their parents. This process adopts them, and so hears what their containers took."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    before = _seconds_of_children()
    result = work()
    time.sleep(_SECONDS_TO_END)
    return result, _seconds_of_children() - before


def _seconds_of_children() -> float:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    times = os.times()
    return times.children_user + times.children_system

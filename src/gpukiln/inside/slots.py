"""Compiler slots, shared by every container of a run, so that compiler threads never outnumber the budget."""

import fcntl
import os
import time

from . import SLOTS


def take(total: int, wanted: int) -> list[int]:
    """Wait for one slot, and take up to `wanted` if they are free. Closing a descriptor, or exiting, gives it back."""
    queue = hold(f"{SLOTS}/queue")
    while True:
        held: list[int] = []
        for index in range(total):
            if len(held) < wanted and (slot := _try(f"{SLOTS}/{index}")) is not None:
                held.append(slot)
        if held:
            os.close(queue)
            return held
        time.sleep(0.02)


def hold(path: str) -> int:
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o666)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def _try(path: str) -> int | None:
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor

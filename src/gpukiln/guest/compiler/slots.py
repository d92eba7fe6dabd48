"""Compiler slots, shared by every container of a run, so that compiler threads never outgrow its cores or its memory.

A slot is a file that its holder keeps locked, and in which it has written the bytes that it expects to take.
Closing its descriptor, or exiting, gives it back.
"""

import fcntl
import os
import time

from ..container_paths import SLOTS

_PAUSE_SECONDS = 0.02


def take(total: int, wanted: int, each: int, memory: int) -> list[int]:
    """Wait for one slot with `each` bytes of the `memory`, and take up to `wanted` if there is room.

    While others wait, it takes only one: nvcc leaves its further threads idle for part of the time, and they would not.
    """
    queue = _reach_front()
    while True:
        free, reserved = _look(total)
        room = max(0, memory - reserved) // max(1, each)
        if len(free) == total:  # what does not fit at all must still run
            room = max(1, room)
        most = min(room, wanted if _is_free(f"{SLOTS}/waiting") else 1)
        for slot in free[most:]:
            os.close(slot)
        held = free[:most]
        if held:
            break
        time.sleep(_PAUSE_SECONDS)
    for slot in held:
        os.ftruncate(slot, 0)
        os.write(slot, str(each).encode())
    os.close(queue)
    return held


def take_all(total: int) -> list[int]:
    """Wait until no other compiler runs."""
    queue = _reach_front()
    held = [hold(f"{SLOTS}/{index}") for index in range(total)]
    os.close(queue)
    return held


def count_as_waiting() -> int:
    """Until the descriptor is closed, no other compiler takes more than one slot."""
    return hold(f"{SLOTS}/waiting", fcntl.LOCK_SH)


def hold(path: str, kind: int = fcntl.LOCK_EX) -> int:
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o666)
    fcntl.flock(descriptor, kind)
    return descriptor


def read_number(path: str) -> int:
    """0 if the file is missing or empty."""
    try:
        with open(path) as file:
            return int(file.read() or 0)
    except FileNotFoundError:
        return 0


def _reach_front() -> int:
    """Only the holder of the descriptor that this returns takes slots."""
    waiting = count_as_waiting()
    queue = hold(f"{SLOTS}/queue")
    os.close(waiting)
    return queue


def _look(total: int) -> tuple[list[int], int]:
    """Take every free slot, and add up the bytes of the others."""
    free = []
    reserved = 0
    for index in range(total):
        slot = _try(f"{SLOTS}/{index}")
        if slot is None:
            reserved += read_number(f"{SLOTS}/{index}")
        else:
            free.append(slot)
    return free, reserved


def _is_free(path: str) -> bool:
    descriptor = _try(path)
    if descriptor is None:
        return False
    os.close(descriptor)
    return True


def _try(path: str) -> int | None:
    try:
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o666)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor

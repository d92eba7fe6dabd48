"""Watching processes that a test has set off."""

import time
from contextlib import suppress
from pathlib import Path


def processes_with(text):
    """The processes, on the host or in a container, that have this text in their variables or arguments."""
    found = set()
    for path in [*Path("/proc").glob("[0-9]*/environ"), *Path("/proc").glob("[0-9]*/cmdline")]:
        with suppress(OSError):
            if text.encode() in path.read_bytes():
                found.add(int(path.parent.name))
    return found


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found

"""Trying again after a network failure that may pass, with one schedule for every client."""

import random
import re
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import TypeVar

from gpukiln.core import process

T = TypeVar("T")

ATTEMPTS = 5
LONGEST_PAUSE_SECONDS = 60
PASSING_STATUSES = frozenset({408, 429, 500, 502, 503, 504, *range(520, 528)})  # the last are Cloudflare's

_FIRST_PAUSE_SECONDS = 0.5
_WAKE_SECONDS = 0.1
# How uv, py-rattler, git and apt say that a server is busy, or that it has hung up.
_STATUS = f"({'|'.join(map(str, sorted(PASSING_STATUSES)))})"
_BUSY = re.compile(
    rf"(status (client|server) error \(|returned error: |HTTP |Tunnel connection failed: ){_STATUS}\b"
    rf"|  {_STATUS}  [A-Z]"
)
_HUNG_UP = re.compile(
    r"connection reset by peer|handshake eof|connection was non-properly terminated|error in the pull function"
    r"|SSL_ERROR_SYSCALL|unexpected eof while reading|empty reply from server|early EOF|kex_exchange_identification"
    r"|connection closed before message completed|EOF occurred in violation of protocol",
    re.IGNORECASE,
)


def pause(attempt: int, asked: float = 0) -> bool:
    """Wait after this attempt, counted from 1, and for at least as long as the server `asked`.

    False, at once, if there is to be no further attempt.
    """
    if attempt >= ATTEMPTS or asked > LONGEST_PAUSE_SECONDS:
        return False
    doubled = _FIRST_PAUSE_SECONDS * 2 ** (attempt - 1)
    sleep(max(asked, doubled * random.uniform(1, 1.5)))  # downloads that failed together do not return together
    return True


def sleep(seconds: float) -> None:
    """Sleep so that Ctrl-C ends it, in a worker thread too."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        process.raise_if_cancelled()
        time.sleep(_WAKE_SECONDS)


def seconds_asked(headers: Mapping[str, str]) -> float:
    """What an answer's Retry-After asks for, in seconds or as a date; 0 if it has none that can be read."""
    from email.utils import parsedate_to_datetime

    value = headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return float(value)
    try:
        return max(0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    except (TypeError, ValueError):
        return 0


def may_pass(complaint: str) -> bool:
    return bool(_BUSY.search(complaint) or _HUNG_UP.search(complaint))


def repeat(run: Callable[[], T], complaint_in: Callable[[T], str], ask_server: Callable[[str], float]) -> T:
    """Run another program until it works, fails for good, or has had its attempts. Return its last result.

    No such program heeds Retry-After, or shows it. So `ask_server` is given its complaint, and finds that out.
    """
    attempt = 1
    while True:
        result = run()
        complaint = complaint_in(result)
        if not may_pass(complaint):
            return result
        asked = ask_server(complaint) if _BUSY.search(complaint) else 0
        if not pause(attempt, asked):
            return result
        attempt += 1


def complaint_of(done: process.Completed) -> str:
    return done.output if done.returncode else ""

"""What the driver and the C library of a user's machine define. scripts/update_host_symbols.py writes the table."""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any

from gpukiln.core.package_files import DATA
from gpukiln.model import facts

TABLE = DATA / "host-symbols.json"
LIBRT = "librt.so.1"


def driver_for(names: Iterable[str]) -> tuple[str, str] | None:
    """The oldest driver that has all of these functions, and the one that it takes it for.

    None if any driver for CUDA 12 will do. Names that are not the driver's may be among them.
    """
    wanted = set(names)
    for cuda, added in reversed(_table()["driver"].items()):
        if used := wanted.intersection(added.split()):
            return facts.RELEASES[cuda].driver, min(used)
    return None


@cache
def of_glibc() -> frozenset[str]:
    """The names that every Python process has from glibc, even for a library that forgot -lm or -ldl."""
    return frozenset(_table()["glibc"].split())


@cache
def of_librt() -> frozenset[str]:
    """The names that only librt has before glibc 2.34. Not every Python loads it."""
    return frozenset(_table()["librt"].split())


@cache
def _table() -> Any:
    return json.loads(TABLE.read_bytes())

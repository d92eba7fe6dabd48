"""What a rule yields."""

from collections.abc import Iterable
from typing import NamedTuple


class Fault(NamedTuple):
    file: str
    message: str
    fix: str
    is_error: bool = True


def listed(items: Iterable[object], most: int = 20) -> str:
    texts = list(map(str, items))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "") or "none"

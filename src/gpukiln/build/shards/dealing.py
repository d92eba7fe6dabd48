"""Which shard compiles which source. Every shard works that out alone, so it depends on nothing that shards change."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

# A folder of objects, and a source. All cells' calls on it go to one shard, for they share their steps.
Work = tuple[str, str]


@dataclass(frozen=True)
class Shard:
    number: int  # from 1
    count: int

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"


def share(shard: Shard, calls: Iterable[tuple[Work, float]]) -> set[Work]:
    """The shard's part of the work, given each call's seconds. Of the calls on one source, only the longest counts."""
    seconds: dict[Work, float] = defaultdict(float)
    for work, each in calls:
        seconds[work] = max(seconds[work], each)
    return {work for work, number in _deal(seconds, shard.count).items() if number == shard.number}


def _deal(seconds: Mapping[Work, float], count: int) -> dict[Work, int]:
    """The longest first, each to the shard that has least so far. Equals so go round in turn."""
    loads = dict.fromkeys(range(1, min(count, len(seconds)) + 1), 0.0)
    dealt = {}
    for work in sorted(seconds, key=lambda work: (-seconds[work], work)):
        dealt[work] = min(loads, key=loads.__getitem__)
        loads[dealt[work]] += seconds[work]
    return dealt

"""Which nightlies `--keep` removes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from packaging.version import Version

from gpukiln.model.manifest import Artifact

_LARGEST_STAMP = 2**31 - 1  # conda's limit on a run of digits


def is_nightly(artifact: Artifact) -> bool:
    return Version(artifact.version).is_devrelease


def expired(listed: Iterable[Artifact], arriving: Sequence[Artifact], keep: int) -> list[Artifact]:
    """The files of `listed` whose package has `keep` newer nightlies. A version that is `arriving` is never one.

    A version that is wholly yanked does not count as newer, so that it cannot push out the last one that works.
    """
    nightlies = [artifact for artifact in listed if is_nightly(artifact)]
    usable = defaultdict(set)
    for artifact in nightlies:
        if artifact.is_usable:
            usable[artifact.package].add(_rank(artifact))
    spared = {(artifact.package, _rank(artifact)) for artifact in arriving}
    old = []
    for artifact in nightlies:
        rank = _rank(artifact)
        newer = [other for other in usable[artifact.package] if other > rank]
        if len(newer) >= keep and (artifact.package, rank) not in spared:
            old.append(artifact)
    return old


def _rank(artifact: Artifact) -> tuple[bool, Version]:
    """The first release stamped nightlies with twelve digits. Those are older than any that has a shorter stamp."""
    version = Version(Version(artifact.version).public)
    return (version.dev or 0) <= _LARGEST_STAMP, version

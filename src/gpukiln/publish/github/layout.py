"""Which release a file belongs on.

The wheels of one version of a package share a release. A channel can name only one place for each platform's packages
(CEP 15), so those share a release whatever their version. Where one is full or immutable, a next part follows it.
"""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from packaging.version import Version

from gpukiln.dist.index import metadata
from gpukiln.model.manifest import Artifact
from gpukiln.publish import retention
from gpukiln.publish.github.repository import TAG_PREFIX

_PART = re.compile(r"(?P<series>.*?)(?:-part(?P<number>[1-9]\d*))?")
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]+")


def wheel_series(wheel: Artifact) -> str:
    return _plain(f"{TAG_PREFIX}{wheel.package}-{Version(wheel.version).public}")


def channel_series(subdir: str, packages: Sequence[Artifact]) -> str:
    """Nightlies have a site of their own, and so a series of their own. A channel stays with the one it began with."""
    for package in packages:
        if package.url:
            return series_and_part(package.url.split("/")[-2])[0]
    kind = "conda-nightly" if all(map(retention.is_nightly, packages)) else "conda"
    return _plain(f"{TAG_PREFIX}{kind}-{subdir}")


def subdir_of(package: Artifact) -> str:
    return PurePosixPath(package.path).parent.name


def tag(series: str, part: int) -> str:
    return series if part == 1 else f"{series}-part{part}"


def series_and_part(tag: str) -> tuple[str, int]:
    match = _PART.fullmatch(tag)
    assert match
    return match["series"], int(match["number"] or 1)


def asset_names(path: str) -> tuple[str, ...]:
    """The asset of the file at `path`, and for a wheel that of its metadata, which installers look for beside it."""
    name = PurePosixPath(path).name
    if name.endswith(".whl"):
        return name, name + metadata.SUFFIX
    return (name,)


def _plain(text: str) -> str:
    return _UNSAFE.sub(".", text)

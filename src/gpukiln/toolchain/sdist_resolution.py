"""Resolving build requirements of which some have only an sdist.

uv would run an sdist's script on this machine to learn what it requires. So it is shown stand-ins instead: wheels
that hold nothing but metadata. At first a stand-in knows only its version. Once uv has chosen it, the sdist is
downloaded, the stand-in gets what PKG-INFO says, and uv resolves again.
"""

import importlib.metadata
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from packaging.version import Version

from gpukiln.core.errors import UsageError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import DEFAULT_EPOCH, Package, Sdist, facts
from gpukiln.sources import archive
from gpukiln.toolchain import pypi, sdists, simple_index
from gpukiln.toolchain.pins import SdistPin, WheelPin
from gpukiln.toolchain.uv_runner import NoWheelError

_WHEEL_FILE = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_METADATA_FIELDS = ("Requires-Python", "Provides-Extra")

_Resolver = Callable[..., tuple[WheelPin, ...]]  # pypi.resolve, for one Python and platform


@dataclass(frozen=True)
class _StandIn:
    name: str
    version: Version
    sdist: SdistPin | None = None  # once it has been downloaded
    metadata: tuple[str, ...] = ()  # the lines beyond its name and version

    @property
    def stem(self) -> str:
        return f"{self.name.replace('-', '_')}-{self.version}"

    @property
    def file(self) -> str:
        return f"{self.stem}-0sdist-py3-none-any.whl"


def package_of(name: str, version: object) -> Package:
    """A release's sdist, as a matrix would name it."""
    return Package(f"{name}-{version}", sdist=Sdist(requirement=f"{name}=={version}"))


def resolve(
    requirements: Sequence[str],
    python: str,
    settings: Settings,
    reporter: Reporter,
    platform: facts.Platform = facts.BUILD_PLATFORM,
) -> tuple[tuple[WheelPin, ...], list[SdistPin]]:
    """The files that satisfy `requirements`, and the sdists among them. Only a project with no wheel gives an sdist."""
    stand_ins: dict[str, _StandIn] = {}  # by file name
    resolve_wheels = partial(pypi.resolve, python=python, settings=settings, platform=platform)
    pins = _settle(stand_ins, requirements, resolve_wheels, settings, reporter)
    chosen = [stand_ins[pin.file] for pin in pins if pin.file in stand_ins]
    archives = [stand_in.sdist for stand_in in chosen if stand_in.sdist]
    locked = [pin for pin in pins if pin.file not in stand_ins]
    locked += [WheelPin(sdist.file, sdist.sha256) for sdist in archives]
    return tuple(sorted(locked)), archives


def _settle(
    stand_ins: dict[str, _StandIn],
    requirements: Sequence[str],
    resolve_wheels: _Resolver,
    settings: Settings,
    reporter: Reporter,
) -> tuple[WheelPin, ...]:
    """Add and fill in stand-ins until uv finds a solution that has only those which are filled in."""
    while True:
        try:
            pins = _resolve_with(stand_ins, requirements, resolve_wheels)
        except NoWheelError as error:
            more = _stand_ins_for(error.projects, settings)
            if more.keys() <= stand_ins.keys():
                raise
            stand_ins.update({file: stand_in for file, stand_in in more.items() if file not in stand_ins})
            continue
        empty = [stand_ins[pin.file] for pin in pins if pin.file in stand_ins and not stand_ins[pin.file].sdist]
        if not empty:
            return pins
        for stand_in in empty:
            stand_ins[stand_in.file] = _downloaded(stand_in, settings, reporter)
        for stand_in in empty:
            # If it requires another that has no wheel, uv would not say so, but go back to an older release.
            with suppress(UsageError):
                _settle(stand_ins, [f"{stand_in.name}=={stand_in.version}"], resolve_wheels, settings, reporter)


def _resolve_with(
    stand_ins: Mapping[str, _StandIn], requirements: Sequence[str], resolve_wheels: _Resolver
) -> tuple[WheelPin, ...]:
    if not stand_ins:
        return resolve_wheels(requirements)
    with tempfile.TemporaryDirectory(prefix="gpukiln-") as folder:  # new each time, as uv remembers a path's metadata
        for stand_in in stand_ins.values():
            _write(stand_in, Path(folder))
        return resolve_wheels(requirements, stand_ins=Path(folder))


def _stand_ins_for(projects: Sequence[str], settings: Settings) -> dict[str, _StandIn]:
    stand_ins = []
    for name in projects:
        stand_ins += [_StandIn(name, version) for version in simple_index.sdist_versions(name, settings)]
    return {stand_in.file: stand_in for stand_in in stand_ins}


def _downloaded(stand_in: _StandIn, settings: Settings, reporter: Reporter) -> _StandIn:
    package = package_of(stand_in.name, stand_in.version)
    pin = sdists.pin(package, settings, reporter)
    described = _SdistMetadata(sdists.fetch(package, pin, settings, reporter))
    lines = [f"Requires-Dist: {line}" for line in described.requires or pin.requires]
    for field in _METADATA_FIELDS:
        lines += [f"{field}: {value}" for value in described.metadata.get_all(field, [])]
    return replace(stand_in, sdist=pin, metadata=tuple(lines))


def _write(stand_in: _StandIn, folder: Path) -> None:
    lines = ["Metadata-Version: 2.1", f"Name: {stand_in.name}", f"Version: {stand_in.version}", *stand_in.metadata]
    texts = {"METADATA": "\n".join(lines) + "\n", "WHEEL": _WHEEL_FILE, "RECORD": ""}
    entries = [archive.from_bytes(f"{stand_in.stem}.dist-info/{name}", text.encode()) for name, text in texts.items()]
    archive.write_zip(entries, folder / stand_in.file, DEFAULT_EPOCH, compress=False)


class _SdistMetadata(importlib.metadata.Distribution):
    """An sdist's PKG-INFO, and the requires.txt in which an older setuptools lists what that lacks."""

    def __init__(self, sdist: Path) -> None:
        self._texts = {"PKG-INFO": "Metadata-Version: 1.0\n"}
        for entry in archive.entries(sdist):
            is_near_the_top = entry.name.count("/") <= 2  # as in src/NAME.egg-info; a deeper one is another project's
            if entry.name == "PKG-INFO" or (entry.name.endswith(".egg-info/requires.txt") and is_near_the_top):
                self._texts[entry.name.rpartition("/")[2]] = entry.read().decode(errors="replace")

    def read_text(self, filename: str) -> str | None:
        return self._texts.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> NoReturn:
        raise FileNotFoundError(path)

"""matrix.lock: TOML that names every file by channel or package and by sha256. No mirror's address is in it."""

import dataclasses
import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from packaging.requirements import Requirement

from gpukiln.core import files
from gpukiln.core.errors import UsageError
from gpukiln.model import facts
from gpukiln.model.manifest import from_json
from gpukiln.toolchain.pins import CondaPin, NcclPin, SdistPin, WheelPin
from gpukiln.toolchain.remote_pins import RemotePin, RemotePins
from gpukiln.toolchain.requirements import EnvRequest, in_lock_order

FORMAT_VERSION = 1
_HEADER = "# The exact toolchains of the matrix beside this file. Do not edit: run gpukiln lock.\n"
_PLAIN_NAME = re.compile(r"\w[\w.+!~-]*")
_SHA256 = re.compile(r"[0-9a-f]{64}")

_Pin = TypeVar("_Pin", CondaPin, WheelPin)


@dataclass(frozen=True)
class Lock:
    conda: Mapping[EnvRequest, tuple[CondaPin, ...]] = field(default_factory=dict)
    wheels: Mapping[EnvRequest, tuple[WheelPin, ...]] = field(default_factory=dict)
    sdists: Mapping[str, SdistPin] = field(default_factory=dict)  # by request
    static_nccl: Mapping[str, NcclPin] = field(default_factory=dict)  # by CUDA version
    gaps: Mapping[EnvRequest, str] = field(default_factory=dict)  # why conda-forge has no such environment
    asked: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by the cell whose backend asked for it
    remote: RemotePins = field(default_factory=RemotePins)  # the packages' downloads and git origins

    def __contains__(self, want: EnvRequest) -> bool:
        return want in self.conda or want in self.wheels or want in self.gaps

    def pins(self, want: EnvRequest) -> tuple[CondaPin, ...] | tuple[WheelPin, ...]:
        if want in self.gaps:
            return ()
        if want.python:
            return self.wheels[want]
        return self.conda[want]


@dataclass(frozen=True)
class _Gap:
    label: str
    specs: tuple[str, ...]
    reason: str
    platform: str = facts.DEFAULT_PLATFORM


@dataclass(frozen=True)
class _Asked:
    by: str
    requires: tuple[str, ...]


def read(path: Path) -> Lock | None:
    """The lock in a file, or None if there is no such file."""
    if not path.is_file():
        return None
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        version = document["version"]
        if version > FORMAT_VERSION:
            raise UsageError(f"{path} has format version {version}, from a newer gpukiln", "upgrade gpukiln")
        lock = _parse(document)
        _check_names(lock)
    except (ValueError, KeyError, TypeError) as error:
        fix = "restore it from version control, or run gpukiln lock --upgrade"
        raise UsageError(f"{path} is damaged ({error})", fix) from None
    return lock


def _parse(document: Mapping[str, Any]) -> Lock:
    conda = _parse_environments(document.get("conda", ()), CondaPin)
    wheels = _parse_environments(document.get("wheels", ()), WheelPin)
    sdists = {}
    for table in document.get("sdist", ()):
        request = table["request"]
        sdists[request] = from_json(SdistPin, table)
    static_nccl = {}
    for table in document.get("static_nccl", ()):
        cuda = table["cuda"]
        static_nccl[cuda] = from_json(NcclPin, table)
    return Lock(
        conda=conda,
        wheels=wheels,
        sdists=sdists,
        static_nccl=static_nccl,
        remote=RemotePins.parse(document),
        gaps=_parse_gaps(document.get("gap", ())),
        asked=_parse_asked(document.get("asked", ())),
    )


def _parse_gaps(tables: Iterable[Any]) -> dict[EnvRequest, str]:
    gaps = [from_json(_Gap, table) for table in tables]
    return {EnvRequest(gap.specs, label=gap.label, platform=gap.platform): gap.reason for gap in gaps}


def _parse_asked(tables: Iterable[Any]) -> dict[str, tuple[str, ...]]:
    asked = {}
    for table in tables:
        record = from_json(_Asked, table)
        asked[record.by] = tuple(str(Requirement(line)) for line in record.requires)
    return asked


def _parse_environments(tables: Iterable[Any], pin_class: type[_Pin]) -> dict[EnvRequest, tuple[_Pin, ...]]:
    environments = {}
    for table in tables:
        request = from_json(EnvRequest, table)
        environments[request] = tuple(from_json(pin_class, row) for row in table["files"])
    return environments


def _check_names(lock: Lock) -> None:
    """Raise ValueError for a file name or hash that is not plain, as they become paths in the home."""
    pins: list[CondaPin | WheelPin | SdistPin] = []
    for request in (*lock.conda, *lock.wheels):
        pins += lock.pins(request)
    pins += lock.sdists.values()
    for pin in pins:
        if not _PLAIN_NAME.fullmatch(pin.file) or not _SHA256.fullmatch(pin.sha256):
            raise ValueError(f"{pin.file!r} has no plain name and sha256")


def write(path: Path, lock: Lock) -> None:
    tables = [f"{_HEADER}version = {FORMAT_VERSION}\n"]
    for request in in_lock_order(lock.conda):
        tables.append(_table("conda", request) + _files_array(lock.pins(request)))
    for request in in_lock_order(lock.wheels):
        tables.append(_table("wheels", request) + _files_array(lock.pins(request)))
    for key in sorted(lock.sdists):
        tables.append(_table("sdist", lock.sdists[key]))
    for cuda in sorted(lock.static_nccl):
        tables.append(_table("static_nccl", lock.static_nccl[cuda]))
    for request in in_lock_order(lock.gaps):
        tables.append(_table("gap", _Gap(request.label, request.specs, lock.gaps[request], request.platform)))
    for asker in sorted(lock.asked):
        tables.append(_table("asked", _Asked(asker, lock.asked[asker])))
    for name, pin in lock.remote.tables():
        tables.append(_table(name, pin))
    files.write(path, "\n".join(tables))


def _table(name: str, record: EnvRequest | SdistPin | NcclPin | _Gap | _Asked | RemotePin) -> str:
    lines = [f"[[{name}]]", *_assignments(record)]
    return "\n".join(lines) + "\n"


def _files_array(pins: Iterable[CondaPin | WheelPin]) -> str:
    lines = ["files = ["]
    for pin in pins:
        assignments = ", ".join(_assignments(pin))
        lines.append(f"  {{ {assignments} }},")
    lines.append("]")
    return "\n".join(lines) + "\n"


def _assignments(
    record: EnvRequest | CondaPin | WheelPin | SdistPin | NcclPin | _Gap | _Asked | RemotePin,
) -> list[str]:
    """`name = value` for each field that differs from its default, with the label first."""
    assignments: list[str] = []
    for record_field in dataclasses.fields(record):
        name = record_field.name
        value = getattr(record, name)
        if value == record_field.default:
            continue
        text = json.dumps(value, ensure_ascii=False)  # JSON's strings and lists are also TOML's
        if name == "label":
            assignments.insert(0, f"{name} = {text}")
        else:
            assignments.append(f"{name} = {text}")
    return assignments

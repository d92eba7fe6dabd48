"""What differs between two locks, by package and not by file."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpukiln.toolchain.lock_file import Lock
from gpukiln.toolchain.pins import CondaPin, WheelPin
from gpukiln.toolchain.requirements import EnvRequest

_HASH_DIGITS = 12

# Ever longer names for one pinned thing, such as its version, its version and build, and those with its hash.
_Names = tuple[str, ...]


@dataclass(frozen=True)
class Change:
    kind: str  # conda, wheel, sdist, download, git, static NCCL or gap
    name: str
    old: str | None  # None: it was added
    new: str | None  # None: it was removed
    environments: tuple[str, ...] = ()  # the labels of those in which it changed so


def between(old: Lock, new: Lock) -> list[Change]:
    """Each change once, however many environments have it."""
    labels = defaultdict(set)
    for label, before, after in _environment_pairs(old, new):
        for change in _changes(before, after):
            labels[change].add(label)
    changes = [Change(*change, environments=tuple(sorted(found))) for change, found in labels.items()]
    changes += [Change(*change) for change in _changes(_other_pins(old), _other_pins(new))]
    return sorted(changes, key=lambda change: (change.kind, change.name, change.environments))


_Pins = Mapping[tuple[str, str], _Names]  # by kind and name


def _changes(old: _Pins, new: _Pins) -> Iterator[tuple[str, str, str | None, str | None]]:
    """Show each side of a change by the shortest name that tells the two apart."""
    for key in {*old, *new}:
        if key not in old:
            yield *key, None, new[key][0]
        elif key not in new:
            yield *key, old[key][0], None
        elif old[key] != new[key]:
            before, after = next(pair for pair in zip(old[key], new[key], strict=True) if pair[0] != pair[1])
            yield *key, before, after


def _environment_pairs(old: Lock, new: Lock) -> Iterator[tuple[str, _Pins, _Pins]]:
    """Each environment's label, and its packages before and after. One whose specs have changed goes by its label."""
    old_requests = [*old.conda, *old.wheels]
    new_requests = [*new.conda, *new.wheels]
    gone = [request for request in old_requests if request not in new_requests]
    for request in new_requests:
        if request in old_requests:
            yield request.label, _packages(old, request), _packages(new, request)
        elif namesakes := [earlier for earlier in gone if earlier.label == request.label]:
            closest = max(namesakes, key=lambda earlier: len({*earlier.specs} & {*request.specs}))
            gone.remove(closest)
            yield request.label, _packages(old, closest), _packages(new, request)
        else:
            yield request.label, {}, _packages(new, request)
    for request in gone:
        yield request.label, _packages(old, request), {}


def _packages(lock: Lock, request: EnvRequest) -> _Pins:
    kind = "wheel" if request.python else "conda"
    return {(kind, pin.name): _names_of(pin) for pin in lock.pins(request)}


def _names_of(pin: CondaPin | WheelPin) -> _Names:
    build = pin.file
    if isinstance(pin, CondaPin):
        build = pin.file.rpartition("-")[2].removesuffix(".conda")
    return pin.version, f"{pin.version} {build}", *_with_hash(pin.version, pin.sha256)


def _other_pins(lock: Lock) -> _Pins:
    """All that the lock holds beside the environments' packages."""
    pins: dict[tuple[str, str], _Names] = {}
    for request, sdist in lock.sdists.items():
        pins["sdist", request] = (sdist.file, *_with_hash(sdist.file, sdist.sha256))
    for request, file in lock.remote.files.items():
        pins["download", request] = (file.sha256[:_HASH_DIGITS], file.sha256)
    for request, repository in lock.remote.repositories.items():
        commit = repository.commit[:_HASH_DIGITS]
        tags = ", ".join(repository.tags) or "none"
        pins["git", request] = (commit, f"{repository.commit} with the tags {tags}")
    for cuda, nccl in lock.static_nccl.items():
        pins["static NCCL", f"CUDA {cuda}"] = (nccl.source, *_with_hash(nccl.source, nccl.sha256))
    for environment in lock.gaps:
        pins["gap", environment.label] = ("not on conda-forge",)
    return pins


def _with_hash(name: str, sha256: str) -> _Names:
    return f"{name} with sha256 {sha256[:_HASH_DIGITS]}", f"{name} with sha256 {sha256}"

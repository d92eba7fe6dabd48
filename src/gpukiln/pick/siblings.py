"""Members that depend on each other must come from the same dist: an index may hold a stranger of that name."""

from collections.abc import Callable, Iterable, Sequence
from email import message_from_bytes
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpukiln.errors import UsageError
from gpukiln.manifest import Artifact
from gpukiln.pick.rules import python_objection


def wheel_metadata(wheel: Path) -> bytes:
    try:
        with ZipFile(wheel) as archive:
            names = (name for name in archive.namelist() if name.count("/") == 1)
            return archive.read(next(name for name in names if name.endswith(".dist-info/METADATA")))
    except (BadZipFile, StopIteration):
        raise UsageError(f"{wheel} is not a whole wheel", "copy it again, or run gpukiln build") from None


def requirements(metadata: bytes, python: str, extras: Iterable[str] = ()) -> list[Requirement]:
    """What a wheel with this METADATA needs on `python`, with `extras`."""
    number = python.rstrip("t")
    marks = [{"python_version": number, "python_full_version": f"{number}.0", "extra": each} for each in ("", *extras)]
    try:
        listed = [Requirement(line) for line in message_from_bytes(metadata).get_all("Requires-Dist", [])]
    except InvalidRequirement as error:
        raise UsageError(f"a wheel has a bad requirement: {error}", "mend the project's dependencies") from None
    return [each for each in listed if not each.marker or any(map(each.marker.evaluate, marks))]


def with_siblings(
    artifact: Artifact,
    artifacts: Sequence[Artifact],
    python: str,
    needs: Callable[[Artifact], Iterable[Requirement]],
) -> list[Artifact]:
    """`artifact`, then those of `artifacts` that it needs, directly or not."""
    chosen = [artifact]
    fitting = [each for each in artifacts if _goes_with(each, artifact) and not python_objection(each, python)]
    for member in chosen:  # grows as it is walked
        for wanted in needs(member):
            offers = [each for each in fitting if provides(each, wanted)]
            if offers and all(each.name != offers[0].name for each in chosen):
                chosen.append(max(offers, key=lambda each: _closeness(each, artifact)))
    return chosen


def provides(artifact: Artifact, wanted: Requirement) -> bool:
    same_name = canonicalize_name(artifact.name) == canonicalize_name(wanted.name)
    return same_name and wanted.specifier.contains(artifact.version, prereleases=True)


def _goes_with(other: Artifact, artifact: Artifact) -> bool:
    same_torch = not (other.torch and artifact.torch) or other.torch == artifact.torch
    usable = other.audit.ok and other.yanked is None
    return usable and same_torch and (other.format, other.cuda) == (artifact.format, artifact.cuda)


def _closeness(other: Artifact, artifact: Artifact) -> tuple[object, ...]:
    same_linkage = (other.nccl == "static") == (artifact.nccl == "static")
    return same_linkage, Version(other.version), other.build_number

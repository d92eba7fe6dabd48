"""What has to be installed with an artifact, and must not be left to an index.

Another member comes from the same dist, as an index may hold a stranger of its name.
"""

from collections.abc import Callable, Iterable, Sequence
from email import message_from_bytes

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpukiln.core.errors import UsageError
from gpukiln.dist.fit import python_objection
from gpukiln.model import markers
from gpukiln.model.manifest import Artifact


def requirements(metadata: bytes, python: str, extras: Sequence[str] = (), *, arch: str) -> list[Requirement]:
    """What a wheel with this METADATA needs on `python` and this CPU, with `extras`."""
    lines = message_from_bytes(metadata).get_all("Requires-Dist", [])
    try:
        listed = [Requirement(line) for line in lines]
    except InvalidRequirement as error:
        raise UsageError(f"a wheel has a bad requirement: {error}", "mend the project's dependencies") from None
    return [requirement for requirement in listed if markers.applies(requirement, python, extras, arch)]


def with_siblings(
    artifact: Artifact,
    artifacts: Sequence[Artifact],
    python: str,
    needs: Callable[[Artifact], Iterable[Requirement]],
) -> list[Artifact]:
    """`artifact`, then those of `artifacts` that it needs, directly or not."""
    fitting = [other for other in artifacts if _goes_with(other, artifact, python)]
    chosen = [artifact]
    names = {artifact.name}
    for member in chosen:  # grows as it is walked
        for wanted in needs(member):
            offers = [other for other in fitting if provides(other, wanted)]
            if not offers or offers[0].name in names:
                continue
            closest = max(offers, key=lambda offer: _closeness(offer, artifact))
            chosen.append(closest)
            names.add(closest.name)
    return chosen


def needed_by(members: Iterable[Artifact], needs: Callable[[Artifact], Iterable[Requirement]]) -> list[Requirement]:
    """The requirements of all `members`, in one list."""
    needed: list[Requirement] = []
    for member in members:
        needed += needs(member)
    return needed


def provides(artifact: Artifact, wanted: Requirement) -> bool:
    if canonicalize_name(artifact.name) != canonicalize_name(wanted.name):
        return False
    return wanted.specifier.contains(artifact.version, prereleases=True)


def _goes_with(other: Artifact, artifact: Artifact, python: str) -> bool:
    """Whether `other` can be installed beside `artifact` on `python`."""
    if not other.is_usable:
        return False
    if other.format != artifact.format or other.cuda != artifact.cuda or other.platform != artifact.platform:
        return False
    if other.torch and artifact.torch and other.torch != artifact.torch:
        return False
    return not python_objection(other, python)


def _closeness(other: Artifact, artifact: Artifact) -> tuple[bool, Version, int]:
    same_linkage = (other.nccl == "static") == (artifact.nccl == "static")
    return same_linkage, Version(other.version), other.build_number

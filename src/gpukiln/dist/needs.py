"""What comes with an artifact, read from a wheel's METADATA or a conda package's index.json."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpukiln.core.errors import UsageError
from gpukiln.dist import fit, siblings
from gpukiln.model.manifest import Artifact

_TORCH_NAMES = {"wheel": "torch", "conda": "pytorch"}


class Reader:
    """`artifacts` are those of a dist whose files exist. `metadata` is asked at most once about each."""

    def __init__(self, artifacts: Sequence[Artifact], metadata: Callable[[Artifact], bytes]) -> None:
        self._artifacts = artifacts
        self._metadata = cache(metadata)

    def of(self, artifact: Artifact, python: str, extras: Sequence[str] = ()) -> fit.Needs:
        @cache
        def requirements(member: Artifact) -> list[Requirement]:
            if member.format == "conda":
                return _conda_requirements(member, self._metadata(member))
            its_extras = extras if member is artifact else ()
            return siblings.requirements(self._metadata(member), python, its_extras, arch=member.arch)

        others = self._others(artifact)
        named = {canonicalize_name(wanted.name) for wanted in requirements(artifact)}
        if named.isdisjoint(_names(others)):  # as for most packages, however long their history
            others = []
        on_offer = [other for other in others if not fit.withdrawal(other)]
        members = siblings.with_siblings(artifact, on_offer, python, requirements)
        with_failed = siblings.with_siblings(artifact, others, python, requirements)
        needed = siblings.needed_by(members, requirements)
        wanted = {canonicalize_name(requirement.name) for requirement in needed}
        unmet = (wanted & _names(others)) - _names(members)
        return fit.Needs(
            members=tuple(members),
            requirements=tuple(needed),
            torch=_versions_of(_TORCH_NAMES[artifact.format], needed),
            failed=tuple(sorted(unmet & _names(with_failed))),
            absent=tuple(sorted(unmet - _names(with_failed))),
        )

    def _others(self, artifact: Artifact) -> list[Artifact]:
        """The files of the dist's other packages, in the artifact's format and for its platform."""
        alike = [other for other in self._artifacts if other.format == artifact.format]
        return [other for other in alike if other.package != artifact.package and other.platform == artifact.platform]


def _names(artifacts: Iterable[Artifact]) -> set[str]:
    return {canonicalize_name(artifact.name) for artifact in artifacts}


def _versions_of(name: str, needed: Iterable[Requirement]) -> SpecifierSet | None:
    """The versions of one package that all its requirements admit; None if there is no such requirement."""
    specifiers = [wanted.specifier for wanted in needed if canonicalize_name(wanted.name) == name]
    if not specifiers:
        return None
    return SpecifierSet(",".join(map(str, specifiers)))


def _conda_requirements(package: Artifact, metadata: bytes) -> list[Requirement]:
    """A conda package's `depends`, as far as PyPI's spelling can say them. The rest is left to conda's solver."""
    try:
        depends = json.loads(metadata or b"{}").get("depends", [])
    except ValueError:
        raise UsageError(f"the metadata of {package.file_name} is damaged", "publish it again") from None
    requirements = []
    for spec in depends:
        name, *version_and_build = spec.split()
        with suppress(InvalidRequirement):  # such as __glibc
            requirement = Requirement(name)
            with suppress(InvalidSpecifier):  # such as *, or 1.0|2.0
                requirement.specifier &= _conda_versions(version_and_build[0] if version_and_build else "")
            requirements.append(requirement)
    return requirements


def _conda_versions(text: str) -> SpecifierSet:
    """conda's 2.10.* is PyPI's ==2.10.*."""
    clauses = [f"=={clause}" if clause[:1].isdigit() else clause for clause in text.split(",")]
    return SpecifierSet(",".join(clauses))

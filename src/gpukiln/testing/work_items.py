"""The units of work: one artifact on one Python, with the other members that it needs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from gpukiln.core import files
from gpukiln.core.errors import KilnError, UsageError
from gpukiln.dist import siblings
from gpukiln.model import facts, markers, squeeze
from gpukiln.model.manifest import Artifact
from gpukiln.testing import installed_files

TEST_EXTRA = "test"


@dataclass(frozen=True)
class WorkItem:
    dist: Path
    artifact: Artifact
    python: str
    others: tuple[Artifact, ...] = ()  # the rest of the dist, from which siblings come
    lowest: bool = False  # with its dependencies at their lower bounds

    @property
    def title(self) -> str:
        title = f"{self.artifact.cell} {self.artifact.format} py{squeeze(self.python)}"
        return f"{title} lowest" if self.lowest else title

    @property
    def key(self) -> str:
        """The title, fit to be a file's name."""
        return slug(self.title)

    @property
    def file(self) -> Path:
        return self.dist / self.artifact.path

    @property
    def target(self) -> facts.Platform:
        return facts.PLATFORMS[self.artifact.platform]

    @property
    def is_foreign(self) -> bool:
        """Whether it is for another CPU than this machine's, and so runs only under emulation."""
        return self.artifact.platform != facts.host_platform().name

    @property
    def has_tests(self) -> bool:
        return bool(self.artifact.suite or self.artifact.test.command)

    @cached_property
    def metadata(self) -> bytes:
        return installed_files.python_metadata(self.file)

    @cached_property
    def test_requirements(self) -> tuple[Requirement, ...]:
        """What only the tests need: the test extra, the matrix's additions, and pytest."""
        if not self.has_tests:
            return self._listed_in_matrix()
        return (*self._listed_in_extra(), *self._listed_in_matrix(), Requirement("pytest"))

    @cached_property
    def members(self) -> tuple[Artifact, ...]:
        """The artifact, then the siblings that it or its tests need."""
        present = [other for other in self.others if (self.dist / other.path).is_file()]
        return tuple(siblings.with_siblings(self.artifact, present, self.python, self.needs))

    def requirements(self, extras: Sequence[str] = ()) -> list[Requirement]:
        """What the artifact's Python metadata asks for, on its Python and its CPU."""
        return siblings.requirements(self.metadata, self.python, extras, arch=self.artifact.arch)

    def needs(self, member: Artifact) -> list[Requirement]:
        """What a member needs at run time and, if it is the artifact under test, for its tests."""
        requirements = installed_files.requirements(self.dist / member.path, self.python, member.arch)
        if member is self.artifact:
            requirements += self.test_requirements
        return requirements

    def check_files(self) -> None:
        """Make sure that each file is the one that was audited, before anything reads it."""
        _check(self.dist, self.artifact)
        for member in self.members[1:]:
            _check(self.dist, member)

    def _listed_in_extra(self) -> list[Requirement]:
        always = self.requirements()
        with_extra = self.requirements([TEST_EXTRA])
        return [_unconditional(requirement) for requirement in with_extra if requirement not in always]

    def _listed_in_matrix(self) -> tuple[Requirement, ...]:
        try:
            listed = [Requirement(text) for text in self.artifact.test.requires]
        except InvalidRequirement as error:
            fix = "write it as for pip, and build again"
            raise UsageError(f"test.requires has a bad entry: {error}", fix) from None
        applying = [each for each in listed if markers.applies(each, self.python, arch=self.artifact.arch)]
        return tuple(map(_unconditional, applying))


def slug(text: str) -> str:
    """`text` as a part of a file's name."""
    return re.sub(r"[^a-z0-9_.]+", "-", text.lower()).strip("-.")


def _unconditional(requirement: Requirement) -> Requirement:
    bare = Requirement(str(requirement))
    bare.marker = None
    return bare


def _check(dist: Path, artifact: Artifact) -> None:
    file = dist / artifact.path
    fix = "copy the dist folder again, or run gpukiln build"
    if not file.is_file():
        raise KilnError(f"{file} is missing", fix)
    if files.sha256_file(file) != artifact.sha256:
        raise KilnError(f"{file} does not have the sha256 that the manifest records", fix)

"""A distribution's core metadata, edited line by line so that all else in it stays as its author wrote it."""

import email
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpukiln.build.jobs import Job
from gpukiln.model import Naming, facts, nightly

_NVIDIA_WHEELS = {library.wheel: library for library in facts.LIBRARIES}
_BETWEEN_FIELDS = re.compile(r"\n(?![ \t])")  # an indented line continues its field


@dataclass(frozen=True)
class Metadata:
    text: str

    @cached_property
    def _message(self) -> email.message.Message:
        return email.message_from_string(self.text)

    def get(self, field: str) -> str:
        return str(self._message.get(field, ""))

    def get_all(self, field: str) -> list[str]:
        return [str(value) for value in self._message.get_all(field, [])]

    @property
    def requires(self) -> list[Requirement]:
        return [Requirement(line) for line in self.get_all("Requires-Dist")]

    @property
    def file_stem(self) -> str:
        """name-version, as in the names of the wheel and of its folders."""
        name = canonicalize_name(self.get("Name")).replace("-", "_")
        return f"{name}-{self.get('Version')}"

    def replace(self, field: str, values: Iterable[object]) -> Self:
        """Put `values` where the field first stood, or at the end of the header."""
        header, _, body = self.text.replace("\r\n", "\n").partition("\n\n")
        before: list[str] = []
        after: list[str] = []
        side = before
        for line in _BETWEEN_FIELDS.split(header.rstrip("\n")):
            if line.lower().startswith(f"{field.lower()}:"):
                side = after
            else:
                side.append(line)

        new_lines = [f"{field}: {value}" for value in values]
        text = "\n".join(before + new_lines + after) + "\n"
        if body:
            text += f"\n{body}"
        return type(self)(text)


def for_wheel(
    built: Metadata, job: Job, naming: Naming, bounds: Mapping[facts.Library, str], lenders: Iterable[str] = ()
) -> Metadata:
    """Name the variant, and declare NVIDIA's wheels, the cell's PyTorch and whatever the matrix adds.

    `lenders` are requirements on the other wheels whose libraries it links.
    """
    name = built.get("Name")
    version = Version(built.get("Version")).public
    if job.nightly is not None:
        version = nightly.version(Version(version), job.nightly, post=job.post)
    if naming == "local":
        version += "+" + job.cell.variant.replace("-", ".")
    elif naming == "suffix":
        name += job.cell.name_suffix

    edited = built.replace("Name", [name])
    edited = edited.replace("Version", [version])
    return edited.replace("Requires-Dist", _wheel_requirements(built, job, bounds, lenders))


def declared_requirements(built: Metadata, job: Job) -> list[Requirement]:
    """What the project and the matrix say that the wheel needs, with the members named for the variant."""
    added_by_matrix = [Requirement(line) for line in job.cell.package.run_requires]
    requirements = built.requires + added_by_matrix
    for requirement in requirements:
        requirement.name = job.renames.get(canonicalize_name(requirement.name), requirement.name)
    if job.cell.torch:
        requirements.append(Requirement(f"torch=={job.cell.torch}.*"))
    return requirements


def _wheel_requirements(
    built: Metadata, job: Job, bounds: Mapping[facts.Library, str], lenders: Iterable[str]
) -> list[str]:
    lines = [str(requirement) for requirement in declared_requirements(built, job)]
    lines += lenders
    for library in sorted(bounds, key=lambda library: library.wheel):
        bound = bounds[library]
        lines.append(f"{library.wheel}>={bound},<{library.ceiling(bound)}")
    return list(dict.fromkeys(lines))


def for_conda(wheel: Metadata, job: Job, naming: Naming) -> Metadata:
    """Take the variant out of a wheel's metadata, for conda keeps it in the build string, and NVIDIA's wheels too."""
    name = wheel.get("Name")
    if naming == "suffix":
        name = name.removesuffix(job.cell.name_suffix)
    version = Version(wheel.get("Version")).public

    plain_names = {renamed: plain for plain, renamed in job.renames.items()}
    requirements = []
    for requirement in wheel.requires:
        if canonicalize_name(requirement.name) not in _NVIDIA_WHEELS:
            requirement.name = plain_names.get(requirement.name, requirement.name)
            requirements.append(requirement)

    edited = wheel.replace("Name", [name])
    edited = edited.replace("Version", [version])
    return edited.replace("Requires-Dist", requirements)


def runtime_bounds(wheel: Metadata) -> dict[facts.Library, str]:
    """NVIDIA's libraries that a wheel always needs, each with its highest lower bound, which may be empty."""
    bounds: dict[facts.Library, str] = {}
    for requirement in wheel.requires:
        library = _NVIDIA_WHEELS.get(canonicalize_name(requirement.name))
        if not library or "extra" in str(requirement.marker):
            continue
        bounds.setdefault(library, "")
        for clause in requirement.specifier:
            highest = Version(bounds[library] or "0")
            if clause.operator == ">=" and Version(clause.version) > highest:
                bounds[library] = clause.version
    return bounds

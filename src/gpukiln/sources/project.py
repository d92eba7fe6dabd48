"""What a project declares in pyproject.toml, read without running any of its code."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpukiln.errors import UsageError
from gpukiln.model import Matrix, Package
from gpukiln.sources import archive

_WITHOUT_PYPROJECT = ("setuptools", "wheel")


@dataclass(frozen=True)
class Project:
    name: str
    build_requires: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()


def read(package: Package) -> Project:
    """The project of a folder or a local sdist. Of one that must be downloaded, only the name is known."""
    if package.path:
        file = package.path / "pyproject.toml"
        if not file.is_file() and not (package.path / "setup.py").is_file():
            raise UsageError(f"{package.path} has no pyproject.toml or setup.py", f"correct the path of {package.name}")
        return _parse(file.read_bytes() if file.is_file() else b"", package.name, str(file))
    if package.sdist and package.sdist.file:
        return read_sdist(package.sdist.file)
    return Project(name_of((package.sdist and package.sdist.requirement) or package.name))


def read_sdist(path: Path) -> Project:
    text = next((entry.read() for entry in archive.entries(path) if entry.name == "pyproject.toml"), b"")
    return _parse(text, path.name.rpartition("-")[0] or path.name, f"pyproject.toml in {path.name}")


def uses(matrix: Matrix) -> dict[str, frozenset[str]]:
    """For each package, the other packages of the matrix that it requires, to build or to run."""
    packages = {cell.package.name: cell.package for cell in matrix.cells}
    projects = {key: read(package) for key, package in packages.items()}
    found = {}
    for key, project in projects.items():
        package = packages[key]
        lines = project.build_requires + project.requires + package.build_requires + package.run_requires
        found[key] = members_among(lines, projects) - {key}
    return found


def members_among(requirements: Iterable[str], projects: Mapping[str, Project]) -> frozenset[str]:
    names = set(map(name_of, requirements))
    return frozenset(key for key, project in projects.items() if project.name in names)


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def _parse(content: bytes, fallback_name: str, origin: str) -> Project:
    try:
        document = tomllib.loads(content.decode("utf-8-sig"))
        table = document.get("project", {})
        build_requires = _requirements(document.get("build-system", {}).get("requires", _WITHOUT_PYPROJECT))
        name = canonicalize_name(table.get("name", fallback_name))
        return Project(name, build_requires, _requirements(table.get("dependencies", ())))
    except (ValueError, TypeError, AttributeError, InvalidRequirement) as error:
        raise UsageError(f"cannot read {origin}: {error}", "mend the file; pip would refuse it too") from None


def _requirements(lines: Iterable[str]) -> tuple[str, ...]:
    if isinstance(lines, str):
        raise TypeError(f"{lines!r} must be in a list")
    return tuple(str(Requirement(line)) for line in lines)

"""What an artifact holds and needs, and whether an environment really got it."""

import hashlib
import json
import re
import shutil
import stat
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from pathlib import Path, PurePosixPath
from typing import Any

from packaging.requirements import Requirement

from gpukiln.audit.elf import read_library
from gpukiln.audit.elffile import Dynamic
from gpukiln.core import files, wheel_layout
from gpukiln.core.errors import KilnError
from gpukiln.dist import siblings
from gpukiln.dist.index import metadata

_SITE = re.compile(r"^(lib/python[^/]+/)?site-packages/")  # where a conda package keeps its Python files
_MODULE = re.compile(r"(?P<stem>.+)(?:\.py|\.abi3\.so|\.cpython-[^./]+\.so)")
_CONDA_NAME = re.compile(r"[a-z0-9]([\w.-]*[a-z0-9])?")  # at the start of a dependency, such as "python >=3.11"
_REWRITTEN_BY_INSTALLER = re.compile(r"\.dist-info/(RECORD|INSTALLER|REQUESTED|direct_url\.json)$|\.pyc$")
_ZIP_MODE_SHIFT = 16  # a zip member's Unix mode is the upper half of its external attributes
_CHUNK_BYTES = 1 << 20


def python_metadata(artifact: Path) -> bytes:
    """The distribution's METADATA; empty for a conda package that has none."""
    if artifact.suffix == ".whl":
        return metadata.read(artifact)
    return metadata.conda_member(artifact, "pkg", rf"{_SITE.pattern}[^/]+\.dist-info/METADATA")


def requirements(artifact: Path, python: str, arch: str) -> list[Requirement]:
    """What the artifact needs at run time. For a conda package these are bare conda names."""
    if artifact.suffix == ".whl":
        return siblings.requirements(metadata.read(artifact), python, arch=arch)
    names = []
    for spec in conda_depends(artifact):
        if match := _CONDA_NAME.match(spec):
            names.append(Requirement(match[0]))
    return names


def conda_depends(package: Path) -> list[str]:
    return list(json.loads(metadata.read(package)).get("depends", ()))


def site_files(artifact: Path) -> dict[str, str]:
    """The sha256 of each file that an installer puts into site-packages unchanged, by its path there."""
    hashes = _wheel_files(artifact) if artifact.suffix == ".whl" else _conda_files(artifact)
    return {path: sha256 for path, sha256 in hashes if not _REWRITTEN_BY_INSTALLER.search(path)}


def places(artifact: Path, prefix: Path, site: Path) -> Iterator[tuple[str, Path]]:
    """Yield the name of each of the artifact's files, and where it lies once installed."""
    relative_site = PurePosixPath(site.relative_to(prefix))
    if artifact.suffix == ".whl":
        with zipfile.ZipFile(artifact) as archive:
            for name in archive.namelist():
                yield name, prefix / wheel_layout.installed_path(name, prefix=PurePosixPath(), site=relative_site)
        return
    for entry in _conda_paths(artifact):
        yield entry["_path"], prefix / _SITE.sub(f"{relative_site}/", entry["_path"], count=1)


def libraries(artifact: Path, prefix: Path, site: Path) -> Iterator[tuple[str, Path, Dynamic]]:
    """Yield the name, the place and the dynamic facts of each installed shared library and extension module."""
    for name, file in places(artifact, prefix, site):
        if file.is_file() and (dynamic := read_library(file)):
            yield name, file, dynamic


def linked_by(artifact: Path) -> set[str]:
    """The sonames that the artifact's libraries link, read before it is installed."""
    with tempfile.TemporaryDirectory() as folder:
        prefix = Path(folder)
        unpack(artifact, prefix, prefix / "site")
        return {soname for _, _, dynamic in libraries(artifact, prefix, prefix / "site") for soname in dynamic.needed}


def assert_installed(expected: Mapping[str, str], site: Path, name: str) -> None:
    """Raise unless `site` holds the `expected` files of the artifact with this file name."""
    for path, sha256 in expected.items():
        file = site / path
        if not file.is_file() or files.sha256_file(file) != sha256:
            raise KilnError(
                f"the installed {path} is not the one in {name}",
                "a dependency overwrites or replaces it: drop that dependency, or rename the module",
            )


def top_modules(paths: Iterable[str]) -> tuple[str, ...]:
    """The outermost packages and modules among `paths`. A namespace package counts through those inside it."""
    modules = set()
    for path in paths:
        if match := _MODULE.fullmatch(path):
            parts = tuple(match["stem"].split("/"))
            if all(part.isidentifier() for part in parts):
                modules.add(parts)
    names = {".".join(_outermost(module, modules)) for module in modules}
    return tuple(sorted(names))


def unpack_suite(archive: Path, folder: Path) -> None:
    try:
        with tarfile.open(archive, "r|gz") as tar:
            _unpack_tar(tar, folder, place=lambda name: name)
    except (tarfile.TarError, EOFError, FileNotFoundError) as error:
        fix = "copy the whole dist folder again, or run gpukiln build"
        raise KilnError(f"cannot unpack the tests in {archive}: {error}", fix) from None


def unpack(artifact: Path, prefix: Path, site: Path) -> None:
    """Put an artifact's files where an installer would."""
    relative_site = PurePosixPath(site.relative_to(prefix))
    if artifact.suffix == ".whl":
        _unpack_wheel(artifact, prefix, relative_site)
        return
    with metadata.conda_part(artifact, "pkg") as tar:
        _unpack_tar(tar, prefix, place=lambda name: _SITE.sub(f"{relative_site}/", name, count=1))


def _outermost(module: tuple[str, ...], modules: Set[tuple[str, ...]]) -> tuple[str, ...]:
    """The outermost regular package around `module`, or else the module itself."""
    for depth in range(1, len(module)):
        package = module[:depth]
        if (*package, "__init__") in modules:
            return package
    return module


def _unpack_wheel(wheel: Path, prefix: Path, relative_site: PurePosixPath) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            place = wheel_layout.installed_path(member.filename, prefix=PurePosixPath(), site=relative_site)
            if member.is_dir() or (prefix / place).is_dir():
                continue
            member.filename = str(place)  # `extract` goes by this, and keeps it inside `prefix`
            target = Path(archive.extract(member, prefix))
            _set_mode(target, member.external_attr >> _ZIP_MODE_SHIFT)


def _unpack_tar(tar: tarfile.TarFile, folder: Path, place: Callable[[str], str]) -> None:
    """Unpack into `folder`, where `place` gives each member's path from its name."""
    root = folder.resolve()
    for member in tar:
        target = root / place(member.name)
        if target != root and not target.parent.resolve().is_relative_to(root):
            raise KilnError(f"an archive holds {member.name}, which leaves its folder", "run gpukiln build again")
        if member.isdir():
            target.mkdir(parents=True, exist_ok=True)
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if member.issym():
            target.symlink_to(member.linkname)
        elif member.islnk() and ".." not in PurePosixPath(member.linkname).parts:
            original = root / place(member.linkname.lstrip("/"))
            shutil.copy(original, target)
        elif member.isfile():
            _extract_file(tar, member, target)


def _extract_file(tar: tarfile.TarFile, member: tarfile.TarInfo, target: Path) -> None:
    source = tar.extractfile(member)
    assert source, "a regular file has content"
    target.unlink(missing_ok=True)
    with target.open("wb") as file:
        shutil.copyfileobj(source, file)
    _set_mode(target, member.mode)


def _set_mode(file: Path, archived_mode: int) -> None:
    """Keep of a file's mode only whether it is executable."""
    is_executable = archived_mode & stat.S_IXUSR
    file.chmod(0o755 if is_executable else 0o644)


def _wheel_files(wheel: Path) -> Iterator[tuple[str, str]]:
    """The path in site-packages and the sha256 of each file that goes there."""
    site = PurePosixPath("site")
    elsewhere = PurePosixPath("prefix")
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            place = wheel_layout.installed_path(member.filename, prefix=elsewhere, site=site)
            if place.is_relative_to(site) and not member.is_dir():
                yield str(place.relative_to(site)), _sha256_of(archive, member)


def _sha256_of(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> str:
    sha256 = hashlib.sha256()
    with archive.open(member) as file:
        while chunk := file.read(_CHUNK_BYTES):
            sha256.update(chunk)
    return sha256.hexdigest()


def _conda_files(package: Path) -> Iterator[tuple[str, str]]:
    """The path in site-packages and the sha256 of each regular file that goes there, with no prefix written in."""
    for entry in _conda_paths(package):
        path = entry["_path"]
        site = _SITE.match(path)
        is_unchanged = entry.get("path_type") == "hardlink" and "prefix_placeholder" not in entry
        if site and is_unchanged:
            yield path.removeprefix(site[0]), entry["sha256"]


def _conda_paths(package: Path) -> list[dict[str, Any]]:
    listed = metadata.conda_member(package, "info", r"info/paths\.json")
    return list(json.loads(listed or "{}").get("paths", ()))

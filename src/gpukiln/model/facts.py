"""CUDA facts, read once from data/cuda.toml."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from platform import machine
from types import MappingProxyType
from typing import Any, Literal

from gpukiln.core.package_files import DATA


@dataclass(frozen=True)
class Platform:
    """A kind of machine that artifacts are for. data/cuda.toml says what the fields mean."""

    name: str
    conda_subdir: str
    conda_target: str
    triplet: str
    arch: str
    glibc: str
    debian_arch: str = ""
    suffix: str = ""
    cpu_levels: tuple[str, ...] = ()
    first_cuda: str = "0"
    why: str = ""
    first_cuda_torch: str = "0"

    @property
    def is_cross_built(self) -> bool:
        return self.name != BUILD_PLATFORM.name

    def has_cuda_torch_on_pypi(self, torch: str) -> bool:
        return version_key(torch) >= version_key(self.first_cuda_torch)

    @property
    def wheel_tag(self) -> str:
        return f"manylinux_{self.glibc.replace('.', '_')}_{self.arch}"


@dataclass(frozen=True)
class Major:
    driver: str


@dataclass(frozen=True)
class Release:
    gcc: int
    ptx_isa: str
    driver: str
    unbuildable: str | None = None
    cxx11_fails: bool = False


@dataclass(frozen=True)
class Chip:
    gpus: str
    first: str
    last: str | None = None
    a: str | None = None
    f: str | None = None
    tegra: bool = False


@dataclass(frozen=True)
class Entry:
    """One of NVIDIA's libraries, whatever the CUDA. data/cuda.toml says what the fields mean."""

    name: str
    title: str
    headers: tuple[str, ...]
    links: tuple[str, ...] = ()
    cmake: tuple[str, ...] = ()
    uses: tuple[str, ...] = ()
    loads: tuple[str, ...] = ()
    as_new: tuple[str, ...] = ()
    cmake_package: Mapping[str, Any] | None = None
    variables: tuple[str, ...] = ()
    conda_build: str | None = None
    source: Literal["conda", "wheel", "toolchain"] = "conda"
    in_toolkit: bool = True
    first: str | None = None


@dataclass(frozen=True)
class Library:
    """One of NVIDIA's runtime libraries, for one CUDA major."""

    name: str
    major: int
    wheel: str
    folder: str
    sonames: tuple[str, ...]
    conda_run: str
    conda_build: str
    in_toolkit: bool = True
    release: str | None = None  # that cells are built against; None for the one in the toolkit
    below: str | None = None  # the first release that will not do; None for the next major
    needs_release_built_against: bool = False  # an older one will not do, even if it has all the symbols used

    def ceiling(self, oldest: str) -> str:
        """The first release that will not do in place of `oldest`."""
        if self.below and version_key(oldest) < version_key(self.below):
            return self.below
        return str(major_of(oldest) + 1)


@dataclass(frozen=True)
class Torch:
    """One release of PyTorch. data/cuda.toml says what the fields mean."""

    pypi: str
    conda: tuple[str, ...] = ()
    index: tuple[str, ...] = ()
    patch: int = 0


def _read_platforms(tables: Mapping[str, Any]) -> Mapping[str, Platform]:
    return MappingProxyType({name: Platform(name, **_fields_of(Platform, row)) for name, row in tables.items()})


def _read_majors(rows: Mapping[str, Any]) -> Mapping[int, Major]:
    return MappingProxyType({int(major): Major(**row) for major, row in rows.items()})


def _read_releases(rows: Mapping[str, Any]) -> Mapping[str, Release]:
    return MappingProxyType({cuda: Release(**row) for cuda, row in rows.items()})


def _read_chips(rows: Mapping[str, Any]) -> Mapping[int, Chip]:
    return MappingProxyType({int(sm): Chip(**row) for sm, row in rows.items()})


def _read_torches(rows: Mapping[str, Any]) -> Mapping[str, Torch]:
    torches = {}
    for version, row in rows.items():
        torches[version] = Torch(**_fields_of(Torch, row))
    return MappingProxyType(torches)


def _read_entries(tables: Mapping[str, Any]) -> Mapping[str, Entry]:
    entries = {name: Entry(name=name, **_fields_of(Entry, table)) for name, table in tables.items()}
    return MappingProxyType(entries)


def _read_libraries(tables: Mapping[str, Any]) -> tuple[Library, ...]:
    """Make a Library of each row. In a library's table, a number names a row, and any other key holds for all rows."""
    libraries = []
    for name, table in tables.items():
        for major in filter(str.isdigit, table):
            row = table | table[major]
            sonames = [soname.format(link=link) for soname in row["sonames"] for link in row["links"]]
            row["sonames"] = list(dict.fromkeys(sonames))
            libraries.append(Library(name=name, major=int(major), **_fields_of(Library, row)))
    return tuple(libraries)


def _fields_of(record: type[Entry | Library | Platform | Torch], table: Mapping[str, Any]) -> dict[str, Any]:
    """The table's values for the fields that this class has, with tuples for lists."""
    fields = {}
    for key in table.keys() & record.__annotations__:
        value = table[key]
        fields[key] = tuple(value) if isinstance(value, list) else value
    return fields


_TABLES = tomllib.loads((DATA / "cuda.toml").read_text(encoding="utf-8"))

PLATFORMS = _read_platforms(_TABLES["platforms"])
MAJORS = _read_majors(_TABLES["majors"])
RELEASES = _read_releases(_TABLES["releases"])
CHIPS = _read_chips(_TABLES["sms"])
TORCHES = _read_torches(_TABLES["torch"])
TORCH_SMS: Mapping[str, list[int]] = MappingProxyType(_TABLES["torch_sms"])
TORCH_OPENMP: Mapping[str, str] = MappingProxyType(_TABLES["torch_openmp"])
CATALOG = _read_entries(_TABLES["libraries"])  # all that a matrix can name under `libraries`
LIBRARIES = _read_libraries(_TABLES["libraries"])  # those that a package loads from one of NVIDIA's wheels
DRIVER_LIBRARIES: tuple[str, ...] = tuple(_TABLES["driver"]["libraries"])
DRIVER_SONAMES: tuple[str, ...] = tuple(_TABLES["driver"]["sonames"])
OPENMP_LIBRARIES = ("libgomp", "libiomp5", "libomp")
ZSTD_DRIVER: str = _TABLES["fatbin"]["zstd_driver"]
CPU_LEVELS = tuple(level for platform in PLATFORMS.values() for level in platform.cpu_levels)
DEFAULT_PLATFORM = "linux-x86_64"
BUILD_PLATFORM = PLATFORMS[DEFAULT_PLATFORM]  # of the machine that builds, whatever it builds for

_LIBRARIES_BY_KEY = {(row.name, row.major): row for row in LIBRARIES}
# What stands around a library's name: in -lNAME, libNAME.so.12 and libNAME_static.a, and in CUDA_NAME_LIBRARY.
_AROUND_LINK_NAME = re.compile(r"^(-l:?)?(lib)?|(_static\w*)?(\.a|\.so[.\d]*)?$")
_AROUND_CMAKE_NAME = re.compile(r"^cuda_(?=.*_library$)|(_static\w*|_librar(y|ies))$")


def host_platform() -> Platform:
    """The platform whose programs this machine runs. One that gpukiln does not know counts as the default."""
    return PLATFORMS.get(f"linux-{machine()}", BUILD_PLATFORM)


def version_key(version: str) -> tuple[int, ...]:
    """Order dotted numbers, such as CUDA, Python and driver versions."""
    return tuple(int(part) for part in version.split("."))


def major_of(cuda: str) -> int:
    return version_key(cuda)[0]


def oldest_cuda(cuda: str, driver: str | None) -> str:
    """The oldest release of this CUDA's major whose own driver is as new as this one; itself, if none is known."""
    for other in sorted(RELEASES, key=version_key):
        if major_of(other) == major_of(cuda) and version_key(RELEASES[other].driver) >= version_key(driver or "0"):
            return other
    return cuda


def library(name: str, major: int) -> Library:
    return _LIBRARIES_BY_KEY[name, major]


def libraries_with_soname(soname: str) -> tuple[Library, ...]:
    """Every row that provides `soname`: some sonames are the same in several CUDA majors."""
    return tuple(row for row in LIBRARIES if soname in row.sonames)


def runtime_libraries(names: Iterable[str], major: int) -> list[Library]:
    """The rows of those of these libraries that a package loads from one of NVIDIA's wheels."""
    return [_LIBRARIES_BY_KEY[name, major] for name in names if (name, major) in _LIBRARIES_BY_KEY]


def loaded_with(row: Library) -> list[str]:
    """The sonames that a binary must link beside this library, which needs them and would not find them."""
    stems = tuple(f"lib{link}.so." for link in CATALOG[row.name].loads)
    others = [other for other in LIBRARIES if other.major == row.major]
    return [soname for other in others for soname in other.sonames if soname.startswith(stems)]


def library_of_header(header: str) -> str | None:
    """The name of the library that has a header, as an `#include` line gives it: nvjpeg.h, or cute/tensor.hpp."""
    for entry in CATALOG.values():
        if _matches(header, entry.headers):
            return entry.name
    return None


def library_of_link(word: str) -> str | None:
    """The name of the library that a linker knows as nppial, -lnppial, libnppial.so.12 or libnppial_static.a."""
    link = _AROUND_LINK_NAME.sub("", word)
    for entry in CATALOG.values():
        if _matches(link, entry.links):
            return entry.name
    return None


def library_of_cmake(word: str) -> str | None:
    """The name of the library behind a package, target or variable: CUDNN, CUDA::nppial or CUDA_cufft_LIBRARY."""
    target = word.lower().rpartition("::")[2]
    plain = _AROUND_CMAKE_NAME.sub("", target)
    for entry in CATALOG.values():
        if _matches(plain, (entry.name, *entry.links, *entry.cmake)):
            return entry.name
    return None


def to_declare(names: Iterable[str]) -> list[str]:
    """What `libraries` must list for a build to use these: also the ones that they use, and none that it has anyway."""
    needed = set()
    for name in names:
        entry = CATALOG[name]
        if entry.source != "toolchain":
            needed.update([name, *to_declare(entry.uses)])
    return sorted(needed)


def why_missing(name: str, cuda: str) -> str | None:
    """Say why there is no such library for a CUDA release. None if there is one."""
    entry = CATALOG[name]
    if entry.first and version_key(cuda) < version_key(entry.first):
        return f"there is no {entry.title} for CUDA {cuda}: it needs CUDA {entry.first} or newer"
    if entry.source == "wheel" and not runtime_libraries([name], major_of(cuda)):
        return f"there is no {entry.title} for CUDA {major_of(cuda)}"
    return None


def _matches(word: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(word.lower(), glob.lower()) for glob in globs)

"""Find NCCL: a header and a library of one install and one version."""

import mmap
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from . import search
from .cuda import Cuda, find_cuda
from .environment import Env, flag, search_path
from .errors import KitError
from .search import Place

_SET_ROOT = "set NCCL_HOME to the folder that holds NCCL's include and lib (or set NCCL_INCLUDE_DIR and NCCL_LIB_DIR)"
_BANNER = re.compile(rb"NCCL version (\d+\.\d+\.\d+)")


@dataclass(frozen=True)
class Nccl:
    """An NCCL install. `origin` says what led to it."""

    include_dir: Path
    library: Path
    version: str
    linkage: Literal["shared", "static"]
    origin: str

    @property
    def root(self) -> Path:
        """The deepest folder that holds both header and library."""
        return Path(os.path.commonpath([self.include_dir, self.library.parent]))


def uses_nccl(env: Env) -> bool:
    """Whether a build here links NCCL, which exists for Linux only."""
    return flag(env, "USE_NCCL", default=True) and sys.platform.startswith("linux")


def find_nccl(env: Env, cuda: Cuda | None = None) -> Nccl | None:
    """The NCCL to build with, or None if it is switched off. Without `cuda`, the toolkit is looked for too."""
    if not uses_nccl(env):
        return None
    static = flag(env, "USE_STATIC_NCCL")
    found = search.locate(env, _wanted(static), _places(env, cuda))
    header = found.include_dir / "nccl.h"
    version = _header_version(header)
    library = _matching(found.libraries, version, f"{header} (from {found.origin})")
    return Nccl(found.include_dir, library, version, "static" if static else "shared", found.origin)


def _wanted(static: bool) -> search.Wanted:
    def libraries_in(directory: Path) -> list[Path]:
        if static:
            return list(filter(search.is_file, [directory / "libnccl_static.a"]))
        return search.shared_libraries(directory, "nccl")

    other = "USE_STATIC_NCCL=0 takes the shared library" if static else "USE_STATIC_NCCL=1 takes the archive"
    return search.Wanted(
        description="libnccl_static.a" if static else "libnccl.so",
        header="nccl.h",
        libraries_in=libraries_in,
        prefix="NCCL",
        root_variables=("NCCL_ROOT_DIR", "NCCL_HOME"),
        remedy=f"Install NCCL, or {_SET_ROOT}. {other}, and USE_NCCL=0 builds without NCCL.",
    )


def _places(env: Env, cuda: Cuda | None) -> list[Place]:
    wheels = search.wheel_places(["nccl"])
    if not flag(env, "USE_SYSTEM_NCCL", default=True):
        return wheels
    paths = [(name, entry) for name in ("LIBRARY_PATH", "LD_LIBRARY_PATH") for entry in search_path(env, name)]
    return [
        *_toolkit_places(env, cuda),
        *search.conda_places(env),
        *wheels,
        *(Place.around(name, entry) for name, entry in paths),
        *search.system_places(),
    ]


def _toolkit_places(env: Env, cuda: Cuda | None) -> list[Place]:
    try:
        cuda = cuda or find_cuda(env)
    except KitError:
        return []  # NCCL can be found without a toolkit; whoever needs one reports that.
    home = Place.under("the CUDA home", cuda.home)
    return [Place(home.origin, (*home.include_dirs, cuda.include_dir), home.library_dirs + cuda.library_dirs)]


def _header_version(header: Path) -> str:
    try:
        source = header.read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise KitError(f"Cannot read {header}: {error.strerror}. Mend that, or {_SET_ROOT}.") from None
    parts = dict(re.findall(r"#\s*define\s+NCCL_(MAJOR|MINOR|PATCH)\s+(\d+)", source))
    if len(parts) != 3:
        raise KitError(f"{header} does not state NCCL's version. Install NCCL again, or {_SET_ROOT}.")
    return "{MAJOR}.{MINOR}.{PATCH}".format(**parts)


def _matching(libraries: tuple[Path, ...], version: str, header: str) -> Path:
    """The library of the header's version, else one that states less of its version and agrees that far."""
    versions: dict[Path, str] = {}
    for library in libraries:
        versions[library] = _library_version(library)
        if versions[library] == version:
            return library
    for library, partial in versions.items():
        if not partial or version.startswith(f"{partial}."):
            return library
    others = ", ".join(f"{library} is {other}" for library, other in versions.items())
    raise KitError(f"{header} is NCCL {version}, but {others}. They must be of one install: {_SET_ROOT}.")


def _library_version(library: Path) -> str:
    """The version in the file's real name. A wheel's library and the archive state theirs only in their log banner."""
    named = library.resolve().name.partition(".so.")[2]
    if named.count(".") == 2:
        return named
    try:
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            banner = _BANNER.search(content)
            return banner[1].decode() if banner else named
    except (OSError, ValueError):
        return named

"""The shapes of installs, and the search order that NCCL and system libraries share."""

import platform
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .environment import Env, folder, search_path
from .errors import not_found

SYSTEM_ROOTS = (Path("/usr/local"), Path("/usr"))

_TRIPLETS = {"x86_64": "x86_64-linux-gnu", "aarch64": "aarch64-linux-gnu", "ppc64le": "powerpc64le-linux-gnu"}


@dataclass(frozen=True)
class Place:
    """The folders of one install, and what led to it."""

    origin: str
    include_dirs: tuple[Path, ...]
    library_dirs: tuple[Path, ...]

    @classmethod
    def under(cls, origin: str, root: Path) -> "Place":
        """The install whose prefix is `root`."""
        return cls(origin, (root / "include", root), (root, *library_dirs(root)))

    @classmethod
    def around(cls, origin: str, library_dir: Path) -> "Place":
        """The install that `library_dir` belongs to."""
        root = library_dir.parent.parent if library_dir.name in _TRIPLETS.values() else library_dir.parent
        return cls(origin, (library_dir / "include", library_dir, root / "include"), (library_dir,))

    def __str__(self) -> str:
        return f"{self.origin}: {', '.join(map(str, dict.fromkeys(self.include_dirs + self.library_dirs)))}"


@dataclass(frozen=True)
class Wanted:
    """A header and its library, and the variables that say where they are."""

    description: str
    header: str
    libraries_in: Callable[[Path], list[Path]]
    prefix: str
    root_variables: tuple[str, ...]
    remedy: str


@dataclass(frozen=True)
class Found:
    """A header folder and the library files of the same install."""

    origin: str
    include_dir: Path
    libraries: tuple[Path, ...]


def locate(env: Env, wanted: Wanted, fallbacks: Iterable[Place]) -> Found:
    """The first install with both header and library. If the user chose one, no other is tried."""
    chosen = _chosen_place(env, wanted)
    places = [chosen] if chosen else list(fallbacks)
    for place in places:
        include_dir = holding(place.include_dirs, wanted.header)
        libraries = [file for directory in place.library_dirs for file in wanted.libraries_in(directory)]
        if include_dir and libraries:
            return Found(place.origin, include_dir, tuple(libraries))
    if chosen:
        lacks = [] if include_dir else [wanted.header]
        lacks += [] if libraries else [wanted.description]
        raise not_found(f"{chosen.origin} is set, but leads to no {' and no '.join(lacks)}", places, wanted.remedy)
    raise not_found(f"Found no install with both {wanted.header} and {wanted.description}", places, wanted.remedy)


def holding(directories: Iterable[Path], name: str) -> Path | None:
    """The first folder that has this file."""
    return next((directory for directory in directories if is_file(directory / name)), None)


def is_file(path: Path) -> bool:
    """Like ``Path.is_file``, but a folder that may not be entered just holds nothing."""
    try:
        return path.is_file()
    except OSError:
        return False


def library_dirs(root: Path) -> tuple[Path, ...]:
    """Where libraries lie under a prefix. Of the triplets this machine's comes first."""
    triplets = sorted(_TRIPLETS, key=lambda machine: machine != platform.machine())
    return (root / "lib", root / "lib64", *(root / "lib" / _TRIPLETS[machine] for machine in triplets))


def shared_libraries(directory: Path, name: str) -> list[Path]:
    """``lib<name>.so`` and its versioned names, shortest first. Plugins, archives and dead links are left out."""
    pattern = re.compile(rf"{re.escape(name)}\.lib" if sys.platform == "win32" else rf"lib{re.escape(name)}\.so[.\d]*")
    try:
        files = [file for file in directory.iterdir() if pattern.fullmatch(file.name) and is_file(file)]
    except OSError:
        return []
    return sorted(files, key=lambda file: (len(file.name), file.name))


def is_system_dir(directory: Path) -> bool:
    """Whether the loader searches this folder by itself."""
    return directory in (*library_dirs(Path("/usr")), *library_dirs(Path("/")))


def conda_places(env: Env) -> list[Place]:
    """The active conda environment, if there is one."""
    return [Place.under("the conda environment", prefix) for prefix in search_path(env, "CONDA_PREFIX")]


def system_places() -> list[Place]:
    """The folders of the system's package manager, and of ``make install``."""
    return [Place.under("the system", root) for root in SYSTEM_ROOTS]


def site_dirs() -> list[Path]:
    """Where packages are installed. An isolated build hides the target's site-packages from ``sys.path`` alone."""
    return [Path(entry).absolute() for entry in dict.fromkeys([*sys.path, sysconfig.get_path("purelib")]) if entry]


def wheel_places(names: Sequence[str]) -> list[Place]:
    """The folders ``nvidia/<name>`` that NVIDIA's wheels install."""
    sites = site_dirs()
    parents = [site / "nvidia" for site in sites if (site / "nvidia").is_dir()] or [
        site / "nvidia" for site in sites[-1:]
    ]
    roots = [parent / name for parent in parents for name in names]
    return [Place("NVIDIA's wheel", (root / "include",), (root / "lib",)) for root in roots]


def _chosen_place(env: Env, wanted: Wanted) -> Place | None:
    """What the user's variables say. A folder that they leave open comes from the same install."""
    library_variable, include_variable = f"{wanted.prefix}_LIB_DIR", f"{wanted.prefix}_INCLUDE_DIR"
    library_dir, include_dir = folder(env, library_variable), folder(env, include_variable)
    if library_dir and include_dir:
        return Place(f"{library_variable} with {include_variable}", (include_dir,), (library_dir,))
    root = next((Place.under(name, path) for name in wanted.root_variables if (path := folder(env, name))), None)
    also = f" with {root.origin}" if root else ""
    if library_dir:
        headers = (root or Place.around(library_variable, library_dir)).include_dirs
        return Place(library_variable + also, headers, (library_dir,))
    if include_dir:
        libraries = root.library_dirs if root else (include_dir, include_dir.parent, *library_dirs(include_dir.parent))
        return Place(include_variable + also, (include_dir,), libraries)
    return root

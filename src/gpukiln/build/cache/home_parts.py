"""All that the home and the local cache hold, by kind."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpukiln.build.cache import sizes

_RECORDS = (
    "cache",
    "certificates",
    "holds",
    "locks",
    "stamps",
)  # folders of small files, which get no line of their own


@dataclass(frozen=True)
class Part:
    name: str
    group: str  # its key under "bytes" in the JSON
    path: Path  # the main one, if it has several
    bytes: int


@dataclass(frozen=True)
class _Kind:
    name: str
    group: str
    folders: Sequence[Path]  # each may be a link to another disk
    patterns: Sequence[str] = ("*",)  # what in them is of this kind

    def paths(self) -> Iterable[Path]:
        for folder in self.folders:
            for pattern in self.patterns:
                yield from folder.glob(pattern)


def measure(cache: Path, home: Path) -> list[Part]:
    """Each part, with its size. A file that several share counts for the first, so the sizes add up."""
    kinds = _known_kinds(cache, home)
    kinds += _further_folders(home, known=kinds)
    tally = sizes.Tally()
    parts = []
    for kind in kinds:
        parts.append(Part(kind.name, kind.group, kind.folders[0], tally.add(kind.paths())))

    rest = [path for path in home.glob("*") if path.name in _RECORDS or not _is_real_folder(path)]
    parts.append(Part("other", "other", home, tally.add(rest)))
    return parts


def _known_kinds(cache: Path, home: Path) -> list[_Kind]:
    kinds = [
        _Kind("artifacts", "artifacts", [cache / "artifacts"]),
        _Kind("objects", "objects", [cache / "objects"]),
        _Kind("downloads", "downloads", [home / "downloads"]),
        _Kind("git repositories", "downloads", [home / "envs"], patterns=["git-*", "checkout-*"]),
        _Kind("toolchains", "toolchains", [home / "envs"]),
        _Kind("package caches", "toolchains", [home / "packages", home / "uv", home / "pip"]),
        _Kind("channel indexes", "indexes", [home / "repodata"]),
        _Kind("images", "images", [home / "podman"]),
        _Kind("test environments", "test_environments", [home / "work"], patterns=["test-*"]),
        _Kind("work folders", "work", [home / "work"]),
        _Kind("failed builds", "work", [home / "failed"]),
    ]
    if cache != home / "cache":
        kinds.append(_Kind("the home's own cache", "other", [home / "cache"]))
    return kinds


def _further_folders(home: Path, known: Sequence[_Kind]) -> list[_Kind]:
    """A kind for each other folder of the home, under its own name."""
    covered = {folder for kind in known for folder in kind.folders}
    kinds = []
    for path in sorted(home.glob("*")):
        if _is_real_folder(path) and path not in covered and path.name not in _RECORDS:
            kinds.append(_Kind(f"{path.name}/", "other", [path]))
    return kinds


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()

"""What GitHub Pages takes."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpukiln.core.progress import size
from gpukiln.publish.values import Objection

NO_JEKYLL = ".nojekyll"  # has Pages serve the files as they are

_LARGEST_FILE = 100 * 1024**2
_LARGEST_SITE = 1000**3
_OTHER_FIX = "take it out of the folder or, if gpukiln wrote it, remove old nightlies with --keep"


def objections(folder: Path, changes: Mapping[str, int], fix: str) -> Iterator[Objection]:
    """What Pages would refuse once the files in `changes` have these sizes. `fix` is for too large a package."""
    top = _top_of_site(folder)
    sizes = _sizes(top) | {folder / path: count for path, count in changes.items()}
    for path, count in sorted(sizes.items()):
        if count > _LARGEST_FILE:
            message = f"it has {size(count)}, and GitHub Pages takes files of up to 100 MiB"
            remedy = fix if path.suffix in (".whl", ".conda") else _OTHER_FIX
            yield Objection(str(path.relative_to(top)), message, remedy)
    total = sum(sizes.values())
    if total > _LARGEST_SITE:
        message = f"it would have {size(total)}, and GitHub Pages takes 1 GB in all"
        yield Objection(str(top), message, "move other files out of it, or remove old nightlies with --keep")


def _top_of_site(folder: Path) -> Path:
    """The folder may be one of several on a branch, whose top has the marker."""
    marked = [parent for parent in folder.parents if (parent / NO_JEKYLL).is_file()]
    return marked[-1] if marked else folder


def _sizes(top: Path) -> dict[Path, int]:
    sizes = {}
    for parent, folders, names in os.walk(top):
        if ".git" in folders:
            folders.remove(".git")
        for name in names:
            sizes[Path(parent, name)] = Path(parent, name).lstat().st_size
    return sizes

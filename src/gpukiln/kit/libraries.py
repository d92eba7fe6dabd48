"""Find a library of the system, such as libibverbs."""

import re
from dataclasses import dataclass
from pathlib import Path

from . import search
from .environment import Env, search_path
from .search import Place


@dataclass(frozen=True)
class Library:
    """A library file and the folder of its headers."""

    include_dir: Path
    library: Path


def find_library(env: Env, name: str, header: str) -> Library:
    """Find ``lib<name>.so`` and `header`, which is spelled as in an ``#include``."""
    prefix = re.sub(r"\W", "_", name).upper()
    wanted = search.Wanted(
        description=f"lib{name}.so",
        header=header,
        libraries_in=lambda directory: search.shared_libraries(directory, name),
        prefix=prefix,
        root_variables=(f"{prefix}_ROOT",),
        remedy=f"Install the development package of lib{name}, or set {prefix}_ROOT to the folder that holds its "
        f"include and lib (or set {prefix}_INCLUDE_DIR and {prefix}_LIB_DIR).",
    )
    found = search.locate(env, wanted, _places(env))
    return Library(found.include_dir, found.libraries[0])


def _places(env: Env) -> list[Place]:
    headers = tuple(search_path(env, "CPATH"))
    beside = [Place.around("LIBRARY_PATH", directory) for directory in search_path(env, "LIBRARY_PATH")]
    return [
        *(Place("LIBRARY_PATH with CPATH", place.include_dirs + headers, place.library_dirs) for place in beside),
        *(Place.under("CMAKE_PREFIX_PATH", root) for root in search_path(env, "CMAKE_PREFIX_PATH")),
        *search.conda_places(env),
        *search.system_places(),
    ]

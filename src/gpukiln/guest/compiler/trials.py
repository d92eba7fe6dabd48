"""Telling a build's own sources from the files that it writes to try the compiler out. Used on the host too."""

import glob
import posixpath
import re
from pathlib import Path

from . import arguments

_SCRATCH_FOLDER = re.compile(r"^/tmp/(?!build/)|/meson-private/")
_NAME_OF_A_TRIAL = re.compile(r"test|check|probe|detect|dummy|empty|^a$|^tmp", re.IGNORECASE)


def has_name_of_a_trial(path: str) -> bool:
    return bool(_NAME_OF_A_TRIAL.search(_stem(path)))


def is_made_for_a_trial(path: str, project: Path) -> bool:
    """Whether a script wrote the file to test the compiler. It may also generate real sources, or copy them.

    `path` is the container's, and `project` has the files that the build began with.
    """
    if not _SCRATCH_FOLDER.search(path) and not has_name_of_a_trial(path):
        return False
    if path.endswith(arguments.SOURCES):
        return not any(project.rglob(glob.escape(posixpath.basename(path))))
    namesakes = project.rglob(f"{glob.escape(_stem(path))}.*")
    return not any(file.name.endswith(arguments.SOURCES) for file in namesakes)


def _stem(path: str) -> str:
    return posixpath.basename(path).partition(".")[0]

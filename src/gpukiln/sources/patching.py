"""What patches make of a folder's files. git applies them to scratch copies, and the results are held in memory."""

import codecs
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpukiln.core import files, process
from gpukiln.core.errors import UsageError
from gpukiln.sources import archive

Patched = Mapping[str, archive.Entry | None]  # the files that patches name; None for one that they delete

_FIX = "make it again against these sources, with git diff --binary or diff -ruN, or take it out of patches"
_DEEPEST_PREFIX = 100  # folders. The search ends sooner, when no name is left
_CREATED = re.compile(r"^ create (?:mode \d+ )?(.*)", re.M)  # in git's summary
_NEXT_COMMIT = re.compile(rb"^From [0-9a-f]{40,64} ", re.M)
# git would pass over these, or make a link that may lead out of the sources.
_NOT_A_FILES_CHANGE = re.compile(rb"^(Binary files .* differ|(new file mode|new mode|index \S+) 1[26]0000)$", re.M)


@dataclass(frozen=True)
class Patch:
    name: str
    content: bytes


def read(paths: Iterable[Path]) -> tuple[Patch, ...]:
    """The patches as they were written, before an editor or Windows saved them."""
    patches = []
    for path in paths:
        content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        if content.startswith(codecs.BOM_UTF16_LE):  # from PowerShell's >
            content = content.decode("utf-16", errors="replace").encode()
        if re.search(rb"^(diff|\+\+\+) .*\r$", content, re.M):
            content = content.replace(b"\r\n", b"\n")
        # Given a whole series, git would rename a file as it was before the earlier commits.
        commits = [part for part in _NEXT_COMMIT.split(content) if b"\ndiff --git " in part]
        is_series = _NEXT_COMMIT.match(content) and commits
        for part in commits if is_series else [content]:
            patches.append(Patch(path.name, part.removesuffix(b"\n") + b"\n"))
    return tuple(patches)


def results(patches: Iterable[Patch], top: Path, subdirectory: str) -> Patched:
    """Apply the patches in their order to the sources at `top`. One that does not apply whole is a UsageError."""
    patched: dict[str, archive.Entry | None] = {}
    for patch in patches:
        with tempfile.TemporaryDirectory(prefix="gpukiln-") as scratch:
            patched |= _apply(patch, top, subdirectory, patched, Path(scratch, "tree"))
    return patched


def overlaid(entries: Iterable[archive.Entry], patched: Patched) -> list[archive.Entry]:
    """The files as they are once patched."""
    untouched = [entry for entry in entries if entry.name not in patched]
    return untouched + [entry for entry in patched.values() if entry]


def find(name: str, top: Path, patched: Patched) -> archive.Entry | None:
    """One file of the sources as it is once patched, if there is such a file."""
    if name in patched:
        return patched[name]
    if (top / name).is_file() and not archive.leaves_archive(name):
        return archive.from_disk(name, top / name)
    return None


def _apply(patch: Patch, top: Path, subdirectory: str, earlier: Patched, tree: Path) -> Patched:
    if unusable := _NOT_A_FILES_CHANGE.search(patch.content):
        line = unusable[0].decode(errors="replace")
        raise UsageError(f"the patch {patch.name} has a link, a submodule or a file without its content: {line}", _FIX)
    tree.mkdir()
    files.write(tree.with_name("patch"), patch.content)
    options = _placement(patch, top, subdirectory, earlier, tree)
    originals = [find(name, top, earlier) for name in _names(options, tree)]
    archive.unpack(filter(None, originals), tree)

    if not re.search(rb"^@@.*\n[ \n]", patch.content, re.M):  # git would put such hunks at the end of the file
        options.append("--unidiff-zero")
    done = _git_apply([*options, "--ignore-whitespace", "--whitespace=nowarn"], tree)
    if done.returncode:
        reason = done.stderr.replace("error: ", "").strip()
        raise UsageError(f"the patch {patch.name} does not apply: {reason}", _FIX)

    patched: dict[str, archive.Entry | None] = {entry.name: None for entry in originals if entry}
    for entry in archive.walk(tree):
        patched[entry.name] = archive.from_bytes(entry.name, entry.read(), executable=entry.executable)
    return patched


def _placement(patch: Patch, top: Path, subdirectory: str, earlier: Patched, tree: Path) -> list[str]:
    """The first -p level, at the top or in the subdirectory, that finds most of the files that the patch edits."""
    lowest = 1 if b"diff --git a/" in patch.content else 0  # a renamed file would be found at either
    best: list[str] = []
    most_found = 0
    for level, folder in itertools.product(range(lowest, _DEEPEST_PREFIX), dict.fromkeys(["", subdirectory])):
        options = [f"-p{level}", f"--directory={folder}"]
        names = _names(options, tree)
        if level and not names:
            break
        created = _CREATED.findall(_git_apply([*options, "--summary"], tree).stdout)
        edited = [name for name in names.difference(created) if not name.startswith("./")]  # git refuses that spelling
        found = sum(1 for name in edited if find(name, top, earlier))
        if found > most_found:
            best, most_found = options, found
    if best:
        return best
    folders_as_written = [(top / name).parent for name in _names(["-p0"], tree)]  # it only adds files
    if folders_as_written and all(folder.is_dir() for folder in folders_as_written):
        return ["-p0"]
    return ["-p1"]


def _names(options: list[str], tree: Path) -> set[str]:
    """The files that the patch names. git lists a renamed file's old name only for the reversed patch."""
    forward = _git_apply([*options, "--numstat", "-z"], tree)
    backward = _git_apply([*options, "--numstat", "-z", "--reverse"], tree)
    rows = (forward.stdout + backward.stdout).split("\0")[:-1]
    return {row.split("\t", 2)[2] for row in rows}


def _git_apply(options: list[str], tree: Path) -> process.Completed:
    """Run it on the patch beside `tree`, with none of the user's settings and as if no repository lay above."""
    git = shutil.which("git")
    if not git:
        raise UsageError("patches are applied by git, which is not on PATH", "install git")
    env = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": os.devnull}
    return process.run([git, "apply", *options, "../patch"], env=env, cwd=tree, check=False)

"""The tree of each cell's last failed build, which is kept in the home for `gpukiln shell`.

A shell may be open in a tree when the next build ends. So each has a name of its own, and counts only while it has
its record.
"""

import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpukiln.build import shell_scripts
from gpukiln.build.jobs import Job
from gpukiln.core import files, holds
from gpukiln.guest import container_paths
from gpukiln.model import Format

_SCRIPT = "leave_tree.sh"
LEAVE_TREE = [f"{container_paths.BASE}/bin/bash", f"{container_paths.RUN}/{_SCRIPT}"]  # a command may follow

_RECORD = "failure.json"
_SDIST_TREE = f"{container_paths.RUN}/tree"
# Where each folder was in the container, and where it lies in that container's own folder once the build has ended.
_LEFT_AT = {"/project": "left/project", "/tmp": "left/tmp", _SDIST_TREE: "tree"}


@dataclass(frozen=True)
class FailedTree:
    folder: Path
    stage: str
    purpose: Format  # of the container that it was in
    fingerprint: str

    @property
    def mounts(self) -> Mapping[str, Path]:
        """Its folders, by their places in the container."""
        folders = {place: self.folder / Path(name).name for place, name in _LEFT_AT.items()}
        return {place: folder for place, folder in folders.items() if folder.is_dir()}

    @property
    def workdir(self) -> str:
        """Where in the container the build was at work."""
        return "/project" if "/project" in self.mounts else _SDIST_TREE


def install(folder: Path) -> None:
    """Put the script of LEAVE_TREE into the folder that is mounted at container_paths.RUN."""
    files.write(folder / _SCRIPT, shell_scripts.text(_SCRIPT))


def left_in(folder: Path) -> dict[str, Path]:
    """What a build has left in its container's folder, by the places that it had in the container."""
    folders = {place: folder / name for place, name in _LEFT_AT.items()}
    return {place: path for place, path in folders.items() if path.is_dir()}


class FailedTrees:
    """Those of one matrix's cells."""

    def __init__(self, matrix_file: Path, home: Path) -> None:
        self._matrix_file = matrix_file.resolve()
        self._home = home

    def keep(self, job: Job, stage: str, work: Path) -> bool:
        """Take the tree out of the cell's work folder. False if the build did not get as far as having one."""
        purpose: Format = "conda" if (work / "conda/left/project").is_dir() else "wheel"
        left = left_in(work / purpose).values()
        if not left:
            return False
        folder = holds.hold(self._home / "failed" / f"{self._key(job)}-{uuid.uuid4().hex[:12]}", self._home)
        folder.mkdir(mode=0o700, parents=True)  # the build may have written a secret there
        for path in left:
            path.rename(folder / path.name)
        record = {"stage": stage, "purpose": purpose, "fingerprint": job.fingerprints["wheel"]}
        files.write(folder / _RECORD, json.dumps(record))
        return True

    def find(self, job: Job) -> FailedTree | None:
        """The cell's tree, which stays for as long as this process lives. None unless its last build failed."""
        for folder in self._folders(job):
            holds.hold(folder, self._home)
            try:
                return FailedTree(folder, **json.loads((folder / _RECORD).read_bytes()))
            except FileNotFoundError:
                continue
        return None

    def forget(self, job: Job) -> None:
        """Drop the cell's tree. One that a shell is open in goes at a later build, or a prune."""
        folders = self._folders(job)
        if not folders:
            return
        for folder in folders:
            files.remove(folder / _RECORD)
        with holds.frozen(self._home) as held:
            unused = [folder for folder in folders if folder not in held]
        for folder in unused:
            files.remove(folder)
            holds.forget(folder, self._home)

    def _folders(self, job: Job) -> list[Path]:
        return list((self._home / "failed").glob(f"{self._key(job)}-*"))

    def _key(self, job: Job) -> str:
        return files.digest(self._matrix_file, job.cell.id)[:16]

"""Planned jobs with their sources as one zip file, from which another machine's gpukiln can compile.

The jobs are pickled. Dask does that with every task, so a worker must trust its clients in any case.
"""

import dataclasses
import io
import pickle
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from gpukiln.build.jobs import Job
from gpukiln.build.planner import Planner
from gpukiln.core import files
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model.cells import Sdist
from gpukiln.sources import archive, git, history
from gpukiln.sources.git import Repository

_JOBS = "jobs.pickle"


def pack(planner: Planner, jobs: Sequence[Job], scratch: Path) -> bytes:
    """The parcel has what a build sees of the sources, and none of this machine's settings."""
    parcel = io.BytesIO()
    with zipfile.ZipFile(parcel, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as contents:
        pickled = io.BytesIO()
        _Packer(pickled, contents, jobs, scratch).dump((planner.without_sources(), jobs))
        contents.writestr(_JOBS, pickled.getvalue())
    return parcel.getvalue()


def unpack(parcel: Path, folder: Path, settings: Settings) -> tuple[Planner, Sequence[Job]]:
    """The jobs, with their sources in `folder` and this machine's settings."""
    with zipfile.ZipFile(parcel) as contents:
        contents.extractall(folder)
    with (folder / _JOBS).open("rb") as file:
        planner, jobs = _Unpacker(file, folder, settings).load()
    return planner, jobs


class _Packer(pickle.Pickler):
    """Whatever stands for a file or a setting of this machine is pickled as a reference."""

    def __init__(self, file: IO[bytes], contents: zipfile.ZipFile, jobs: Sequence[Job], scratch: Path) -> None:
        super().__init__(file)
        self._contents = contents
        self._scratch = scratch
        self._histories = {id(job.sources.repository): job.sources.history for job in jobs}
        self._needed_sdists = {job.cell.package.sdist for job in jobs}

    def persistent_id(self, value: object) -> tuple[object, ...] | None:
        if isinstance(value, Settings):
            return ("settings",)
        if isinstance(value, Reporter):
            return ("reporter",)
        if isinstance(value, archive.Entry):
            return ("entry", self._add(value, f"{id(value)}"), value.name, value.executable)
        if isinstance(value, Sdist) and value.file and value in self._needed_sdists:
            name = f"{id(value)}/{value.file.name}"
            return ("sdist", self._add(archive.from_disk(name, value.file), name), value.sha256)
        if isinstance(value, Repository):
            return ("repository", self._add_history(value))
        return None

    def _add(self, entry: archive.Entry, name: str) -> str:
        if name not in self._contents.NameToInfo:
            with self._contents.open(name, "w", force_zip64=True) as file:
                file.writelines(entry.chunks())
        return name

    def _add_history(self, repository: Repository) -> str:
        """Commits and tags alone, as a build gets them."""
        name = str(id(repository))
        if state := self._histories[id(repository)]:
            history.write_git_folder(repository, state, self._scratch / name)
            for entry in archive.walk(self._scratch / name):
                self._add(entry, f"{name}/.git/{entry.name}")
            files.remove(self._scratch / name)
        return name


class _Unpacker(pickle.Unpickler):
    def __init__(self, file: IO[bytes], folder: Path, settings: Settings) -> None:
        super().__init__(file)
        self._folder = folder
        self._settings = settings

    def persistent_load(self, reference: Any) -> object:
        match reference:
            case ("settings",):
                return self._settings
            case ("reporter",):
                return Reporter()
            case ("entry", place, name, executable):
                return dataclasses.replace(archive.from_disk(name, self._folder / place), executable=executable)
            case ("sdist", place, sha256):
                return Sdist(file=self._folder / place, sha256=sha256)
            case ("repository", place):
                (self._folder / place / ".git/refs").mkdir(parents=True, exist_ok=True)
                return git.repository_of(self._folder / place, self._settings)
        raise pickle.UnpicklingError(f"unknown reference {reference!r}")

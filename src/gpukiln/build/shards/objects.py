"""A shard's folder: writing recordings into it, and taking them into another machine's cache.

It is laid out as the cache is. Each recording is checked when it is replayed, so nothing here needs to be trusted to
be whole, or to be of these sources.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from gpukiln.build.cache.shared import writable_folder
from gpukiln.build.container.cell_container import CellContainer
from gpukiln.build.jobs import Job
from gpukiln.core import files
from gpukiln.core.errors import UsageError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.guest import container_paths
from gpukiln.guest.compiler.cell import USED
from gpukiln.model import manifest

_RECORDING = re.compile(r"calls/[0-9a-f]{32}/\.?[0-9a-f]{32}-[0-9a-f]{64}")


def prepare(out: Path) -> None:
    """Make the folder. Inside a repository, it must not count as the project's files."""
    if (out / manifest.FILE_NAME).exists():
        raise UsageError(
            f"{out} holds artifacts, and a shard writes only objects", "give each shard an --out of its own"
        )
    for name in ("objects", "logs"):
        files.write(out / name / ".gitignore", "*\n")


def export(job: Job, container: CellContainer, out: Path) -> None:
    """Copy the recordings that the container's calls made or replayed."""
    if not (container.folder / USED).exists():
        return
    cache = container.writable[container_paths.OBJECTS]
    for line in set((container.folder / USED).read_text("utf-8").splitlines()):
        name = line.removeprefix(f"{container_paths.OBJECTS}/")
        if _RECORDING.fullmatch(name):
            _copy_if_new(cache / name, out / job.objects / name)


def take_in(folders: Iterable[Path], jobs: Iterable[Job], settings: Settings, reporter: Reporter) -> None:
    """Copy the jobs' recordings into the cache. Each of `folders` is a shard's, or has shards' folders in it."""
    caches = {job.objects: writable_folder(settings, job.objects) for job in jobs}
    for folder in folders:
        found = 0
        for key, cache in caches.items():
            for objects in [folder / key, *folder.glob(f"*/{key}")]:
                found += _take_recordings(objects, cache, reporter)
        if not found:
            reporter.warn(f"{folder} has no objects for these cells, so what it should have had is compiled here")


def _take_recordings(objects: Path, cache: Path, reporter: Reporter) -> int:
    names = [path.relative_to(objects).as_posix() for path in objects.glob("calls/*/*") if path.is_file()]
    recordings = list(filter(_RECORDING.fullmatch, names))
    try:
        for name in recordings:
            _copy_if_new(objects / name, cache / name)
    except OSError as error:
        reporter.warn(f"cannot take in all of {objects}, so the rest is compiled here: {error.strerror}")
    return len(recordings)


def _copy_if_new(source: Path, target: Path) -> None:
    if not target.exists():
        files.copy(source, target)

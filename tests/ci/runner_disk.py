"""A runner's disk: one folder, which each job finds empty, and whose largest size is measured."""

import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gpukiln.core import files

PROMISED_BYTES = 14 * 10**9
_SECONDS_BETWEEN_SAMPLES = 2
_MOST_TRIES = 20
_STAND_IN = '#!/bin/sh\necho "stand-in: ${0##*/} $*" >&2\n'


@dataclass
class RunnerDisk:
    """`python` is the runner's python3. With `downloads`, a job need not fetch the archives that lie there."""

    folder: Path
    python: Path
    downloads: Path | None = None
    installs: dict = field(default_factory=dict)  # what an install step left, by all that it depends on

    @property
    def job(self):
        return self.folder / "job"

    def reset(self, stand_ins):
        """Empty the disk, and return the variables that keep a job on it. `stand_ins` only say how they were called."""
        files.remove(self.job)
        for name in ("workspace", "temp", "tools", "tmp", "caches/gpukiln"):
            (self.job / name).mkdir(parents=True)
        (self.job / "tools/python3").symlink_to(self.python)
        for name in stand_ins:
            (self.job / "tools" / name).write_text(_STAND_IN)
            (self.job / "tools" / name).chmod(0o755)
        if self.downloads:
            link_tree(self.downloads, self.job / "caches/gpukiln/downloads")
        return {"XDG_CACHE_HOME": str(self.job / "caches"), "TMPDIR": str(self.job / "tmp")}

    def used(self):
        """The bytes in the job's blocks. A file with several names counts once."""
        command = ["du", "--summarize", "--block-size=1", self.job]
        for _ in range(_MOST_TRIES):  # du gives up if a folder is deleted under it
            if words := subprocess.run(command, capture_output=True).stdout.split():
                return int(words[0])
        raise AssertionError(f"du cannot measure {self.job}")

    @contextmanager
    def watched(self, samples):
        """Add to `samples` during the block, and at its end."""
        over = threading.Event()

        def watch():
            while not over.wait(_SECONDS_BETWEEN_SAMPLES):
                samples.append(self.used())

        with ThreadPoolExecutor() as pool:
            watcher = pool.submit(watch)
            try:
                yield
            finally:
                over.set()
        watcher.result()
        samples.append(self.used())


def link_tree(source, target):
    """Copy by hard links where they are possible, and leave out what another process is still writing."""

    def link(file, name):
        try:
            os.link(file, name)
        except OSError:
            shutil.copy2(file, name)

    unfinished = shutil.ignore_patterns(f"{files.PARTIAL}*")
    shutil.copytree(source, target, symlinks=True, ignore=unfinished, copy_function=link, dirs_exist_ok=True)

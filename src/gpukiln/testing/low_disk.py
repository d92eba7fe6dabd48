"""Testing on a small disk: only one set of dependencies is there at a time.

With PyTorch a set takes most of such a disk. Pythons share little of it, and may even get different releases.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpukiln.core import files, holds
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.testing.work_items import WorkItem
from gpukiln.toolchain import conda_packages
from gpukiln.toolchain.pins import CondaPin

LARGE_ARCHIVE = 100 * 10**6


def turns(items: Sequence[WorkItem], settings: Settings) -> Iterator[tuple[list[WorkItem], Settings]]:
    """Yield the items to test next, and settings with a home of their own, which is deleted before the next turn."""
    groups = defaultdict(list)
    for item in items:
        artifact = item.artifact
        groups[artifact.format, artifact.platform, artifact.cuda, artifact.torch, item.python].append(item)
    for group in groups.values():
        with holds.scratch_folder(settings.home) as home:
            yield group, dataclasses.replace(settings, home=home)


def install_conda(pins: Sequence[CondaPin], prefix: Path, settings: Settings, reporter: Reporter) -> None:
    """Install into `prefix`, and delete each large archive as soon as it is unpacked. PyTorch's come to gigabytes."""
    notes = settings.home / "unpacked"
    python = [pin for pin in pins if pin.name == "python"]  # some packages cannot be installed without it

    with files.locked(settings.home / "locks/unpacked"):
        others = [pin for pin in pins if pin not in python and not (notes / pin.sha256).exists()]
        for pin, archive in zip(others, conda_packages.fetch(others, settings, reporter), strict=True):
            if archive.suffix == ".conda" and archive.stat().st_size >= LARGE_ARCHIVE:
                with holds.scratch_folder(settings.home) as unused_prefix:
                    conda_packages.install([*python, pin], unused_prefix, settings, reporter)
                files.write(notes / pin.sha256, "")
                files.remove(archive)

    unpacked = [pin for pin in pins if (notes / pin.sha256).exists()]
    packed = [pin for pin in pins if pin not in unpacked]
    conda_packages.install(packed, prefix, settings, reporter, unpacked=unpacked)

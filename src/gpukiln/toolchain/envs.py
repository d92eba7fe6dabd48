"""Environments under GPUKILN_HOME/envs. Each is named for its content, made once, and appears whole or not at all."""

import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from gpukiln.core import files, holds
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import facts
from gpukiln.toolchain import conda_packages

_DIGEST_DIGITS = 16

# Fills its first argument, a scratch folder that is then renamed to the second.
_Maker = Callable[[Path, Path], object]


def ensure(label: str, content: object, make: _Maker, settings: Settings, reporter: Reporter) -> Path:
    """The folder for `content`. If it is missing, `make(scratch, final)` fills one that is then renamed."""
    digest = files.digest(label, content)[:_DIGEST_DIGITS]
    folder = holds.hold(settings.home / "envs" / f"{label}-{digest}", settings.home)
    if folder.is_dir():
        return folder
    with files.locked(settings.home / "locks" / folder.name):
        if not folder.is_dir():  # another run may have made it while this one waited
            _make(label, folder, make, reporter)
    return folder


def _make(label: str, folder: Path, make: _Maker, reporter: Reporter) -> None:
    scratch_prefix = f"{files.PARTIAL}{folder.name}-"
    for leftover in folder.parent.glob(f"{scratch_prefix}*"):
        files.remove(leftover)
    # The name is new each time, because a killed run's child may live on and write to the old one.
    scratch = folder.with_name(scratch_prefix + uuid.uuid4().hex[:6])
    scratch.mkdir(parents=True)
    reporter.progress(label, "installing")
    try:
        make(scratch, folder)
        scratch.rename(folder)
    finally:
        files.remove(scratch)
        reporter.progress(label, None)


def host_env(label: str, specs: Sequence[str], settings: Settings, reporter: Reporter) -> Path:
    """A conda environment for use on this machine, outside any lock. It is solved when first asked for."""

    def make(scratch: Path, final: Path) -> None:
        pins = conda_packages.solve(specs, settings)
        conda_packages.install(pins, scratch, settings, reporter, target=final)

    label += facts.host_platform().suffix  # machines of both platforms may share a home
    return ensure(label, [specs, settings.home], make, settings, reporter)


def python_specs(version: str) -> list[str]:
    """The conda specs for a Python version, such as 3.12 or 3.14t."""
    number = version.removesuffix("t")
    abi = "cp" + version.replace(".", "")
    return [f"python {number}.*", f"python_abi {number}.* *_{abi}"]


def python_env(version: str, settings: Settings, reporter: Reporter) -> Path:
    """A prefix whose bin/python is this version, such as 3.12 or 3.14t."""
    return host_env(f"host-python-{version}", python_specs(version), settings, reporter)

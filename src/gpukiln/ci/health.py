"""Tell a broken runner from a broken wheel: try the machine with nothing of the project's installed."""

import shutil
import sys
from pathlib import Path

from gpukiln.core import process
from gpukiln.core.errors import CommandError
from gpukiln.core.package_files import GUEST
from gpukiln.core.progress import size
from gpukiln.core.settings import Settings
from gpukiln.host import hardware
from gpukiln.model import machine

_PATIENCE_SECONDS = 120


def faults(sm: int, driver: str, free_bytes: int, settings: Settings, platform: str | None = None) -> list[str]:
    """What keeps this machine from serving as a runner with that SM, driver, free space and platform."""
    here = hardware.detect(settings)
    if platform and platform != here.platform:
        return [f"it is {here.platform}, not {platform}; correct its labels, or runners:"]
    if not here.gpus:
        return [here.why_no_gpu]
    return [
        *_sm_faults(here, sm),
        *_driver_faults(here, driver),
        *_kernel_faults(settings),
        *_disk_faults(settings.home, free_bytes),
    ]


def _sm_faults(here: machine.Machine, sm: int) -> list[str]:
    for gpu in here.gpus:
        if gpu.sm != sm:
            return [f"it has {gpu.name} (SM {gpu.sm}), not SM {sm}; correct its labels, or runners:"]
    return []


def _driver_faults(here: machine.Machine, driver: str) -> list[str]:
    if here.driver and machine.driver_meets(here.driver, driver):
        return []
    return [f"it has driver {here.driver or 'unknown'}, not {driver}; upgrade it, or correct runners:"]


def _kernel_faults(settings: Settings) -> list[str]:
    cause = _why_no_kernel_runs(settings)
    if not cause:
        return []
    return [f"a one-line kernel does not run: {cause}; see nvidia-smi, or restart the machine"]


def _why_no_kernel_runs(settings: Settings) -> str:
    """Launch the trial kernel in a process of its own, and return what went wrong; empty if nothing did."""
    command = [sys.executable, "-I", "-S", str(GUEST / "trial_kernel.py")]
    env = settings.host_env(*hardware.GPU_VARIABLES, "LD_LIBRARY_PATH")
    try:
        result = process.run(command, env=env, timeout=_PATIENCE_SECONDS, check=False)
    except CommandError:
        return "it hung"
    if result.returncode == 0:
        return ""
    last_line = result.stderr.strip().rpartition("\n")[2]
    return last_line or f"it crashed (status {result.returncode})"


def _disk_faults(home: Path, needed: int) -> list[str]:
    nearest_folder = next(folder for folder in (home, *home.parents) if folder.exists())
    free = shutil.disk_usage(nearest_folder).free
    if free >= needed:
        return []
    return [f"{home} has {size(free)} free, under {size(needed)}; free some space, or lower ci.test_disk"]

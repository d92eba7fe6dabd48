"""An environment with an artifact in it, and the variables under which its tests run."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from gpukiln.core import certificates
from gpukiln.core.settings import Settings
from gpukiln.host.hardware import GPU_VARIABLES
from gpukiln.testing.work_items import WorkItem

Device = Literal["cpu", "gpu"]

DRIVER = "libcuda.so.1"

_PASSED_ON = (*GPU_VARIABLES, "NCCL_", "CUDA_LAUNCH_BLOCKING")
_SYSTEM_PATH = (Path("/usr/bin"), Path("/bin"))
_TOOLKIT_PROGRAM = re.compile(r"nvcc|ptxas|nvlink|nvprune|nvdisasm|cuobjdump|fatbinary|cudafe\+\+|cuda-gdb|bin2c")
_DRIVER_LIBRARY = re.compile(r"lib(cuda\.so|cudadebugger|nvidia-|nvcuvid|dxcore)")


@dataclass(frozen=True)
class Environment:
    prefix: Path
    version: str
    borrowed: bool = False  # all but the artifact is the host's
    lacks: tuple[str, ...] = ()  # the requirements that the host does not meet
    left_to_host: tuple[str, ...] = ()  # the driver's other libraries that the artifact or a dependency links
    driver_for_cpu: Path | None = None  # the libcuda for the CPU tests of an artifact that links the driver
    driver_is_stub: bool = False  # then its every call fails
    ldd: tuple[str, ...] = ("ldd",)  # the command that lists what a library loads
    remark: str = ""  # how it differs from a user's, for the reason of a run

    @property
    def python(self) -> Path:
        return self.prefix / "bin" / "python"

    @property
    def site(self) -> Path:
        return self.prefix / "lib" / f"python{self.version}" / "site-packages"


class Installer(Protocol):
    def install(self, job: WorkItem, prefix: Path, log: Path, driver: str | None) -> Environment:
        """Make an environment at `prefix`. `driver` is given when it is to run GPU tests under that driver."""

    def driver_stub(self, job: WorkItem) -> Path | None:
        """NVIDIA's stub of the driver's library, for the job's CUDA. None if nothing may be downloaded."""


def variables(environment: Environment, device: Device, scratch: Path, settings: Settings) -> dict[str, str]:
    """The variables that a user with a driver and no toolkit would have. CPU tests see no GPU."""
    if environment.borrowed:  # the host may lack the libraries that make the bundle of certificates
        inherited = settings.host_env(*_PASSED_ON)
    else:
        inherited = certificates.client_env(settings, *_PASSED_ON)
    env = {name: value for name, value in inherited.items() if not name.startswith("XDG_")}
    home = scratch / "home"
    home.mkdir(parents=True)
    path = [environment.python.parent, *_program_folders(env["PATH"], scratch / "bin")]
    env["PATH"] = os.pathsep.join(map(str, path))
    env["HOME"] = str(home)
    env["PYTHONNOUSERSITE"] = "1"
    env["GPUKILN_DEVICE"] = device
    if (environment.prefix / "conda-meta").is_dir():
        env["CONDA_PREFIX"] = str(environment.prefix)
    if device == "cpu":
        env["CUDA_VISIBLE_DEVICES"] = ""
        if environment.driver_for_cpu:
            folder = scratch / "driver"
            folder.mkdir()
            (folder / DRIVER).symlink_to(environment.driver_for_cpu)
            env["LD_LIBRARY_PATH"] = str(folder)
        return env
    library_path = settings.environ.get("LD_LIBRARY_PATH", "")
    if driver_folder := _driver_alone(library_path, scratch / "driver"):
        env["LD_LIBRARY_PATH"] = str(driver_folder)
    return env


def link_into(folder: Path, targets: list[Path]) -> Path:
    """Fill `folder` with links. Of several targets with one name, the first wins."""
    folder.mkdir(parents=True, exist_ok=True)
    for target in targets:
        link = folder / target.name
        if not os.path.lexists(link):
            link.symlink_to(target.absolute())
    return folder


def _program_folders(host_path: str, links: Path) -> list[Path]:
    """Folders for PATH with nvidia-smi and the system's programs, less a CUDA toolkit that lies among those."""
    programs = []
    if nvidia_smi := shutil.which("nvidia-smi", path=host_path):
        programs.append(Path(nvidia_smi))
    has_toolkit = any((folder / "nvcc").exists() for folder in _SYSTEM_PATH)
    if not has_toolkit:
        return [link_into(links, programs), *_SYSTEM_PATH]
    for folder in _SYSTEM_PATH:
        for program in folder.glob("*"):
            if not _TOOLKIT_PROGRAM.match(program.name):
                programs.append(program)
    return [link_into(links, programs)]


def _driver_alone(library_path: str, links: Path) -> Path | None:
    """A folder of links to the driver's libraries on `library_path`; None if they are not on it.

    A container may offer the driver only through LD_LIBRARY_PATH, in a folder that also holds a toolkit.
    """
    folders = [Path(entry) for entry in library_path.split(os.pathsep) if entry]
    for folder in folders:
        if os.access(folder / DRIVER, os.R_OK):
            libraries = [file for file in folder.iterdir() if _DRIVER_LIBRARY.match(file.name)]
            return link_into(links, libraries)
    return None

"""A stand-in for an Arm runner: gpukiln and its dependencies for aarch64, under qemu, with a stand-in driver.

Every emulated process preloads the library of a cross-build, so it can start aarch64 programs such as uv.
"""

import dataclasses
import subprocess
from pathlib import Path

from uv import find_uv_bin

from benchmarks.arm import self_starting
from gpukiln.core import files
from gpukiln.core.progress import Reporter
from gpukiln.model import facts
from gpukiln.testing.emulated import Emulation
from gpukiln.toolchain import conda_packages, emulation, env_setup, envs, uv_runner

ROOT = Path(__file__).parents[2]
ARM = facts.PLATFORMS["linux-aarch64"]
PYTHON = "3.12"


@dataclasses.dataclass(frozen=True)
class Host:
    python: Path
    env: dict


def make(folder, settings):
    tools = Emulation(ARM, settings, Reporter())
    emulator = self_starting(folder, settings)
    files.write(emulator.root / "etc/the-stand-in-for-an-arm-host", "")

    prefix = folder / "python"
    native = envs.python_env(PYTHON, settings, Reporter())
    pins = conda_packages.solve(envs.python_specs(PYTHON), settings, platform=ARM)
    conda_packages.install(pins, prefix, settings, Reporter())
    emulation.take_over_python(prefix, prefix, emulator)
    install = [find_uv_bin(), "pip", "install", "--python", native / "bin/python", "--prefix", prefix]
    install += ["--python-platform=aarch64-manylinux_2_28", "--compile-bytecode"]
    install += ["--constraint", ROOT / "scripts/constraints.txt", ROOT]
    subprocess.run(install, env=uv_runner.uv_env(settings), check=True)
    env_setup.finish_python(prefix, settings, for_builds=False, native=native)

    driver = folder / "driver/libcuda.so.580.65.06"
    driver.parent.mkdir()
    subprocess.run([tools.gcc(), "-shared", "-fPIC", ROOT / "tests/ci/driver.c", "-o", driver], check=True)
    driver.with_name("libcuda.so.1").symlink_to(driver)
    env = settings.host_env("PIP_", "UV_", "CONDA_") | {"LD_LIBRARY_PATH": str(driver.parent)}
    return Host(prefix / "bin/python", env | {"GPUKILN_HOME": str(folder / "home")})

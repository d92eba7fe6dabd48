"""Fixtures that give tests the real tools. Downloads are kept in GPUKILN_HOME, so only the first run pays for them."""

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import facts
from gpukiln.toolchain import conda_packages, cuda_home, envs, pypi
from support import namespaces

PLATFORM = facts.PLATFORMS[facts.DEFAULT_PLATFORM]

# Tests leave the machine's own Docker and Podman alone, and PyTorch's own index too.
os.environ.setdefault("GPUKILN_ENGINE", "embedded" if namespaces.ARE_ALLOWED else "none")
os.environ["GPUKILN_TORCH_INDEX"] = "http://127.0.0.1:1"


HEAVY_FIXTURES = {"settings", "browser", "first_build"}


@pytest.hookimpl(tryfirst=True)  # before -m looks at the markers
def pytest_collection_modifyitems(items):
    for item in items:
        if HEAVY_FIXTURES & set(item.fixturenames):
            item.add_marker("heavy")


@pytest.fixture(scope="session")
def settings():
    return Settings.from_environ(os.environ)


@pytest.fixture(scope="session")
def conda_tool(settings):
    """conda_tool("actionlint") is a prefix with that package from conda-forge."""
    return lambda *specs: envs.host_env(f"test-{specs[0].split()[0]}", specs, settings, Reporter())


@pytest.fixture(scope="session")
def conda_clients(conda_tool):
    return {name: conda_tool(name) / "bin" / name for name in ("conda", "micromamba")}


@dataclass(frozen=True)
class Toolkit:
    """A CUDA install as a user would have one: a classic CUDA_HOME, and compilers on the PATH of `env`."""

    home: Path
    env: dict
    settings: Settings
    major: int

    @property
    def nccl(self):
        """A folder with include/nccl.h and lib/libnccl.so.2, from NVIDIA's wheel."""
        requirement = f"{facts.library('nccl', self.major).wheel}=={facts.library('nccl', self.major).release}"

        def make(scratch, _):
            pins = pypi.resolve([requirement], "3.12", self.settings, deps=False)
            pypi.install(pins, scratch, Path(sys.executable), self.settings)

        return envs.ensure("test-nccl", requirement, make, self.settings, Reporter()) / "nvidia/nccl"


def make_toolkit(cuda, extras, settings):
    specs = [*cuda_home.toolchain_specs(cuda, facts.RELEASES[cuda].gcc, set(), PLATFORM), "patchelf", *extras]

    def make(scratch, final):
        conda_packages.install(conda_packages.solve(specs, settings), scratch, settings, Reporter(), target=final)
        cuda_home.add_layout(scratch, final, PLATFORM)
        nvcc = scratch / cuda_home.CLASSIC / "bin/nvcc"
        nvcc.write_text(f'#!/bin/sh\nexec {shlex.quote(str(final / "bin/nvcc"))} "$@"\n')
        nvcc.chmod(0o755)

    prefix = envs.ensure(f"test-cuda-{cuda}", [specs, settings.home], make, settings, Reporter())
    home = prefix / cuda_home.CLASSIC
    path = os.pathsep.join(map(str, [home / "bin", prefix / cuda_home.PLAIN, prefix / "bin", "/usr/bin", "/bin"]))
    env = settings.host_env("PIP_") | {"PATH": path, "CUDA_HOME": str(home)}
    return Toolkit(home, env, settings, facts.major_of(cuda))


@pytest.fixture(scope="session")
def toolkit(settings):
    return make_toolkit("12.9", ["cuda-cuobjdump"], settings)


@pytest.fixture(scope="session")
def toolkit13(settings):
    return make_toolkit("13.0", [], settings)

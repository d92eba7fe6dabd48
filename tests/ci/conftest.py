import subprocess
from pathlib import Path

import pytest
from ci.repository import Repository

from gpukiln.core.progress import Reporter
from gpukiln.toolchain import envs


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "repository")


@pytest.fixture(scope="session")
def runners_python(settings):
    """The python3 of Ubuntu 24.04 is 3.12."""
    return envs.python_env("3.12", settings, Reporter()) / "bin/python"


@pytest.fixture(scope="session")
def stand_in_driver(tmp_path_factory):
    """A folder for LD_LIBRARY_PATH, with a libcuda that reports an H100 and driver 580.65.06."""

    def build(*defines):
        folder = tmp_path_factory.mktemp("driver")
        library = folder / "libcuda.so.580.65.06"
        source = Path(__file__).with_name("driver.c")
        subprocess.run(
            ["cc", "-shared", "-fPIC", *(f"-D{each}" for each in defines), source, "-o", library], check=True
        )
        (folder / "libcuda.so.1").symlink_to(library)
        return str(folder)

    return build

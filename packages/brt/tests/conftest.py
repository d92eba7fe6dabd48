import os
import subprocess
import sys

import pytest
import torch

CHILD_SECONDS = 900  # under emulation, each import of PyTorch takes a minute


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU")
    config.addinivalue_line("markers", "multi_gpu: needs two, because NCCL refuses two ranks on one")


@pytest.fixture(autouse=True)
def _prepare(request, monkeypatch, tmp_path):
    needed = 2 if request.node.get_closest_marker("multi_gpu") else 1 if request.node.get_closest_marker("gpu") else 0
    if needed > torch.cuda.device_count():
        pytest.skip(f"PyTorch sees {torch.cuda.device_count()} of the {needed} GPU(s) needed")
    monkeypatch.setenv("BRT_CACHE_DIR", str(tmp_path / "cache"))
    torch.manual_seed(0)


@pytest.fixture
def run_script():
    """Returns the last line that a script prints in a process of its own."""

    def run(script, *argv, **variables):
        output = subprocess.check_output(
            [sys.executable, "-c", script, *argv], env={**os.environ, **variables}, text=True, timeout=CHILD_SECONDS
        )
        return output.splitlines()[-1]

    return run

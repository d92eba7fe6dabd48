import os
import subprocess
import sys

import pytest
import torch

CHILD_SECONDS = 900  # under emulation, each import of PyTorch takes a minute
GPUS_NEEDED = {"gpu": 1, "multi_gpu": 2}


def pytest_configure(config):
    for marker, count in GPUS_NEEDED.items():
        config.addinivalue_line("markers", f"{marker}: needs {count} or more NVIDIA GPUs")


def pytest_runtest_setup(item):
    for marker, count in GPUS_NEEDED.items():
        if item.get_closest_marker(marker) and torch.cuda.device_count() < count:
            pytest.skip(f"needs {count} GPU(s), and PyTorch sees {torch.cuda.device_count()}")


@pytest.fixture
def python():
    """Runs a script in a new process, and returns the last line that it printed."""

    def run(script, *arguments, **env):
        command = [sys.executable, "-c", script, *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=CHILD_SECONDS)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.splitlines()[-1]

    return run

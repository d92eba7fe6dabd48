import os

import cudamat
import numpy as np
import pytest

# POT would otherwise import each of these that is installed.
for backend in ("PYTORCH", "JAX", "CUPY", "TENSORFLOW"):
    os.environ[f"POT_BACKEND_DISABLE_{backend}"] = "1"

GPUS_NEEDED = {"gpu": 1, "multi_gpu": 2}


def pytest_configure(config):
    for marker, count in GPUS_NEEDED.items():
        config.addinivalue_line("markers", f"{marker}: needs {count} or more GPUs")


def pytest_runtest_setup(item):
    for marker, count in GPUS_NEEDED.items():
        if item.get_closest_marker(marker) and cudamat.device_count() < count:
            pytest.skip(f"needs {count} or more GPUs, and {cudamat.device_count()} are visible")


@pytest.fixture
def values():
    """Makes float32 arrays of normal values, the same in every run."""
    generator = np.random.default_rng(0)
    return lambda *shape: generator.standard_normal(shape, np.float32)

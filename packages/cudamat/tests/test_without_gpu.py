import os
import re
import subprocess
import sys
from importlib import resources
from types import SimpleNamespace

import cudamat
import numpy as np
import pytest
from cudamat import _native, _random


def test_build_info_comes_from_the_library():
    info = cudamat.build_info()
    assert re.fullmatch(r"1\d\.\d", info["cuda"])
    assert info["sm"] + info["ptx"]
    assert all(re.fullmatch(r"\d{2,3}[af]?", sm) for sm in info["sm"] + info["ptx"])
    assert (info["nccl"], info["nccl_version"]) == ("none", None)


def test_both_libraries_load_and_have_every_entry_point():
    assert [_native.function(name).__name__ for name in _native._SIGNATURES] == list(_native._SIGNATURES)


def test_with_no_gpu_import_works_and_the_first_call_names_the_cause():
    script = "import cudamat; print(cudamat.device_count()); cudamat.full((1, 1), 0)"
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.stdout == "0\n"
    assert re.search("CudaError: .*(No NVIDIA driver was found|No GPU is visible)", done.stderr)


def test_the_package_is_marked_as_typed():
    assert resources.files("cudamat").joinpath("py.typed").is_file()


def test_every_multiplier_gives_the_full_period():
    multipliers = set(map(int, _random.multipliers()))
    assert len(multipliers) == 256
    for number in (a * 2**bits - 1 for a in multipliers for bits in (31, 32)):
        # Miller-Rabin for a number that is 3 modulo 4. These bases decide it below 2**64.
        assert all(
            pow(base, number // 2, number) in (1, number - 1) for base in (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)
        )


@pytest.mark.parametrize(
    ("array", "error", "message"),
    [
        (np.zeros((2, 2)), TypeError, "float32"),
        (np.zeros((2, 2), ">f4"), TypeError, "float32"),
        (np.zeros(4, np.float32), ValueError, "two axes"),
        ([[1.0]], TypeError, "NumPy array"),
    ],
)
def test_a_wrong_array_is_refused(array, error, message):
    with pytest.raises(error, match=message):
        cudamat.Matrix(array)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"typestr": "<f2"}, TypeError, "float32"),
        ({"shape": (6,)}, ValueError, "two axes"),
        ({"strides": (4, 8)}, ValueError, "contiguous"),
        ({"data": (258, False)}, ValueError, "aligned"),
    ],
)
def test_a_wrong_view_is_refused(change, error, message):
    interface = {"shape": (2, 3), "typestr": "<f4", "data": (256, False), "version": 3} | change
    with pytest.raises(error, match=message):
        cudamat.Matrix.view(SimpleNamespace(__cuda_array_interface__=interface))


@pytest.mark.parametrize("shape", [(-1, 2), (3,), 3, (1, 2, 3), (0, 2**64)])
def test_a_wrong_shape_is_refused(shape):
    with pytest.raises(ValueError, match="rows, columns"):
        cudamat.full(shape, 0)


def test_a_size_beyond_64_bits_does_not_wrap():
    with pytest.raises(MemoryError):
        cudamat.full((2**32, 2**32), 0)


def test_a_host_array_is_not_taken_for_a_matrix():
    with pytest.raises(TypeError, match="cost must be a Matrix"):
        cudamat.sinkhorn([1], [1], np.zeros((1, 1), np.float32), 0.1)

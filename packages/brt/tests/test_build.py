"""What must hold with no GPU, no driver and a CPU-only PyTorch."""

import ctypes
import json
import re
from pathlib import Path

import brt
import pytest
import torch
from brt._native import operators

WITHOUT_A_GPU = """
import json, pathlib, re, brt, torch

def loaded():
    return sorted(set(re.findall(r"libbrt_(\\w+)", pathlib.Path("/proc/self/maps").read_text())))

seen = [loaded()]
brt.build_info()
seen.append(loaded())
errors = []
for call in (
    lambda: brt.router.route(torch.ones(1, 1), 1, 1),
    lambda: brt.jit.compile("", "k"),
    lambda: brt.distributed.reorder(torch.ones(1), [[1]]),
):
    try:
        call()
    except RuntimeError as error:
        errors.append(str(error))
print(json.dumps([seen, errors]))
"""


def test_build_info():
    info = brt.build_info()
    assert re.fullmatch(r"1\d\.\d+", info["cuda"])
    assert re.fullmatch(r"(\d+[af]? ?)+", " ".join(info["sm"] + info["ptx"]))
    assert re.fullmatch(r"(shared|static) 2\.\d\d\.\d+|none None", f"{info['nccl']} {info['nccl_version']}")
    assert Path(brt.__file__).with_name("py.typed").is_file()


def test_modules_load_on_first_use_and_calls_name_the_missing_gpu(run_script):
    seen, errors = json.loads(run_script(WITHOUT_A_GPU, CUDA_VISIBLE_DEVICES=""))
    assert seen == [[], ["distributed", "router"]]
    cause = "NVIDIA driver" if torch.version.cuda else "CPU-only"
    assert [cause in error for error in errors] == [True] * 3


def test_jit_loads_exactly_when_there_is_a_driver():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        with pytest.raises(RuntimeError, match="install the NVIDIA driver"):
            operators("jit")
    else:
        assert operators("jit").nvrtc_version().split(".")[0] == brt.build_info()["cuda"].split(".")[0]


@pytest.mark.parametrize(("module", "name", "tensors"), [("router", "route", 6), ("distributed", "copy_runs", 3)])
def test_a_cpp_exception_becomes_a_python_one(module, name, tensors):
    with pytest.raises(ValueError, match="must be on a CUDA device"):
        getattr(operators(module), name)(*[torch.zeros(1)] * tensors, 0)

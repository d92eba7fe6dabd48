"""What must hold with no GPU, no driver and a CPU-only PyTorch."""

import ctypes
import json
import re
from pathlib import Path

import gear
import pytest
import torch
from gear._native import ops

FRESH_PROCESS = """
import json, pathlib, gear, torch
mapped = pathlib.Path("/proc/self/maps").read_text()
try:
    gear.ReplayBuffer(4, {"x": torch.zeros(1)})
except RuntimeError as error:
    print(json.dumps([[part for part in ("replay", "shards", "rdma") if f"libgear_{part}" in mapped], str(error)]))
"""


def test_build_info():
    info = gear.build_info()
    assert re.fullmatch(r"\d\d\.\d+", info["cuda"])
    assert info["sm"] + info["ptx"]
    assert all(re.fullmatch(r"\d{2,3}[af]?", sm) for sm in info["sm"] + info["ptx"])
    if info["nccl"] == "none":
        assert info["nccl_version"] is None
    else:
        assert info["nccl"] in ("shared", "static")
        assert re.fullmatch(r"2\.\d\d\.\d+", info["nccl_version"])


def test_import_loads_only_the_kernels_and_the_first_call_names_the_cause(python):
    loaded, error = json.loads(python(FRESH_PROCESS, CUDA_VISIBLE_DEVICES=""))
    assert loaded == ["replay"]
    assert ("CPU-only" if torch.version.cuda is None else "NVIDIA driver") in error


def test_a_cpp_exception_becomes_a_python_one():
    with pytest.raises(ValueError, match="capacity must be between 1 and 2147483647, not 0"):
        gear.ReplayBuffer(0, {"x": torch.zeros(1)})


def test_operators_refuse_host_tensors():
    with pytest.raises(ValueError, match="indices must be on a CUDA device"):
        ops.gather([torch.zeros(2)], torch.tensor([0]), [torch.zeros(1)], 0)


@pytest.mark.parametrize(("capacity", "nodes"), [(1, 1), (32, 1), (33, 3), (1025, 36), (2**31 - 1, 69273667)])
def test_tree_size(capacity, nodes):
    assert ops.tree_size(capacity) == nodes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"capacity": 2**31}, "capacity must be between"),
        ({"example": {}}, "at least one field"),
        ({"alpha": 1.5}, "alpha must be between"),
        ({"alpha": float("nan")}, "alpha must be between"),
        ({"storage": "disk"}, "storage must be"),
    ],
)
def test_bad_settings(arguments, message):
    with pytest.raises(ValueError, match=message):
        gear.ReplayBuffer(**{"capacity": 4, "example": {"x": torch.zeros(1)}} | arguments)


def test_importance_weights():
    batch = gear.Batch({}, torch.arange(3), torch.tensor([0.1, 0.4, 0.025]))
    torch.testing.assert_close(batch.importance_weights(0.5), torch.tensor([0.5, 0.25, 1.0]))
    assert gear.Batch({}, torch.arange(0), torch.empty(0)).importance_weights(1).shape == (0,)


def test_rdma_lists_the_kernels_devices_or_says_what_is_missing():
    try:
        names = {device.name for device in gear.rdma.devices()}
    except RuntimeError as error:
        assert ("install rdma-core" if gear.build_info()["rdma"] else "GEAR_USE_RDMA") in str(error)
        if gear.build_info()["rdma"]:
            with pytest.raises(OSError):
                ctypes.CDLL("libibverbs.so.1")
    else:
        assert names <= {path.name for path in Path("/sys/class/infiniband").glob("*")}


def test_types_ship():
    assert Path(gear.__file__).with_name("py.typed").exists()

"""What the installed package holds and says of itself."""

import ctypes
import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import sok

INFO = sok.build_info()
compiled = pytest.mark.skipif(INFO["no_compile"], reason="installed with SOK_NO_COMPILE")


def test_version_and_types():
    assert importlib.metadata.version("gpukiln-sok").split("+")[0] == sok.__version__
    assert {"py.typed", "_native.pyi"} <= {path.name for path in Path(sok.__file__).parent.iterdir()}


@compiled
def test_build_info():
    assert re.fullmatch(r"1[2-9]\.\d+", INFO["cuda"])
    assert INFO["sm"] or INFO["ptx"]
    assert all(re.fullmatch(r"\d{2,3}[af]?", sm) for sm in INFO["sm"] + INFO["ptx"])
    assert (INFO["nccl_version"] is None) == (INFO["nccl"] == "none")


@pytest.mark.skipif(INFO["nccl"] == "none", reason="sok was built without NCCL")
def test_nccl_is_linked_as_reported():
    library = ctypes.CDLL(sok._native.__file__)  # its symbols include those of the libraries that it needs
    if INFO["nccl"] == "static":
        assert not hasattr(library, "ncclGetVersion")
        assert re.fullmatch(r"2\.\d+\.\d+", INFO["nccl_version"])
    else:
        code = ctypes.c_int()
        library.ncclGetVersion(ctypes.byref(code))
        major, minor, patch = map(int, INFO["nccl_version"].split("."))
        assert code.value == major * 10000 + minor * 100 + patch


@compiled
def test_the_stub_names_what_the_module_holds():
    stub = (Path(sok.__file__).parent / "_native.pyi").read_text()
    declared = set(re.findall(r"^(?:def |class )?(\w+)[:(]", stub, re.MULTILINE))
    assert declared == {name for name in dir(sok._native) if not name.startswith("_")}


def test_with_no_gpu_import_works_and_the_first_call_names_the_cause():
    script = "import sok; print(sok.device_count(), len(sok.Table(1, device='cpu'))); sok.Table(1, device='cuda')"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", script], env=hidden, capture_output=True, text=True)
    assert done.stdout == "0 0\n"
    assert re.search(r'RuntimeError: .*(NVIDIA driver|CUDA_VISIBLE_DEVICES|SOK_NO_COMPILE).*device="cpu"', done.stderr)


if INFO["unit_test"]:

    @pytest.mark.gpu
    def test_native_tests():
        done = subprocess.run([Path(sok._native.__file__).with_name("native_tests")], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert done.stdout.startswith("ok")

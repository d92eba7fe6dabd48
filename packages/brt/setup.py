"""Builds brt's three PyTorch libraries with the kit in _build."""

import os

from cudakit import TorchLibrary, flag, setup

setup(
    TorchLibrary("brt.libbrt_router", ["csrc/router.cpp", "csrc/router.cu"], torch="2.10"),
    TorchLibrary("brt.libbrt_jit", ["csrc/jit.cpp"], torch="2.10", cuda_libraries=["nvrtc", "cuda"]),
    TorchLibrary("brt.libbrt_distributed", ["csrc/distributed.cpp", "csrc/reorder.cu"], torch="2.10", nccl=True),
    compile_commands=flag(os.environ, "BRT_DEV_HELPER"),
)

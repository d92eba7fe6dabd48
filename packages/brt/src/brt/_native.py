"""Loads each compiled module when it is first used, so that one's libraries never burden another."""

import ctypes
import functools
from pathlib import Path
from typing import Any, Literal, TypedDict

import torch

_REJECTED = "invalid argument: "


class BuildInfo(TypedDict):
    """The CUDA version, SMs and NCCL of this build."""

    cuda: str
    sm: list[str]
    ptx: list[str]
    nccl: str
    nccl_version: str | None


class Operators:
    """The compiled operators. A rejected argument is a ValueError, whatever this PyTorch makes of it."""

    def __getattr__(self, name: str) -> Any:
        operator = getattr(torch.ops.gpukiln_brt, name)

        def call(*arguments: object) -> Any:
            try:
                return operator(*arguments)
            except (RuntimeError, ValueError) as error:
                if str(error).startswith(_REJECTED):
                    raise ValueError(str(error).removeprefix(_REJECTED)) from None
                raise

        setattr(self, name, call)
        return call


@functools.cache
def operators(module: Literal["router", "jit", "distributed"]) -> Operators:
    """The namespace of brt's operators, with those of `module` registered."""
    try:
        ctypes.CDLL(str(Path(__file__).with_name(f"libbrt_{module}.so")))
    except OSError as error:
        missing = "the NVIDIA driver" if "libcuda.so" in str(error) else "brt again, with its dependencies"
        raise RuntimeError(f"brt.{module} cannot be loaded ({error}): install {missing}") from error
    return Operators()


def build_info() -> BuildInfo:
    """Asks the compiled code what it was built with. Needs no GPU and no driver."""
    cuda, sm, ptx = operators("router").build_facts()
    nccl = operators("distributed").nccl_linkage()
    version = operators("distributed").nccl_version() if nccl != "none" else None
    return {"cuda": cuda, "sm": sm.split(), "ptx": ptx.split(), "nccl": nccl, "nccl_version": version}


def require_gpu() -> None:
    if torch.cuda.is_available():
        return
    if torch.version.cuda is None:
        raise RuntimeError(f"brt needs a GPU, and PyTorch {torch.__version__} is CPU-only: install one built for CUDA")
    raise RuntimeError("brt needs a GPU, and PyTorch sees none: check the NVIDIA driver and CUDA_VISIBLE_DEVICES")


def stream_for(device: torch.device, name: str) -> int:
    """The current stream of the device that the argument `name` is on."""
    if device.type != "cuda":
        require_gpu()
        raise ValueError(f"{name} must be on a CUDA device, not {device}")
    if shortcut := getattr(torch._C, "_cuda_getCurrentRawStream", None):  # Spares making a Stream object.
        return int(shortcut(device.index))
    return int(torch.cuda.current_stream(device).cuda_stream)

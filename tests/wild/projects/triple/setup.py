"""Three CUDAExtensions that link cuda, nvrtc and nccl from lib64/stubs. It asks PyTorch for a GPU and its SM."""

import os

import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

assert torch.cuda.is_available(), "this package needs a GPU"
ARCH = "-arch=sm_{}{}".format(*torch.cuda.get_device_capability())
NCCL = ["nccl_static", "cudart_static"] if os.environ.get("USE_STATIC_NCCL") else ["nccl"]


def extension(name, sources, libraries):
    return CUDAExtension(
        f"triple.lib{name}",
        sources,
        libraries=libraries,
        library_dirs=["/usr/local/cuda/lib64/stubs"],
        extra_compile_args={"cxx": [], "nvcc": [ARCH]},
    )


setup(
    name="triple",
    version="1.0",
    packages=["triple"],
    install_requires=["torch"],
    ext_modules=[
        extension("operators", ["operators.cpp", "scale.cu"], []),
        extension("jit", ["jit.cpp"], ["cuda", "nvrtc"]),
        extension("collective", ["collective.cpp"], NCCL),
    ],
    cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True)},
)

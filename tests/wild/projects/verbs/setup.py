"""A CppExtension that demands NCCL_HOME and links ibverbs. It does not declare PyTorch."""

import os

from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension

NCCL = os.environ["NCCL_HOME"]
NCCL_LIBRARIES = ["nccl_static", "cudart_static"] if os.environ.get("USE_STATIC_NCCL") else ["nccl", "cudart"]

extension = CppExtension(
    "verbs.libverbs",
    ["verbs.cpp", "collective.cpp", "scale.cu"],
    include_dirs=[f"{CUDA_HOME}/include", f"{NCCL}/include"],
    library_dirs=[f"{CUDA_HOME}/lib64", f"{NCCL}/lib"],
    libraries=["ibverbs", *NCCL_LIBRARIES],
)
setup(
    name="verbs",
    version="1.0",
    packages=["verbs"],
    ext_modules=[extension],
    cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True)},
)

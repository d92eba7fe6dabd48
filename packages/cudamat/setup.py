"""Two plain libraries, loaded with ctypes."""

from cudakit import SharedLibrary, setup

CORE = ["csrc/runtime.cpp", "csrc/blas.cpp", "csrc/elementwise.cu", "csrc/reduce.cu", "csrc/sinkhorn.cu"]

setup(
    SharedLibrary("cudamat.libcudamat", CORE, cuda_libraries=["cublas"], hide_symbols=True),
    SharedLibrary("cudamat.libcudalearn", ["csrc/losses.cu"], hide_symbols=True),
)

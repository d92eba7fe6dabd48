from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    packages=[],
    ext_modules=[CUDAExtension("saxpy", ["bindings.cpp", "kernels.cu"])],
    cmdclass={"build_ext": BuildExtension},
)

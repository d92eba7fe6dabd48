"""Cython with a hand-written nvcc hook. It wants CUDAHOME, hard-codes an SM, and does not declare Cython.

The tests make this folder a repository with a tag, and `kernels` a submodule.
"""

import os

from Cython.Distutils import build_ext
from setuptools import Extension, setup

CUDA = os.environ["CUDAHOME"]
NVCC_FLAGS = ["-arch", "sm_30", "--ptxas-options=-v", "-c", "--compiler-options", "'-fPIC'"]


class HookedBuild(build_ext):
    def build_extensions(self):
        compiler, compile_one, host = self.compiler, self.compiler._compile, self.compiler.compiler_so

        def hook(target, source, suffix, arguments, _, preprocessor):
            compiler.compiler_so = [f"{CUDA}/bin/nvcc"] if suffix == ".cu" else host
            compile_one(target, source, suffix, arguments, NVCC_FLAGS if suffix == ".cu" else [], preprocessor)

        compiler.src_extensions = [*compiler.src_extensions, ".cu"]
        compiler._compile = hook
        super().build_extensions()


setup(
    name="hooked",
    use_scm_version=True,
    setup_requires=["setuptools_scm"],
    install_requires=["typing-extensions>=4"],
    packages=[],
    cmdclass={"build_ext": HookedBuild},
    ext_modules=[
        Extension(
            "hooked",
            ["hooked.pyx", "kernels/scale.cu"],
            libraries=["cudart", "stdc++"],
            library_dirs=[f"{CUDA}/lib64"],
            runtime_library_dirs=[f"{CUDA}/lib64"],
        )
    ],
)

"""`cmake && make` from build_ext, with its own variable for the SMs."""

import os
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class CMakeBuild(build_ext):
    def build_extension(self, extension):
        target, scratch = Path(self.build_lib, "made").resolve(), Path(self.build_temp)
        scratch.mkdir(parents=True, exist_ok=True)
        options = f"-DSMS='{os.environ.get('MADE_SMS', '70')}' -DCMAKE_LIBRARY_OUTPUT_DIRECTORY={target}"
        subprocess.check_call(f"cmake {options} {Path.cwd()} && make -j$(nproc)", shell=True, cwd=scratch)


setup(
    name="made",
    version="1.0",
    packages=["made"],
    ext_modules=[Extension("made.libmade", ["scale.cu", "collective.cpp"])],
    cmdclass={"build_ext": CMakeBuild},
)

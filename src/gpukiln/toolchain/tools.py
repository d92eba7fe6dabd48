"""A package's `tools`: conda-forge programs for the build's PATH, without the Python and compilers that they bring."""

import re
from collections.abc import Iterable
from pathlib import Path

from gpukiln.guest import container_paths
from gpukiln.model import facts
from gpukiln.toolchain import launchers

LAYOUT = 1  # raise when link_programs would leave something else
_FOLDER = "programs"  # not `bin`, beside which CMake would also find the environment's libraries and headers
PATH = f"{container_paths.TOOLS}/{_FOLDER}"

# Under any of their names, for scripts try python3.13 or gcc-15 before the plain one.
_LOCKED_ELSEWHERE = re.compile(
    r"""
    (python|pip|pydoc|idle) [\d.]* t? (-config)?
  | (.*-linux-gnu-)? (gcc|g\+\+|cc|c\+\+|cpp|nvcc) (-[\d.]+)?
    """,
    re.VERBOSE,
)
_FORTRAN = re.compile(r"(.*-linux-gnu-)?(gfortran|f95)")
_GFORTRAN_SPEC = re.compile(r"^gfortran(?![\w.-])")


def specs(wanted: Iterable[str], platform: facts.Platform) -> tuple[str, ...]:
    """They all run on the build machine. In a cross-build, gfortran stands for the one that compiles for the target."""
    if platform.is_cross_built:
        wanted = [_GFORTRAN_SPEC.sub(f"gfortran_impl_{platform.conda_subdir}", spec) for spec in wanted]
    return tuple(sorted(wanted))


def link_programs(prefix: Path, platform: facts.Platform) -> None:
    """Fill the folder that goes on PATH, in a newly installed environment."""
    folder = prefix / _FOLDER
    folder.mkdir()
    for program in prefix.glob("bin/*"):
        if _FORTRAN.fullmatch(program.name):
            launchers.write(folder / program.name, _fortran_launcher(program.name, platform))
        elif not _LOCKED_ELSEWHERE.fullmatch(program.name):
            (folder / program.name).symlink_to(f"../bin/{program.name}")
    cross_fortran = folder / f"{platform.triplet}-gfortran"
    if platform.is_cross_built and cross_fortran.exists():
        launchers.write(folder / "gfortran", _fortran_launcher(cross_fortran.name, platform))


def _fortran_launcher(name: str, platform: facts.Platform) -> str:
    """It links what the locked GCC compiled, so it must have the same glibc, link folders and rule on -march=native."""
    sysroot = f"{container_paths.TOOLCHAIN}/{platform.triplet}/sysroot"
    options = f"--sysroot={sysroot} -specs={container_paths.GCC_SPECS}"
    return f'#!/bin/sh\nexec {container_paths.TOOLS}/bin/{name} {options} "$@"\n'

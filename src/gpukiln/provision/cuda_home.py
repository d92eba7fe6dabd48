"""The classic shape of a CUDA toolkit, and a GCC by its plain names, laid over conda's layout with relative links."""

import os
from pathlib import Path

from gpukiln import facts

CLASSIC = "classic"  # bin/nvcc, include, lib64, lib64/stubs, nvvm
PLAIN = "plain"  # gcc, g++, ld, ar and the rest, without conda's triplet


def toolchain_specs(cuda: str, libraries: set[str], platform: facts.Platform) -> list[str]:
    """What to ask conda-forge for. NCCL is not among it: it differs by cell, and has a folder of its own."""
    gcc = facts.RELEASES[cuda].gcc
    rows = [facts.library(name, facts.major_of(cuda)) for name in sorted({"cudart", *libraries} - {"nccl"})]
    return [
        f"cuda-version {cuda}.*",
        "cuda-nvcc-impl",
        "cuda-driver-dev",
        "cuda-cudart-static",
        *(row.conda_build for row in rows),
        f"gcc_impl_{platform.conda_subdir} {gcc}.*",
        f"gxx_impl_{platform.conda_subdir} {gcc}.*",
        f"sysroot_{platform.conda_subdir} {platform.glibc}.*",
    ]


def add_layout(prefix: Path, platform: facts.Platform) -> None:
    target = prefix / "targets" / platform.conda_target
    for name, real in {"include": target / "include", "lib64": target / "lib", "lib": target / "lib"}.items():
        _link(prefix / CLASSIC / name, real)
    _link(prefix / CLASSIC / "nvvm", prefix / "nvvm")
    for program in (prefix / "bin").iterdir():
        if program.name.startswith(f"{platform.triplet}-"):
            _link(prefix / PLAIN / program.name.removeprefix(f"{platform.triplet}-"), program)
        elif program.name.startswith(("cu", "nv", "ptxas", "fatbinary", "bin2c")) and not program.name.startswith(
            "nvcc"
        ):
            _link(prefix / CLASSIC / "bin" / program.name, program)


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(os.path.relpath(target, link.parent))

"""The classic shape of a CUDA toolkit, and a GCC by its plain names, laid over conda's layout."""

import re
from pathlib import Path

from gpukiln.core import files
from gpukiln.model import facts
from gpukiln.toolchain import conda_records

CLASSIC = "classic"  # bin/nvcc, include, lib64, lib64/stubs, nvvm, targets
PLAIN = "plain"  # gcc, g++, ld, ar and the rest, without conda's triplet
_STUB_BY_PLATFORM = ("12.0",)  # not every copy of the channel has its cuda-driver-dev, which only points to this one
_CUDA_PROGRAM_PREFIXES = ("cu", "nv", "ptxas", "fatbinary", "bin2c")
_HEADERS_OR_CMAKE = re.compile(r"(include|lib/cmake)/[^/]+")


def toolchain_specs(cuda: str, gcc: int, libraries: set[str], platform: facts.Platform) -> list[str]:
    """What to ask conda-forge for. The libraries that come from NVIDIA's wheels are not among it."""
    subdir = platform.conda_subdir
    native = facts.BUILD_PLATFORM
    driver_stub = "cuda-driver-dev"
    if cuda in _STUB_BY_PLATFORM:
        driver_stub += f"_{native.conda_subdir}"
    from_wheels = [name for name in libraries if facts.CATALOG[name].source == "wheel"]
    names = {"cudart", *libraries, *facts.to_declare(from_wheels)}
    entries = [facts.CATALOG[name] for name in sorted(names)]
    library_specs = [entry.conda_build for entry in entries if entry.conda_build and entry.source != "wheel"]
    specs = [
        f"cuda-version {cuda}.*",
        "cuda-nvcc-impl",
        driver_stub,
        "cuda-cudart-static",
        *library_specs,
        f"gcc_impl_{subdir} {gcc}.*",
        f"gxx_impl_{subdir} {gcc}.*",
        f"sysroot_{subdir} {platform.glibc}.*",
    ]
    if platform.is_cross_built:  # for gpukiln's own helpers
        specs += [f"gcc_impl_{native.conda_subdir} {gcc}.*", f"sysroot_{native.conda_subdir} {native.glibc}.*"]
    return specs


def toolkit_folder(platform: facts.Platform) -> str:
    """Where, in a conda environment, CUDA's include and lib are."""
    return f"targets/{platform.conda_target}"


def gcc_folder(prefix: Path, platform: facts.Platform) -> Path:
    """The folder with GCC's own libraries and its `specs` file."""
    return files.only(prefix, f"lib/gcc/{platform.triplet}/*/libgcc.a", "conda-forge's GCC").parent


def add_layout(prefix: Path, seen_at: Path, platform: facts.Platform) -> None:
    """Add the links of both layouts to an environment, which the container will see at `seen_at`.

    nvcc gets none: it finds its toolkit by its own path, so it needs a launcher and not a link.
    """
    toolkit = toolkit_folder(platform)
    links = {
        f"{CLASSIC}/include": f"{toolkit}/include",
        f"{CLASSIC}/lib64": f"{toolkit}/lib",
        f"{CLASSIC}/lib": f"{toolkit}/lib",
        f"{CLASSIC}/nvvm": "nvvm",
        f"{CLASSIC}/{toolkit}/include": f"{toolkit}/include",
        f"{CLASSIC}/{toolkit}/lib": f"{toolkit}/lib",
    }
    if (prefix / toolkit / "include/cupti.h").exists():
        links[f"{CLASSIC}/extras/CUPTI/include"] = f"{toolkit}/include"
        links[f"{CLASSIC}/extras/CUPTI/lib64"] = f"{toolkit}/lib"
    for path in _beside_the_toolkit(prefix):
        links[f"{toolkit}/{path}"] = path
    triplet = f"{platform.triplet}-"
    for program in sorted((prefix / "bin").iterdir()):
        name = program.name
        if name.startswith(triplet):
            links[f"{PLAIN}/{name.removeprefix(triplet)}"] = f"bin/{name}"
        elif name.startswith(_CUDA_PROGRAM_PREFIXES) and not name.startswith("nvcc"):
            links[f"{CLASSIC}/bin/{name}"] = f"bin/{name}"
    for name, target in links.items():
        link = prefix / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(seen_at / target)


def _beside_the_toolkit(prefix: Path) -> list[str]:
    """The headers and CMake packages of the libraries that conda installs in the plain include and lib."""
    paths: set[str] = set()
    for entry in facts.CATALOG.values():
        if entry.in_toolkit or not entry.conda_build:
            continue
        if record := conda_records.of_package(prefix, entry.conda_build):
            paths.update(match[0] for match in map(_HEADERS_OR_CMAKE.match, record["files"]) if match)
    return sorted(paths)

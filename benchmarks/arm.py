"""A cold cross-build for aarch64, against the same package for x86-64 and against aarch64's compilers under emulation.

Run it as `nox -s bench-arm`. The package is a few sources of Thrust's sorts. gpukiln builds, audits and indexes a
wheel and a conda package of it. The emulated side makes only the calls of nvcc, so its time is a lower bound.
Downloads are done beforehand for all. It exits 1 if two cross-builds give different bytes.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import own_time
from gpukiln.core import files, process
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import facts, manifest
from gpukiln.testing.emulated import Emulation
from gpukiln.toolchain import conda_packages, emulation, envs, pypi

ARM = facts.PLATFORMS["linux-aarch64"]
CUDA = "13.0"  # NVIDIA's wheels have all of nvcc since this release
KEYS = ("int", "float", "double", "long", "short", "unsigned", "char", "unsigned long")
FLAGS = ("-O3", "-Xcompiler=-fPIC", "-gencode=arch=compute_90,code=sm_90")

KERNEL = """\
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/unique.h>

using Key = {key};

extern "C" long distinct_{number}(Key *keys, int *values, long count) {{
  thrust::device_ptr<Key> first(keys);
  thrust::device_ptr<int> beside(values);
  thrust::sort_by_key(first, first + count, beside);
  thrust::inclusive_scan_by_key(first, first + count, beside, beside);
  return thrust::unique(first, first + count) - first;
}}
"""
SETUP = f"""\
import glob, os, subprocess
from concurrent.futures import ThreadPoolExecutor
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

def compile_one(source):
    subprocess.check_call(["nvcc", "-c", source, "-o", source + ".o", *{FLAGS}])
    return source + ".o"

class Build(build_ext):
    def build_extension(self, extension):
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            extension.extra_objects = list(pool.map(compile_one, sorted(glob.glob("*.cu"))))
        super().build_extension(extension)

module = Extension("sorts", ["module.c"], libraries=["cudart", "stdc++"])
setup(name="sorts", version="1.0", ext_modules=[module], cmdclass={{"build_ext": Build}})
"""
MODULE = """\
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "sorts"};
PyMODINIT_FUNC PyInit_sorts(void) { return PyModuleDef_Init(&module); }
"""


class Times(NamedTuple):
    wall: float
    cpu: float


@dataclass(frozen=True)
class SelfStarting(emulation.Emulator):
    """Its programs, and their children, start other aarch64 programs as if the machine had a binfmt handler."""

    preload: Path

    @property
    def command(self) -> list[str]:
        return [*super().command, "-E", f"LD_PRELOAD={self.preload}"]


def self_starting(folder: Path, settings: Settings) -> SelfStarting:
    tools = Emulation(ARM, settings, Reporter())
    plain = tools.emulator()
    root = shutil.copytree(plain.root, folder / "root", symlinks=True)
    preload = folder / "foreign-programs.so"
    emulator = SelfStarting(ARM, plain.prefix, root, preload)
    emulation.compile_preload(preload, emulator, Emulation(facts.BUILD_PLATFORM, settings, Reporter()).gcc(), settings)
    emulation.compile_preload(root / preload.relative_to("/"), emulator, tools.gcc(), settings)
    return emulator


def timed(work: Callable[[], object]) -> Times:
    def wall_seconds() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return Times(*own_time.of(wall_seconds))


def write_project(folder: Path, sources: dict[str, str]) -> None:
    for name, text in {"setup.py": SETUP, "module.c": MODULE, "MANIFEST.in": "include *.cu\n", **sources}.items():
        files.write(folder / "sorts" / name, text)
    axes = {"cuda": [CUDA], "sm": [90], "python": ["3.12"], "platform": list(facts.PLATFORMS)}
    files.write(folder / "matrix.yaml", json.dumps({**axes, "packages": {"sorts": {"path": "sorts"}}}))


def cold_build(project: Path, folder: Path, platform: facts.Platform) -> list[str]:
    """Build a copy of the project in `folder`, with an empty cache. Gives the sha256 of each artifact."""
    shutil.copytree(project, folder, ignore=shutil.ignore_patterns("dist", "cache"))
    env = {**os.environ, "GPUKILN_CACHE": str(folder / "cache")}
    if env.get("GPUKILN_ENGINE") != "none":
        env["GPUKILN_ENGINE"] = "embedded"  # the CPU time of a daemon's containers could not be counted
    process.run([sys.executable, "-m", "gpukiln", "build", "--platform", platform.name], env=env, cwd=folder)
    return [artifact.sha256 for artifact in manifest.read(folder / "dist").artifacts]


def emulated_nvcc(folder: Path, settings: Settings) -> list[str]:
    """The command for NVIDIA's aarch64 nvcc, with conda-forge's aarch64 GCC."""

    def install(scratch: Path, final: Path) -> None:
        specs = [f"gxx_impl_{ARM.conda_subdir} {facts.RELEASES[CUDA].gcc}.*", f"sysroot_{ARM.conda_subdir} 2.28.*"]
        pins = conda_packages.solve(specs, settings, platform=ARM)
        conda_packages.install(pins, scratch, settings, Reporter(), target=final)
        parts = [f"cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]=={CUDA}.*"]
        wheels = pypi.resolve(parts, "3.12", settings, platform=ARM)
        pypi.install(wheels, scratch / "site", Path(sys.executable), settings, platform=ARM)

    prefix = envs.ensure("benchmark-aarch64", [CUDA, settings.home], install, settings, Reporter())
    nvcc = files.only(prefix, "site/nvidia/*/bin/nvcc", "NVIDIA's wheel")
    return [*self_starting(folder, settings).command, str(nvcc), f"-ccbin={prefix}/bin/{ARM.triplet}-g++"]


def compile_all(nvcc: list[str], env: dict[str, str], sources: Path, out: Path) -> None:
    commands = [[*nvcc, "-c", str(file), "-o", f"{out / file.name}.o", *FLAGS] for file in sorted(sources.glob("*.cu"))]
    process.in_parallel([partial(process.run, command, env=env) for command in commands], os.cpu_count() or 1)


def show(title: str, figures: Times, digits: int = 0) -> None:
    print(f"{title:52}{figures.wall:9.{digits}f}{figures.cpu:9.{digits}f}", flush=True)


def ratio(first: Times, second: Times) -> Times:
    return Times(first.wall / second.wall, first.cpu / second.cpu)


def mean(first: Times, second: Times) -> Times:
    return Times((first.wall + second.wall) / 2, (first.cpu + second.cpu) / 2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=int, choices=range(1, len(KEYS) + 1), default=2, help="(default: 2)")
    parser.add_argument("--no-emulated", action="store_true", help="leave out the emulated compilers, the slow part")
    options = parser.parse_args()
    settings = Settings.from_environ(os.environ)

    with tempfile.TemporaryDirectory(prefix="gpukiln-arm-") as temporary:
        folder = Path(temporary)
        project = folder / "project"
        write_project(project, {"empty.cu": "__global__ void empty() {}\n"})
        for platform in facts.PLATFORMS.values():  # locks, and installs the toolchains, outside of what is measured
            cold_build(project, folder / platform.arch, platform)
            files.copy(folder / platform.arch / "matrix.lock", project / "matrix.lock")
        (project / "sorts/empty.cu").unlink()
        keys = KEYS[: options.sources]
        write_project(project, {f"sort{n}.cu": KERNEL.format(key=key, number=n) for n, key in enumerate(keys)})

        hashes = []
        print(f"{'seconds':52}{'wall':>9}{'CPU':>9}")
        first = timed(lambda: hashes.append(cold_build(project, folder / "first", ARM)))
        native = timed(lambda: cold_build(project, folder / "native", facts.BUILD_PLATFORM))
        second = timed(lambda: hashes.append(cold_build(project, folder / "at another path", ARM)))
        cross = mean(first, second)
        show("gpukiln, for x86-64", native)
        show("gpukiln, for aarch64 (the mean of two)", cross)
        show("  against x86-64: at most 1.5 times as long", ratio(cross, native), digits=2)
        if not options.no_emulated:
            nvcc = emulated_nvcc(folder, settings)
            emulated = timed(partial(compile_all, nvcc, settings.host_env(), project / "sorts", folder))
            show("only the calls of nvcc, emulated", emulated)
            show("  gpukiln against that: at least 5 times as fast", ratio(emulated, cross), digits=1)

    are_equal = hashes[0] == hashes[1]
    print(f"The two cross-builds gave {'the same' if are_equal else 'DIFFERENT'} bytes.")
    return 0 if are_equal else 1


if __name__ == "__main__":
    sys.exit(main())

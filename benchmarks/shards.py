"""Build one cell on one machine, and then in shards and a last job, each with an empty cache of its own.

They run one after another, and the figure is CPU time: one machine's, against the longest shard's plus the last job's.
The project has 48 CUDA sources, unless -f names a matrix. Downloads are not timed.
"""

import argparse
import itertools
import json
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import own_time
from benchmarks.matrix import workload
from gpukiln.build.costs import record
from gpukiln.cli.terminal import Terminal
from gpukiln.core import files, process
from gpukiln.core.settings import Settings

_LEAST_RATIO = 5
_NO_SOURCE = "--shard=100000/100000"  # which provisions, and compiles nothing

_MATRIX = 'cuda: ["12.9"]\nsm: [90]\npython: ["3.12"]\nformats: [wheel]\npackages:\n  sorts: {path: sorts, abi: none}\n'
_PYPROJECT = """\
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"

[project]
name = "sorts"
version = "1.0"
"""
_CMAKE_LISTS = """\
cmake_minimum_required(VERSION 3.24)
project(sorts CUDA)
file(GLOB sources *.cu)
add_library(sorts SHARED ${sources})
install(TARGETS sorts DESTINATION sorts)
"""
_SOURCE = """\
#include <cstdint>
#include <thrust/execution_policy.h>
#include <thrust/sort.h>

extern "C" void sort_{key}_with_{value}({key} *keys, {value} *values, int count) {{
  thrust::sort_by_key(thrust::device, keys, keys + count, values);
}}
"""
_KEYS = ("int8_t", "int16_t", "int32_t", "int64_t", "uint32_t", "uint64_t", "float", "double")
_VALUES = ("int8_t", "int16_t", "int32_t", "int64_t", "float", "double")


@dataclass(frozen=True)
class Run:
    name: str
    cpu: float
    device_compiles: int
    sha256: list[str]  # of its artifacts


def write_project(folder: Path) -> Path:
    """One source for each pair of types, as libraries of templates have them."""
    files.write(folder / "sorts/pyproject.toml", _PYPROJECT)
    files.write(folder / "sorts/CMakeLists.txt", _CMAKE_LISTS)
    for key, value in itertools.product(_KEYS, _VALUES):
        files.write(folder / f"sorts/{key}_with_{value}.cu", _SOURCE.format(key=key, value=value))
    files.write(folder / "matrix.yaml", _MATRIX)
    return folder / "matrix.yaml"


def copy_times(source: Path, target: Path) -> None:
    """Copy a cache's records of each source's compile time, and none of its objects."""
    for path in source.glob(f"**/{record.FOLDER}/*.json"):
        files.copy(path, target / path.relative_to(source))


def build(folder: Path, given: list[str], settings: Settings, terminal: Terminal, out: str, *options: str) -> Run:
    command = [sys.executable, "-m", "gpukiln", "build", "--json", f"--out={folder / out}", *given, *options]
    env = {**settings.environ, "GPUKILN_CACHE": str(folder / "cache")}
    files.remove(folder / "cache")
    copy_times(folder / "times", folder / "cache")
    done, cpu = own_time.of(partial(process.run, command, env=env))
    cells = json.loads(done.stdout)["cells"]
    terminal.note(f"{out}: {cpu:.1f} s")
    device_compiles = sum(cell["compiles"]["device_compiles"] for cell in cells)
    sha256 = [files.sha256_file(Path(path)) for cell in cells for path in cell["artifacts"]]
    return Run(out, cpu, device_compiles, sha256)


def show(alone: Run, shards: list[Run], last: Run, terminal: Terminal) -> bool:
    """Whether the shards gave one machine's result with one machine's work."""
    rows = [[run.name, f"{run.cpu:.1f} s", str(run.device_compiles)] for run in (alone, *shards, last)]
    terminal.table(rows, ["", "CPU", "device compiles"])
    ratio = alone.cpu / (max(shard.cpu for shard in shards) + last.cpu)
    verdict = "holds" if ratio >= _LEAST_RATIO else "is MISSED"
    terminal.say(f"{len(shards)} shards are {ratio:.2f} times as fast. The target of {_LEAST_RATIO} {verdict}.")
    device_compiles = sum(run.device_compiles for run in (*shards, last))
    terminal.say(f"They made {device_compiles} device compiles, and one machine {alone.device_compiles}.")
    terminal.say(f"The artifacts' sha256 {'is the same' if alone.sha256 == last.sha256 else 'DIFFERS'}.")
    return (alone.sha256, alone.device_compiles) == (last.sha256, device_compiles)


def main() -> int:
    parser = argparse.ArgumentParser(prog="nox -s bench -- shards", description=__doc__)
    parser.add_argument("-f", "--file", type=Path, help="another matrix; selectors may follow")
    parser.add_argument("--shards", type=int, default=8, metavar="N", help="(default: 8)")
    parser.add_argument("--timed", action="store_true", help="deal the sources by their times on the one machine")
    args, selectors = parser.parse_known_args()
    settings, terminal = workload.front()
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        folder = Path(scratch)
        matrix = args.file or write_project(folder / "project")
        run = partial(build, folder, [f"--file={matrix}", "--format=wheel", *selectors], settings, terminal)
        run("untimed", _NO_SOURCE)
        alone = run("one-machine")
        if args.timed:
            copy_times(folder / "cache", folder / "times")
        numbers = range(1, args.shards + 1)
        shards = [run(f"shards/{number}", f"--shard={number}/{args.shards}") for number in numbers]
        last = run("last-job", f"--objects={folder}/shards")
    terminal.close()
    return 0 if show(alone, shards, last, terminal) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Time `gpukiln plan --json`, start-up included, as the number of cells grows.

Run it as `python benchmarks/plan.py`. Linear growth shows as a steady time per cell.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZES = (2_500, 5_000, 10_000, 20_000)
REPEATS = 3

PACKAGE = "  p%d: {path: ., libraries: [nccl], env: {ARCHS: \"{{ sm | join(';') }}\"}}\n"
SHAPES = {
    "20 cells a package": (20, "cuda: [12.9, 13.0]\npython: [3.10, 3.11, 3.12, 3.13, 3.14]\nnccl: [shared, static]\n"),
    "2 cells a package": (2, "cuda: [12.9, 13.0]\npython: [3.12]\n"),
}


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def plan(file: Path, axes: str, packages: int) -> tuple[int, float, float]:
    """The number of cells, and the best wall and CPU seconds."""
    file.write_text(f"{axes}sm: [75, 80, 90, 120+ptx]\npackages:\n" + "".join(PACKAGE % n for n in range(packages)))
    walls, cpus = [], []
    for _ in range(REPEATS):
        wall, cpu = time.perf_counter(), cpu_seconds()
        output = subprocess.check_output([sys.executable, "-m", "gpukiln", "plan", "--json", "-f", file])
        walls.append(time.perf_counter() - wall)
        cpus.append(cpu_seconds() - cpu)
    return len(json.loads(output)["cells"]), min(walls), min(cpus)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=folder)  # bytecode, as after pip install
        file = Path(folder, "matrix.yaml")
        for title, (each, axes) in SHAPES.items():
            start_up = plan(file, axes, 1)[2]
            print(f"{title}; start-up takes {start_up:.2f} s\n   cells    wall     CPU  CPU per cell")
            for size in SIZES:
                cells, wall, cpu = plan(file, axes, size // each)
                print(f"{cells:8,}  {wall:4.2f} s  {cpu:4.2f} s  {(cpu - start_up) / cells * 1e6:9.0f} µs")


if __name__ == "__main__":
    main()

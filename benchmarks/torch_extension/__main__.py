"""Build a classic PyTorch extension for four Pythons and five SMs, with gpukiln and with stock cibuildwheel.

Both start with nothing compiled, and the device code of their wheels is compared. Downloads are not timed.
"""

import argparse
import sys
import tempfile
import zipfile
from pathlib import Path

from benchmarks import own_time
from benchmarks.matrix import wheels, workload
from benchmarks.matrix.kiln import Kiln
from benchmarks.matrix.workload import Workload
from gpukiln.cli.terminal import Terminal
from gpukiln.core import process
from gpukiln.core.progress import Reporter
from gpukiln.toolchain import envs

_LEAST_RATIO = 1.8
_CUDA = "13.0"
_MATRIX = Path(__file__).with_name("matrix.yaml")


def machine_code(work: Workload, folder: Path) -> dict[str, list[bytes]]:
    """The cubins of each wheel under `folder`, by the name of its library."""
    tools = envs.host_env("benchmark-cuobjdump", [f"cuda-cuobjdump {_CUDA}.*"], work.settings, Reporter()) / "bin"
    found = {}
    for wheel in folder.rglob("*.whl"):
        unpacked = work.place("cubins", folder.name, wheel.stem)
        with zipfile.ZipFile(wheel) as contents:
            (name,) = (name for name in contents.namelist() if name.startswith("saxpy.") and name.endswith(".so"))
            contents.extract(name, unpacked)
        process.run([tools / "cuobjdump", "--extract-elf", "all", name], env={"PATH": str(tools)}, cwd=unpacked)
        found[name] = [cubin.read_bytes() for cubin in sorted(unpacked.glob("*.cubin"))]
    return found


def main() -> int:
    parser = argparse.ArgumentParser(prog="nox -s bench -- torch", description=__doc__)
    parser.add_argument("--python", action="append", default=[], help="in place of the four; can be repeated")
    parser.add_argument("--sm", action="append", default=[], help="in place of the five; can be repeated")
    args = parser.parse_args()
    settings, terminal = workload.front()
    folder = Path(tempfile.mkdtemp(prefix="bench-"))
    terminal.note(f"logs and wheels: {folder}")

    choice = workload.Choice(_CUDA, pythons=args.python, sms=args.sm, formats=["wheel"])
    work = workload.make(_MATRIX, choice, folder, settings, terminal)
    try:
        return compare(work, terminal)
    finally:
        work.engine.remove_containers(work.label)


def compare(work: Workload, terminal: Terminal) -> int:
    wheels.prepare(work)
    kiln = Kiln(work)
    ours, our_cpu = own_time.of(lambda: kiln.cold().measure)
    terminal.note(f"gpukiln: {ours.wall:.0f} s, and {our_cpu:.0f} s of CPU time")
    stock, stock_cpu = own_time.of(lambda: wheels.stock(work))
    terminal.close()

    rows = [
        [name, f"{each.wall:.0f} s", f"{cpu:.0f} s", str(each.calls.get("cicc", 0))]
        for name, each, cpu in (("stock cibuildwheel", stock, stock_cpu), ("gpukiln", ours, our_cpu))
    ]
    terminal.table(rows, ["", "wall", "CPU", "device compiles"])
    for clock, ratio in (("wall", stock.wall / ours.wall), ("CPU", stock_cpu / our_cpu)):
        verdict = "holds" if ratio >= _LEAST_RATIO else "is MISSED"
        terminal.say(f"In {clock} time gpukiln is {ratio:.2f} times as fast. The target of {_LEAST_RATIO} {verdict}.")

    theirs = machine_code(work, work.place("stock-wheels"))
    count = sum(map(len, theirs.values()))
    is_same = count > 0 and theirs == machine_code(work, work.matrix.root / "dist")
    terminal.say(f"The {count} cubins of the {len(theirs)} pairs of wheels {'are the same' if is_same else 'DIFFER'}.")
    return 0 if is_same else 1


if __name__ == "__main__":
    sys.exit(main())

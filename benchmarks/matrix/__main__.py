"""Build one matrix as wheels and conda packages five ways, then time gpukiln after each kind of change.

contenders:
  a  stock       cibuildwheel and conda-build as they come
  b  tuned_peer  cibuildwheel with sccache and uv, and rattler-build with sccache
  c  gpukiln     with an empty cache; its other cases follow
  d  compiler    each distinct compile once, and each link
  e  repacking   the wheels of b, and rattler-build packs those for conda

Downloads come first and are not timed. Use a quiet machine. The status is 1 if a step failed; a missed target is
only reported.
"""

import argparse
import json
import sys
import tempfile
import traceback
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path

from benchmarks.matrix import bare, chart, condas, kiln, meter, wheels, workload
from benchmarks.matrix.figures import PARTS, TITLES, Figures
from benchmarks.matrix.kiln import Case, Kiln
from benchmarks.matrix.workload import Workload
from gpukiln.cli.terminal import Terminal
from gpukiln.core import files
from gpukiln.core.errors import KilnError
from gpukiln.core.progress import size
from gpukiln.core.settings import Settings

_LETTERS = dict(zip("abcde", PARTS, strict=True))
_CALLS = ("cicc", "ptxas", "cc1plus", "links", "preprocess", "checks")
_VERDICTS = {True: "holds", False: "MISSED", None: ""}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="nox -s bench --", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("-f", "--file", type=Path, default=Path(__file__).parents[2] / "matrix.yaml", help="the matrix")
    for name in ("package", "python", "sm"):
        add(f"--{name}", type=_words, action="extend", default=[], help="with commas between (default: the matrix's)")
    add("--cuda", default="12.9", help="the one CUDA version (default: 12.9)")
    add("--short", action="store_true", help="sok alone, and each contender once")
    add("--once", action="store_true", help="run each contender once, and not gpukiln and the compilers three times")
    add("--contenders", type=contenders, default=list(PARTS), metavar="a,b", help="by letter or name (default: all)")
    add("--cold", action="store_true", help="only the cold builds")
    add("--prepare", action="store_true", help="download and install everything, and measure nothing")
    add("--json", type=Path, metavar="FILE", help="write the figures, after every step")
    add("--chart", type=Path, metavar="FILE", help="draw the cold times as SVG")
    add("--from", dest="saved", type=Path, metavar="FILE", help="measure nothing, and use these saved figures")
    return parser.parse_args()


def contenders(text: str) -> list[str]:
    names = [_LETTERS.get(word, word) for word in _words(text)]
    if not names or set(names) - set(PARTS):
        raise argparse.ArgumentTypeError(f"choose among {', '.join([*_LETTERS, *PARTS])}")
    return names


def steps(
    work: Workload, chosen: Collection[str], *, cold_only: bool, repeat: bool
) -> list[tuple[str, Callable[[], Case]]]:
    """The cold builds come first, so that a run which is cut short has the figures that matter most.

    With `repeat`, gpukiln and the compilers run before, between and after the peers, as a machine's speed drifts.
    """
    ours, compilers = cache(lambda: Kiln(work)), cache(lambda: bare.Replay(work))
    pair = [
        ("gpukiln", "gpukiln cold", lambda: ours().cold()),
        ("compiler", "bare compilers", lambda: Case(compilers().run())),
    ]
    cold = [
        *pair,
        ("tuned_peer", "tuned wheels", lambda: Case(wheels.tuned(work))),
        ("tuned_peer", "tuned conda", lambda: Case(condas.tuned(work))),
        ("repacking", "repacked conda", lambda: Case(condas.repacked(work))),
        *pair * repeat,
        ("stock", "stock wheels", lambda: Case(wheels.stock(work))),
        ("stock", "stock conda", lambda: Case(condas.stock(work))),
        *pair * repeat,
    ]
    others = [
        ("gpukiln", "nothing changed", lambda: ours().unchanged()),
        ("gpukiln", "gpukiln wheels alone", lambda: ours().wheels_alone()),
        ("stock", "stock wheels again", lambda: Case(wheels.stock(work, "stock-wheels-again", pythons=1))),
        ("gpukiln", "one .py edited", lambda: ours().python_edited()),
        ("gpukiln", "one .cu edited", lambda: ours().kernel_edited()),
        ("gpukiln", "fresh checkout", lambda: ours().fresh_checkout()),
        ("gpukiln", "one SM added", lambda: ours().sm_added()),
    ]
    parts = {part for name in chosen for part in PARTS[name]}
    every = cold if cold_only else cold + others
    return [(name, step) for owner, name, step in every if owner in chosen or name in parts]


def measure(work: Workload, args: argparse.Namespace, terminal: Terminal) -> Figures:
    figures = Figures(_describe(work))

    def attempt(name: str, step: Callable[[], object]) -> None:
        """One failure costs one figure, not the run."""
        terminal.note(f"{name} ...")
        try:
            if isinstance(result := step(), Case):
                figures.add(name, result)
                terminal.note(f"{name}: {result.measure.wall:.1f} s")
        except Exception as error:
            figures.failures[name] = error.message if isinstance(error, KilnError) else traceback.format_exc()
            terminal.warn(f"{name} failed: {figures.failures[name][-500:]}")
            work.engine.remove_containers(work.label)
        for path in filter(None, (work.log("figures").with_suffix(".json"), args.json)):
            files.write(path, json.dumps(figures.to_json(), indent=2) + "\n")

    if {"stock", "tuned_peer", "repacking"} & set(args.contenders):
        attempt("preparing the wheelhouse", lambda: wheels.prepare(work))
        attempt("preparing the conda caches", lambda: condas.prepare(work))
    if not args.prepare:
        repeat = not (args.short or args.once)
        for name, step in steps(work, args.contenders, cold_only=args.cold, repeat=repeat):
            attempt(name, step)
    if "gpukiln" in args.contenders and not (args.prepare or args.cold):
        attempt("plan", lambda: figures.plan_seconds.update(kiln.planning()))
    return figures


def run(args: argparse.Namespace, settings: Settings, terminal: Terminal) -> Figures:
    """Everything but the logs is removed afterwards, unless a step failed."""
    (settings.home / "benchmark").mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="bench-"))
    terminal.note(f"logs: {folder}/logs")
    choice = workload.Choice(args.cuda, args.package or ["sok"] * args.short, args.python, args.sm)
    work = workload.make(args.file.resolve(), choice, folder, settings, terminal)
    try:
        figures = measure(work, args, terminal)
    finally:
        work.engine.remove_containers(work.label)
    for path in [] if figures.failures else set(folder.iterdir()) - {folder / "logs"}:
        files.remove(path)
    return figures


def show(figures: Figures, terminal: Terminal) -> None:
    def row(title: str, each: meter.Measure) -> list[str]:
        counts = (str(each.calls.get(kind, 0)) for kind in _CALLS)
        return [title, f"{each.wall:7.1f} s", f"{each.cpu:7.1f} s", size(each.peak_bytes), *counts]

    header = ["wall", "CPU", "memory", *_CALLS]
    terminal.table([row(TITLES[name], each) for name, each in figures.cold().items()], ["cold", *header])
    terminal.say()
    terminal.table([row(name, case.measure) for name, case in figures.steps.items()], ["step", *header])
    terminal.say()
    rows = [[each.case, each.target, each.measured, _VERDICTS[each.holds]] for each in figures.verdicts()]
    terminal.table(rows, ["case", "target", "measured", ""])
    terminal.say()
    for name, cases in figures.repeats.items():
        terminal.say(f"{name}: the median of {', '.join(f'{case.measure.wall:.1f}' for case in cases)} s.")
    terminal.say("\n".join([*meter.METHOD, "Checks are compiles that only test the compiler, such as CMake's."]))


def main() -> int:
    args = arguments()
    settings, terminal = workload.front()
    try:
        figures = _load(args.saved) if args.saved else run(args, settings, terminal)
        terminal.close()
        if not args.prepare:
            show(figures, terminal)
        for name, message in figures.failures.items():
            terminal.outcome("failed", name, details="\n".join(line[:200] for line in message.splitlines()))
        if args.chart:
            files.write(args.chart, chart.draw(figures))
    except KilnError as error:
        terminal.close()
        sys.exit(f"error: {error.message}\n  fix: {error.fix}")
    return 1 if figures.failures else 0


def _load(path: Path) -> Figures:
    try:
        return Figures.from_json(json.loads(path.read_bytes()))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise KilnError(f"cannot read figures from {path}: {error}", "give a file that --json wrote") from None


def _describe(work: Workload) -> dict[str, object]:
    cells = work.matrix.cells
    pins = work.provisioner.lock.conda[work.members[0].jobs[0].env_requests["wheel"]["cuda"]]
    return {
        "packages": [member.name for member in work.members],
        "cuda": cells[0].cuda,
        "python": list(dict.fromkeys(python for cell in cells for python in cell.pythons)),
        "sm": [str(sm) for sm in sorted({*cells[0].targets.sass, *cells[0].targets.ptx})],
        "cells": len(cells),
        "cores": work.cores,
        "compilers": {pin.name: pin.version for pin in pins if pin.name.startswith(("cuda-nvcc-impl", "gcc_impl"))},
    }


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


if __name__ == "__main__":
    sys.exit(main())

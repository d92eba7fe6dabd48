"""List the cells of the matrix, what was excluded and why, and the GPUs that the cells will run on.

examples:
  gpukiln plan                            every cell
  gpukiln plan --cuda 12 --python 3.12    what a build with these selectors would do
  gpukiln plan --json                     the same, for a script
"""

import argparse
from collections.abc import Iterator, Sequence
from functools import cache

from gpukiln.cli.options import add_matrix_arguments, matrix_file, selection
from gpukiln.cli.terminal import Terminal
from gpukiln.core.settings import Settings
from gpukiln.matrix import load, select
from gpukiln.matrix.gpu_reach import Coverage, coverage
from gpukiln.matrix.targets import spell
from gpukiln.model import Cell, Exclusion, Matrix, facts, gpu_models
from gpukiln.model.sm import Targets

_REACH_WORDS = {"sass": "yes", "ptx": "PTX", "lost": "lost", "other CPU": "-"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_matrix_arguments(parser)


def run(args: argparse.Namespace, settings: Settings, terminal: Terminal) -> int:
    matrix = load(matrix_file(args))
    if wanted := selection(args):
        matrix = select(matrix, wanted)
    if args.json:
        terminal.document(_document(matrix))
        return 0
    if matrix.cells:
        _show_cells(matrix.cells, terminal)
    if promising := [cell for cell in matrix.cells if cell.package.kernels == "compiled"]:
        _show_coverage(coverage(promising), terminal)
    if matrix.excluded:
        _show_exclusions(matrix.excluded, terminal)
    terminal.say(_totals(matrix))
    return 0


def _excluded_cells(matrix: Matrix) -> list[Exclusion]:
    """The exclusions that drop a whole cell, and not only a part of one."""
    return [exclusion for exclusion in matrix.excluded if not exclusion.part]


def _document(matrix: Matrix) -> dict[str, object]:
    return {
        "cells": [_cell_as_json(cell) for cell in matrix.cells],
        "excluded": [{"id": exclusion.id, "reason": exclusion.reason} for exclusion in _excluded_cells(matrix)],
    }


def _cell_as_json(cell: Cell) -> dict[str, object]:
    return {
        "id": cell.id,
        "package": cell.package.name,
        "cuda": cell.cuda,
        "pythons": cell.pythons,
        "nccl": cell.nccl,
        "sm": [str(sm) for sm in cell.targets.sass],
        "ptx": [str(sm) for sm in cell.targets.ptx],
        "formats": cell.formats,
        "platform": cell.platform,
    }


def _show_cells(cells: Sequence[Cell], terminal: Terminal) -> None:
    rows = []
    for cell in cells:
        pythons = " ".join(cell.pythons)
        formats = " ".join(cell.formats)
        sms = "at run time" if cell.package.kernels == "runtime" else _sm_list(cell.targets)
        rows.append((cell.id, pythons, sms, formats))
    terminal.table(rows, header=("cell", "Python", "SM", "formats"))
    terminal.say()


@cache  # a large matrix has many cells and few lists
def _sm_list(targets: Targets) -> str:
    return " ".join(spell(targets))


def _show_coverage(coverages: Sequence[Coverage], terminal: Terminal) -> None:
    first_gpu, *other_gpus = coverages[0].reach
    header = ["GPU coverage", f"SM {first_gpu}", *map(str, other_gpus)]
    rows = []
    for row in coverages:
        words = [_REACH_WORDS[reach] for reach in row.reach.values()]
        rows.append([_title(row), *words])
    terminal.table(rows, header)
    for note in _coverage_notes(coverages):
        terminal.say(f"  {note}")
    terminal.say()


def _coverage_notes(coverages: Sequence[Coverage]) -> Iterator[str]:
    """Name the GPUs that are lost, and the driver that each CUDA's PTX needs."""
    for row in coverages:
        lost = [gpu for gpu, reach in row.reach.items() if reach == "lost"]
        if lost:
            names = ", ".join(map(_with_gpu_names, lost))
            yield f"{_title(row)} does not run on {names}"
    yield from _arm_notes(coverages)
    ptx_drivers = {row.cuda: row.ptx_driver for row in coverages if "ptx" in row.reach.values()}
    for cuda, driver in ptx_drivers.items():
        yield f"PTX from CUDA {cuda} is compiled at first use, and needs driver {driver}"


def _arm_notes(coverages: Sequence[Coverage]) -> Iterator[str]:
    """Name the GPUs that come only with an Arm CPU: those that some cell for it reaches, or else that none does."""
    for platform in facts.PLATFORMS:
        shown = [model for model in gpu_models.MODELS if model.platform == platform and model.sm in coverages[0].reach]
        rows = [row for row in coverages if row.platform == platform]
        reached = [model.name for model in shown if any(row.reach[model.sm] != "lost" for row in rows)]
        if reached:
            yield f"only {platform} reaches {', '.join(reached)}"
        elif shown and not rows:
            yield f"only cells for {platform} would reach {', '.join(model.name for model in shown)}"


def _with_gpu_names(sm: int) -> str:
    chip = facts.CHIPS.get(sm)
    if chip and chip.gpus:
        return f"SM {sm} ({chip.gpus})"
    return f"SM {sm}"


def _title(row: Coverage) -> str:
    words = [f"CUDA {row.cuda}"]
    if row.platform != facts.DEFAULT_PLATFORM:
        words.append(facts.PLATFORMS[row.platform].arch)
    if row.cells != "all":
        words.append(row.cells)
    return " ".join(words)


def _show_exclusions(exclusions: Sequence[Exclusion], terminal: Terminal) -> None:
    rows = []
    for exclusion in exclusions:
        name = exclusion.id
        if exclusion.part:
            name += f" ({exclusion.part})"
        reason = " ".join(exclusion.reason.split())
        rows.append((name, reason))
    terminal.table(rows, header=("excluded", "reason"))
    terminal.say()


def _totals(matrix: Matrix) -> str:
    count = len(matrix.cells)
    text = "1 cell" if count == 1 else f"{count} cells"
    if excluded := _excluded_cells(matrix):
        text += f", {len(excluded)} excluded"
    return text

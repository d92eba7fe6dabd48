"""Install each artifact in a clean environment, on each Python that it claims, and run its package's tests.

examples:
  gpukiln test                                   what gpukiln build made; GPU tests too, if there is a GPU
  gpukiln test --from dist --gpu required        a copied dist, on a machine that must have a GPU
  gpukiln test --platform linux-aarch64          on x86-64: the CPU tests, under emulation
  gpukiln test --fetch deps                      download the dependencies, and then, with no network:
  gpukiln test --from dist --offline deps
"""

import argparse
import os
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from gpukiln.cli import options
from gpukiln.cli.terminal import Mark, Terminal
from gpukiln.core import process
from gpukiln.core.errors import KilnError, UnavailableError, UsageError
from gpukiln.core.progress import duration
from gpukiln.core.settings import Settings
from gpukiln.host import hardware, interpreters
from gpukiln.matrix import load
from gpukiln.model import Matrix, facts, machine
from gpukiln.model.manifest import TestRun
from gpukiln.testing import choice, low_disk, shortfalls
from gpukiln.testing.borrowed import HostInstaller
from gpukiln.testing.bundle import Bundle
from gpukiln.testing.clean import CleanInstaller
from gpukiln.testing.environment import Installer
from gpukiln.testing.execution import WorkItemRunner, workspace
from gpukiln.testing.work_items import WorkItem


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_matrix_arguments(parser)
    add = parser.add_argument
    add("--from", dest="source", metavar="DIR", type=Path, help="the dist folder (default: dist, beside the matrix)")
    add("--gpu", choices=("auto", "required", "off"), default="auto", help="required: fail unless GPU tests ran")
    add("--jobs", metavar="N", type=_positive, default=min(4, os.cpu_count() or 1), help="environments at once")
    add("--timeout", metavar="SECONDS", type=_positive, default=1800, help="for each run of a suite (default: 1800)")
    add("--lowest", action="store_true", help="test the wheels with their dependencies at their lower bounds")
    add("--low-disk", action="store_true", help="keep only the dependencies in use on disk, and none afterwards")
    add = parser.add_argument_group("with no network").add_mutually_exclusive_group().add_argument
    add("--fetch", metavar="DIR", type=Path, help="download every dependency into DIR, and test nothing")
    add("--offline", metavar="DIR", type=Path, help="take every dependency from a fetched DIR")
    add("--host-env", action="store_true", help="install only the artifact, and borrow the rest from this Python")


def run(args: argparse.Namespace, settings: Settings, terminal: Terminal) -> int:
    if sys.platform != "linux":
        raise UsageError("the artifacts are for Linux, and cannot be tested here", "copy dist to a Linux machine")
    items = _plan(args, terminal)
    started = time.monotonic()
    if args.fetch:
        _fetch(items, _bundle(args.fetch), args.jobs, settings, terminal)
        return 0
    if args.offline:
        _check_bundle(_bundle(args.offline), items)

    here = machine.Machine() if args.gpu == "off" else hardware.detect(settings)
    runner = WorkItemRunner(
        installer=_installer(args, settings, terminal),
        machine=here,
        gpu=args.gpu,
        timeout=args.timeout,
        settings=settings,
        reporter=terminal,
    )
    shortfalls.check_beforehand(runner, items)
    _announce_gpu(runner, items, terminal)
    turns = low_disk.turns(items, settings) if args.low_disk else [(items, settings)]
    width = max(len(item.title) for item in items)
    results = []
    for turn, its_settings in turns:
        installer = _installer(args, its_settings, terminal)
        results += _test_all(replace(runner, installer=installer), turn, args.jobs, width, terminal)

    runs = [test_run for _, test_run in results]
    elapsed = duration(time.monotonic() - started)
    terminal.say(f"{_tally(runs, 'cpu')}. {_tally(runs, 'gpu')}. In {elapsed}.")
    ok = all(test_run.status != "failed" for test_run in runs)
    if shortfall := shortfalls.afterwards(runs, args.gpu):
        terminal.error(KilnError(shortfall, "each run's reason is above"))
        ok = False
    terminal.document({"ok": ok, "runs": [_as_json(item, test_run) for item, test_run in results]})
    return 0 if ok else 1


def _plan(args: argparse.Namespace, terminal: Terminal) -> list[WorkItem]:
    matrix = _matrix(args)
    if args.source:
        dist = args.source
    elif matrix:
        dist = matrix.root / "dist"
    else:
        dist = Path("dist")
    items = choice.plan(dist.expanduser().resolve(), matrix, options.selection(args), terminal)
    if args.low_disk and args.fetch:
        raise UsageError("--fetch keeps every dependency, so --low-disk cannot apply", "leave one of them out")
    if args.lowest and args.host_env:
        raise UsageError("--host-env installs no dependency, so --lowest has none to choose", "leave one of them out")
    if not args.fetch or facts.host_platform().is_cross_built:
        items = choice.runnable(items, _why_no_emulation(args), terminal)
    if args.lowest:
        return choice.at_lower_bounds(items)
    if args.host_env:
        return choice.on_python(items, interpreters.running().version, terminal)
    return items


def _why_no_emulation(args: argparse.Namespace) -> str:
    if args.host_env:
        return "--host-env uses this machine's Python"
    if args.offline:
        return "--offline cannot fetch an emulator"
    return ""


def _matrix(args: argparse.Namespace) -> Matrix | None:
    """Load the matrix, if one applies.

    With --from, one applies only if -f names it, since a copied dist has neither matrix nor sources beside it.
    """
    file = options.matrix_file(args)
    if args.file != options.DEFAULT_MATRIX:
        return load(file)
    if args.source or not file.is_file():
        return None
    return load(file)


def _bundle(folder: Path) -> Bundle:
    return Bundle(folder.expanduser().resolve())


def _installer(args: argparse.Namespace, settings: Settings, terminal: Terminal) -> Installer:
    if args.host_env:
        return HostInstaller(settings)
    bundle = _bundle(args.offline) if args.offline else None
    return CleanInstaller(settings, terminal, bundle, deletes_archives=args.low_disk)


def _check_bundle(bundle: Bundle, items: list[WorkItem]) -> None:
    """Raise now: a gap in the bundle is the user's to mend, and no failure of an artifact."""
    for item in items:
        bundle.pins(item.key)


def _fetch(items: list[WorkItem], bundle: Bundle, workers: int, settings: Settings, terminal: Terminal) -> None:
    def fetch(item: WorkItem) -> None:
        with workspace(item, settings, terminal) as scratch:
            terminal.progress(item.title, "fetching")
            item.check_files()
            try:
                CleanInstaller(settings, terminal).fetch(item, bundle, scratch)
            except UnavailableError as gap:
                terminal.outcome("skipped", item.title, gap.message)
                return
        terminal.outcome("ok", item.title, "fetched")

    process.in_parallel([partial(fetch, item) for item in items], workers)
    terminal.say(f"Copy {bundle.folder} with the dist folder, and test with --offline.")
    terminal.document({"ok": True, "fetched": str(bundle.folder), "runs": []})


def _announce_gpu(runner: WorkItemRunner, items: list[WorkItem], terminal: Terminal) -> None:
    """Say what the GPU tests will run on, or why they will not run."""
    here = runner.machine
    if here.gpus:
        gpu = here.gpus[0]
        terminal.note(f"GPU tests use the {gpu.name} (SM {gpu.sm}, driver {here.driver}).")
    else:
        terminal.note(f"GPU tests will not run: {runner.obstacle(items[0].artifact)}.")


def _test_all(
    runner: WorkItemRunner, items: list[WorkItem], workers: int, width: int, terminal: Terminal
) -> list[tuple[WorkItem, TestRun]]:
    """Test the items side by side and show each as it ends. Return every run with its item."""

    def test(item: WorkItem) -> tuple[TestRun, TestRun]:
        runs = runner.test(item)
        _show(item, runs, width, terminal, has_gpu=bool(runner.machine.gpus))
        return runs

    pairs = process.in_parallel([partial(test, item) for item in items], workers)
    results = []
    for item, (cpu_run, gpu_run) in zip(items, pairs, strict=True):
        results.append((item, cpu_run))
        results.append((item, gpu_run))
    return results


def _show(item: WorkItem, runs: Sequence[TestRun], width: int, terminal: Terminal, *, has_gpu: bool) -> None:
    """Print an item's result. With no GPU, the reason for that has been given once and is not repeated."""
    details = []
    logs = []
    for test_run in runs:
        already_explained = test_run.device == "gpu" and not has_gpu
        if test_run.reason and not already_explained:
            details.append(f"{test_run.device}: {test_run.reason}")
        if test_run.log and test_run.status == "failed":
            logs.append(item.dist / test_run.log)
    details += [f"log: {log}" for log in logs]
    terminal.outcome(
        mark=_mark(runs),
        title=item.title.ljust(width),
        text="   ".join(f"{_place(test_run)}: {_counts(test_run)}" for test_run in runs),
        details="\n".join(details),
        log=logs[0] if logs else None,
    )


def _place(test_run: TestRun) -> str:
    return "emulated cpu" if test_run.emulated else test_run.device


def _mark(runs: Sequence[TestRun]) -> Mark:
    statuses = {test_run.status for test_run in runs}
    if "failed" in statuses:
        return "failed"
    if "passed" in statuses:
        return "ok"
    return "skipped"


def _counts(test_run: TestRun) -> str:
    """A run's numbers of tests, and also its status where they do not show it."""
    counts = {"failed": test_run.failed, "passed": test_run.passed, "skipped": test_run.skipped}
    text = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
    if not text:
        return test_run.status
    if counts.get(test_run.status):
        return text
    return f"{test_run.status} ({text})"


def _tally(runs: Sequence[TestRun], device: str) -> str:
    runs = [test_run for test_run in runs if test_run.device == device]
    counts = Counter(test_run.status for test_run in runs)
    text = ", ".join(f"{counts[status]} {status}" for status in sorted(counts))
    if emulated := sum(test_run.emulated and test_run.status != "not run" for test_run in runs):
        text += f" ({emulated} under emulation)"
    return f"{device.upper()} runs: {text}"


def _as_json(item: WorkItem, test_run: TestRun) -> dict[str, object]:
    fields = {"path": str(item.file), "cell": item.artifact.cell, **asdict(test_run)}
    if test_run.junit:
        fields["junit"] = str(item.dist / test_run.junit)
    if test_run.log:
        fields["log"] = str(item.dist / test_run.log)
    return fields


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)

"""Build and audit wheels and conda packages. A cell whose inputs have not changed is not built again.

examples:
  gpukiln build                              every cell of ./matrix.yaml, into ./dist
  gpukiln build --cuda 12 --python 3.12      a part of the matrix
  gpukiln build --only 'demo-*' --format wheel --jobs 4
  gpukiln build -v                           show each cell's log as it grows
  gpukiln build --verify                     check the cache against the compilers
  gpukiln build --shard 1/8 --out shards/1   compile an eighth of the sources, as do seven other machines
  gpukiln build --objects shards             and build with all their objects
  gpukiln build --scheduler tls://head:8786  let a Dask cluster compile, and finish here
"""

import argparse
import dataclasses
import shlex
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from gpukiln.build import Options, Result, build, compile_counts
from gpukiln.build.shards.dealing import Shard
from gpukiln.cli import build_warnings, options
from gpukiln.cli.terminal import Mark, Terminal, short_path
from gpukiln.core.errors import UsageError
from gpukiln.core.progress import duration, size
from gpukiln.core.settings import Settings
from gpukiln.model import Matrix, nightly
from gpukiln.model.manifest import CellRun

_MARKS: dict[str, Mark] = {"built": "ok", "cached": "ok", "failed": "failed", "unavailable": "skipped"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_matrix_arguments(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to put it all (default: dist beside the matrix)")
    parser.add_argument(
        "--jobs", "-j", type=_at_least(1), metavar="N", help="compilers at once (default: by cores and memory)"
    )
    parser.add_argument("--nightly", type=_at_least(0), metavar="N", help="give every version the ending .devN")
    parser.add_argument("--post", action="store_true", help="with --nightly: 1.0.post0.devN, which sorts above 1.0")
    parser.add_argument("--verify", action="store_true", help="compile again with no cache, and name what differs")
    parser.add_argument("--verbose", "-v", action="store_true", help="show each cell's log as it grows")
    shards = parser.add_argument_group("one cell on many machines")
    shards.add_argument(
        "--shard", type=_shard, metavar="I/N", help="compile share I of N into --out, and make no artifact"
    )
    shards.add_argument(
        "--objects", type=Path, action="append", default=[], metavar="DIR", help="take shards' objects; can be repeated"
    )
    shards.add_argument("--scheduler", metavar="ADDRESS", help="run the shards on this Dask cluster, and finish here")


def run(args: argparse.Namespace, settings: Settings, terminal: Terminal) -> int:
    start = time.monotonic()
    whole, selected = options.load_matrix(args)
    _check_nightly(args, selected, terminal)
    out: Path = (args.out or whole.root / "dist").resolve()
    build_options = Options(
        out=out,
        jobs=args.jobs,
        nightly=args.nightly,
        verify=args.verify,
        verbose=args.verbose,
        post=args.post,
        objects=tuple(folder.resolve() for folder in args.objects),
        scheduler=_scheduler(args),
    )
    if args.shard:
        from gpukiln.cli import build_shard

        _check_shard_options(args)
        return build_shard.run(whole, selected, args.shard, build_options, settings, terminal)

    width = max(len(cell.id) for cell in selected.cells)
    marks = _marks(args, settings)
    warnings = build_warnings.FirstMentions()

    def show(result: Result) -> None:
        log = _fresh_log(result.run, out)
        terminal.outcome(
            mark=marks[result.run.status],
            title=result.run.id.ljust(width),
            text=_status_line(result),
            details="\n".join([*_details(result, log, args), *warnings.lines(result.artifacts)]),
            log=log,
        )

    results = build(whole, selected, build_options, settings, terminal, show)
    terminal.close()
    _show_table(results, terminal)

    failed = [result.run.id for result in results if marks[result.run.status] == "failed"]
    advice = f"Retry: {_retry_command(args, failed)}" if failed else f"See {short_path(out)}"
    terminal.say(f"{_tally(results)} in {duration(time.monotonic() - start)}. {advice}")
    terminal.document({"cells": [_as_json(result, out) for result in results]})
    return 1 if failed else 0


def _check_nightly(args: argparse.Namespace, matrix: Matrix, terminal: Terminal) -> None:
    if args.post and args.nightly is None:
        raise UsageError("--post is for a nightly", "add --nightly N, or give the project a version such as 1.0.post1")
    makes_conda = any("conda" in cell.formats for cell in matrix.cells)
    if makes_conda and (args.nightly or 0) > nightly.LARGEST_STAMP:
        terminal.warn(
            f"conda's versions may have no number above {nightly.LARGEST_STAMP}, so a client may refuse "
            f'.dev{args.nightly}: take a shorter stamp, such as "$(date -u +%y%j%H%M)"'
        )


def _check_shard_options(args: argparse.Namespace) -> None:
    if not args.out:
        raise UsageError("--shard needs a folder for its objects", f"add --out shards/{args.shard.number}")
    if args.verify or args.objects or args.scheduler:
        raise UsageError("--verify, --objects and --scheduler are for the last job", "leave them out of a --shard")


def _scheduler(args: argparse.Namespace) -> str | None:
    if args.scheduler is None:
        return None
    if args.verify:
        raise UsageError("--verify takes nothing from a cluster, as it compiles everything here", "leave one out")

    from gpukiln.build.shards import scheduler

    return scheduler.check_address(args.scheduler)


def _marks(args: argparse.Namespace, settings: Settings) -> dict[str, Mark]:
    """The mark of each status. A missing optional input is a failure only in CI, or if --nccl static asks for it."""
    marks = dict(_MARKS)
    if settings.ci or "static" in options.selection(args).nccl:
        marks["unavailable"] = "failed"
    return marks


def _fresh_log(cell: CellRun, out: Path) -> Path | None:
    """The cell's log, if this run wrote it."""
    if cell.log and cell.status != "cached":
        return out / cell.log
    return None


def _status_line(result: Result) -> str:
    """The status and the time, and then the artifacts' sizes or the stage at which the cell stopped."""
    cell = result.run
    gap = ", conda unavailable" if cell.conda_unavailable else ""
    if cell.status in ("cached", "unavailable"):
        return cell.status + gap
    line = f"{cell.status:6} {duration(cell.seconds):>7}   "
    if result.artifacts:
        line += ", ".join(f"{artifact.format} {size(artifact.size)}" for artifact in result.artifacts)
    elif cell.stages:
        last_stage, _seconds = cell.stages[-1]
        line += last_stage
    return line + gap


def _details(result: Result, log: Path | None, args: argparse.Namespace) -> list[str]:
    cell = result.run
    lines = []
    if cell.message:
        lines.append(cell.message)
    if cell.conda_unavailable:
        lines.append(cell.conda_unavailable)
    if cell.fix:
        lines.append(f"fix: {cell.fix}")
    if log and cell.status == "failed":
        lines.append(f"log: {short_path(log)}")
    if result.has_failed_tree:
        lines.append(f"look: {shlex.join([*_command('shell', args), cell.id])}")
    return lines


def _show_table(results: Sequence[Result], terminal: Terminal) -> None:
    """Sum up several cells on a screen, unless all of them were cached."""
    if not terminal.interactive or len(results) < 2:
        return
    if all(result.run.status == "cached" for result in results):
        return
    terminal.say()
    rows = [_table_row(result) for result in results]
    terminal.table(rows, header=("cell", "status", "time", "wheel", "conda"))


def _table_row(result: Result) -> list[str]:
    sizes = {artifact.format: size(artifact.size) for artifact in result.artifacts}
    return [
        result.run.id,
        result.run.status,
        duration(result.run.seconds),
        sizes.get("wheel", ""),
        "unavailable" if result.run.conda_unavailable else sizes.get("conda", ""),
    ]


def _tally(results: Sequence[Result]) -> str:
    counts = Counter[str](result.run.status for result in results)
    tally = ", ".join(f"{counts[status]} {status}" for status in _MARKS if status in counts)
    if gaps := sum(1 for result in results if result.run.conda_unavailable):
        tally += f" ({gaps} with conda unavailable)"
    return tally


def _command(name: str, args: argparse.Namespace) -> list[str]:
    """The start of a command for the same matrix."""
    command = ["gpukiln", name]
    if args.file != options.DEFAULT_MATRIX:
        command += ["-f", str(args.file)]
    return command


def _retry_command(args: argparse.Namespace, failed: list[str]) -> str:
    command = _command("build", args)
    if args.out:
        command += ["--out", str(args.out)]
    for formats in args.format:
        command.append(f"--format={formats}")
    if args.verify:
        command.append("--verify")
    if args.nightly is not None:
        command.append(f"--nightly={args.nightly}")
    if args.post:
        command.append("--post")
    command += ["--only", ",".join(failed)]
    return shlex.join(command)


def _as_json(result: Result, out: Path) -> dict[str, object]:
    cell = result.run
    return {
        "id": cell.id,
        "status": cell.status,
        "artifacts": [str(out / artifact.path) for artifact in result.artifacts],
        "log": str(out / cell.log) if cell.log else None,
        "seconds": cell.seconds,
        "message": cell.message,
        "fix": cell.fix,
        "conda_unavailable": cell.conda_unavailable,
        "rejected": str(result.rejected) if result.rejected else None,
        "warnings": [dataclasses.asdict(warning) for warning in build_warnings.of_cell(result.artifacts)],
        "compiles": {name: result.counts.get(name, 0) for name in compile_counts.NAMES},
    }


def _shard(text: str) -> Shard:
    number, _, count = (word.strip() for word in text.partition("/"))
    if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count)):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N, such as 1/8")
    return Shard(int(number), int(count))


def _at_least(least: int) -> Callable[[str], int]:
    """Make an option's type that takes whole numbers from `least` up."""

    def number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} up")
        return int(text)

    return number

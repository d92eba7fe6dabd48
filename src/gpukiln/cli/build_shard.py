"""What `gpukiln build --shard` prints."""

import time
from pathlib import Path

from gpukiln.build import Options, compile_counts
from gpukiln.build.shards import runner
from gpukiln.build.shards.dealing import Shard
from gpukiln.build.shards.shares import ShardResult
from gpukiln.cli.terminal import Mark, Terminal, short_path
from gpukiln.core.progress import duration
from gpukiln.core.settings import Settings
from gpukiln.model import Matrix

_MARKS: dict[str, Mark] = {"compiled": "ok", "failed": "failed", "unavailable": "skipped"}


def run(whole: Matrix, selected: Matrix, shard: Shard, options: Options, settings: Settings, terminal: Terminal) -> int:
    start = time.monotonic()
    results = runner.run(whole, selected, shard, options, settings, terminal)
    terminal.close()
    width = max(len(result.id) for result in results)
    for result in results:
        log = options.out / result.log if result.log else None
        terminal.outcome(
            mark=_MARKS[result.status],
            title=result.id.ljust(width),
            text=_status_line(result),
            details="\n".join(_details(result, log)),
            log=log,
        )
    advice = f"Build with --objects {short_path(options.out)}, and the other shards' folders"
    terminal.say(f"Shard {shard} ended in {duration(time.monotonic() - start)}. {advice}")
    cells = [_as_json(result, options.out) for result in results]
    terminal.document({"shard": shard.number, "shards": shard.count, "cells": cells})
    return 1 if any(result.status == "failed" for result in results) else 0


def _status_line(result: ShardResult) -> str:
    if result.status != "compiled":
        return result.status
    return f"compiled {len(result.sources)} source{'' if len(result.sources) == 1 else 's'}"


def _details(result: ShardResult, log: Path | None) -> list[str]:
    lines = []
    if result.message:
        lines.append(result.message)
    if result.fix:
        lines.append(f"fix: {result.fix}")
    if log and result.status == "failed":
        lines.append(f"log: {short_path(log)}")
    return lines


def _as_json(result: ShardResult, out: Path) -> dict[str, object]:
    return {
        "id": result.id,
        "status": result.status,
        "artifacts": [],
        "sources": list(result.sources),
        "log": str(out / result.log) if result.log else None,
        "seconds": result.seconds,
        "message": result.message,
        "fix": result.fix,
        "compiles": {name: result.counts.get(name, 0) for name in compile_counts.NAMES},
    }

"""The report as Markdown, for the summary page of a CI job."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gpukiln.core.progress import duration, size
from gpukiln.dist.report import charts, slowest, status
from gpukiln.model.manifest import Manifest

_LIMIT = 900_000  # GitHub drops a step's summary that is over 1 MiB
_FAILURES_SHOWN = 20
_LOG_LINES = 40
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#!$:@]")  # what means something to Markdown, HTML or GitHub
_SHORTEST_FENCE = 3
_MARKS = {"passed": "✅", "failed": "❌", "sass": "●", "ptx": "○", "runtime": "◇", "none": ""}
_STATUSES = {"built": "✅", "cached": "♻️", "failed": "❌", "unavailable": "⚠️"}


def markdown(manifest: Manifest, logs: Path | None = None) -> str:
    """The summary. `logs` is the folder that the manifest's log paths start from."""
    current = status.current(manifest.artifacts)
    blocks = [
        _headline(status.overview(manifest)),
        *_failures(status.failures(manifest, logs)),
        _matrix(status.grid(manifest)),
        _coverage(charts.coverage(current)),
        _sizes(charts.sizes(current)),
        _slowest(slowest.rows(manifest.cells)),
    ]
    return "\n\n".join(_within_limit(blocks))


def _within_limit(blocks: Iterable[str]) -> Iterator[str]:
    """The blocks that are not empty, with a note in place of each one for which there is no room left."""
    room = _LIMIT
    for block in blocks:
        encoded = block.encode(errors="replace")
        if len(encoded) > room:
            yield "A part is too long for this page: see the HTML report."
        elif encoded:
            room -= len(encoded)
            yield encoded.decode()


def _headline(overview: status.Overview) -> str:
    counts = []
    for name in _STATUSES:
        if count := overview.statuses[name]:
            counts.append(f"{count} {name}")
    title = ", ".join(counts) or "no cells"
    totals = f"{overview.artifacts} files ({size(overview.size)}), of which {overview.tested} passed on a GPU."
    return f"## gpukiln: {title}\n\n{totals}"


def _failures(failures: Sequence[status.Failure]) -> Iterator[str]:
    for failure in failures[:_FAILURES_SHOWN]:
        message = failure.message
        if failure.fix:
            message += f"\nfix: {failure.fix}"
        yield f"### ❌ {_text(failure.subject)} ({failure.stage})\n\n{_fenced(message)}"
        if failure.log:
            tail = "\n".join(failure.log.splitlines()[-_LOG_LINES:])
            yield f"<details><summary>The end of its log</summary>\n\n{_fenced(tail)}\n\n</details>"
    left_out = len(failures) - _FAILURES_SHOWN
    if left_out > 0:
        yield f"The HTML report has {left_out} more failures."


def _matrix(grid: status.Grid) -> str:
    header = []
    for cuda in grid.cudas:
        for python in grid.pythons:
            tag = f"py{python}" if python else ""
            header.append(f"CUDA {cuda} {tag}")
    rows = []
    for row in grid.rows:
        columns = [_label(row.package, row.kind)]
        for slot in row.slots:
            columns += _slot_columns(slot)
        rows.append(columns)
    return _table("Matrix", header, rows)


def _slot_columns(slot: status.GridSlot) -> list[str]:
    """A slot's outcome, then an arrow in each further column that it spans: Markdown has no wide cells."""
    cell = slot.cell
    if not cell:
        return [""]
    outcome = duration(cell.seconds) if cell.status == "built" else cell.status
    if cell.conda_unavailable:
        outcome += ", conda unavailable"
    arrows = ["←"] * (slot.span - 1)
    return [f"{_STATUSES[cell.status]} {outcome}", *arrows]


def _coverage(coverage: charts.CoverageMap) -> str:
    if not coverage.rows:
        return ""
    header = ["Python"]
    header += [f"SM {sm}" for sm, _ in coverage.gpus]
    rows = []
    for row in coverage.rows:
        label = _label(row.package, f"{row.kind}, {row.format}")
        pythons = _text(" ".join(row.pythons))
        marks = [_MARKS[mark] for mark in row.marks]
        rows.append([label, pythons, *marks])
    table = _table("GPU coverage", header, rows)
    legend = "✅ tests passed on it, ❌ tests failed on it, ● SASS, ○ PTX."
    if any("runtime" in row.marks for row in coverage.rows):
        legend += " ◇ It compiles its kernels at run time."
    if coverage.untested:
        sms = ", ".join(map(str, coverage.untested))
        legend += f" No test has passed on SM {sms}."
    return f"{table}\n\n{legend}"


def _sizes(sizes: charts.Sizes) -> str:
    header = [*map(_text, sizes.targets), "file"]
    rows = []
    for row in sizes.rows:
        columns = [_label(row.package, row.kind)]
        for target in sizes.targets:
            count = row.bytes_by_target.get(target)
            columns.append("" if count is None else size(count))
        columns.append("" if row.is_nccl else size(row.file_size))
        rows.append(columns)
    return _table("Size per SM", header, rows)


def _slowest(rows: Sequence[slowest.Row]) -> str:
    if not rows:
        return ""
    lines = ["### Slowest sources", "", "In CPU time. Each saving is the most to expect, and they overlap.", ""]
    for row in rows:
        cost = row.cost
        name = _label(row.package, cost.source)
        lines.append(f"- {name}: {duration(cost.seconds)} and {size(cost.peak)}, in {_text(row.cell)}")
        lines += [f"  - saves {duration(saving.seconds)}: {_text(saving.advice)}" for saving in cost.savings]
    return "\n".join(lines)


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A titled table whose rows each start with a label, which `header` leaves out. Empty if it has no rows."""
    if not rows:
        return ""
    centred = [":-:"] * len(header)
    lines = [
        f"### {title}",
        "",
        _table_line(["", *header]),
        _table_line(["---", *centred]),
        *map(_table_line, rows),
    ]
    return "\n".join(lines)


def _table_line(columns: Sequence[str]) -> str:
    return f"| {' | '.join(columns)} |"


def _label(package: str, kind: str) -> str:
    return f"**{_text(package)}** {_text(kind)}".rstrip()


def _text(text: str) -> str:
    """`text` as one line in which no character is markup."""
    line = " ".join(text.split())
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", line)


def _fenced(text: str) -> str:
    """`text` as a code block, with a fence longer than any run of backticks in it."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(_SHORTEST_FENCE, longest_run + 1)
    return f"{fence}text\n{text}\n{fence}"

"""The figures behind the coverage map, the size bars and the timeline."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpukiln.dist import run_history
from gpukiln.dist.gpu_fit import reach
from gpukiln.dist.report.status import python_key, traits
from gpukiln.model import facts, gpu_models
from gpukiln.model.manifest import Artifact, Audit, CellRun


@dataclass(frozen=True)
class CoverageRow:
    """Artifacts that differ only in their Python or their format share a row."""

    package: str
    kind: str
    format: str
    pythons: tuple[str, ...]
    marks: tuple[str, ...]  # for each GPU: passed, failed, sass, ptx, runtime or none
    driver: str | None
    ptx_driver: str | None


@dataclass(frozen=True)
class CoverageMap:
    gpus: tuple[tuple[int, str], ...]  # an SM and its GPUs' names
    rows: tuple[CoverageRow, ...]

    @property
    def marks(self) -> set[str]:
        return {mark for row in self.rows for mark in row.marks}

    @property
    def untested(self) -> list[int]:
        """The SMs that something is built for, and on which nothing has passed."""
        sms = []
        for column, (sm, _) in enumerate(self.gpus):
            marks = {row.marks[column] for row in self.rows}
            if "passed" not in marks and marks != {"none"}:
                sms.append(sm)
        return sms


class SizeRow(NamedTuple):
    package: str
    kind: str
    file_size: int
    bytes_by_target: dict[str, int]
    is_nccl: bool = False  # it has the static NCCL's code, which the row before it leaves out


@dataclass(frozen=True)
class Sizes:
    targets: tuple[str, ...]  # such as sm_90 and compute_120
    rows: tuple[SizeRow, ...]


@dataclass(frozen=True)
class Timeline:
    seconds: float
    stages: tuple[str, ...]
    bars: tuple[tuple[CellRun, float], ...]  # each with its start


def coverage(artifacts: Sequence[Artifact]) -> CoverageMap:
    """How each artifact runs on each GPU, and whether its tests have passed there."""
    sms = _columns(artifacts)
    alike = defaultdict(list)
    for artifact in artifacts:
        drivers = (artifact.audit.min_driver, artifact.audit.ptx_driver)
        key = (artifact.package, artifact.variant, artifact.platform, artifact.format, _marks(artifact, sms), drivers)
        alike[key].append(artifact)
    rows = [_coverage_row(group, sms) for group in alike.values()]
    return CoverageMap(gpus=tuple((sm, _gpu_names(sm)) for sm in sms), rows=_with_formats_joined(rows))


def sizes(artifacts: Sequence[Artifact]) -> Sizes:
    """The rows of each package, variant and platform, from its first artifact: all have the same device code."""
    firsts: dict[tuple[str, str, str], Artifact] = {}
    for artifact in artifacts:
        if artifact.audit.bytes_per_sm:
            firsts.setdefault((artifact.package, artifact.variant, artifact.platform), artifact)
    rows = [row for artifact in firsts.values() for row in _size_rows(artifact)]
    targets = {target for row in rows for target in row.bytes_by_target}
    return Sizes(targets=tuple(sorted(targets, key=_sass_first)), rows=tuple(rows))


def timeline(cells: Sequence[CellRun]) -> Timeline:
    """When each cell was built. Time in which none ran is cut out, as a manifest may gather several days' builds."""
    worked = [cell for cell in cells if cell.status in ("built", "failed")]
    worked.sort(key=lambda cell: (cell.started, cell.id))
    bars = []
    stages = []
    idle = 0.0
    end = 0.0
    for cell in worked:
        idle += max(0.0, cell.started - idle - end)
        start = cell.started - idle
        end = max(end, start + cell.seconds)
        bars.append((cell, start))
        for name, _ in cell.stages:
            if name not in stages:
                stages.append(name)
    return Timeline(seconds=end, stages=tuple(stages), bars=tuple(bars))


def _columns(artifacts: Sequence[Artifact]) -> list[int]:
    """Each SM that a current CUDA compiles for, and any other that is served or was tested on."""
    sms = set()
    for sm, chip in facts.CHIPS.items():
        if chip.gpus and not chip.last and not chip.tegra:
            sms.add(sm)
    for artifact in artifacts:
        built_for = {_number(target) for target in artifact.audit.sass}
        sms.update(built_for.intersection(artifact.audit.gpus_by_sass))
        sms.update(run.sm for run in artifact.tests if run.sm)
    return sorted(sms)


def _gpu_names(sm: int) -> str:
    chip = facts.CHIPS.get(sm)
    return chip.gpus if chip else ""


def _coverage_row(alike: Sequence[Artifact], sms: Sequence[int]) -> CoverageRow:
    pythons: set[str] = set()
    for artifact in alike:
        pythons.update(artifact.pythons)
    first = alike[0]
    return CoverageRow(
        package=first.package,
        kind=_kind(first),
        format=first.format,
        pythons=tuple(sorted(pythons, key=python_key)),
        marks=_marks(first, sms),
        driver=first.audit.min_driver,
        ptx_driver=first.audit.ptx_driver,
    )


def _with_formats_joined(rows: Sequence[CoverageRow]) -> tuple[CoverageRow, ...]:
    formats = defaultdict(list)
    for row in rows:
        formats[replace(row, format="")].append(row.format)
    return tuple(replace(row, format=" and ".join(names)) for row, names in formats.items())


def _size_rows(artifact: Artifact) -> list[SizeRow]:
    """A row for the package's own code, then one for its static NCCL's, which may be a hundred times as large."""
    audit = artifact.audit
    nccl = _nccl_bytes(audit)
    own = {}
    for target, count in audit.bytes_per_sm:
        if rest := count - nccl.get(target, 0):
            own[target] = rest
    kind = _kind(artifact)
    nccl_kind = "NCCL's code"
    if audit.nccl == "static" and not audit.nccl_bytes_per_sm:  # the first release did not record NCCL's share
        kind += ", with NCCL's code"
        nccl_kind = "NCCL's code for other SMs"
    rows = [SizeRow(artifact.package, kind, artifact.size, own)]
    if nccl:
        rows.append(SizeRow(artifact.package, nccl_kind, artifact.size, nccl, is_nccl=True))
    return rows


def _nccl_bytes(audit: Audit) -> dict[str, int]:
    """A static NCCL's bytes by target. All that is there for a GPU which the package does not run on is NCCL's."""
    counts = dict(audit.nccl_bytes_per_sm)
    if audit.nccl == "static":
        for target, count in audit.bytes_per_sm:
            is_known_as_nccl = target in counts or not audit.nccl_bytes_per_sm
            if is_known_as_nccl and not reach(audit, _number(target)):
                counts[target] = count
    return counts


def _marks(artifact: Artifact, sms: Sequence[int]) -> tuple[str, ...]:
    results = {(run.sm, run.status) for run in run_history.counted(artifact) if run.device == "gpu"}
    marks = []
    for sm in sms:
        if (sm, "failed") in results:
            marks.append("failed")
        elif (sm, "passed") in results:
            marks.append("passed")
        elif not gpu_models.comes_with(sm, artifact.platform):
            marks.append("none")
        else:
            marks.append(reach(artifact.audit, sm) or "none")
    return tuple(marks)


def _kind(artifact: Artifact) -> str:
    return ", ".join([f"CUDA {artifact.cuda}", *traits(artifact)])


def _sass_first(target: str) -> tuple[bool, int, str]:
    is_ptx = not target.startswith("sm_")
    return is_ptx, _number(target), target


def _number(target: str) -> int:
    """The SM in a target such as sm_90a or compute_120."""
    digits = re.sub(r"\D", "", target)
    return int(digits or 0)

"""How the build went: the totals, the grid of cells, the failures and the files."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from gpukiln.dist import fit, run_history
from gpukiln.model import Axes, facts
from gpukiln.model.manifest import Artifact, CellRun, Finding, Manifest

_CONTROL = re.compile(
    r"""
    \x1b\[ [0-9;?]* [A-Za-z]        # a terminal's escape sequence
    | [\x00-\x08\x0b-\x1f\x7f-\x9f]  # any control character but tab and newline
    """,
    re.VERBOSE,
)
_LOGS_SHOWN = 50
_LOG_BYTES = 32_000
_EVERY_PYTHON = ""  # the Python of a build for the stable ABI, or for none


@dataclass(frozen=True)
class Overview:
    packages: tuple[str, ...]
    statuses: Counter[str]
    artifacts: int
    tested: int  # on a GPU
    size: int


class GridSlot(NamedTuple):
    cell: CellRun | None
    span: int  # in columns
    column: str  # its CUDA and Python, in words


class GridRow(NamedTuple):
    package: str
    kind: str  # its PyTorch and its NCCL, in words
    slots: tuple[GridSlot, ...]


class _GridPlace(NamedTuple):
    package: str
    kind: str = ""
    cuda: str = ""
    python: str = _EVERY_PYTHON


@dataclass(frozen=True)
class Grid:
    """A row for each package and linkage, and under each CUDA a column for each Python."""

    cudas: tuple[str, ...]
    pythons: tuple[str, ...]
    rows: tuple[GridRow, ...]


@dataclass(frozen=True)
class Failure:
    subject: str
    stage: str
    message: str
    fix: str = ""
    log_path: str | None = None
    log: str = ""


@dataclass(frozen=True)
class File:
    artifact: Artifact
    name: str
    verdict: str  # of its tests: passed, failed or untested
    gpus: tuple[str, ...]  # on which they passed
    warnings: tuple[Finding, ...]

    @property
    def words(self) -> str:
        """What the page's filter finds it by."""
        artifact = self.artifact
        words = [self.name, artifact.package, artifact.format, artifact.sha256, f"CUDA {artifact.cuda}", self.verdict]
        words += ["Python", *artifact.pythons, *traits(artifact), *self.gpus]
        words += [f"warning {finding.rule}" for finding in self.warnings]
        if artifact.yanked is not None:
            words.append("yanked")
        return " ".join(words).lower()


def age(artifact: Artifact) -> tuple[Version, int]:
    """A key that sorts artifacts oldest first."""
    return fit.public_version(artifact), artifact.build_number


def python_key(python: str) -> tuple[tuple[int, ...], str]:
    """A key that sorts Pythons by version, with 3.14t after 3.14."""
    return facts.version_key(python.rstrip("t")), python


def traits(build: Artifact | Axes) -> list[str]:
    """What sets a build apart from others for the same CUDA, in words."""
    words = []
    if build.platform != facts.DEFAULT_PLATFORM:
        words.append(build.platform.removeprefix("linux-"))
    if build.torch:
        words.append(f"PyTorch {build.torch}")
    if build.nccl in ("shared", "static"):
        words.append(f"{build.nccl} NCCL")
    return words


def current(artifacts: Sequence[Artifact]) -> list[Artifact]:
    """The newest artifact of each cell and format. A published manifest also holds every earlier one."""
    newest = {}
    for artifact in sorted(artifacts, key=age):
        if artifact.yanked is None:
            newest[artifact.cell, artifact.format] = artifact
    return sorted(newest.values(), key=_row_order)


def overview(manifest: Manifest) -> Overview:
    packages = {artifact.package for artifact in manifest.artifacts}
    packages |= {_place(cell).package for cell in manifest.cells}
    verdicts = [_file(artifact).verdict for artifact in manifest.artifacts]
    return Overview(
        packages=tuple(sorted(packages)),
        statuses=Counter(cell.status for cell in manifest.cells),
        artifacts=len(manifest.artifacts),
        tested=verdicts.count("passed"),
        size=sum(artifact.size for artifact in manifest.artifacts),
    )


def grid(manifest: Manifest) -> Grid:
    cells = {_place(cell): cell for cell in manifest.cells}
    cudas = sorted({place.cuda for place in cells}, key=lambda cuda: (len(cuda), cuda))
    single_pythons = {place.python for place in cells} - {_EVERY_PYTHON}
    pythons = sorted(single_pythons, key=python_key) or [_EVERY_PYTHON]
    labels = {(place.package, place.kind) for place in cells}
    rows = []
    for package, kind in sorted(labels):
        slots = []
        for cuda in cudas:
            slots += _slots(cells, _GridPlace(package, kind, cuda), pythons)
        rows.append(GridRow(package, kind, tuple(slots)))
    return Grid(tuple(cudas), tuple(pythons), tuple(rows))


def failures(manifest: Manifest, logs: Path | None) -> list[Failure]:
    """Every failed build, audit and test. Only the first ones get their logs: one mistake can fail thousands."""
    listed = [_build_failure(cell) for cell in manifest.cells if cell.status == "failed"]
    for artifact in manifest.artifacts:
        listed += _failures_of(artifact)
    with_logs = [replace(failure, log=_tail(logs, failure.log_path)) for failure in listed[:_LOGS_SHOWN]]
    return with_logs + listed[_LOGS_SHOWN:]


def files(artifacts: Sequence[Artifact]) -> list[File]:
    """The table of files: by package, then newest first, then by path."""
    ordered = sorted(artifacts, key=lambda artifact: artifact.path)
    ordered.sort(key=age, reverse=True)
    ordered.sort(key=lambda artifact: artifact.package)
    return [_file(artifact) for artifact in ordered]


def plain(text: str) -> str:
    """A compiler's output, less its colour codes."""
    return _CONTROL.sub("", text)


def _row_order(artifact: Artifact) -> tuple[str, str, bool, str]:
    after_wheels = artifact.format != "wheel"
    return artifact.package, artifact.variant, after_wheels, artifact.cell


def _place(cell: CellRun) -> _GridPlace:
    """Where a cell stands in the grid. One whose axes are unknown gets a row of its own."""
    axes = cell.axes
    if axes is None:
        return _GridPlace(package=cell.id)
    python = _EVERY_PYTHON
    if axes.abi == "cpython" and axes.pythons:
        python = axes.pythons[0]
    kind = ", ".join(traits(axes))
    return _GridPlace(package=axes.package, kind=kind, cuda=axes.cuda, python=python)


def _slots(cells: Mapping[_GridPlace, CellRun], place: _GridPlace, pythons: Sequence[str]) -> list[GridSlot]:
    """A row's slots under one CUDA: a wide one if its latest build serves every Python, or else one for each."""
    for_one = [cells.get(place._replace(python=python)) for python in pythons]
    for_all = cells.get(place)
    if for_all and all(for_all.started >= cell.started for cell in for_one if cell):
        return [GridSlot(for_all, span=len(pythons), column=f"CUDA {place.cuda}" if place.cuda else "")]
    slots = []
    for python, cell in zip(pythons, for_one, strict=True):
        slots.append(GridSlot(cell, span=1, column=f"CUDA {place.cuda}, Python {python}"))
    return slots


def _name(artifact: Artifact) -> str:
    """A conda package has the same file name on every platform, so one for Arm is shown with its folder."""
    if artifact.format == "conda" and artifact.platform != facts.DEFAULT_PLATFORM:
        return artifact.path.removeprefix("conda/")
    return artifact.file_name


def _file(artifact: Artifact) -> File:
    runs = run_history.counted(artifact)
    gpus = set()
    for run in runs:
        if run.device == "gpu" and run.status == "passed":
            gpus.add(run.gpu or "a GPU")
    if any(run.status == "failed" for run in runs):
        verdict = "failed"
    elif gpus:
        verdict = "passed"
    else:
        verdict = "untested"
    warnings = [finding for finding in artifact.audit.findings if finding.severity == "warning"]
    return File(
        artifact=artifact,
        name=_name(artifact),
        verdict=verdict,
        gpus=tuple(sorted(gpus)),
        warnings=tuple(warnings),
    )


def _build_failure(cell: CellRun) -> Failure:
    return Failure(cell.id, "build", plain(cell.message), fix=cell.fix, log_path=cell.log)


def _failures_of(artifact: Artifact) -> Iterator[Failure]:
    for finding in artifact.audit.findings:
        if finding.severity == "error":
            message = f"{finding.rule}: {finding.file}: {finding.message}"
            yield Failure(_name(artifact), "audit", message, fix=finding.fix)
    for run in run_history.counted(artifact):
        if run.status == "failed":
            where = "an emulated CPU" if run.emulated else run.gpu or run.device.upper()
            cause = plain(run.reason) or f"{run.failed} failed, {run.passed} passed"
            message = f"Python {run.python} on {where}: {cause}"
            yield Failure(_name(artifact), "test", message, log_path=run.log)


def _tail(folder: Path | None, log: str | None) -> str:
    """The end of a log. A link that leads out of the folder is not followed."""
    if not folder or not log:
        return ""
    path = (folder / log).resolve()
    if not path.is_relative_to(folder.resolve()) or not path.is_file():
        return ""
    skipped = max(0, path.stat().st_size - _LOG_BYTES)
    with path.open("rb") as file:
        file.seek(skipped)
        end = file.read(_LOG_BYTES)
    text = plain(end.decode(errors="replace")).rstrip()
    if not skipped:
        return text
    _, _, whole_lines = text.partition("\n")
    return "…\n" + (whole_lines or text)

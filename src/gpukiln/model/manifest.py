"""dist/manifest.json: every artifact with its cell, hash, audit and test results. Paths are relative to dist/."""

import dataclasses
import json
import re
import types
import typing
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, Literal, TypeVar

from gpukiln.core import files
from gpukiln.core.errors import UsageError
from gpukiln.model import Abi, Axes, Cell, Format, Kernels, Linkage, Package, TestSettings, legacy_axes
from gpukiln.model.sm import Targets
from gpukiln.model.wheel_variant import WheelVariant

FILE_NAME = "manifest.json"
FORMAT_VERSION = 1

_ADDRESS = re.compile(r"https?://[^/\s]+(/[\w.%~-]+){2,}", re.ASCII)

Status = Literal["built", "cached", "failed", "unavailable"]
T = TypeVar("T")


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Literal["error", "warning"]
    file: str
    message: str
    fix: str = ""
    waived: str = ""  # the waiver's reason; a waived error becomes a warning


@dataclass(frozen=True)
class Audit:
    """What the binary says of itself."""

    ok: bool
    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    cuda_major: int | None = None
    min_driver: str | None = None
    ptx_driver: str | None = None
    nccl: Linkage = "none"
    findings: tuple[Finding, ...] = ()
    bytes_per_sm: tuple[tuple[str, int], ...] = ()  # keyed sm_90a for SASS, compute_90 for PTX
    gpus_by_sass: tuple[int, ...] = ()  # the SMs on which every library in the artifact has SASS that loads
    gpus_by_ptx: tuple[int, ...] = ()  # the further SMs that it reaches with `ptx_driver`
    kernels: Kernels = "compiled"  # "runtime" is its maker's word that it compiles them on the user's machine
    links_driver: bool = False  # a binary needs libcuda.so.1 in order to load
    nccl_bytes_per_sm: tuple[tuple[str, int], ...] = ()  # a static NCCL's share of `bytes_per_sm`
    from_host: tuple[str, ...] = ()  # the libraries that it leaves to the host, and that not every host has
    gpus_without: tuple[int, ...] | None = None  # the other SMs that were judged; the first release did not say


@dataclass(frozen=True)
class TestRun:
    """One run of a member's tests against one installed artifact."""

    __test__ = False

    python: str
    device: Literal["cpu", "gpu"]
    status: Literal["passed", "failed", "not run"]
    sha256: str  # of the artifact that was installed
    reason: str = ""
    gpu: str | None = None
    sm: int | None = None
    driver: str | None = None
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    junit: str | None = None
    log: str | None = None
    lowest: bool = False  # its dependencies were at their lower bounds
    emulated: bool = False  # on another CPU than the artifact's, and so never on a GPU


@dataclass(frozen=True)
class Component:
    """A part of the toolchain, or code that is linked into the artifact."""

    name: str
    version: str
    role: Literal["toolchain", "static", "bundled"]
    license: str = ""
    source: str = ""  # a channel, or the static NCCL source that was used
    sha256: str = ""


@dataclass(frozen=True)
class Artifact:
    path: str
    format: Format
    sha256: str
    size: int
    name: str  # the distribution's or the conda package's
    version: str
    cell: str
    package: str
    fingerprint: str
    variant: str
    cuda: str
    pythons: tuple[str, ...]
    nccl: Linkage
    audit: Audit
    torch: str | None = None
    build_number: int = 0
    components: tuple[Component, ...] = ()
    suite: str | None = None  # a .tar.gz of the member's tests, with paths as in its project
    test: TestSettings = dataclasses.field(default_factory=TestSettings)
    tests: tuple[TestRun, ...] = ()
    untested: bool = False  # published with --allow-untested
    yanked: str | None = None  # the reason
    abi: Abi | None = None  # these three are filled in where a record of the first release lacks them
    platform: str = ""
    glibc: str = ""  # the oldest that it runs on
    sources: str = ""  # a digest of the files that it was built from; a record of the first release has none
    wheel_variant: WheelVariant | None = None  # only uv installs such a wheel, given wheel_variant.UV_OPTIONS
    not_shut_out: tuple[str, ...] = ()  # what its build could reach, if that had no container
    uploaded: float | None = dataclasses.field(default=None, compare=False)  # when a site got it, in seconds since 1970
    url: str | None = None  # its address, where a site does not hold the file at `path` itself

    def __post_init__(self) -> None:
        if not self.abi:
            axes = legacy_axes.of_cell(self.cell)
            object.__setattr__(self, "abi", axes.abi if axes else "cpython")
        if not (self.platform and self.glibc):
            platform, glibc = legacy_axes.platform_and_glibc(self.path)
            object.__setattr__(self, "platform", platform)
            object.__setattr__(self, "glibc", glibc)

    @property
    def file_name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def arch(self) -> str:
        return self.platform.removeprefix("linux-")

    @property
    def index(self) -> str:
        """The pip index, in simple/, that a wheel belongs to. It lies in the folder of that name."""
        return PurePosixPath(self.path).parent.name

    @property
    def is_usable(self) -> bool:
        """Whether it may be offered for installing: it passed its audit, and is not yanked."""
        return self.audit.ok and self.yanked is None

    def as_cell(self) -> Cell:
        """As much of its cell as the manifest tells: the axes, but no SM list and no settings."""
        return Cell(
            package=Package(self.package, abi=self.abi or "cpython"),
            cuda=self.cuda,
            pythons=self.pythons,
            targets=Targets(),
            nccl=self.nccl,
            torch=self.torch,
            formats=(self.format,),
            platform=self.platform,
        )


@dataclass(frozen=True)
class Saving:
    kind: str  # header, served-sm or shared-ptx
    advice: str
    seconds: float  # of CPU time, at best


@dataclass(frozen=True)
class SlowSource:
    source: str
    seconds: float  # of CPU time when it was compiled, which may have been in an earlier build
    peak: int  # the bytes of its largest process
    savings: tuple[Saving, ...] = ()


@dataclass(frozen=True)
class CellRun:
    """How the latest build of a cell went."""

    id: str
    status: Status
    started: float = 0.0  # seconds since 1970
    seconds: float = 0.0
    stages: tuple[tuple[str, float], ...] = ()  # in order, with their seconds
    log: str | None = None
    message: str = ""
    fix: str = ""
    axes: Axes | None = None  # filled in where a record of the first release lacks them
    conda_unavailable: str = ""  # why a cell that has its wheel has no conda package; `fix` has the remedy
    slowest: tuple[SlowSource, ...] = ()

    def __post_init__(self) -> None:
        if not self.axes:
            object.__setattr__(self, "axes", legacy_axes.of_cell(self.id))


@dataclass(frozen=True)
class Manifest:
    artifacts: tuple[Artifact, ...] = ()
    cells: tuple[CellRun, ...] = ()
    removed: tuple[tuple[str, str], ...] = ()  # the path and sha256 of each nightly that publish --keep took off a site

    def dumps(self) -> str:
        artifacts = sorted(self.artifacts, key=lambda artifact: artifact.path)
        cells = sorted(self.cells, key=lambda cell: cell.id)
        ordered = Manifest(tuple(artifacts), tuple(cells), tuple(sorted(self.removed)))
        document = {"version": FORMAT_VERSION, **dataclasses.asdict(ordered)}
        return json.dumps(document, indent=1) + "\n"


def loads(text: str | bytes, origin: str) -> Manifest:
    """Parse a manifest. `origin` names it in errors."""
    try:
        raw = json.loads(text)
        if raw["version"] > FORMAT_VERSION:
            raise UsageError(f"{origin} has format version {raw['version']}, from a newer gpukiln", "upgrade gpukiln")
        manifest = from_json(Manifest, raw)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        message = f"{origin} is not a whole gpukiln manifest ({error})"
        raise UsageError(message, "copy it again, or delete it and run gpukiln build") from None
    for path in _paths(manifest):
        if path and _leaves_folder(path):
            raise UsageError(f"{origin} lists {path!r}, which leaves its folder", "delete it and run gpukiln build")
    for artifact in manifest.artifacts:
        if artifact.url and not _ADDRESS.fullmatch(artifact.url):
            raise UsageError(f"{origin} lists {artifact.url!r}, which is not a file's address", "restore that file")
    return manifest


def read(dist: Path) -> Manifest:
    path = dist / FILE_NAME
    if not path.is_file():
        raise UsageError(f"{dist} has no {FILE_NAME}", "run gpukiln build first, or name the folder that it wrote")
    return loads(path.read_bytes(), str(path))


def write(dist: Path, manifest: Manifest) -> None:
    files.write(dist / FILE_NAME, manifest.dumps())


@contextmanager
def editing(dist: Path) -> Iterator[Manifest]:
    """Lock `dist` against other writers and give its manifest, or an empty one. Call `write` inside the block."""
    with files.locked(dist / ".lock"):
        if (dist / FILE_NAME).exists():
            yield read(dist)
        else:
            yield Manifest()


def _paths(manifest: Manifest) -> Iterator[str | None]:
    """Every field of the manifest that names a file or a folder."""
    for artifact in manifest.artifacts:
        yield artifact.path
        yield artifact.suite
        yield artifact.variant
        for run in artifact.tests:
            yield run.junit
            yield run.log
    for cell in manifest.cells:
        yield cell.log
    for path, _sha256 in manifest.removed:
        yield path


def _leaves_folder(path: str) -> bool:
    parsed = PurePosixPath(path)
    return parsed.is_absolute() or ".." in parsed.parts or "\\" in path


def from_json(kind: type[T], value: object) -> T:
    """Rebuild a frozen dataclass from the JSON of `dataclasses.asdict`. Unknown keys are ignored."""
    return typing.cast("T", _convert(kind, value))


_hints = cache(typing.get_type_hints)


def _convert(kind: Any, value: Any) -> Any:
    """A JSON value as the annotated type `kind`. Raises TypeError or ValueError if it is not one."""
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # always `X | None`
        return None if value is None else _convert(arguments[0], value)
    if origin is tuple and isinstance(value, list):
        return _convert_tuple(arguments, value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _convert_dataclass(kind, value)
    if origin is Literal and value in arguments:
        return value
    if type(value) is kind:
        return value
    if kind is float and type(value) is int:
        return value
    raise TypeError(f"unexpected value {value!r:.60}")


def _convert_tuple(kinds: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    if kinds[-1] is ...:
        return tuple(_convert(kinds[0], item) for item in items)
    return tuple(_convert(kind, item) for kind, item in zip(kinds, items, strict=True))


def _convert_dataclass(kind: type, raw: dict[str, Any]) -> Any:
    fields = {}
    for name, hint in _hints(kind).items():
        if name in raw:
            fields[name] = _convert(hint, raw[name])
    return kind(**fields)

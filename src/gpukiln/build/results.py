"""What a build tells its front."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpukiln.model.manifest import Artifact, CellRun


@dataclass(frozen=True)
class Options:
    out: Path
    jobs: int | None = None
    nightly: int | None = None
    verify: bool = False  # build again with no cache, and compare
    verbose: bool = False  # give the reporter each cell's log as it grows
    post: bool = False  # a nightly sorts above the project's own version
    objects: tuple[Path, ...] = ()  # shards' folders
    scheduler: str | None = None  # the address of a Dask cluster that compiles first


@dataclass(frozen=True)
class Result:
    run: CellRun
    artifacts: tuple[Artifact, ...] = ()
    counts: Mapping[str, int] = field(default_factory=dict)  # what the compilers did
    lacking: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # what a backend asked for, by its asker
    rejected: Path | None = None  # the artifact that failed its audit
    has_failed_tree: bool = False  # for `gpukiln shell`

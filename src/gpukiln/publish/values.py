"""What passes between `publish` and a destination."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from gpukiln.core.progress import Reporter
from gpukiln.model import Format
from gpukiln.model.manifest import Artifact, CellRun


@dataclass(frozen=True)
class Release:
    """The part of a dist that is being published."""

    dist: Path
    artifacts: tuple[Artifact, ...]
    cells: tuple[CellRun, ...]
    keep: int | None = None  # how many nightlies of each package stay at a site


@dataclass(frozen=True)
class Objection:
    """One reason not to publish."""

    subject: str
    message: str
    fix: str


@dataclass(frozen=True)
class Change:
    """What became of a file, or would have in a dry run."""

    path: str
    action: Literal["added", "present", "skipped", "yanked", "removed"]
    untested: bool = False


class Destination(Protocol):
    name: str  # safe to print: it holds no password
    formats: tuple[Format, ...]
    max_size: int | None

    def survey(self, release: Release) -> tuple[set[str], list[Objection]]:
        """The paths that are there already with the same bytes, and what stands in the way. Writes nothing."""

    def receive(self, release: Release, present: Set[str], reporter: Reporter) -> None:
        """Send what is not `present`, and list it."""

    def yank(self, names: Sequence[str], reason: str, *, dry_run: bool = False) -> list[Change]:
        """Keep the files with these names, but have installers pass over them."""


def file_name(artifact: Artifact) -> str:
    return artifact.file_name

"""Add a dist to a folder, a bucket, GitHub or a package index: check everything, then send files, then list them."""

import os
from collections.abc import Sequence, Set
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gpukiln.core import files
from gpukiln.core.errors import KilnError, UsageError
from gpukiln.core.progress import Reporter
from gpukiln.core.s3 import Bucket
from gpukiln.core.settings import Settings
from gpukiln.model import manifest
from gpukiln.model.manifest import Artifact, Manifest
from gpukiln.publish import checks, source_states
from gpukiln.publish.github import site as github
from gpukiln.publish.github.repository import Repository
from gpukiln.publish.registry import PYPI_WORDS, Client, Registry
from gpukiln.publish.site import Site
from gpukiln.publish.stores import BucketStore, Folder
from gpukiln.publish.values import Change, Destination, Release

__all__ = ["destination", "publish"]


def destination(
    place: str,
    settings: Settings,
    *,
    client: Client | None = None,
    check_url: str | None = None,
    pages: Path | None = None,
) -> Destination:
    """The destination that `place` names, as it follows `--to`. For GitHub, `pages` is the folder for Pages."""
    is_github = place.strip().lower().startswith(github.SCHEME)
    if pages and not is_github:
        raise UsageError("--pages is for a github: destination", "leave it out, or give --to github:OWNER/REPO")
    scheme = place.partition("://")[0].lower() if "://" in place else ""
    if place.lower() in PYPI_WORDS or scheme in ("http", "https"):
        return Registry(place, settings, client, check_url)
    if client or check_url:
        raise UsageError("--client and --check-url are for a package index", "leave them out")
    if is_github:
        repository = Repository(place.partition(":")[2], settings.environ)
        return github.GitHubSite(repository, (pages or github.DEFAULT_PAGES).expanduser().resolve(), settings.environ)
    if scheme == "s3":
        return Site(BucketStore(Bucket(place, settings)), settings.environ)
    if scheme == "file":
        return _folder(unquote(urlsplit(place).path), settings)
    fix = "give a folder, s3://BUCKET/PREFIX, github:OWNER/REPO, pypi, testpypi, or an index's upload URL"
    if scheme:
        raise UsageError(f"cannot publish to a {scheme}:// address", fix)
    if not place.strip():
        raise UsageError("cannot publish to an empty name", fix)
    return _folder(place, settings)


def publish(
    dist: Path,
    target: Destination,
    reporter: Reporter,
    *,
    only: Sequence[str] = (),
    allow_untested: bool = False,
    max_size: int | None = None,
    dry_run: bool = False,
    keep: int | None = None,
) -> list[Change]:
    """Publish the cells of `dist` that match `only`, or refuse with every objection before anything is sent.

    With `keep`, all but that many of each package's nightlies are then removed.
    """
    site = target if isinstance(target, Site) else None
    if keep is not None and not site:
        raise UsageError("the upload protocol has no way to remove a file", "leave out --keep")
    if keep is not None and keep < 1:
        raise UsageError(f"--keep {keep} would leave no nightly", "give 1 or more, or leave it out to keep them all")
    if str(dist.resolve()) == target.name:
        raise UsageError(f"{dist} cannot be published to itself", "give --to another folder")
    with _locked(dist):
        selected = _select(manifest.read(dist), only)
        taken = _to_send(selected, target)
        removed = site.removed() if site and taken else set()
        to_send = tuple(artifact for artifact in taken if (artifact.path, artifact.sha256) not in removed)
        release = Release(dist, to_send, selected.cells, keep)
        limit = max_size or target.max_size
        if isinstance(target, github.GitHubSite):  # nobody is allowed more there
            limit = min(max_size or github.LARGEST_ASSET, github.LARGEST_ASSET)
        objections = [
            *checks.cells(release.cells),
            *checks.artifacts(dist, release.artifacts, allow_untested, limit),
        ]
        if not taken:
            checks.refuse(objections)
            raise KilnError(f"{dist} holds nothing that {target.name} takes", "run gpukiln build first")
        present, conflicts = target.survey(release)
        objections += source_states.within(release.artifacts, present)
        checks.refuse(objections + conflicts)
        expiring = site.foresee(release, reporter) if site else []
        if not dry_run:
            target.receive(release, present, reporter)
    return _changes(selected, release, present) + [Change(path, "removed") for path in expiring]


def _folder(path: str, settings: Settings) -> Site:
    root = Path(path).expanduser().resolve()
    return Site(Folder(root), settings.environ)


def _locked(dist: Path) -> AbstractContextManager[None]:
    """Keep a build from changing a file between its check and its upload."""
    if (dist / manifest.FILE_NAME).is_file() and os.access(dist, os.W_OK):
        return files.locked(dist / ".lock")
    return nullcontext()


def _select(whole: Manifest, only: Sequence[str]) -> Manifest:
    """The part of the manifest whose cells match a pattern of `only`; all of it if there is none."""
    if not only:
        return whole
    known = {artifact.cell for artifact in whole.artifacts}
    known |= {cell.id for cell in whole.cells}
    chosen = set()
    for pattern in only:
        matched = {cell for cell in known if fnmatchcase(cell, pattern)}
        if not matched:
            raise UsageError(f"--only {pattern} matches no cell", f"the cells are {', '.join(sorted(known))}")
        chosen |= matched
    return Manifest(
        artifacts=tuple(artifact for artifact in whole.artifacts if artifact.cell in chosen),
        cells=tuple(cell for cell in whole.cells if cell.id in chosen),
    )


def _to_send(selected: Manifest, target: Destination) -> tuple[Artifact, ...]:
    """The artifacts that `target` takes, each marked with whether it is untested."""
    artifacts = []
    for artifact in selected.artifacts:
        if artifact.format in target.formats and artifact.yanked is None:
            untested = not checks.passed_on_gpu(artifact)
            artifacts.append(replace(artifact, untested=untested, url=None))
    return tuple(artifacts)


def _changes(selected: Manifest, release: Release, present: Set[str]) -> list[Change]:
    changes = []
    for artifact in release.artifacts:
        if artifact.path in present:
            changes.append(Change(artifact.path, "present", artifact.untested))
        else:
            changes.append(Change(artifact.path, "added", artifact.untested))
    released = {artifact.path for artifact in release.artifacts}
    for artifact in selected.artifacts:
        if artifact.path not in released:
            changes.append(Change(artifact.path, "skipped"))
    return changes

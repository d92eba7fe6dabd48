"""How a published manifest grows. No file's name ever leaves it, so none is used twice."""

from collections.abc import Collection, Mapping, Set
from dataclasses import replace

from gpukiln.dist import run_history
from gpukiln.model.manifest import Artifact, Manifest
from gpukiln.publish import checks, retention, source_states
from gpukiln.publish.values import Release

_DELETED = "the file was deleted"


def added(published: Manifest, release: Release, now: int) -> Manifest:
    """The published manifest with `release` in it. A file with no upload time gets this one.

    Logs, JUnit files and test suites stay behind, as they may be private, so their paths are left out.
    """
    checks.refuse(list(source_states.against(release.artifacts, published.artifacts)), checks.LOST_RACE)
    artifacts = {artifact.path: artifact for artifact in published.artifacts}
    removed = dict(published.removed)
    for artifact in release.artifacts:
        if artifact.path not in removed:
            artifacts[artifact.path] = _record(artifacts.get(artifact.path), artifact)
        elif removed[artifact.path] != artifact.sha256:
            checks.refuse_lost_race(artifact)
    cells = {cell.id: cell for cell in published.cells}
    for cell in release.cells:
        known = cells.get(cell.id)
        if known is None or cell.started >= known.started:
            cells[cell.id] = replace(cell, log=None)
    dated = [replace(artifact, uploaded=artifact.uploaded or now) for artifact in artifacts.values()]
    return replace(published, artifacts=tuple(dated), cells=tuple(cells.values()))


def pruned(published: Manifest, release: Release) -> Manifest:
    """The published manifest, with only the name and hash left of each nightly that is no longer kept."""
    if release.keep is None:
        return published
    expired = retention.expired(published.artifacts, release.artifacts, release.keep)
    removed = {artifact.path: artifact.sha256 for artifact in expired}
    kept = tuple(artifact for artifact in published.artifacts if artifact.path not in removed)
    return replace(published, artifacts=kept, removed=(*published.removed, *removed.items()))


def moved(published: Manifest, addresses: Mapping[str, str | None]) -> Manifest:
    """The published manifest with these addresses, which are given by path."""
    artifacts = [replace(artifact, url=addresses.get(artifact.path, artifact.url)) for artifact in published.artifacts]
    return replace(published, artifacts=tuple(artifacts))


def yanked(published: Manifest, paths: Collection[str], reason: str) -> Manifest:
    """The published manifest with the artifacts at `paths` yanked."""
    artifacts = []
    for artifact in published.artifacts:
        if artifact.path in paths:
            artifact = replace(artifact, yanked=reason)
        artifacts.append(artifact)
    return replace(published, artifacts=tuple(artifacts))


def reconciled(published: Manifest, paths: Set[str]) -> Manifest:
    """The published manifest, brought in line with the `paths` that the destination really holds.

    A file that someone deleted, such as an old nightly, counts as yanked for as long as it is gone.
    """
    artifacts = []
    for artifact in published.artifacts:
        if artifact.yanked in (None, _DELETED):
            reason = None if artifact.path in paths else _DELETED
            artifact = replace(artifact, yanked=reason)
        artifacts.append(artifact)
    return replace(published, artifacts=tuple(artifacts))


def _record(old: Artifact | None, new: Artifact) -> Artifact:
    """What to list for `new`. The same bytes again may bring later test results, but never lift a yank."""
    if old is None:
        old = replace(new, tests=(), uploaded=None)
    if old.sha256 != new.sha256:
        checks.refuse_lost_race(new)
    arriving = [replace(run, junit=None, log=None) for run in new.tests]
    runs = run_history.updated(old, arriving)
    if set(runs) == set(old.tests):  # in their old order, so that the manifest is not written for nothing
        runs = old.tests
    record = replace(old, suite=None, tests=runs, sources=new.sources or old.sources)
    return replace(record, untested=not checks.passed_on_gpu(record))

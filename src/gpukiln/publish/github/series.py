"""Bringing files onto a series of releases.

Each round looks at what the releases hold, and takes the next step. So the same loop starts a release, finishes the
work of a publish that was stopped, and goes on after a rival's. A release is a draft until it has its files, as a
repository may make it immutable once it is published.
"""

import hashlib
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TypeVar

from gpukiln.core import retries
from gpukiln.core.errors import KilnError
from gpukiln.core.progress import size
from gpukiln.dist.index import metadata
from gpukiln.model.manifest import Artifact
from gpukiln.publish import checks, retention
from gpukiln.publish.github import layout
from gpukiln.publish.github.api import Setback
from gpukiln.publish.github.repository import GitHubRelease, Repository

T = TypeVar("T")
Source = Callable[[Artifact], AbstractContextManager[Path]]  # gives an artifact's file, on this machine

MOST_ASSETS = 1000

_ATTEMPTS = 7
_FIRST_PAUSE_SECONDS = 0.5
_USED_TAG = "used by an immutable release"  # even a deleted one keeps its tag from being used again


def despite_setbacks(repository: Repository, step: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
    """Repeat `step` until it meets no setback. The attempts are counted anew whenever `progress` grows."""
    failures = 0
    while True:
        before = progress()
        try:
            return step()
        except Setback:
            failures = 1 if progress() > before else failures + 1
            if failures == _ATTEMPTS:
                raise
        retries.sleep(random.uniform(0.5, 1) * _FIRST_PAUSE_SECONDS * 2 ** (failures - 1))
        repository.forget()


class Series:
    def __init__(self, repository: Repository, name: str) -> None:
        self._repository = repository
        self._name = name
        self._reporter = repository.api.reporter
        self._sent: set[str] = set()

    def hashes(self, artifacts: Sequence[Artifact]) -> dict[str, str]:
        """By path, the sha256 of what lies under each artifact's name, if anything does. Writes nothing."""

        def look() -> dict[str, str]:
            self._find_unlisted_parts()
            parts = [self._repository.reread(part) for part in self._parts()]
            return {artifact.path: sha256 for artifact, sha256 in self._found(artifacts, parts)}

        return despite_setbacks(self._repository, look)

    def store(self, artifacts: Sequence[Artifact], source: Source) -> dict[str, str]:
        """The address of each artifact by its path, once all are published.

        A file that the server renames is left out, and with a conda package so is its whole channel.
        """

        def settle() -> dict[str, str]:
            self._find_unlisted_parts()
            while (addresses := self._step(artifacts, source)) is None:
                pass
            return addresses

        return despite_setbacks(self._repository, settle, lambda: len(self._sent))

    def _step(self, artifacts: Sequence[Artifact], source: Source) -> dict[str, str] | None:
        """Change one thing, or give the addresses if nothing is left to do."""
        parts = self._tidied_parts()
        for artifact, sha256 in self._found(artifacts, parts):
            if sha256 != artifact.sha256:
                checks.refuse_lost_race(artifact)
        wanted = [artifact for artifact in artifacts if not self._repository.renames(artifact.file_name)]
        is_channel = artifacts[0].format == "conda"
        if is_channel and len(wanted) < len(artifacts):
            wanted = []
        homes = {artifact.path: _home(artifact, parts[-1:] if is_channel else parts) for artifact in wanted}
        missing = [artifact for artifact in wanted if not homes[artifact.path]]
        if missing:
            target = self._part_with_room(parts, missing if is_channel else missing[:1], artifacts)
            self._fill(target, missing, source)
            return None
        for home in homes.values():
            if home and home.is_draft:
                self._publish(home)
                return None
        for part in parts:
            if part.is_draft and not part.assets:
                self._repository.delete_release(part)
        return {
            artifact.path: self._repository.address(home.tag, artifact.file_name)
            for artifact in wanted
            if (home := homes[artifact.path])
        }

    def _find_unlisted_parts(self) -> None:
        number = max((_number(part) for part in self._all() if not part.is_draft), default=0) + 1
        while self._repository.published(layout.tag(self._name, number)):
            number += 1

    def _all(self) -> list[GitHubRelease]:
        return [each for each in self._repository.releases() if layout.series_and_part(each.tag)[0] == self._name]

    def _parts(self) -> list[GitHubRelease]:
        """In order. Drafts may share a tag: of those, the published release counts, or else the oldest."""
        by_tag: dict[str, GitHubRelease] = {}
        for release in sorted(self._all(), key=lambda release: release.is_draft):
            by_tag.setdefault(release.tag, release)
        return sorted(by_tag.values(), key=_number)

    def _tidied_parts(self) -> list[GitHubRelease]:
        """The parts as they are now, after deleting the drafts that lost their tag and the assets that were renamed."""
        counted = {part.id for part in self._parts()}
        for release in self._all():
            if release.id not in counted:
                self._repository.delete_release(release)
        parts = []
        for part in map(self._repository.reread, self._parts()):
            renamed = [asset for asset in part.assets.values() if _lost_plus(asset.label, asset.name)]
            self._repository.renames_plus |= bool(renamed)
            if renamed and not part.is_immutable:
                for asset in renamed:
                    self._repository.delete_asset(asset)
                part = self._repository.reread(part)
            parts.append(part)
        return parts

    def _found(self, artifacts: Sequence[Artifact], parts: Sequence[GitHubRelease]) -> Iterator[tuple[Artifact, str]]:
        """Each artifact whose name is taken, with the sha256 of the latest asset of that name."""
        for artifact in artifacts:
            name = artifact.file_name
            assets = [part.assets[name] for part in parts if part.has(name)]
            if assets:
                yield artifact, self._repository.sha256(assets[-1])

    def _part_with_room(
        self, parts: Sequence[GitHubRelease], for_these: Sequence[Artifact], artifacts: Sequence[Artifact]
    ) -> GitHubRelease:
        if parts and not parts[-1].is_immutable and _has_room(parts[-1], for_these):
            return parts[-1]
        number = _number(parts[-1]) + 1 if parts else 1
        prerelease = all(map(retention.is_nightly, artifacts))
        return self._under_free_tag(number, lambda tag: self._repository.create_draft(tag, prerelease=prerelease))

    def _publish(self, draft: GitHubRelease) -> None:
        self._under_free_tag(_number(draft), lambda tag: self._repository.publish(draft, tag))

    def _under_free_tag(self, number: int, act: Callable[[str], T]) -> T:
        while True:
            tag = layout.tag(self._name, number)
            try:
                return act(tag)
            except Setback as setback:
                if _USED_TAG not in setback.message or self._repository.published(tag):
                    raise
            number += 1

    def _fill(self, part: GitHubRelease, missing: Sequence[Artifact], source: Source) -> None:
        """Upload as many as there is room for, one at a time, as GitHub asks."""
        names = set(part.assets)
        for artifact in sorted(missing, key=lambda each: "+" not in each.file_name):  # to learn of renaming early
            name, *beside = layout.asset_names(artifact.path)
            names |= {name, *beside}
            if len(names) > MOST_ASSETS:
                return
            with self._sending(artifact), source(artifact) as file:
                if not part.has(name) and not self._upload(part, name, file, artifact.sha256):
                    return
                for name in beside:  # after the wheel, so that of two rivals only the winner describes it
                    text = metadata.read(file)
                    self._upload(part, name, text, hashlib.sha256(text).hexdigest())
            self._sent.add(artifact.path)

    @contextmanager
    def _sending(self, artifact: Artifact) -> Iterator[None]:
        self._reporter.progress(artifact.file_name, f"sending {size(artifact.size)}")
        try:
            yield
        finally:
            self._reporter.progress(artifact.file_name, None)

    def _upload(self, part: GitHubRelease, name: str, content: bytes | Path, sha256: str) -> bool:
        """False if the server gave the asset another name."""
        if part.has(name):  # metadata whose wheel was deleted
            if self._repository.sha256(part.assets[name]) == sha256:
                return True
            self._repository.delete_asset(part.assets[name])
        elif name in part.assets:
            self._repository.delete_unfinished(part.assets[name])
        asset = self._repository.upload(part, name, content)
        if asset.name == name and asset.sha256 in (None, sha256):
            self._repository.vouch(asset, sha256)
            return True
        self._repository.delete_asset(asset)
        if asset.name == name:
            raise Setback(f"{name} arrived damaged", "check the connection, and publish again")
        if not _lost_plus(name, asset.name):
            raise KilnError(f"GitHub renamed {name} to {asset.name}", "give the package a plainer name and version")
        self._repository.renames_plus = True
        return False


def _lost_plus(sent: str, stored: str) -> bool:
    return sent != stored and sent.replace("+", ".") == stored


def _number(part: GitHubRelease) -> int:
    return layout.series_and_part(part.tag)[1]


def _home(artifact: Artifact, parts: Sequence[GitHubRelease]) -> GitHubRelease | None:
    """The first part that has all of the artifact's assets."""
    for part in parts:
        if all(map(part.has, layout.asset_names(artifact.path))):
            return part
    return None


def _has_room(part: GitHubRelease, artifacts: Sequence[Artifact]) -> bool:
    names = set(part.assets)
    for artifact in artifacts:
        names.update(layout.asset_names(artifact.path))
    return len(names) <= MOST_ASSETS

"""A published folder or bucket, laid out like dist/.

Three steps, each safe to repeat: add the files, merge them into manifest.json, and make every page from that manifest.
So whenever a publish stops, nothing lists a missing file, and the next one finishes the work.
Old nightlies go the other way: off the manifest, off the pages, and only then off the disk.
"""

import random
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from gpukiln.core import process
from gpukiln.core.errors import KilnError, UsageError
from gpukiln.core.progress import Reporter, size
from gpukiln.dist.index import metadata
from gpukiln.model import Format, manifest
from gpukiln.model.manifest import Artifact, Manifest
from gpukiln.publish import checks, merging, retention, site_pages, source_states
from gpukiln.publish.stores import SiteFile, SiteStore
from gpukiln.publish.values import Change, Objection, Release

_UPLOADERS = 4
_READERS = 8
_ATTEMPTS = 30
_BACK_OFF_SECONDS = 0.1  # the longest wait grows by this with each attempt


class Site:
    formats: tuple[Format, ...] = ("wheel", "conda")

    def __init__(self, store: SiteStore, environ: Mapping[str, str] | None = None) -> None:
        self._store = store
        self._environ = environ
        self._described: dict[str, bytes] = {}
        self._paged = Manifest()  # the one that the pages were last made from
        self.name = store.name
        self.max_size = store.max_size

    def removed(self) -> set[tuple[str, str]]:
        """The path and sha256 of each nightly that was removed. It is not taken again."""
        _, published = self._manifest()
        return set(published.removed)

    def foresee(self, release: Release, reporter: Reporter) -> list[str]:
        """The paths of the nightlies that `release`, to which nothing objects, would push out. Writes nothing."""
        if release.keep is None:
            return []
        _, published = self._manifest()
        after = self._merged(published, release)
        return sorted(path for path, _ in set(after.removed) - set(published.removed))

    def survey(self, release: Release) -> tuple[set[str], list[Objection]]:
        paths = self._store.paths()  # before the manifest, which a rival writes before its pages
        stored, published = self._manifest()
        listed = {artifact.path: artifact.sha256 for artifact in published.artifacts} | dict(published.removed)
        present = set()
        objections = list(_nightlies(release.artifacts, published.artifacts))
        objections += source_states.against(release.artifacts, published.artifacts)
        hashes = self._stored_hashes(release, published, paths)
        for artifact in release.artifacts:
            stored_sha256 = hashes.get(artifact.path)
            listed_sha256 = listed.get(artifact.path)
            acceptable = (None, artifact.sha256)
            if stored_sha256 not in acceptable or listed_sha256 not in acceptable:
                objections.append(checks.other_bytes(artifact))
            elif stored_sha256:
                present.add(artifact.path)
        if stored is None:
            objections += site_pages.foreign(paths)
        return present, objections

    def receive(self, release: Release, present: Set[str], reporter: Reporter) -> None:
        def send(artifact: Artifact) -> None:
            source = release.dist / artifact.path
            if artifact.path not in present:
                self._add_file(artifact, source, reporter)
            self._add_metadata(artifact, source)

        with self._store.writing():
            process.in_parallel([partial(send, artifact) for artifact in release.artifacts], _UPLOADERS)
            self._commit(lambda published: self._merged(published, release))
            self._delete_removed()

    def yank(self, names: Sequence[str], reason: str, *, dry_run: bool = False) -> list[Change]:
        _, current = self._manifest()
        paths = []
        for name in names:
            paths += self._paths_named(name, current.artifacts)
        if not dry_run:
            with self._store.writing():
                self._commit(lambda published: merging.yanked(published, paths, reason))
        return [Change(path, "yanked") for path in paths]

    def _stored_hashes(self, release: Release, published: Manifest, paths: Set[str]) -> dict[str, str]:
        """By path, the sha256 of what lies under each arriving name, listed or not."""
        hashes = {}
        for artifact in release.artifacts:
            if artifact.path in paths and (sha256 := self._store.sha256(artifact.path)):
                hashes[artifact.path] = sha256
        return hashes

    def _held(self, artifacts: Sequence[Artifact]) -> set[str]:
        """Paths among which are those of the `artifacts` that can be fetched."""
        return self._store.paths()

    def _refuse_other_kind(self, published: Manifest) -> None:
        if any(artifact.url for artifact in published.artifacts):
            fix = f"publish with --to github:OWNER/REPO --pages {self.name}"
            raise UsageError(f"{self.name} lists files that lie on GitHub's releases", fix)

    def _merged(self, published: Manifest, release: Release) -> Manifest:
        """The manifest as it will be once the files of `release` are there."""
        grown = merging.added(published, release, int(time.time()))
        arriving = {artifact.path for artifact in release.artifacts}
        return merging.pruned(merging.reconciled(grown, self._held(published.artifacts) | arriving), release)

    def _delete_removed(self) -> None:
        """Delete the files that the pages no longer list, also those that a stopped publish left."""
        paths = self._store.paths()
        for path, _ in self._paged.removed:
            for name in (path, path + metadata.SUFFIX):
                if name in paths:
                    self._store.delete(name)

    def _add_file(self, artifact: Artifact, source: Path, reporter: Reporter) -> None:
        reporter.progress(artifact.file_name, f"sending {size(artifact.size)}")
        added = self._store.add(artifact.path, source, artifact.sha256)
        reporter.progress(artifact.file_name, None)
        if not added and self._store.sha256(artifact.path) != artifact.sha256:
            checks.refuse_lost_race(artifact)

    def _add_metadata(self, artifact: Artifact, source: Path) -> None:
        text = metadata.read(source)
        self._described[artifact.path] = text
        path = artifact.path + metadata.SUFFIX
        self._update(path, text, self._store.read(path))

    def _paths_named(self, name: str, artifacts: Sequence[Artifact]) -> list[str]:
        """The paths of the artifacts that `name` stands for: a file's name, its path, or a link copied from a page."""
        without_hash, _, _ = name.partition("#")
        _, _, wanted = unquote(without_hash).rpartition("/")
        paths = [artifact.path for artifact in artifacts if artifact.file_name == wanted]
        in_named_subdir = [path for path in paths if unquote(without_hash).endswith(path.removeprefix("conda/"))]
        if in_named_subdir and wanted.endswith(".conda"):  # those for two platforms differ only in their folders
            return in_named_subdir
        if paths:
            return paths
        from difflib import get_close_matches

        near = get_close_matches(wanted, [artifact.file_name for artifact in artifacts], n=1)
        fix = f"did you mean {near[0]}?" if near else "check --to"
        raise UsageError(f"{self.name} has no file named {wanted}", fix)

    def _manifest(self) -> tuple[SiteFile | None, Manifest]:
        """The published manifest, as it is stored and as it reads. A new site has an empty one."""
        stored = self._store.read(manifest.FILE_NAME)
        if stored is None:
            return None, Manifest()
        try:
            published = manifest.loads(stored.content, f"{self._store.name}/{manifest.FILE_NAME}")
        except UsageError as error:  # its own remedy, to delete the file, would forget what was published
            raise UsageError(error.message, "upgrade gpukiln, restore that file, or publish elsewhere") from None
        self._refuse_other_kind(published)
        return stored, published

    def _commit(self, change: Callable[[Manifest], Manifest]) -> None:
        self._until_settled(partial(self._write_manifest, change))
        self._until_settled(self._write_pages)

    def _until_settled(self, step: Callable[[], bool]) -> None:
        """Repeat `step` while it returns False, which says that another publish wrote in between."""
        for attempt in range(_ATTEMPTS):
            if step():
                return
            time.sleep(random.uniform(0, _BACK_OFF_SECONDS * attempt))
        raise KilnError(f"other publishes keep changing {self.name}", "run this one again; nothing is lost")

    def _write_manifest(self, change: Callable[[Manifest], Manifest]) -> bool:
        stored, published = self._manifest()
        changed = change(published)
        held = self._held(changed.artifacts)  # after the manifest, which a rival writes after its files
        merged = merging.reconciled(changed, held)
        return self._update(manifest.FILE_NAME, merged.dumps().encode(), stored)

    def _write_pages(self) -> bool:
        """Make every page from the manifest. False if another publish wrote in between.

        A page is replaced only if it was read while this manifest was current, so it never goes back in time.
        """
        stored, published = self._manifest()
        pages = site_pages.make(published, self._describe(published.artifacts), self._environ)
        if self._store.keeps_folder_keys():
            pages = site_pages.with_folder_keys(pages)
        old_pages = self._read_all(pages)
        leftovers = self._read_all(site_pages.unwanted(self._store.paths(), pages))
        if not self._is_current(stored):
            return False
        for path, content in pages.items():
            if not self._update(path, content, old_pages[path]):
                return False
        for path, leftover in leftovers.items():
            if leftover and site_pages.is_ours(path, leftover.content):
                self._store.delete(path)
        self._paged = published
        return self._is_current(stored)

    def _is_current(self, stored: SiteFile | None) -> bool:
        return self._store.read(manifest.FILE_NAME) == stored

    def _describe(self, artifacts: Sequence[Artifact]) -> dict[str, bytes]:
        """The metadata of each artifact that is stored here and passed its audit, by its path."""
        unread = [artifact for artifact in artifacts if artifact.path not in self._described]
        if unread:
            self._read_metadata(unread)
        described = {}
        for artifact in artifacts:
            if artifact.audit.ok and artifact.path in self._described:
                described[artifact.path] = self._described[artifact.path]
        return described

    def _read_metadata(self, artifacts: Sequence[Artifact]) -> None:
        paths = self._held(artifacts)
        names = [artifact.path + metadata.SUFFIX for artifact in artifacts if artifact.path in paths]
        for name, stored in self._read_all(names).items():
            if stored is None:
                fix = "restore it, publish that artifact again, or delete the artifact too"
                raise KilnError(f"{self._store.name}/{name} is missing, so the indexes were left as they were", fix)
            self._described[name.removesuffix(metadata.SUFFIX)] = stored.content

    def _read_all(self, paths: Collection[str]) -> dict[str, SiteFile | None]:
        reads = [partial(self._store.read, path) for path in paths]
        contents = process.in_parallel(reads, _READERS)
        return dict(zip(paths, contents, strict=True))

    def _update(self, path: str, content: bytes, old: SiteFile | None) -> bool:
        """Put `content` in the place of `old`, unless they are equal. False if someone else wrote first."""
        if old is not None and old.content == content:
            return True
        return self._store.swap(path, content, old)


def _nightlies(arriving: Sequence[Artifact], published: Sequence[Artifact]) -> Iterator[Objection]:
    """An objection for each nightly of a package of which the destination has only releases."""
    packages = {artifact.package for artifact in published}
    with_nightlies = {artifact.package for artifact in published if retention.is_nightly(artifact)}
    releases_only = packages - with_nightlies
    for artifact in arriving:
        if retention.is_nightly(artifact) and artifact.package in releases_only:
            message = f"it is a nightly, and the destination holds releases of {artifact.package}"
            yield Objection(artifact.file_name, message, "give nightlies a destination of their own")

"""A site whose files lie on a repository's releases. All else is in a folder, which the user pushes to GitHub Pages."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from gpukiln.core import files
from gpukiln.core.errors import KilnError, UsageError
from gpukiln.core.progress import Reporter, size
from gpukiln.dist.index import metadata
from gpukiln.model import manifest
from gpukiln.model.manifest import Artifact, Manifest
from gpukiln.publish import checks, merging, site_pages
from gpukiln.publish.github import layout, pages_limits
from gpukiln.publish.github.repository import Repository
from gpukiln.publish.github.series import MOST_ASSETS, Series, despite_setbacks
from gpukiln.publish.site import Site
from gpukiln.publish.stores import Folder
from gpukiln.publish.values import Objection, Release

SCHEME = "github:"
DEFAULT_PAGES = Path("gh-pages")
LARGEST_ASSET = 2 * 1024**3 - 1

_RENAMED = "GitHub changes the name of an asset that has such a version, and no installer takes a renamed file"
_RENAMED_FIX = f"{_RENAMED}: build with  naming: suffix  and a version with no ! or +, or publish to a bucket"

_Addresses = dict[str, str | None]  # by path; None for a file in the folder


class GitHubSite(Site):
    def __init__(self, repository: Repository, pages: Path, environ: Mapping[str, str]) -> None:
        if pages.exists() and not pages.is_dir():
            raise UsageError(f"{pages} is not a folder", "give --pages a folder, which need not exist")
        super().__init__(Folder(pages), environ)
        self._repository = repository
        self.pages = pages
        self.name = SCHEME + repository.name
        self.max_size = LARGEST_ASSET

    def survey(self, release: Release) -> tuple[set[str], list[Objection]]:
        if release.dist.resolve() == self.pages:
            raise UsageError(f"{release.dist} cannot be published to itself", "give --pages another folder")
        self._repository.forget()
        return super().survey(release)

    def foresee(self, release: Release, reporter: Reporter) -> list[str]:
        stored, published = self._manifest()
        planned = self._merged(published, release)
        addresses = self._likely_addresses(release, published, planned)
        checks.refuse([*_crowded_channels(planned), *self._over_pages_limits(release, published, addresses)])
        if self._repository.is_private:
            reporter.warn(f"{self._repository.name} is private, and no installer can log in to fetch a release's files")
        if stored is None and self._has_other_files(planned):
            reporter.warn(
                f"{self.pages} has no {manifest.FILE_NAME}, so it will not list what was published to {self.name} "
                "before. If it should, check out the Pages branch there, and publish again"
            )
        if not _channels(published) and _channels(planned):
            reporter.note("the channel will need conda 24.5, mamba 2 or later, or pixi: older ones look on Pages alone")
        return super().foresee(release, reporter)

    def receive(self, release: Release, present: Set[str], reporter: Reporter) -> None:
        self._repository.api.reporter = reporter
        with self._store.writing():
            self._repository.forget()
            _, published = self._manifest()
            planned = self._merged(published, release)
            source = partial(self._on_disk, release)
            addresses: _Addresses = {}
            for name, artifacts in self._to_place(release, published, planned).items():
                addresses |= dict.fromkeys(artifact.path for artifact in artifacts)
                addresses |= Series(self._repository, name).store(artifacts, source)
            self._keep_in_folder(release, published, addresses, reporter)
            _warn_of_copies(published, addresses, reporter)
            for artifact in release.artifacts:
                self._add_metadata(artifact, release.dist / artifact.path)
            files.write(self.pages / pages_limits.NO_JEKYLL, b"")
            self._commit(lambda current: merging.moved(self._merged(current, release), addresses))
            self._delete_removed()
            # Pages lists what this publish removed until the folder is pushed, so those assets wait for the next.
            despite_setbacks(self._repository, partial(self._delete_assets, dict(published.removed)))

    def _refuse_other_kind(self, published: Manifest) -> None:
        """A folder that holds its files itself can go on as a folder for Pages."""

    def _stored_hashes(self, release: Release, published: Manifest, paths: Set[str]) -> dict[str, str]:
        groups = _by_wheel_series(release.artifacts)
        for subdir, packages in _by_subdir(release.artifacts).items():
            earlier = _by_subdir(published.artifacts).get(subdir, [])
            groups[layout.channel_series(subdir, [*earlier, *packages])] = packages
        hashes: dict[str, str] = {}
        for name, artifacts in groups.items():
            hashes |= Series(self._repository, name).hashes(artifacts)
        return hashes | super()._stored_hashes(release, published, paths)

    def _held(self, artifacts: Sequence[Artifact]) -> set[str]:
        """A file counts as deleted only once its release has been asked for it."""
        held = self._store.paths()
        releases = {release.tag: release for release in self._repository.releases() if not release.is_draft}
        asked = set()
        for artifact in artifacts:
            if not artifact.url:
                continue
            held.discard(artifact.path)
            tag = self._repository.tag_of(artifact.url)
            if tag is None:  # in another repository, or in this one before it was renamed
                held.add(artifact.path)
                continue
            names = layout.asset_names(artifact.path)
            if tag not in asked and not (tag in releases and all(map(releases[tag].has, names))):
                asked.add(tag)
                releases.pop(tag, None)
                if release := self._repository.published(tag):
                    releases[tag] = release
            if tag in releases and all(map(releases[tag].has, names)):
                held.add(artifact.path)
        return held

    def _to_place(self, release: Release, published: Manifest, planned: Manifest) -> dict[str, list[Artifact]]:
        """By series, the wheels that the site does not offer yet, and all packages of each channel that changes."""
        placed = self._held(published.artifacts) & {artifact.path for artifact in published.artifacts}
        groups = _by_wheel_series([artifact for artifact in release.artifacts if artifact.path not in placed])
        for subdir, packages in _channels(planned).items():
            is_together = len({_base(package.url) for package in packages}) == 1
            if not (is_together and all(package.path in placed for package in packages)):
                groups[layout.channel_series(subdir, packages)] = packages
        return groups

    def _likely_addresses(self, release: Release, published: Manifest, planned: Manifest) -> _Addresses:
        addresses: _Addresses = {}
        for name, artifacts in self._to_place(release, published, planned).items():
            renamed = {artifact.path for artifact in artifacts if self._repository.renames(artifact.file_name)}
            for artifact in artifacts:
                in_folder = bool(renamed) if artifact.format == "conda" else artifact.path in renamed
                addresses[artifact.path] = None if in_folder else self._repository.address(name, artifact.file_name)
        return addresses

    def _over_pages_limits(self, release: Release, published: Manifest, addresses: _Addresses) -> Iterator[Objection]:
        planned = merging.moved(self._merged(published, release), addresses)
        arriving = {artifact.path: metadata.read(release.dist / artifact.path) for artifact in release.artifacts}
        described = self._describe([each for each in planned.artifacts if each.path not in arriving]) | arriving
        contents = site_pages.make(planned, described, self._environ)
        contents[manifest.FILE_NAME] = planned.dumps().encode()
        contents |= {path + metadata.SUFFIX: text for path, text in arriving.items()}
        sizes = {path: len(content) for path, content in contents.items()}
        sizes |= {each.path: each.size for each in planned.artifacts if each.path in addresses and not each.url}
        for path, _ in planned.removed:
            sizes[path] = sizes[path + metadata.SUFFIX] = 0
        return pages_limits.objections(self.pages, sizes, _RENAMED_FIX)

    def _has_other_files(self, planned: Manifest) -> bool:
        """Whether these packages have wheels on the releases that are of other versions, but of the same kind."""
        wheels = _by_wheel_series(planned.artifacts)
        kinds = {(name.rpartition("-")[0], ".dev" in name) for name in wheels}
        names = {layout.series_and_part(release.tag)[0] for release in self._repository.releases()}
        return any((name.rpartition("-")[0], ".dev" in name) in kinds for name in names - set(wheels))

    @contextmanager
    def _on_disk(self, release: Release, artifact: Artifact) -> Iterator[Path]:
        """The file of an artifact that is arriving, or was published before."""
        if any(arriving.path == artifact.path for arriving in release.artifacts):
            yield release.dist / artifact.path
        elif not artifact.url:
            yield self.pages / artifact.path
        else:
            with tempfile.TemporaryDirectory() as folder:
                copy = Path(folder, artifact.file_name)
                if self._repository.fetch(artifact.url, copy) != artifact.sha256:
                    raise KilnError(f"{artifact.url} no longer has the bytes that were published", "yank that file")
                yield copy

    def _keep_in_folder(self, release: Release, published: Manifest, addresses: _Addresses, reporter: Reporter) -> None:
        """Put the files that got no address into the folder, if Pages takes them."""
        if all(addresses.values()):
            return
        checks.refuse(list(self._over_pages_limits(release, published, addresses)), "nothing was listed")
        homeless = {path for path, url in addresses.items() if not url}
        reporter.warn(f"{_RENAMED}, so these go into {self.pages}: {', '.join(sorted(homeless))}")
        for artifact in self._merged(published, release).artifacts:
            if artifact.path in homeless:
                with self._on_disk(release, artifact) as file:
                    self._add_file(artifact, file, reporter)

    def _delete_assets(self, removed: Mapping[str, str]) -> None:
        """An immutable release can only go whole, so it stays until all of its files are removed."""
        names = {name for path in removed for name in layout.asset_names(path)}
        for release in self._repository.releases():
            if names.isdisjoint(release.assets) or (release.is_immutable and release.has_other_than(names)):
                continue
            release = self._repository.reread(release)
            if not release.has_other_than(names):
                self._repository.delete_release(release)
            elif not release.is_immutable:
                for name in sorted(names.intersection(release.assets)):
                    self._repository.delete_asset(release.assets[name])


def _warn_of_copies(published: Manifest, addresses: _Addresses, reporter: Reporter) -> None:
    copied = []
    for package in published.artifacts:
        address = addresses.get(package.path)
        if package.format == "conda" and package.is_usable and package.url and address and address != package.url:
            copied.append(package.size)
    if copied:
        reporter.warn(
            "the channel's release is immutable or full, and a channel can name only one, "
            f"so its earlier packages ({size(sum(copied))}) were copied to a new one"
        )


def _base(url: str | None) -> str | None:
    return url.rpartition("/")[0] if url else None


def _by_wheel_series(artifacts: Sequence[Artifact]) -> dict[str, list[Artifact]]:
    groups = defaultdict(list)
    for artifact in artifacts:
        if artifact.format == "wheel":
            groups[layout.wheel_series(artifact)].append(artifact)
    return groups


def _by_subdir(artifacts: Sequence[Artifact]) -> dict[str, list[Artifact]]:
    groups = defaultdict(list)
    for artifact in artifacts:
        if artifact.format == "conda":
            groups[layout.subdir_of(artifact)].append(artifact)
    return groups


def _channels(listed: Manifest) -> dict[str, list[Artifact]]:
    """The packages that each platform's repodata lists."""
    return _by_subdir([artifact for artifact in listed.artifacts if artifact.is_usable])


def _crowded_channels(planned: Manifest) -> Iterator[Objection]:
    for subdir, packages in _channels(planned).items():
        if len(packages) > MOST_ASSETS:
            message = f"it would list {len(packages)} packages, which must share a release, and one takes {MOST_ASSETS}"
            yield Objection(f"conda/{subdir}", message, "remove old nightlies with --keep, or yank old packages")

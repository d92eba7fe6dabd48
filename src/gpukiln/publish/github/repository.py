"""A repository's releases and their assets. They are listed once, and that list follows each change made here."""

import re
import tempfile
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode

from gpukiln.core.errors import UsageError
from gpukiln.publish.github.api import Api, Setback

TAG_PREFIX = "gpukiln-"

_NAME = re.compile(r"/*(?:https://[^/@]+/)?(?P<name>[\w-]+/(?!\.+/*$)[\w.-]+?)(?:\.git)?/*", re.ASCII)
_KEPT_NAME = re.compile(r"[A-Za-z0-9._+-]+")
_NOTES = (
    "`gpukiln publish` keeps wheels and conda packages here. Package indexes link to them, so leave them as they are."
)


@dataclass(frozen=True)
class Asset:
    id: int
    name: str
    label: str  # the name that it was sent under
    is_whole: bool  # or else its upload is going on, or broke off
    sha256: str | None  # older servers do not say


@dataclass(frozen=True)
class GitHubRelease:
    id: int
    tag: str
    is_draft: bool
    is_immutable: bool
    upload_url: str
    assets: Mapping[str, Asset]  # by name

    def has(self, name: str) -> bool:
        return name in self.assets and self.assets[name].is_whole

    def has_other_than(self, names: Container[str]) -> bool:
        return any(asset.is_whole and asset.name not in names for asset in self.assets.values())


class Repository:
    def __init__(self, text: str, environ: Mapping[str, str]) -> None:
        match = _NAME.fullmatch(text.strip())
        if not match:
            raise UsageError("that is not the name of a repository", "write it as github:OWNER/REPO")
        self.name = match["name"]
        self.api = Api(environ)
        self.renames_plus = False  # github.com does not, but only an upload shows it
        self._listed: dict[int, GitHubRelease] | None = None
        self._hashes: dict[int, str] = {}
        self._about: Mapping[str, Any] | None = None
        self._commit = ""

    @property
    def is_private(self) -> bool:
        return bool(self._facts["private"])

    def renames(self, name: str) -> bool:
        """Whether an asset is known not to keep this name, without which neither pip nor conda can install it."""
        return not _KEPT_NAME.fullmatch(name) or (self.renames_plus and "+" in name)

    def address(self, tag: str, name: str) -> str:
        """Where anyone can download an asset."""
        return f"{self._downloads}{tag}/{quote(name)}"

    def tag_of(self, url: str) -> str | None:
        """The tag in an asset's address. None for an address in another repository."""
        if not url.lower().startswith(self._downloads.lower()):
            return None
        return url.split("/")[-2]

    def releases(self) -> list[GitHubRelease]:
        """gpukiln's own, drafts too, oldest first. Only `reread` is sure to give all of a release's assets."""
        return sorted(self._known().values(), key=lambda release: release.id)

    def forget(self) -> None:
        self._listed = None

    def published(self, tag: str) -> GitHubRelease | None:
        """Asked for by its tag, as the list of releases is cut off, and can skip one if it changes while it is read."""
        row = self.api.get(f"{self._url}/releases/tags/{tag}")
        return self.reread(_release(row)) if row else None

    def reread(self, release: GitHubRelease) -> GitHubRelease:
        """The release with the assets that it has now."""
        rows = self.api.rows(f"{self._url}/releases/{release.id}/assets")
        return self._note(replace(release, assets={row["name"]: _asset(row) for row in rows}))

    def create_draft(self, tag: str, *, prerelease: bool) -> GitHubRelease:
        self._commit = self._commit or self._lone_commit()
        document = {"tag_name": tag, "name": tag, "body": _NOTES, "draft": True, "prerelease": prerelease}
        row = self.api.change("POST", f"{self._url}/releases", document | {"target_commitish": self._commit})
        return self._note(_release(row))

    def publish(self, draft: GitHubRelease, tag: str) -> None:
        document = {"tag_name": tag, "name": tag, "draft": False, "make_latest": "false"}
        self._note(_release(self.api.change("PATCH", f"{self._url}/releases/{draft.id}", document)))

    def delete_release(self, release: GitHubRelease) -> None:
        self.api.delete(f"{self._url}/releases/{release.id}")
        self._known().pop(release.id, None)
        if not release.is_draft:
            with suppress(Setback):  # a tag that is gone, or that a rule protects
                self.api.delete(f"{self._url}/git/refs/tags/{release.tag}")

    def upload(self, release: GitHubRelease, name: str, content: bytes | Path) -> Asset:
        query = urlencode({"name": name, "label": name}, quote_via=quote)  # a bare + would arrive as a space
        return _asset(self.api.change("POST", f"{release.upload_url}?{query}", content))

    def fetch(self, url: str, target: Path) -> str:
        """Save the asset that has this address, and give its sha256. Through the API, a private one can be had too."""
        name = unquote(url.rpartition("/")[2])
        for release in self.releases():
            if release.tag == self.tag_of(url) and release.has(name):
                return self.api.download(self._url_of(release.assets[name]), target)
        return self.api.download(url, target)

    def sha256(self, asset: Asset) -> str:
        if asset.sha256:
            return asset.sha256
        if asset.id not in self._hashes:
            with tempfile.TemporaryDirectory() as folder:
                self._hashes[asset.id] = self.api.download(self._url_of(asset), Path(folder, "copy"))
        return self._hashes[asset.id]

    def vouch(self, asset: Asset, sha256: str) -> None:
        """Note what was sent, so that it need not be fetched again from a server that gives no hashes."""
        self._hashes[asset.id] = sha256

    def delete_asset(self, asset: Asset) -> None:
        self.api.delete(self._url_of(asset))

    def delete_unfinished(self, asset: Asset) -> None:
        """Delete what an upload left, unless it has ended well since it was listed."""
        row = self.api.get(self._url_of(asset))
        if row and _asset(row).is_whole:
            raise Setback(f"another publish is sending {asset.name}", "run this one again")
        self.delete_asset(asset)

    @property
    def _facts(self) -> Mapping[str, Any]:
        self._about = self._about or self.api.get(f"{self.api.url}/repos/{self.name}")
        if not self._about:
            fix = "check its name, and that the token may see it"
            raise UsageError(f"{self.api.url} knows no repository {self.name}", fix)
        return self._about

    @property
    def _url(self) -> str:
        """Under its present name: a repository that was renamed answers only reads under the old one."""
        return f"{self.api.url}/repos/{self._facts['full_name']}"

    @property
    def _downloads(self) -> str:
        home = f"{self.api.server}/{self._facts['full_name']}" if self.api.server else self._facts["html_url"]
        return f"{home}/releases/download/"

    def _lone_commit(self) -> str:
        """A commit on no branch, for the tags. On a branch, `git describe` would take one for a version."""
        entry = {"path": "README.md", "mode": "100644", "type": "blob", "content": f"{_NOTES}\n"}
        tree = self.api.change("POST", f"{self._url}/git/trees", {"tree": [entry]})
        commit = {"message": "Hold published files", "tree": tree["sha"], "parents": []}
        return str(self.api.change("POST", f"{self._url}/git/commits", commit)["sha"])

    def _url_of(self, asset: Asset) -> str:
        return f"{self._url}/releases/assets/{asset.id}"

    def _known(self) -> dict[int, GitHubRelease]:
        if self._listed is None:
            rows = self.api.rows(f"{self._url}/releases")
            self._listed = {row["id"]: _release(row) for row in rows if row["tag_name"].startswith(TAG_PREFIX)}
        return self._listed

    def _note(self, release: GitHubRelease) -> GitHubRelease:
        self._known()[release.id] = release
        return release


def _release(row: Mapping[str, Any]) -> GitHubRelease:
    return GitHubRelease(
        id=row["id"],
        tag=row["tag_name"],
        is_draft=row["draft"],
        is_immutable=bool(row.get("immutable")),
        upload_url=row["upload_url"].partition("{")[0],
        assets={asset["name"]: _asset(asset) for asset in row["assets"]},
    )


def _asset(row: Mapping[str, Any]) -> Asset:
    algorithm, _, digest = (row.get("digest") or "").partition(":")
    return Asset(
        id=row["id"],
        name=row["name"],
        label=row.get("label") or row["name"],
        is_whole=row["state"] == "uploaded",
        sha256=digest if algorithm == "sha256" else None,
    )

"""Where files are picked from: a dist folder, or the address at which one was published."""

import re
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpukiln.core import download
from gpukiln.core.errors import HttpStatusError, NetworkError, UsageError
from gpukiln.core.settings import Settings
from gpukiln.dist import install_lines, needs
from gpukiln.dist.index import metadata
from gpukiln.model import manifest
from gpukiln.model.manifest import Artifact

# The end of an address or a path that leads on from the top of a dist to something in it.
_INSIDE = re.compile(
    r"""
    ( /simple ( /(cu\d[^/]*|variants) (/[^/]+)? )?  # the pip indexes, one variant's, or one project's page
    | /manifest\.json
    )?
    ( /index\.html | / )? $
    """,
    re.VERBOSE,
)
KINDS = {"wheel": "wheel", "conda": "conda package"}
_LOGIN = re.compile(r"(?<=://)[^/]*@")


@dataclass(frozen=True)
class Catalogue:
    url: str  # without a final slash
    folder: Path | None
    artifacts: tuple[Artifact, ...]
    settings: Settings

    @classmethod
    def open(cls, place: str, settings: Settings) -> Self:
        """Read the manifest at `place`, which may also be the manifest itself or a pip index beside it."""
        parts = urlsplit(place.strip())
        if parts.scheme in ("http", "https"):
            top = parts._replace(path=_top_of_dist(parts.path), query="", fragment="")
            return cls._open_url(top.geturl(), settings)
        if parts.scheme == "file":
            return cls._open_folder(Path(unquote(parts.path)), settings)
        if "://" in place:
            fix = "give a folder, or the https:// address that serves it"
            raise UsageError(f"pip cannot install from {place}", fix)
        return cls._open_folder(Path(place), settings)

    @classmethod
    def _open_url(cls, url: str, settings: Settings) -> Self:
        shown = _without_login(url)
        text = _download(f"{url}/{manifest.FILE_NAME}", settings)
        if text is None:
            raise UsageError(f"{shown} has no {manifest.FILE_NAME}", "name the place that was published to")
        listed = manifest.loads(text, f"{shown}/{manifest.FILE_NAME}")
        return cls(url=url, folder=None, artifacts=listed.artifacts, settings=settings)

    @classmethod
    def _open_folder(cls, path: Path, settings: Settings) -> Self:
        folder = path.expanduser().resolve()
        if not (folder / manifest.FILE_NAME).is_file():
            folder = Path(_top_of_dist(folder.as_posix()) or folder)
        listed = manifest.read(folder)
        return cls(url=folder.as_uri(), folder=folder, artifacts=listed.artifacts, settings=settings)

    def candidates(self, wanted: Requirement, installer: str) -> list[Artifact]:
        """The files in the installer's format that go by this name: their own, less any suffix, or the matrix's."""
        form = install_lines.INSTALLERS[installer]
        files = [artifact for artifact in self.artifacts if artifact.format == form]
        name = canonicalize_name(wanted.name)
        by_distribution = [file for file in files if name in _names(file)]
        if by_distribution:
            return by_distribution
        by_package = [file for file in files if canonicalize_name(file.package) == name]
        if by_package:
            return by_package
        choices = ", ".join(sorted({file.name for file in files}))
        fix = f"choose one of {choices}" if choices else f"build it with {form} among the matrix's formats"
        place = self.folder or _without_login(self.url)
        raise UsageError(f"{place} has no {KINDS[form]} of {wanted.name}", fix)

    def locate(self, artifact: Artifact) -> str:
        """The artifact's path on this machine, or else its address."""
        if artifact.url:
            return artifact.url
        if self.folder:
            return str(self.folder / artifact.path)
        return self._address(artifact)

    def lacks(self, artifact: Artifact) -> bool:
        """Whether the file is known to be missing."""
        return self.folder is not None and not artifact.url and not (self.folder / artifact.path).is_file()

    def reader(self, installer: str) -> needs.Reader:
        """Reads what comes with each file, among those that are here and that the installer can take."""
        readable = [each for each in self.artifacts if install_lines.can_take(installer, each) and not self.lacks(each)]
        return needs.Reader(readable, self._metadata)

    def _address(self, artifact: Artifact) -> str:
        return f"{self.url}/{quote(artifact.path)}"

    def _metadata(self, artifact: Artifact) -> bytes:
        if self.folder and not artifact.url:
            return metadata.read(self.folder / artifact.path)
        address = self._address(artifact) + metadata.SUFFIX
        return _download(address, self.settings) or b""


def _names(wheel: Artifact) -> tuple[str, str]:
    """The distribution's name, with and without what `naming: suffix` appends."""
    name = canonicalize_name(wheel.name)
    return name, name.removesuffix(wheel.as_cell().name_suffix)


def _top_of_dist(path: str) -> str:
    return _INSIDE.sub("", path, count=1)


def _without_login(url: str) -> str:
    return _LOGIN.sub("", url)


def _download(url: str, settings: Settings) -> bytes | None:
    """The body at `url`, or None if there is no such file."""
    try:
        return download.read(url, settings)
    except NetworkError as error:
        if isinstance(error, HttpStatusError) and error.status == HTTPStatus.NOT_FOUND:
            return None
        raise NetworkError(error.message, "check the address, any password, and your network") from None

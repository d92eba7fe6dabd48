"""What a package index already holds, read from its pages in JSON (PEP 691 and 700) or HTML (PEP 503)."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from html.parser import HTMLParser
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from gpukiln.core import files
from gpukiln.core.errors import HttpStatusError, NetworkError

Login = tuple[str, str]

_TIMEOUT_SECONDS = 30
_HEADERS = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.5, */*;q=0.1", "Cache-Control": "max-age=0"}
_HASH_ALGORITHMS = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512")
_REDIRECTS = range(300, 400)


@dataclass(frozen=True)
class ListedFile:
    link: str  # ends in the file's hash, if the index gives one
    uploaded: datetime | None


Project = Mapping[str, ListedFile]  # by the file's name


class Listing:
    """The pages of one index.

    Only the index's own server is asked. Many redirect an unknown name to PyPI, which here means "not there".
    """

    def __init__(self, url: str, login: Login | None, environ: Mapping[str, str]) -> None:
        self.url = url.rstrip("/") + "/"
        self._login = login
        self._environ = environ

    def exists(self) -> bool:
        return self._get(self.url) is not None

    def project(self, name: str) -> Project | None:
        """A project's files, or None if the index has no such project."""
        page_url = f"{self.url}{name}/"
        page = self._get(page_url)
        if page is None:
            return None
        read = _json_links if page.lstrip().startswith(b"{") else _html_links
        listed = {}
        try:
            for href, time in read(page):
                file_name = unquote(urlsplit(href).path).rpartition("/")[2]
                listed[file_name] = ListedFile(urljoin(page_url, href), _moment(time))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise NetworkError(f"{page_url} is not a page of a package index", "check --check-url") from None
        return listed

    def same_bytes(self, link: str, file: Path) -> bool:
        """Whether the index's file is the same as `file`. It is downloaded only if the link gives no hash."""
        algorithm, _, digest = urlsplit(link).fragment.partition("=")
        if algorithm in _HASH_ALGORITHMS:
            with file.open("rb") as opened:
                return hashlib.file_digest(opened, algorithm).hexdigest() == digest.lower()
        content = self._get(link) or b""
        return hashlib.sha256(content).hexdigest() == files.sha256_file(file)

    def _get(self, url: str) -> bytes | None:
        """The content at `url`, or None if the index's own server does not have it."""
        from gpukiln.core import http

        if http.server_of(url) != http.server_of(self.url):
            return None
        try:
            with http.get(
                url,
                self._environ,
                login=self._login,
                headers=_HEADERS,
                timeout=_TIMEOUT_SECONDS,
                stay_on_server=True,
            ) as reply:
                return reply.body()
        except HttpStatusError as error:
            if error.status == HTTPStatus.NOT_FOUND or error.status in _REDIRECTS:
                return None
            raise _refused(url, error.status) from None
        except NetworkError as error:
            cause = error.__cause__ or error.message
            raise NetworkError(f"cannot reach {url}: {cause}", "check the address and the network") from None


def _refused(url: str, status: int) -> NetworkError:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        fix = "set UV_PUBLISH_USERNAME and UV_PUBLISH_PASSWORD"
    else:
        fix = "check --check-url"
    return NetworkError(f"cannot see what {url} holds: HTTP status {status}", fix)


def _json_links(page: bytes) -> Iterator[tuple[str, str | None]]:
    """Each file's link, as a page in HTML would have it, and its upload time."""
    for entry in json.loads(page)["files"]:
        href = entry["url"]
        for algorithm in _HASH_ALGORITHMS:
            if digest := entry["hashes"].get(algorithm):
                href = f"{href.partition('#')[0]}#{algorithm}={digest}"
        yield href, entry.get("upload-time")


def _html_links(page: bytes) -> Iterator[tuple[str, str | None]]:
    parser = _LinkParser()
    parser.feed(page.decode(errors="replace"))
    yield from parser.links


def _moment(text: str | None) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


class _LinkParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[tuple[str, str | None]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag == "a" and (href := attributes.get("href")):
            self.links.append((href, attributes.get("data-upload-time")))

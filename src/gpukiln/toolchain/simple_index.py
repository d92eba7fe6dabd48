"""Finding a release's files on the pages of the user's package indexes."""

import html
import re
from collections.abc import Iterator
from http import HTTPStatus
from urllib.parse import unquote, urljoin, urlsplit

from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import Version

from gpukiln.core import download
from gpukiln.core.errors import HttpStatusError, NetworkError, UsageError
from gpukiln.core.settings import Settings
from gpukiln.toolchain import uv_runner

_ANCHOR = re.compile(r"""<a\b(?:[^>"']|"[^"]*"|'[^']*')*>""", re.IGNORECASE)
_NO_SUCH_PROJECT = (403, 404, 410)  # an index on S3 answers 403
_HREF = re.compile(r"""href=["']([^"']+)""")


def links(index: str, project: str, settings: Settings, *, yanked: bool = True) -> list[str]:
    """The URL of every file that an index lists for a project, given by its normalized name."""
    page_url = f"{index.rstrip('/')}/{project}/"
    if page_url.startswith("file:"):
        page = download.read(f"{page_url}index.html", settings)
    else:
        page = download.read(page_url, settings)
    anchors = _ANCHOR.findall(page.decode(errors="replace"))
    hrefs = _HREF.findall("".join(anchor for anchor in anchors if yanked or "data-yanked" not in anchor))
    return [_with_login_of(page_url, urljoin(page_url, html.unescape(href))) for href in hrefs]


def _with_login_of(page_url: str, url: str) -> str:
    """As with pip and uv, the password in an index's address serves each file on the same server."""
    page, file = urlsplit(page_url), urlsplit(url)
    if (file.scheme, file.netloc) == (page.scheme, page.netloc.rpartition("@")[2]):
        return file._replace(netloc=page.netloc).geturl()
    return url


def find_sdist(name: str, version: str, settings: Settings) -> tuple[str, str]:
    """The file name and URL of a release's sdist. uv would run the sdist's code to list it, so ask the index."""
    for found, file, url in _sdists(name, settings, yanked=True):
        if found == Version(version):
            return file, url
    raise UsageError(f"the index has no sdist of {name} {version}", "check the name and the version")


def sdist_versions(name: str, settings: Settings) -> set[Version]:
    """The releases of a project that have an sdist which is not yanked."""
    return {version for version, _file, _url in _sdists(name, settings, yanked=False)}


def has_wheels(name: str, settings: Settings) -> bool:
    """Whether any release of a project has a wheel."""
    return any(file.endswith(".whl") for file, _url in _files(name, settings, yanked=False))


def _sdists(name: str, settings: Settings, *, yanked: bool) -> Iterator[tuple[Version, str, str]]:
    """The version, file name and URL of each."""
    for file, url in _files(name, settings, yanked=yanked):
        release = _release_of(file)
        if release and release[0] == canonicalize_name(name):
            yield release[1], file, url


def _files(name: str, settings: Settings, *, yanked: bool) -> Iterator[tuple[str, str]]:
    """The name and URL of each of a project's files. An index that cannot be read is an error after the last.

    One that wants a password is passed over if another has the project, as only uv may have that password.
    """
    project = canonicalize_name(name)
    failures = []
    is_listed = False
    for index in uv_runner.index_urls(settings):
        try:
            urls = links(index, project, settings, yanked=yanked)
        except NetworkError as error:
            if index.startswith("http") and _status_of(error) not in _NO_SUCH_PROJECT:
                failures.append(error)
            continue
        is_listed = True
        for url in urls:
            yield unquote(urlsplit(url).path.rpartition("/")[2]), url
    for failure in failures:
        if not is_listed or _status_of(failure) != HTTPStatus.UNAUTHORIZED:
            raise failure


def _status_of(error: NetworkError) -> int | None:
    return error.status if isinstance(error, HttpStatusError) else None


def _release_of(file: str) -> tuple[str, Version] | None:
    """The project and version in an sdist's file name; None for any other file."""
    try:
        return parse_sdist_filename(file)
    except ValueError:
        return None

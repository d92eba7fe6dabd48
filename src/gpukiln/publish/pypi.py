"""PyPI's own ways: where it lists files, when it closes a release, and who may make a project."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from gpukiln.core import process
from gpukiln.model.manifest import Artifact
from gpukiln.publish.listing import Project
from gpukiln.publish.values import Objection

_OPEN_DAYS = 14
# A job that has one of these can prove who it is.
_IDENTITIES = ("ACTIONS_ID_TOKEN_REQUEST_URL", "GITLAB_CI", "BUILDKITE", "CIRCLECI")


def is_its_address(url: str) -> bool:
    """Whether the host's name has pypi as its last part but one."""
    labels = (urlsplit(url).hostname or "").split(".")
    return len(labels) >= 2 and labels[-2] == "pypi"


def listing_url(place: str) -> str:
    """Where the files are listed that go to `place`, which is pypi, testpypi or the upload URL of one of them."""
    address = urlsplit(place if "://" in place else _default_index())
    host = address.netloc.removeprefix("upload.")
    if place == "testpypi":
        host = f"test.{host}"
    return f"{address.scheme}://{host}/simple"


def closed_release(wheel: Artifact, project: Project) -> Iterator[Objection]:
    """An objection if the wheel's version is too old for a further file, such as a rebuild or a new Python's."""
    version = Version(wheel.version)
    times = [file.uploaded for name, file in project.items() if file.uploaded and _version_of(name) == version]
    if not times or datetime.now(UTC) - min(times) <= timedelta(days=_OPEN_DAYS):
        return
    message = f"{version} came out on {min(times):%Y-%m-%d}, and PyPI takes no new file for it after {_OPEN_DAYS} days"
    fix = f"give the project a new version, such as {_next_post(version, project)}, and build again"
    yield Objection(wheel.file_name, message, f"{fix}; build_number will not do")


def too_many_new(projects: Sequence[str], environ: Mapping[str, str]) -> Iterator[Objection]:
    """Objections if a CI job with no token is to make several `projects`.

    PyPI allows a workflow one pending publisher, so it would take the first project and refuse the second.
    """
    if len(projects) < 2 or not any(environ.get(name) for name in _IDENTITIES):
        return
    message = "PyPI has no such project yet, and trusted publishing can make only one at a time"
    fix = "publish this dist once with an API token in UV_PUBLISH_TOKEN, then add the trusted publisher to each project"
    for project in projects:
        yield Objection(project, message, fix)


def _default_index() -> str:
    """PyPI's index, as the uv that uploads to it knows it. No mirror's setting is read, as a mirror lags."""
    from uv import find_uv_bin

    options = ["--no-config", "--no-cache", "--offline", "--emit-index-url", "--python", sys.executable]
    output = process.run([find_uv_bin(), "pip", "compile", "-", *options], env={}).stdout
    return str(re.findall(r"^--index-url (\S+)", output, re.MULTILINE)[0])


def _version_of(file_name: str) -> Version | None:
    for parse in (parse_wheel_filename, parse_sdist_filename):
        with suppress(ValueError):
            return parse(file_name)[1]
    return None


def _next_post(version: Version, project: Project) -> str:
    """The first post-release of `version` that is above all that the project has."""
    stem = re.split(r"\.(?:post|dev)", version.public)[0]
    taken = [each.post or 0 for each in map(_version_of, project) if each and str(each).startswith(f"{stem}.post")]
    return f"{stem}.post{max(taken, default=0) + 1}"

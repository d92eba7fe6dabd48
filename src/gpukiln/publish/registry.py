"""A PyPI-style index. uv or twine uploads to it, so their tokens, keyrings and trusted publishing all apply."""

import glob
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Literal
from urllib.parse import SplitResult, unquote, urlsplit

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from gpukiln.core import certificates, process
from gpukiln.core.errors import CommandError, UsageError
from gpukiln.core.progress import Reporter, size
from gpukiln.core.settings import Settings
from gpukiln.dist.index import metadata
from gpukiln.model import Format, manifest
from gpukiln.model.manifest import Artifact
from gpukiln.publish import checks, pypi
from gpukiln.publish.listing import Listing, Login, Project
from gpukiln.publish.values import Change, Objection, Release

Client = Literal["uv", "twine"]

PYPI_WORDS = ("pypi", "testpypi")
_PYPI_LIMIT = 100 * 1024**2
_PASSED_ON = ("UV_", "TWINE_", "ACTIONS_ID_TOKEN_", "GITHUB_ACTIONS", "GITLAB_CI", "BUILDKITE", "CIRCLECI", "DBUS_")
_ID_TOKENS = ("PYPI_ID_TOKEN", "TESTPYPI_ID_TOKEN")
_SIGNING = "pypi-attestations"  # uv's preview feature: it signs what trusted publishing sends to PyPI
_REDIRECTING = (
    "UV_PUBLISH_URL",
    "UV_PUBLISH_INDEX",
    "UV_PUBLISH_CHECK_URL",
    "TWINE_REPOSITORY",
    "TWINE_REPOSITORY_URL",
)


class Registry:
    formats: tuple[Format, ...] = ("wheel",)

    def __init__(self, place: str, settings: Settings, client: Client | None, check_url: str | None) -> None:
        self._url: str | None = None  # for pypi and testpypi, the client knows the address
        self.name = place.lower()
        login = None
        if self.name not in PYPI_WORDS:
            self.name, login = _without_login(place)
            self._url = self.name
        self._is_pypi = self._url is None or pypi.is_its_address(self._url)
        self.max_size = _PYPI_LIMIT if self._is_pypi else None
        self._client = _choose_client(self.name, client)
        self._login = login or _login_from(settings.environ, self._client)
        self._settings = settings
        self._listing_is_guessed = not check_url and not self._is_pypi
        self._listing = self._listing_at(check_url, settings.environ)
        self._new_projects: list[str] = []  # as of the last survey

    def survey(self, release: Release) -> tuple[set[str], list[Objection]]:
        self._program()  # a missing client is refused in a dry run too
        projects = self._projects(release.artifacts)
        self._new_projects = sorted({_project_of(wheel) for wheel in release.artifacts} - set(projects))
        present = set()
        objections: list[Objection] = []
        if not self._is_pypi:
            objections += _rivals(release.artifacts, [name for project in projects.values() for name in project])
        elif not self._login:
            objections += pypi.too_many_new(self._new_projects, self._settings.environ)
        for wheel in release.artifacts:
            path = release.dist / wheel.path
            if not path.is_file():
                continue
            if self._is_pypi:
                objections += checks.for_pypi(wheel, metadata.read(path))
            project = projects.get(_project_of(wheel), {})
            if self._holds(project, path):
                present.add(wheel.path)
            elif self._is_pypi and (closed := list(pypi.closed_release(wheel, project))):
                objections += closed
            elif path.name in project:
                objections.append(checks.other_bytes(wheel))
        return present, objections

    def receive(self, release: Release, present: Set[str], reporter: Reporter) -> None:
        _record_untested(release)
        # Credentials are likeliest to be refused for a new project, and then nothing should have gone before it.
        for wheel in sorted(release.artifacts, key=lambda wheel: _project_of(wheel) not in self._new_projects):
            if wheel.path not in present:
                self._upload(wheel, (release.dist / wheel.path).resolve(), reporter)

    def yank(self, names: Sequence[str], reason: str, *, dry_run: bool = False) -> list[Change]:
        raise UsageError("the upload protocol has no way to yank a file", "yank it on the index's own site")

    def command(self, file: str, attestations: Sequence[str] = ()) -> list[str]:
        """The command that uploads a file in the working folder: both clients would read a longer path as a glob."""
        if self._client == "uv":
            arguments = ["publish", "--no-config", "--no-progress", "--preview-features", _SIGNING]
            if self._url:
                arguments += ["--publish-url", self._url]
        else:
            arguments = ["upload", "--non-interactive", "--disable-progress-bar"]
            if attestations:
                arguments.append("--attestations")
            if self._url:
                arguments += ["--repository-url", self._url]
            else:
                arguments += ["--repository", self.name]
        return [*self._program(), *arguments, "--", file, *attestations]

    def _upload(self, wheel: Artifact, path: Path, reporter: Reporter) -> None:
        reporter.progress(path.name, f"uploading {size(wheel.size)} with {self._client}")
        attestations = sorted(file.name for file in path.parent.glob(f"{glob.escape(path.name)}.*.attestation"))
        try:
            process.run(self.command(path.name, attestations), env=self._client_env(), cwd=path.parent)
        except CommandError as error:
            project = self._listing.project(_project_of(wheel))
            if not self._holds(project or {}, path):  # a rival may just have sent the same file
                fix = "check the credentials and the answer above, then publish again: what has arrived is kept"
                if self._is_pypi and project is None:
                    fix = f"a new project needs a pending publisher, or a token for the whole account; {fix}"
                raise CommandError(f"{self.name} did not take {path.name}: {error.message}", fix=fix) from None
        reporter.progress(path.name, None)

    def _program(self) -> list[str]:
        if find_spec(self._client):
            return [sys.executable, "-P", "-m", self._client]
        if program := shutil.which(self._client, path=self._settings.host_env()["PATH"]):
            return [program]
        raise UsageError(f"{self._client} is not installed", f"pip install {self._client}")

    def _client_env(self) -> dict[str, str]:
        """The client's variables. Only `--to` says where files go, and a password is never on a command line."""
        passed_on = certificates.client_env(self._settings, *_PASSED_ON, *_ID_TOKENS)
        env = {name: value for name, value in passed_on.items() if name not in _REDIRECTING}
        env.pop("TWINE_CERT", None)  # its certificates are in the bundle, which it would replace
        if self._login:
            prefix = "UV_PUBLISH" if self._client == "uv" else "TWINE"
            env.pop("UV_PUBLISH_TOKEN", None)
            user, password = self._login
            env[f"{prefix}_USERNAME"] = user
            env[f"{prefix}_PASSWORD"] = password
        return env

    def _listing_at(self, check_url: str | None, environ: Mapping[str, str]) -> Listing:
        """Where to see what the index holds: at `check_url`, or else where such indexes usually show it."""
        if check_url:
            url, login = _without_login(check_url)
            if not login and _same_server(url, self.name):
                login = self._login
            return Listing(url, login, environ)
        if self._is_pypi:
            return Listing(pypi.listing_url(self.name), None, environ)
        root = self.name.rstrip("/").removesuffix("/legacy")
        return Listing(f"{root}/simple", self._login, environ)

    def _projects(self, wheels: Sequence[Artifact]) -> dict[str, Project]:
        """Those of these wheels' projects that the index has, by name."""
        projects = {}
        for name in sorted(set(map(_project_of, wheels))):
            if (project := self._listing.project(name)) is not None:
                projects[name] = project
        if not any(projects.values()) and self._listing_is_guessed and not self._listing.exists():
            fix = "check --to, or give --check-url the address that pip installs from"
            raise UsageError(f"there is no index at {self._listing.url}, so what it holds is unknown", fix)
        return projects

    def _holds(self, project: Project, file: Path) -> bool:
        """Whether the index has `file`, with the same bytes."""
        return file.name in project and self._listing.same_bytes(project[file.name].link, file)


def _project_of(wheel: Artifact) -> str:
    return canonicalize_name(wheel.name)


def _choose_client(destination: str, asked_for: Client | None) -> Client:
    if destination != "testpypi":
        return asked_for or "uv"
    if asked_for == "uv":
        raise UsageError("uv does not know testpypi by name", "leave out --client, or give --to its upload URL")
    return "twine"


def _same_server(first_url: str, second_url: str) -> bool:
    first = urlsplit(first_url)
    second = urlsplit(second_url)
    return first.scheme == second.scheme and first.netloc == second.netloc


def _without_login(url: str) -> tuple[str, Login | None]:
    """Split a URL into one that is safe to print, and the user and password that it held."""
    parts = _parse_url(url)
    login = None
    if parts.username:
        login = (unquote(parts.username), unquote(parts.password or ""))
    _, _, server = parts.netloc.rpartition("@")
    return parts._replace(netloc=server).geturl(), login


def _parse_url(url: str) -> SplitResult:
    with suppress(ValueError):  # which reading a bad port raises too
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    raise UsageError("the index's address is not a URL", "write it as https://HOST/PATH")


def _login_from(environ: Mapping[str, str], client: Client) -> Login | None:
    """The login in the environment. Either client's variables serve both; the chosen one's come first."""
    uv_password = environ.get("UV_PUBLISH_PASSWORD") or environ.get("UV_PUBLISH_TOKEN")
    uv = (environ.get("UV_PUBLISH_USERNAME"), uv_password)
    twine = (environ.get("TWINE_USERNAME"), environ.get("TWINE_PASSWORD"))
    offers = (uv, twine) if client == "uv" else (twine, uv)
    for user, password in offers:
        if password:
            return user or "__token__", password
    return None


def _rivals(wheels: Sequence[Artifact], held: Sequence[str]) -> Iterator[Objection]:
    """An objection for each version that would have several local variants in the index.

    pip would take the highest of them, whatever the machine.
    """
    file_names = [wheel.file_name for wheel in wheels]
    variants = _local_variants([*file_names, *held])
    arriving = {(_project_of(wheel), Version(wheel.version).public) for wheel in wheels}
    for project, public in sorted(arriving):
        versions = sorted(variants.get((project, public), ()))
        if len(versions) > 1:
            listed = " and ".join(map(str, versions))
            message = f"the index would hold {listed}, and pip would always take the last"
            fix = "set  naming: suffix  in the matrix, or give each variant an index of its own with --only"
            yield Objection(project, message, fix)


def _local_variants(file_names: Sequence[str]) -> dict[tuple[str, str], set[Version]]:
    """The full versions of the wheels among these files, by project and public version."""
    variants: dict[tuple[str, str], set[Version]] = defaultdict(set)
    for name in file_names:
        try:
            project, version, _, _ = parse_wheel_filename(name)
        except InvalidWheelFilename:
            continue
        variants[project, version.public].add(version)
    return variants


def _record_untested(release: Release) -> None:
    """Mark the untested artifacts in the dist's own manifest, as an index has none. `publish` holds its lock."""
    untested = {artifact.path for artifact in release.artifacts if artifact.untested}
    if not untested:
        return
    whole = manifest.read(release.dist)
    artifacts = []
    for artifact in whole.artifacts:
        if artifact.path in untested:
            artifact = replace(artifact, untested=True)
        artifacts.append(artifact)
    manifest.write(release.dist, replace(whole, artifacts=tuple(artifacts)))

"""Where this copy of gpukiln came from, as an address from which a runner gets the very same code.

A name and a version would not do: they are whatever an index serves under them, and that runs beside the token
that publishes. Installers record the origin in direct_url.json.
"""

import json
import re
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit, urlunsplit
from urllib.request import url2pathname

from gpukiln.core.errors import UsageError
from gpukiln.core.package_files import DATA
from gpukiln.core.settings import Settings
from gpukiln.sources import git

_INSTALLED = DATA.parent
_PARTS = ("src", "ci", "recipes", "pyproject.toml", "scripts/constraints.txt")  # of a checkout, what is installed
_CARRIED_AS_DATA = {"ci": "data/ci", "recipes": "data/recipes", "scripts": "data/ci", "src/gpukiln": "."}
_SSH_ADDRESS = re.compile(r"(ssh://)?git@(?P<host>github\.com|gitlab\.com)[:/](?P<path>.+)")
_ELSE = "set  ci: {install: gpukiln @ git+https://HOST/gpukiln@COMMIT}  in the matrix"
_REINSTALL = f"install gpukiln from its repository, as in  pipx install --force git+https://HOST/gpukiln;  or {_ELSE}"


def address(settings: Settings) -> str:
    """What follows `gpukiln @` in a requirement: a repository and a commit, or an archive and its hash."""
    record = _installers_record()
    if record.get("vcs_info", {}).get("vcs") == "git":
        found = f"git+{_reachable(record['url'])}@{record['vcs_info']['commit_id']}"
    elif "archive_info" in record:
        found = _archive(record)
    elif "dir_info" in record:
        return _checkout(Path(url2pathname(urlsplit(record["url"]).path)), settings)
    else:
        raise _refusal("this copy came from an index, or its installer did not record from where", _REINSTALL)
    if folder := record.get("subdirectory"):
        found += f"{'&' if '#' in found else '#'}subdirectory={folder}"
    return found


def _installers_record() -> Mapping[str, Any]:
    try:
        return dict(json.loads(metadata.distribution("gpukiln").read_text("direct_url.json") or "{}"))
    except metadata.PackageNotFoundError:
        return {}


def _archive(record: Mapping[str, Any]) -> str:
    url = _reachable(record["url"])
    sha256 = record["archive_info"].get("hashes", {}).get("sha256")
    if not sha256:
        raise _refusal(f"this copy came from {url}, and its installer recorded no hash", _REINSTALL)
    return f"{url}#sha256={sha256}"


def _checkout(folder: Path, settings: Settings) -> str:
    """The remote and the commit of the checkout that was installed, if that commit is what runs now."""
    repository = git.repository_of(folder, settings) if (folder / ".git").exists() else None
    if not repository:
        raise _refusal(f"this copy came from {folder}, which is no git checkout", _REINSTALL)
    if repository.ask("status", "--porcelain", "--", *_PARTS):
        raise _refusal(f"this copy came from {folder}, which has changes", f"commit and push them, or {_ELSE}")
    if not _is_installed(repository):
        raise _refusal(f"{folder} has changed since gpukiln was installed from it", f"install it again, or {_ELSE}")

    commit = repository.ask("rev-parse", "HEAD").strip()
    remotes = sorted(repository.ask("remote").split(), key=lambda name: name != "origin")
    for remote in remotes:
        if repository.ask("for-each-ref", f"--contains={commit}", f"refs/remotes/{remote}/"):
            url = repository.ask("remote", "get-url", "--", remote).strip()
            return f"git+{_reachable(url)}@{commit}"
    raise _refusal(f"this copy came from {folder}, whose commit is on no remote", f"push it, or {_ELSE}")


def _is_installed(repository: git.Repository) -> bool:
    """Whether the running code is the checkout's."""
    if _INSTALLED.resolve() == (repository.root / "src/gpukiln").resolve():
        return True
    for source_folder, installed_folder in _CARRIED_AS_DATA.items():
        names = ["constraints.txt"] if source_folder == "scripts" else repository.names(repository.root / source_folder)
        for name in names:
            installed = _INSTALLED / installed_folder / name
            source = repository.root / source_folder / name
            if not installed.is_file() or installed.read_bytes() != source.read_bytes():
                return False
    return True


def _reachable(url: str) -> str:
    """The address as a runner can ask for it, which has no SSH key and must be given no password."""
    if match := _SSH_ADDRESS.fullmatch(url):
        return f"https://{match['host']}/{match['path']}"
    parts = urlsplit(url)
    without_login = urlunsplit(parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment=""))
    if parts.scheme not in ("http", "https"):
        raise _refusal(f"this copy came from {without_login}, which a runner cannot reach", _REINSTALL)
    return without_login


def _refusal(reason: str, fix: str) -> UsageError:
    return UsageError(f"cannot tell the workflows where to get gpukiln: {reason}", fix)

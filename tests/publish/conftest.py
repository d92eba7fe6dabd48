import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass

import pytest

from gpukiln import cli
from gpukiln.core import retries
from gpukiln.publish import merging, pypi
from support.artifacts import make_dist
from support.github import REPOSITORY, github_server
from support.servers import http_server, s3_environ, s3_server
from support.sites import Place


@pytest.fixture(autouse=True)
def no_real_accounts(monkeypatch, tmp_path):
    """No key, token or proxy of the developer's reaches a client, and no service's default address is ever used."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "UV_", "TWINE_", "GITHUB_", "GH_", "ACTIONS_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    for name, value in {**s3_environ("http://127.0.0.1:1"), "HOME": str(tmp_path / "home")}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("GITHUB_API_URL", "http://127.0.0.1:1")
    monkeypatch.setattr(pypi, "listing_url", lambda place: "http://127.0.0.1:1/simple")


@pytest.fixture
def empty_pypi(tmp_path_factory, monkeypatch):
    """PyPI is read on loopback, and has no project."""
    with http_server(tmp_path_factory.mktemp("pypi")) as server:
        monkeypatch.setattr(pypi, "listing_url", lambda place: server.url)
        yield


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    with github_server(tmp_path_factory.mktemp("github")) as server:
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def pages(tmp_path):
    return tmp_path / "the pages"


@pytest.fixture
def to_github(tmp_path_factory, kiln, hub, pages):
    """Publish these artifacts to the loopback repository."""

    def run(*specs, options=(), pages=pages):
        dist = tmp_path_factory.mktemp("dist")
        make_dist(dist, *specs)
        return kiln("publish", "--from", dist, "--to", f"github:{REPOSITORY}", "--pages", pages, *options)

    return run


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each wait for a server, none of which is really made."""
    seconds = []
    monkeypatch.setattr(retries, "sleep", seconds.append)
    return seconds


@pytest.fixture(scope="session")
def s3(conda_tool):
    with s3_server(conda_tool("seaweedfs")) as server:
        yield server


@dataclass(frozen=True)
class Outcome:
    status: int
    document: dict
    text: str

    @property
    def actions(self):
        assert self.status == 0, self.text
        return [change["action"] for change in self.document["files"]]


@pytest.fixture
def kiln(capsys):
    """Run a command with --json."""

    def run(*args):
        handler = signal.getsignal(signal.SIGTERM)
        status = cli.main([*map(str, args), "--json"])
        signal.signal(signal.SIGTERM, handler)
        out, err = capsys.readouterr()
        return Outcome(status, json.loads(out), err)

    return run


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.heavy)])
def new_place(request, tmp_path_factory, monkeypatch):
    s3 = request.getfixturevalue("s3") if request.param == "bucket" else None
    if s3:
        monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
    return lambda: Place(tmp_path_factory.mktemp("place") / "site", s3)


@pytest.fixture
def place(new_place):
    return new_place()


@pytest.fixture
def release(tmp_path_factory, kiln, place):
    def run(*specs, options=()):
        dist = tmp_path_factory.mktemp("dist")
        make_dist(dist, *specs)
        return kiln("publish", "--from", dist, "--to", place.name, *options)

    return run


@pytest.fixture
def one_upload_time(monkeypatch):
    """So that sites which are made at different moments can be compared."""
    monkeypatch.setattr(merging, "added", lambda old, release, now, add=merging.added: add(old, release, 1))


@pytest.fixture
def install(tmp_path_factory):
    """Install with pip or uv from one index and no other place. Gives each module's source, by name."""

    def run(client, index, *requirements):
        target = tmp_path_factory.mktemp("target")
        program = {
            "pip": ["pip", "--isolated", "install", "--disable-pip-version-check", "--no-cache-dir", "--no-compile"],
            "uv": ["uv", "pip", "install", "--no-config", "--no-cache", "--python", sys.executable],
        }[client]
        command = [sys.executable, "-m", *program, "--index-url", index, "--target", target, *requirements]
        done = subprocess.run(command, env={"PIP_CONFIG_FILE": os.devnull}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return {path.parent.name: path.read_text() for path in target.glob("*/__init__.py")}

    return run

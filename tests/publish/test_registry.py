"""A real pypiserver that lets files be overwritten, so that only gpukiln's own check can keep them."""

import base64
import hashlib
import sys
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from gpukiln.core.errors import KilnError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import manifest
from gpukiln.publish import destination, publish
from gpukiln.publish.listing import Listing
from gpukiln.publish.values import Release
from support.artifacts import Spec, make_dist
from support.servers import HOST, free_ports, http_server, running

PASSWORD = "s3cret/pass"


@dataclass(frozen=True)
class Index:
    url: str
    folder: Path
    elsewhere: list  # the requests that reached the server to which it sends unknown names

    def held(self, package):
        return {path.name: path.read_bytes() for path in self.folder.glob(f"{package}*.whl")}


@contextmanager
def pypiserver(folder, *options):
    [port] = free_ports(1)
    (folder / "users").write_text(f"kiln:{{SHA}}{base64.b64encode(hashlib.sha1(PASSWORD.encode()).digest()).decode()}")
    with http_server(folder) as fallback:
        command = [sys.executable, "-m", "pypiserver", "run", "-i", HOST, "-p", str(port), "-P", "users", *options]
        with running([*command, "--fallback-url", fallback.url, "."], port, folder):
            yield Index(f"http://{HOST}:{port}/", folder, fallback.requests)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with pypiserver(tmp_path_factory.mktemp("index"), "--overwrite") as server:
        yield server


@pytest.fixture
def package(monkeypatch):
    monkeypatch.setenv("UV_PUBLISH_USERNAME", "kiln")
    monkeypatch.setenv("UV_PUBLISH_PASSWORD", PASSWORD)
    return f"p{uuid.uuid4().hex[:8]}"


@pytest.mark.parametrize("client", ["uv", "twine"])
def test_wheels_arrive_once_and_are_never_replaced(tmp_path, kiln, install, index, package, client):
    dist = tmp_path / "a [dist]*"
    command = ["publish", "--from", dist, "--to", index.url, "--client", client]
    make_dist(dist, Spec(package, payload="first"), Spec(package, format="conda"))
    assert kiln(*command, "--dry-run").actions == ["added", "skipped"]
    assert not index.held(package)
    assert kiln(*command).actions == ["added", "skipped"]
    assert kiln(*command).actions == ["present", "skipped"]
    assert "first" in install("uv", f"{index.url}simple", package)[package]

    before = index.held(package)
    make_dist(dist, Spec(package, version="0.9"), Spec(package, payload="second"))
    assert "other bytes" in kiln(*command).text
    assert index.held(package) == before
    assert not index.elsewhere


def test_one_index_never_gets_two_variants_of_a_version(tmp_path, kiln, index, package):
    make_dist(tmp_path, Spec(package), Spec(package, cuda="13.0"))
    command = ["publish", "--from", tmp_path, "--to", index.url]
    assert "would hold 1.0+cu129 and 1.0+cu130" in kiln(*command).text
    assert kiln(*command, "--only", "*-cu129-*").actions == ["added"]
    assert "would hold 1.0+cu129 and 1.0+cu130" in kiln(*command, "--only", "*-cu130-*").text
    assert len(index.held(package)) == 1


def test_untested_is_recorded_in_the_dist(tmp_path, kiln, index, package):
    make_dist(tmp_path, Spec(package, tested=False))
    assert kiln("publish", "--from", tmp_path, "--to", index.url, "--allow-untested").actions == ["added"]
    assert manifest.read(tmp_path).artifacts[0].untested


@pytest.mark.parametrize(("password", "status"), [("s3cret%2Fpass", 0), ("s3cret-but-wrong", 1)])
def test_a_password_in_the_url_is_used_and_never_shown(tmp_path, kiln, monkeypatch, index, password, status):
    monkeypatch.setenv("UV_PUBLISH_INDEX", "somewhere-else")
    make_dist(tmp_path, Spec(f"login{status}"))
    outcome = kiln("publish", "--from", tmp_path, "--to", index.url.replace("://", f"://kiln:{password}@"))
    assert (outcome.status, len(index.held(f"login{status}"))) == (status, 1 - status)
    assert "s3cret" not in f"{outcome}"


def test_a_private_index_and_a_rival_that_uploads_first(tmp_path, package):
    (tmp_path / "index").mkdir()
    ours = make_dist(tmp_path / "ours", Spec(package))
    other = make_dist(tmp_path / "other", Spec(package, payload="other"))
    settings = Settings(tmp_path, tmp_path, environ={"TWINE_USERNAME": "kiln", "TWINE_PASSWORD": PASSWORD})
    with pypiserver(tmp_path / "index", "-a", "update,list,download", "--hash-algo", "off") as private:
        with pytest.raises(KilnError, match="HTTP status 401"):
            publish(tmp_path / "ours", destination(private.url, Settings(tmp_path, tmp_path)), Reporter())
        target = destination(private.url, settings)
        publish(tmp_path / "ours", target, Reporter())
        target.receive(Release(tmp_path / "ours", ours.artifacts, ()), set(), Reporter())
        with pytest.raises(KilnError, match="did not take"):
            target.receive(Release(tmp_path / "other", other.artifacts, ()), set(), Reporter())


def test_an_index_that_cannot_be_read_gets_nothing(tmp_path, kiln):
    make_dist(tmp_path / "dist", Spec())
    with http_server(tmp_path) as server:
        outcome = kiln("publish", "--from", tmp_path / "dist", "--to", server.url)
    assert (outcome.status, {status for _, status in server.requests}) == (2, {404})
    assert "--check-url" in outcome.document["fix"]
    assert "cannot reach" in kiln("publish", "--from", tmp_path / "dist", "--to", server.url).document["error"]


def test_a_listing_reads_our_own_pages(tmp_path):
    [wheel] = make_dist(tmp_path, Spec()).artifacts
    with http_server(tmp_path) as server:
        listing = Listing(f"{server.url}/simple/cu129", None, {})
        [(name, file)] = listing.project("demo").items()
    assert name == Path(wheel.path).name
    assert listing.same_bytes(file.link, tmp_path / wheel.path)
    assert not listing.same_bytes(file.link, tmp_path / "manifest.json")


@pytest.mark.parametrize(
    ("place", "client", "ending", "limited"),
    [
        ("pypi", None, "--no-config --no-progress --preview-features pypi-attestations -- f", True),
        ("pypi", "twine", "--repository pypi -- f", True),
        ("testpypi", None, "--repository testpypi -- f", True),
        ("https://upload.pypi.invalid/legacy/", None, "--publish-url https://upload.pypi.invalid/legacy/ -- f", True),
        ("https://pypi.corp.invalid/", "twine", "--repository-url https://pypi.corp.invalid/ -- f", False),
    ],
)
def test_pypi_is_known_by_its_name(tmp_path, place, client, ending, limited):
    """Only the command is made: nothing is run or contacted."""
    target = destination(place, Settings(tmp_path, tmp_path), client=client)
    assert " ".join(target.command("f")).endswith(ending)
    assert (target.max_size is not None) == limited

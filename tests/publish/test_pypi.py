"""PyPI's own rules, against a server on loopback that lists and takes files as PyPI documents."""

import hashlib
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email import message_from_bytes
from urllib.parse import urlsplit

import pytest

from gpukiln.publish import pypi
from gpukiln.publish.pypi import listing_url
from support.artifacts import Spec, make_dist
from support.servers import HOST, Files
from support.unsteady import make_authority, tls_server

CU12, CU13 = Spec(naming="suffix"), Spec(naming="suffix", cuda="13.0")
ATTESTATION = {"version": 1, "verification_material": {}, "envelope": {}}


@dataclass
class Warehouse:
    url: str = ""
    projects: dict = field(default_factory=dict)  # each one's entries
    may_create: bool = True
    attestations: list = field(default_factory=list)
    audiences: list = field(default_factory=list)  # for which the CI job's identity was asked

    def add(self, project, name, content=b"", days_old=0):
        time = f"{datetime.now(UTC) - timedelta(days=days_old):%Y-%m-%dT%H:%M:%S.%fZ}"
        hashes = {"sha256": hashlib.sha256(content).hexdigest()}
        entry = {"filename": name, "url": f"/files/{name}", "hashes": hashes, "upload-time": time}
        self.projects.setdefault(project, []).append(entry)


class Handler(Files):
    state: Warehouse

    def do_GET(self):
        address = urlsplit(self.path)
        if address.path == "/_/oidc/audience":
            return self.answer(200, {"audience": "pypi"})
        if address.path == "/identity":  # none is given for Sigstore, so no client goes there
            self.state.audiences.append(address.query.rpartition("audience=")[2])
            return self.answer(200 if self.state.audiences[-1] == "pypi" else 403, {"value": "e30.e30.e30"})
        entries = self.state.projects.get(address.path.removeprefix("/simple/").strip("/"))
        if entries is None or "json" not in self.headers["Accept"]:
            return self.answer(404, {})
        return self.answer(200, {"meta": {"api-version": "1.1"}, "files": entries})

    def do_POST(self):
        body = self.body()
        if self.path != "/legacy/":
            return self.answer(200, {"token": "minted"})
        form = message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + body)
        parts = {part.get_param("name", header="Content-Disposition"): part for part in form.get_payload()}
        project = parts["name"].get_payload().replace("_", "-")
        if project not in self.state.projects and not self.state.may_create:
            return self.answer(400, {"message": "Non-user identities cannot create new projects."})
        self.state.add(project, parts["content"].get_filename(), parts["content"].get_payload(decode=True))
        if "attestations" in parts:
            self.state.attestations += json.loads(parts["attestations"].get_payload())
        return self.answer(200, {})

    def body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while length := int(self.rfile.readline(), 16):
            body += self.rfile.read(length + 2)[:-2]
        self.rfile.readline()
        return body

    def answer(self, status, document):
        content = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(content))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(content)


@pytest.fixture
def warehouse(tmp_path, monkeypatch):
    """It is taken for PyPI. Only pip's setting names its certificate, and any other host is behind a dead proxy."""
    state = Warehouse()
    authority = make_authority(tmp_path)
    with tls_server(tmp_path, authority, type("Handler", (Handler,), {"state": state})) as server:
        state.url = server.url
        monkeypatch.setattr(pypi, "is_its_address", lambda url: url.startswith(server.url))
        monkeypatch.setattr(pypi, "listing_url", lambda place: f"{server.url}/simple")
        variables = {"PIP_CERT": authority, "https_proxy": f"http://{HOST}:1", "no_proxy": HOST}
        for name, value in (variables | {"UV_PUBLISH_TOKEN": "token"}).items():
            monkeypatch.setenv(name, str(value))
        yield state


@pytest.fixture
def in_a_workflow(warehouse, monkeypatch):
    monkeypatch.delenv("UV_PUBLISH_TOKEN")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", f"{warehouse.url}/identity?api-version=2")
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "job")


@pytest.fixture
def send(tmp_path, kiln, warehouse):
    def run(*specs, options=()):
        if specs:
            make_dist(tmp_path / "dist", *specs)
        return kiln("publish", "--from", tmp_path / "dist", "--to", f"{warehouse.url}/legacy/", *options)

    return run


def test_pypi_is_read_where_it_lists_its_files(monkeypatch):
    """Only addresses are made: nothing is contacted."""
    monkeypatch.setenv("UV_DEFAULT_INDEX", "https://mirror.invalid/simple")
    real = listing_url("pypi")
    assert pypi.is_its_address(real)
    assert (urlsplit(real).netloc.count("."), urlsplit(real).path) == (1, "/simple")
    assert listing_url("testpypi") == real.replace("://", "://test.")
    assert listing_url("https://upload.pypi.invalid/legacy/") == "https://pypi.invalid/simple"
    assert listing_url("https://test.pypi.invalid/legacy/") == "https://test.pypi.invalid/simple"


@pytest.mark.parametrize("build_number", [0, 1], ids=["same name", "rebuild"])
def test_a_release_is_closed_14_days_after_its_first_file(warehouse, send, build_number):
    send(CU12)
    warehouse.add("demo-cu12", "demo_cu12-1.0.0.tar.gz", days_old=14.1)
    warehouse.add("demo-cu12", "demo_cu12-1.0.post1.tar.gz")
    assert send(CU12).actions == ["present"]
    refused = send(CU13, Spec(naming="suffix", build_number=build_number, payload="other"))
    assert "PyPI takes no new file for it after 14 days" in refused.text
    assert "such as 1.0.post2," in refused.document["fix"]
    assert "demo-cu13" not in warehouse.projects
    assert send(Spec(naming="suffix", version="1.0.post2")).actions == ["added"]


def test_until_then_it_takes_a_rebuild(warehouse, send):
    warehouse.add("demo-cu12", "demo_cu12-0.9.tar.gz", days_old=400)
    warehouse.add("demo-cu12", "demo_cu12-1.0.tar.gz", days_old=13.9)
    assert send(CU12).actions == ["added"]
    assert "or build_number" in send(Spec(naming="suffix", payload="other")).document["fix"]
    assert send(Spec(naming="suffix", build_number=1)).actions == ["added"]


def test_a_token_makes_several_projects(warehouse, send):
    assert send(CU12, CU13).actions == ["added", "added"]


def test_a_workflow_that_would_make_two_projects_sends_nothing(warehouse, in_a_workflow, send):
    refused = send(CU12, CU13)
    assert all(f"demo-cu{major}: PyPI has no such project yet" in refused.text for major in (12, 13))
    assert "API token" in refused.document["fix"]
    assert (warehouse.projects, warehouse.audiences) == ({}, [])

    warehouse.projects["demo-cu12"] = []  # a project may have no file
    assert send(CU12, CU13).actions == ["added", "added"]
    assert set(warehouse.audiences) == {"pypi"}


def test_a_new_project_goes_first_so_that_its_refusal_leaves_no_half_release(warehouse, send):
    warehouse.projects["demo-cu12"] = []
    warehouse.may_create = False
    assert "pending publisher" in send(CU12, CU13).document["fix"]
    assert warehouse.projects == {"demo-cu12": []}


def test_uv_is_let_sign_and_a_wheel_that_cannot_be_signed_stays_here(warehouse, in_a_workflow, send, monkeypatch):
    monkeypatch.setenv("UV_PUBLISH_ATTESTATIONS", "always")  # which uv assumes only for the real PyPI
    refused = send(CU12)
    assert "sigstore" in warehouse.audiences, refused.text
    assert (refused.status, warehouse.projects) == (1, {})


@pytest.mark.parametrize("client", ["uv", "twine"])
def test_an_attestation_beside_a_wheel_goes_with_that_wheel(tmp_path, warehouse, send, client):
    signed, _ = make_dist(tmp_path / "dist", CU12, CU13).artifacts
    (tmp_path / "dist" / f"{signed.path}.publish.attestation").write_text(json.dumps(ATTESTATION))
    assert send(options=["--client", client]).actions == ["added", "added"]
    assert warehouse.attestations == [ATTESTATION]


def test_a_page_that_cannot_be_read_stops_the_publish(warehouse, send):
    warehouse.projects["demo-cu12"] = [{"filename": "x"}]
    assert "is not a page of a package index" in send(CU12).document["error"]

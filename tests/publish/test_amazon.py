"""What Amazon's S3 does and SeaweedFS does not: keys that end in a slash, 403 for a missing key, and busy answers."""

import subprocess
import sys

import pytest

from gpukiln.core.errors import NetworkError
from gpukiln.core.s3 import Bucket
from gpukiln.core.settings import Settings
from support.amazon import HANG_UP, amazon_server
from support.artifacts import Spec, make_dist
from support.servers import s3_environ
from support.sites import listed
from support.unsteady import RESET, make_authority, tls_server

CONFLICT = (409, "ConditionalRequestConflict")


@pytest.fixture
def amazon(tmp_path, monkeypatch):
    with amazon_server(tmp_path) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


@pytest.fixture
def send(tmp_path_factory, kiln, amazon):
    def run(*specs, options=()):
        dist = tmp_path_factory.mktemp("dist")
        make_dist(dist, *specs)
        return kiln("publish", "--from", dist, "--to", "s3://kiln", *options)

    return run


def contents(amazon):
    return {key: content for key, (content, _) in amazon.objects.items()}


@pytest.mark.parametrize("client", ["pip", "uv"])
def test_the_bucket_itself_is_an_index_that_follows_a_yank(amazon, send, kiln, install, client):
    index = f"{amazon.url}/kiln/simple/cu129"
    send(Spec(payload="first"))
    [added] = send(Spec(version="1.1", payload="second")).document["files"]
    assert "second" in install(client, index, "demo")["demo"]
    kiln("publish", "--to", "s3://kiln", "--yank", added["path"], "--reason", "bad")
    assert "first" in install(client, index, "demo")["demo"]


def test_folder_keys_come_to_an_older_site_and_go_with_their_pages(amazon, send):
    send(Spec(version="1.0.dev1"), options=["--dry-run"])
    assert not amazon.objects
    send(Spec(version="1.0.dev1", cuda="13.0"))
    for key in [key for key in amazon.objects if key.endswith("/")]:
        del amazon.objects[key]
    amazon.objects["simple/"] = b"", {}  # as the console makes a folder
    assert send(Spec(version="1.0.dev1", cuda="13.0")).actions == ["present"]
    assert "simple/cu130/demo/" in amazon.objects

    send(Spec(version="1.0.dev2"), options=["--keep", "1"])
    held = contents(amazon)
    folders = {key for key in held if key.startswith("simple/") and key.endswith("/")}
    assert folders == {"simple/", "simple/cu129/", "simple/cu129/demo/"}
    assert held["simple/cu129/demo/"] == held["simple/cu129/demo/index.html"]


def test_a_server_that_refuses_folder_keys_gets_the_rest(amazon, send):
    amazon.failures["/"] = [(400, "InvalidRequest")] * 9
    assert send(Spec()).actions == ["added"]
    assert not any(key.endswith("/") for key in amazon.objects)


def test_a_server_that_drops_their_content_gets_none(s3, monkeypatch, tmp_path, kiln):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
    make_dist(tmp_path, Spec())
    url = s3.new_url()
    assert kiln("publish", "--from", tmp_path, "--to", url).actions == ["added"]
    assert all(entry.key.endswith((".html", ".json")) for entry in s3.open(url).list("simple/"))


@pytest.mark.parametrize("anyone_may_list", [True, False])
def test_uv_goes_on_to_the_next_index_only_with_the_policy_of_the_manual(tmp_path, amazon, send, anyone_may_list):
    amazon.anyone_may_list = anyone_may_list
    send(Spec(requires=("other",)))
    make_dist(tmp_path / "other", Spec("other"))
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--no-config", "--no-cache"]
    command += ["--index", f"{amazon.url}/kiln/simple/cu129", "--python", sys.executable]
    command += ["--default-index", (tmp_path / "other/simple/cu129").as_uri()]
    done = subprocess.run(command, input="demo", env={}, capture_output=True, text=True)
    assert ("other==1.0" in done.stdout, "403" in done.stderr) == (anyone_may_list, not anyone_may_list), done.stderr


@pytest.mark.parametrize("key", [".whl", "manifest.json"])
@pytest.mark.parametrize("failure", [CONFLICT, (503, "SlowDown"), (429, ""), (500, "InternalError")])
def test_a_busy_answer_is_no_lost_race_and_is_tried_again(amazon, send, waits, key, failure):
    amazon.failures[key] = [failure] * 4
    assert send(Spec()).actions == ["added"]
    assert len(listed(contents(amazon))) == 1
    assert len(waits) == 4
    assert waits == sorted(waits)


@pytest.mark.parametrize("key", [".whl", "manifest.json"])
def test_a_write_whose_answer_is_lost_counts(amazon, send, waits, key):
    amazon.failures[key] = [HANG_UP]
    assert send(Spec()).actions == ["added"]
    assert (len(listed(contents(amazon))), len(waits)) == (1, 1)


def test_the_pause_is_as_long_as_the_server_asks(amazon, send, waits):
    amazon.failures[".whl"] = [(503, "SlowDown", {"Retry-After": "20"})]
    assert (send(Spec()).actions, waits) == (["added"], [20])


@pytest.mark.parametrize(("failure", "attempts"), [(CONFLICT, 5), ((403, "AccessDenied"), 1)])
def test_the_attempts_come_to_an_end_and_nothing_is_listed(amazon, send, waits, failure, attempts):
    amazon.failures[".whl"] = [failure] * 9
    assert failure[1] in send(Spec()).document["error"]
    assert 9 - len(amazon.failures[".whl"]) == attempts
    assert "manifest.json" not in amazon.objects


def test_pips_certificates_serve_a_bucket_and_a_reset_handshake_is_tried_again(tmp_path, waits):
    authority = make_authority(tmp_path)
    (tmp_path / "kiln").mkdir()
    (tmp_path / "kiln/key").write_text("1")
    with tls_server(tmp_path, authority) as server:

        def fetch(**environ):
            settings = Settings(tmp_path, tmp_path, environ=s3_environ(server.url) | environ)
            return Bucket("s3://kiln", settings).download("key", tmp_path / "copy")

        with pytest.raises(NetworkError, match="certificate verify failed"):
            fetch()
        assert fetch(PIP_CERT=str(authority))
        assert not waits
        server.failure = RESET
        with pytest.raises(NetworkError):
            fetch(PIP_CERT=str(authority))
        assert len(waits) == 4

"""Downloads and an index's pages, from servers on loopback: passwords, proxies, certificates and failures."""

import base64
import gzip
import hashlib
import io
import shutil
import ssl
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gpukiln.core import download, http, process, retries
from gpukiln.core.errors import BrokenOffError, HttpStatusError, KilnError, NetworkError, UnreachableError, UsageError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.publish.listing import Listing
from support.servers import HOST, Files, http_server

DEAD = f"http://{HOST}:1"


@dataclass
class Answer:
    status: int = 200
    body: bytes = b"content"
    headers: dict = field(default_factory=dict)


HANG_UP = Answer(status=0)


def redirect(url):
    return Answer(302, b"", {"Location": url})


class Scripted(BaseHTTPRequestHandler):
    """Gives the server's answers in order, and then the last one again."""

    def do_GET(self):
        server = self.server
        answer = server.answers[min(len(server.requests), len(server.answers) - 1)]
        server.requests.append(self)
        if answer is HANG_UP:
            return
        self.send_response(answer.status)
        for name, value in ({"Content-Length": len(answer.body)} | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    def do_CONNECT(self):
        self.do_GET()

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The pauses between attempts, which are noted and not waited for."""
    noted = []
    monkeypatch.setattr(retries, "sleep", noted.append)
    return noted


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(*answers, tls=None):
            server = stack.enter_context(ThreadingHTTPServer((HOST, 0), Scripted))
            server.answers = answers or [Answer()]
            server.requests = []
            server.url = f"http://{HOST}:{server.server_port}"
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
                server.url = server.url.replace("http:", "https:")
            threading.Thread(target=server.serve_forever, args=(0.02,)).start()
            stack.callback(server.shutdown)
            return server

        yield start


@pytest.fixture
def read(tmp_path):
    return lambda url, **environ: download.read(
        url, Settings(tmp_path, tmp_path, environ={"HOME": str(tmp_path), **environ})
    )


@pytest.fixture
def save(tmp_path):
    settings = Settings(tmp_path, tmp_path, environ={"HOME": str(tmp_path)})
    return lambda url: download.save(url, tmp_path / "saved", "file", settings, Reporter())


def logins(server, header="Authorization"):
    """The user name and password that each request carried, or ""."""
    values = [request.headers.get(header, "") for request in server.requests]
    return [base64.b64decode(value.removeprefix("Basic ")).decode() for value in values]


def with_login(url, login="user:hunter2"):
    return url.replace("://", f"://{login}@")


def test_a_download_happens_once_with_progress_and_is_tried_again_if_it_breaks_off(tmp_path):
    data, seen = b"x" * 3_000_000, []

    class Flaky(Files):
        calls = 0

        def copyfile(self, source, outputfile):
            Flaky.calls += 1
            outputfile.write(source.read(1000 if Flaky.calls == 1 else -1))

    class Progress(Reporter):
        def fraction(self, subject, done, total):
            seen.append((done, total))

    (tmp_path / "file").write_bytes(data)
    settings, sha256 = Settings(tmp_path / "home", tmp_path), hashlib.sha256(data).hexdigest()
    with http_server(tmp_path, Flaky) as server:
        for _ in range(2):
            path = download.fetch("file", sha256, lambda: f"{server.url}/file", settings, Progress())
            assert path.read_bytes() == data
    assert (Flaky.calls, seen[-1]) == (2, (len(data), len(data)))


@pytest.mark.parametrize(
    ("failure", "kind", "message"),
    [
        (Answer(503), HttpStatusError, "the server answered 503 Service Unavailable"),
        (Answer(429), HttpStatusError, "the server answered 429 Too Many Requests"),
        (HANG_UP, NetworkError, "the transfer broke off (Remote end closed connection without response)"),
        (Answer(headers={"Content-Length": 100}), BrokenOffError, "the transfer broke off after 7 of 100 bytes"),
    ],
)
def test_a_passing_failure_gets_five_attempts_with_growing_pauses(serve, save, pauses, failure, kind, message):
    assert save(serve(failure, failure, Answer()).url) == hashlib.sha256(b"content").hexdigest()
    pauses.clear()
    server = serve(failure)
    with pytest.raises(NetworkError) as caught:
        save(server.url)
    assert type(caught.value) is kind
    assert caught.value.message == f"cannot download {server.url}: {message}"
    assert len(server.requests) == 5
    for pause, least in zip(pauses, [0.5, 1, 2, 4], strict=True):
        assert least <= pause <= 1.5 * least


def test_a_page_that_breaks_off_is_read_again(serve, read):
    assert read(serve(Answer(headers={"Content-Length": 100}), Answer()).url) == b"content"


@pytest.mark.parametrize("status", [403, 429, 503])
def test_the_pause_is_as_long_as_the_server_asks(serve, read, pauses, status):
    date = formatdate(time.time() + 59, usegmt=True)
    asking = [Answer(status, headers={"Retry-After": value}) for value in ("17", date)]
    assert read(serve(*asking, Answer(503, headers={"Retry-After": "soon"}), Answer()).url) == b"content"
    assert pauses[0] == 17
    assert 5 < pauses[1] <= 59
    assert 2 <= pauses[2] <= 3


def test_a_server_that_asks_for_too_long_a_pause_is_left_at_once(serve, read, pauses):
    server = serve(Answer(429, headers={"Retry-After": "3600"}))
    with pytest.raises(HttpStatusError, match="429 Too Many Requests, and asks for a pause of 3600 s"):
        read(server.url)
    assert (len(server.requests), pauses) == (1, [])


def test_a_compilers_line_number_is_not_taken_for_a_status():
    assert not retries.may_pass("a.c:503:1: error: expected ';'\n  503 | int a\nfailed: 429 tests")


def test_a_busy_proxy_is_asked_again(serve, read):
    proxy = serve(Answer(503), Answer(403))
    with pytest.raises(UnreachableError, match="403"):
        read(f"https://{HOST}:1/file", https_proxy=proxy.url)
    assert len(proxy.requests) == 2


def test_an_interrupted_run_stops_a_pause(monkeypatch):
    monkeypatch.undo()
    begun, outcome = threading.Event(), []

    def wait():
        begun.set()
        outcome.append(retries.pause(1, retries.LONGEST_PAUSE_SECONDS))

    def interrupt():
        begun.wait(30)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        process.in_parallel([wait, interrupt], 2)
    assert not outcome


def test_a_post_is_repeated_whole_but_only_if_it_was_not_carried_out(serve):
    server = serve(Answer(429), Answer(503), Answer(502), Answer())
    with http.request("POST", server.url, {}, body=io.BytesIO(b"a file")) as reply:
        assert reply.status == 502
    assert [request.body for request in server.requests] == [b"a file"] * 3

    server = serve(HANG_UP, Answer())
    with pytest.raises(NetworkError, match="broke off"), http.request("POST", server.url, {}, body=b"a file"):
        pass
    assert len(server.requests) == 1


def test_a_missing_file_is_asked_for_once(serve, save):
    server = serve(Answer(404))
    with pytest.raises(HttpStatusError) as caught:
        save(server.url)
    assert (caught.value.status, len(server.requests)) == (404, 1)


def test_a_server_that_is_not_there(read, pauses):
    with pytest.raises(UnreachableError, match=r"cannot be reached \(\[Errno \d+\] Connection refused\)$"):
        read(DEAD)
    assert not pauses


def test_an_archive_marked_as_gzip_encoded_keeps_its_bytes(serve, save):
    archive = gzip.compress(b"a tar file")
    server = serve(Answer(body=archive, headers={"Content-Encoding": "gzip"}))
    assert save(server.url) == hashlib.sha256(archive).hexdigest()
    assert server.requests[0].headers["Accept-Encoding"] == "identity"


def test_a_file_url_is_read_but_no_redirect_leads_to_one(tmp_path, serve, read):
    file = tmp_path / "a file"
    file.write_bytes(b"local")
    assert read(f"{file.as_uri()}#sha256=0") == b"local"
    with pytest.raises(NetworkError, match="No such file"):
        read((tmp_path / "missing").as_uri())
    with pytest.raises(NetworkError):
        read(serve(redirect(file.as_uri())).url)


def test_an_interrupted_run_stops_a_download(tmp_path):
    begun = threading.Event()
    finished = threading.Event()

    class Slow(Files):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            with suppress(OSError):
                for _ in range(200):
                    self.wfile.write(bytes(1 << 20))
                    begun.set()
                    time.sleep(0.05)
                finished.set()

    def interrupt():
        begun.wait(30)
        raise KeyboardInterrupt

    def fetch():
        download.fetch("file", "0" * 64, lambda: server.url, Settings(tmp_path, tmp_path), Reporter())

    with http_server(tmp_path, Slow) as server, pytest.raises(KeyboardInterrupt):
        process.in_parallel([fetch, interrupt], 2)
    assert not finished.is_set()
    assert not list(tmp_path.glob("downloads/*/*"))


@pytest.mark.parametrize(
    ("url", "environ", "kind"),
    [
        (with_login(DEAD), {}, UnreachableError),
        (with_login(DEAD, "user:hunter2/more"), {}, UsageError),
        (f"user:hunter2@{HOST}:1", {}, UsageError),
        (DEAD, {"http_proxy": with_login(DEAD)}, UnreachableError),
        (DEAD, {"http_proxy": with_login(DEAD, "user:hunter2/more")}, UnreachableError),
    ],
)
def test_no_message_shows_a_password(read, url, environ, kind):
    with pytest.raises(KilnError) as caught:
        read(url, **environ)
    assert type(caught.value) is kind
    assert "hunter2" not in caught.value.message


def test_a_password_stays_with_its_server(serve, read):
    other = serve()
    server = serve(redirect("/moved"), redirect(other.url))
    assert read(with_login(server.url, "user:p%2F%E2%82%AC")) == b"content"
    assert logins(server) == ["user:p/€", "user:p/€"]
    assert logins(other) == [""]


def test_netrc_gives_the_password_that_a_url_lacks(tmp_path, serve, read):
    (tmp_path / ".netrc").write_text(f"machine {HOST} login home password one\n")
    (tmp_path / "chosen").write_text(f"machine {HOST} login chosen password two\n")
    server = serve()
    read(server.url)
    read(server.url, NETRC=str(tmp_path / "chosen"))
    read(with_login(server.url))
    read(server.url, NETRC=str(tmp_path / "missing"))
    assert logins(server) == ["home:one", "chosen:two", "user:hunter2", ""]


@pytest.mark.parametrize(("name", "scheme"), [("http_proxy", "http://"), ("HTTP_PROXY", "")])
def test_a_proxy_is_asked_with_its_password(serve, read, name, scheme):
    proxy = serve()
    assert read(f"{DEAD}/file", **{name: f"{scheme}user:hunter2@{HOST}:{proxy.server_port}"}) == b"content"
    assert proxy.requests[0].path == f"{DEAD}/file"
    assert logins(proxy, "Proxy-Authorization") == ["user:hunter2"]


def test_https_asks_its_proxy_for_a_tunnel(serve, read):
    proxy = serve(Answer(403))
    with pytest.raises(UnreachableError, match="403"):
        read(f"https://{HOST}:1/file", https_proxy=proxy.url)
    assert [(request.command, request.path) for request in proxy.requests] == [("CONNECT", f"{HOST}:1")]


def test_no_proxy_is_applied_again_after_a_redirect(serve, read):
    server = serve()
    proxy = serve(redirect(server.url))
    assert read(DEAD, http_proxy=with_login(proxy.url), no_proxy=f"{HOST}:{server.server_port}") == b"content"
    assert len(proxy.requests) == 1
    assert logins(server, "Proxy-Authorization") == [""]


def test_the_proxy_comes_from_the_settings_alone(serve, read, monkeypatch):
    monkeypatch.setenv("http_proxy", DEAD)
    monkeypatch.setenv("no_proxy", "")
    assert read(serve().url) == b"content"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """A folder with a self-signed certificate for loopback, and a server's TLS context that shows it."""
    folder = tmp_path_factory.mktemp("certificates")
    openssl = shutil.which("openssl")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert.pem -days 2"
    names = f"-subj /CN=loopback -addext subjectAltName=IP:{HOST}"
    subprocess.run([openssl, *request.split(), *names.split()], cwd=folder, check=True, capture_output=True)
    subprocess.run([openssl, "rehash", folder], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key")
    return folder, context


@pytest.mark.parametrize(
    ("name", "path"), [("SSL_CERT_FILE", "cert.pem"), ("SSL_CERT_DIR", ""), ("REQUESTS_CA_BUNDLE", "cert.pem")]
)
def test_a_certificate_is_trusted_only_once_a_variable_names_it(serve, read, certificates, name, path):
    folder, context = certificates
    server = serve(tls=context)
    environ = {name: str(folder / path)}
    with pytest.raises(UnreachableError, match="certificate is not trusted"):
        read(server.url)
    assert read(server.url, **environ) == b"content"
    assert Listing(server.url, None, environ).exists()


def test_the_systems_certificates_are_trusted(serve, read, certificates, monkeypatch):
    folder, context = certificates
    monkeypatch.setenv("SSL_CERT_FILE", str(folder / "cert.pem"))  # moves OpenSSL's own store, and is in no Settings
    assert read(serve(tls=context).url) == b"content"


def test_a_listing_follows_redirects_only_on_its_own_server(serve):
    other = serve()
    server = serve(redirect("/moved/"), Answer(body=b'<a href="demo-1.whl">'), redirect(other.url))
    listing = Listing(server.url, ("user", "hunter2"), {})
    assert listing.project("demo")["demo-1.whl"].link == f"{server.url}/demo/demo-1.whl"
    assert listing.project("unknown") is None
    assert logins(server) == ["user:hunter2"] * 3
    assert not other.requests


def test_requests_is_not_loaded_until_something_is_fetched():
    code = "import sys, gpukiln.toolchain.lock, gpukiln.publish.listing; sys.exit('requests' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

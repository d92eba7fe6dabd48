"""gpukiln's own HTTP, uv, py-rattler, git and apt against one TLS server: certificates, credentials and retries."""

import base64
import hashlib
import json
import os
import shutil
import ssl
import sys
from urllib.parse import quote_plus

import pytest

from gpukiln.core import certificates, download, http, retries
from gpukiln.core.errors import KilnError, NetworkError, UsageError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import NcclSource
from gpukiln.sources.git_remote import Remote
from gpukiln.testing import environment
from gpukiln.toolchain import conda_packages, nccl_apt, pypi, simple_index
from support import indexes
from support.artifacts import Spec, make_dist
from support.projects import output
from support.repositories import Upstream
from support.servers import HOST
from support.unsteady import RESET, make_authority, tls_server

pytestmark = pytest.mark.heavy

SECRET = "tk-0123-secret"
CONTENT = hashlib.sha256(b"content").hexdigest()
BASIC = f"Basic {base64.b64encode(f'user:{SECRET}'.encode()).decode()}"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return make_authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A folder with a file, an index, a channel, a git repository and a Debian archive."""
    folder = tmp_path_factory.mktemp("served")
    (folder / "file").write_text("content")
    indexes.add_wheel(folder / "simple", "demo", "1.0")
    indexes.add_sdist(folder / "simple", "source", "1.0", {})
    make_dist(folder / "dist", Spec(format="conda"))
    shutil.copytree(folder / "dist/conda", folder / "conda-forge")
    for repodata in folder.glob("conda-forge/*/repodata.json"):
        listed = json.loads(repodata.read_text())
        for record in listed["packages.conda"].values():
            record["depends"] = []
        repodata.write_text(json.dumps(listed))
    Upstream.create(folder / "repository", {"file": "content"}).git("update-server-info")

    (folder / "debian/dists/test/main/binary-amd64").mkdir(parents=True)
    (folder / "debian/demo.deb").write_text("content")
    (folder / "debian/dists/test/main/binary-amd64/Packages").write_text(
        f"Package: demo\nVersion: 1\nArchitecture: amd64\nFilename: demo.deb\nSize: 7\nSHA256: {CONTENT}\n"
    )
    return folder


@pytest.fixture
def server(served, authority):
    with tls_server(served, authority) as running:
        yield running


class User:
    """Someone with a home of their own, whose mirrors are on the server. Each client's method checks what it got."""

    def __init__(self, home, server):
        self.home = home
        self.url = server.url
        self.environ = {
            "HOME": str(home),
            "PATH": os.environ["PATH"],
            "PIP_CONFIG_FILE": str(home / "pip.conf"),
            "UV_DEFAULT_INDEX": f"{server.url}/simple",
            "UV_HTTP_RETRIES": "0",
            "GPUKILN_DEBIAN_MIRROR": f"{server.url}/debian",
        }
        self.write(".conda/condarc", f"channel_alias: {server.url}")

    @property
    def settings(self):
        return Settings(self.home / "kiln", self.home / "cache", environ=self.environ)

    def write(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)

    def own(self):
        assert download.read(f"{self.url}/file", self.settings) == b"content"

    def uv(self):
        assert [pin.name for pin in pypi.resolve(["demo"], "3.12", self.settings)] == ["demo"]

    def conda(self):
        (pin,) = conda_packages.solve(["demo"], self.settings)
        assert (pin.name, pin.channel) == ("demo", "conda-forge")
        assert conda_packages.fetch([pin], self.settings, Reporter())[0].is_file()
        return pin

    def git(self):
        output("git", "init", "-q", "--bare", self.home / "clone")
        remote = Remote.at(f"{self.url}/repository/.git", self.settings)
        assert remote.fetch_rev("main", self.home / "clone") == "refs/heads/main"

    def apt(self):
        if not shutil.which("apt-get"):
            pytest.skip("this machine has no apt")
        _, file = nccl_apt.fetch(NcclSource(apt="demo=1", suite="test"), CONTENT, self.settings, Reporter())
        assert file.read_text() == "content"

    def tests(self):
        """What a package's own tests fetch, under gpukiln test."""
        venv = environment.Environment(self.home / "venv", "3.12")
        env = environment.variables(venv, "cpu", self.home / "scratch", self.settings)
        code = f"import urllib.request as u, requests; u.urlopen('{self.url}/file'); requests.get('{self.url}/file')"
        output(sys.executable, "-c", code, env=env)


@pytest.fixture
def user(tmp_path, server):
    return User(tmp_path, server)


@pytest.fixture
def trusting(user, authority):
    user.environ["SSL_CERT_FILE"] = str(authority)
    return user


CLIENTS = ["own", "uv", "conda", "git"]
NAMED_IN_FILES = {
    "pip.conf": "[global]\ncert = ~/a folder/company.pem",
    ".condarc": "ssl_verify: ${HOME}/a folder/company.pem",
    ".gitconfig": '[http "https://example.org"]\nsslCAInfo = ~/a folder/company.pem',
}
VARIABLES = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "CONDA_SSL_VERIFY", "GIT_SSL_CAINFO"]


@pytest.mark.parametrize("setting", [*VARIABLES, "SSL_CERT_DIR", *NAMED_IN_FILES])
def test_any_one_setting_serves_every_client(user, authority, setting):
    user.write("a folder/company.pem", authority.read_text())
    if setting in NAMED_IN_FILES:
        user.write(setting, NAMED_IN_FILES[setting])
    elif setting == "SSL_CERT_DIR":
        user.environ[setting] = f"/nonexistent:{user.home}/a folder"
    else:
        user.environ[setting] = f"{user.home}/a folder/company.pem"
    for client in [*CLIENTS, "tests"]:
        getattr(user, client)()


@pytest.mark.parametrize("client", CLIENTS)
def test_a_certificate_that_nothing_names_is_refused_and_a_useless_setting_is_named(user, server, client):
    user.write(".condarc", "ssl_verify: false")
    user.environ["PIP_CERT"] = "/nonexistent/company.pem"
    with pytest.raises(NetworkError, match="certificate") as caught:
        getattr(user, client)()
    assert caught.value.fix == "correct PIP_CERT: no certificate can be read from /nonexistent/company.pem"
    assert not server.requests


def test_the_bundle_adds_the_users_certificates_to_the_public_ones_and_nothing_else(user, authority):
    def subjects():
        context = ssl.create_default_context(cafile=certificates.bundle(user.settings))
        return [each["subject"] for each in context.get_ca_certs()]

    public = subjects()
    damaged = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    user.write("untidy.pem", f"# Société\n{damaged}{authority.with_suffix('.key').read_text()}")
    (user.home / "windows.cer").write_bytes(ssl.PEM_cert_to_DER_cert(authority.read_text()))
    user.environ |= {"SSL_CERT_FILE": f"{user.home}/untidy.pem", "PIP_CERT": f"{user.home}/windows.cer"}
    assert len(public) > 100
    assert sorted(subjects()) == sorted([*public, ((("commonName", "authority"),),)])
    assert "KEY" not in [word.strip("-") for word in certificates.bundle(user.settings).read_text().split()]


def wants_header(value):
    return lambda request: request.headers["Authorization"] == value


def wants_path(start):
    def admit(request):
        has_it = request.path.startswith(f"{start}/")
        request.path = request.path.removeprefix(start)
        return has_it

    return admit


def rattler_store(kind, value):
    return json.dumps({"example.org": {"BearerToken": "another's"}, HOST: {kind: value}})


def mamba_store(**entry):
    return json.dumps({"SERVER/conda": {"type": "BearerToken", "token": "another's"}, "SERVER": entry})


TOKEN, BEARER, PASSWORD = wants_path(f"/t/{SECRET}"), wants_header(f"Bearer {SECRET}"), wants_header(BASIC)
RATTLER, MAMBA = ".rattler/credentials.json", ".mamba/auth/authentication.json"
CREDENTIALS = {
    "token in the address": (TOKEN, ".condarc", f"channel_alias: https://SERVER/t/{SECRET}/"),
    "${TOKEN}": (TOKEN, ".condarc", "channel_alias: https://SERVER/t/${TOKEN}"),
    "$TOKEN in the path": (
        wants_path(f"/{SECRET}"),
        ".condarc",
        "custom_channels: {conda-forge: https://SERVER/$TOKEN}",
    ),
    "password": (
        PASSWORD,
        ".condarc",
        "mirrored_channels: {conda-forge: ['https://user:${TOKEN}@SERVER/conda-forge']}",
    ),
    "netrc": (PASSWORD, ".netrc", f"machine {HOST} login user password {SECRET}"),
    "RATTLER_AUTH_FILE": (TOKEN, "chosen.json", rattler_store("CondaToken", SECRET)),
    "pixi's bearer": (BEARER, RATTLER, rattler_store("BearerToken", SECRET)),
    "pixi's password": (PASSWORD, RATTLER, rattler_store("BasicHTTP", {"username": "user", "password": SECRET})),
    "mamba's token": (TOKEN, MAMBA, mamba_store(type="CondaToken", token=SECRET)),
    "mamba's bearer": (BEARER, MAMBA, mamba_store(type="BearerToken", token=SECRET)),
    "mamba's password": (
        PASSWORD,
        MAMBA,
        mamba_store(type="BasicHTTPAuthentication", user="user", password=base64.b64encode(SECRET.encode()).decode()),
    ),
    "anaconda's token": (TOKEN, ".config/binstar/SERVER.token", SECRET),
}


def log_in(user, server, way):
    server.admit, name, text = CREDENTIALS[way]
    user.environ |= {"TOKEN": f"{SECRET}\n", "RATTLER_AUTH_FILE": f"{user.home}/chosen.json"}
    user.write(name.replace("SERVER", quote_plus(server.url)), text.replace("SERVER", server.url.partition("://")[2]))


@pytest.mark.parametrize("way", CREDENTIALS)
def test_a_channels_credentials_serve_the_solve_and_the_download_and_are_not_stored(trusting, server, way):
    log_in(trusting, server, way)
    trusting.conda()
    assert 401 not in [status for _, status in server.requests]
    for file in filter(os.path.isfile, trusting.settings.home.rglob("*")):
        assert SECRET.encode() not in file.read_bytes(), file
        assert BASIC.encode() not in file.read_bytes(), file


@pytest.mark.parametrize("way", ["RATTLER_AUTH_FILE", "$TOKEN in the path", "password"])
def test_no_message_shows_a_channels_credentials(trusting, server, way):
    pin = trusting.conda()
    shutil.rmtree(trusting.settings.home)
    log_in(trusting, server, way)
    server.admit = lambda request: False
    for attempt in (trusting.conda, lambda: conda_packages.fetch([pin], trusting.settings, Reporter())):
        with pytest.raises(NetworkError, match="401") as caught:
            attempt()
        assert "token or password" in caught.value.fix
        assert SECRET not in f"{caught.value} {caught.value.message}"


def test_no_message_shows_the_token_of_a_channel_that_is_not_there(trusting):
    trusting.write(".condarc", f"channel_alias: https://{HOST}:1/t/{SECRET}")
    with pytest.raises(NetworkError, match=r"/t/\*\*\*/conda-forge") as caught:
        trusting.conda()
    assert SECRET not in caught.value.message


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (".condarc", "channel_alias: https://SERVER/t/${UNSET}", r"has \$\{UNSET\}, which is not set"),
        (".condarc", f"a: b\nchannel_alias: [https://SERVER/t/{SECRET}: :", r"\.condarc:2: it is not YAML"),
        (".condarc", f"channel_alias: SERVER/t/{SECRET}", "is not an address"),
        ("pip.conf", f"index-url = https://user:{SECRET}@SERVER", r"pip's settings in .*pip\.conf"),
        (RATTLER, f'{{"SERVER": "{SECRET}",', r"credentials in .*credentials\.json"),
    ],
)
def test_a_mistake_in_the_settings_is_named_without_its_secret(trusting, server, name, text, message):
    trusting.write(name, text.replace("SERVER", f"{HOST}:1"))
    with pytest.raises(UsageError, match=message) as caught:
        trusting.conda()
    assert SECRET not in caught.value.message
    assert not server.requests


@pytest.mark.parametrize("name", [".netrc", "chosen"])
def test_netrc_serves_every_client(trusting, server, name):
    server.admit = PASSWORD
    trusting.write(name, f"machine {HOST} login user password {SECRET}\n")
    if name == "chosen":
        trusting.environ["NETRC"] = str(trusting.home / name)
    for client in CLIENTS:
        getattr(trusting, client)()


def test_an_indexs_password_serves_the_sdists_that_it_links_in_full(trusting, server, served):
    server.admit = PASSWORD
    trusting.environ["UV_DEFAULT_INDEX"] = server.url.replace("://", f"://user:{SECRET}@") + "/full"
    (served / "full/source").mkdir(parents=True)
    link = f"{server.url}/simple/source/source-1.0.tar.gz"
    (served / "full/source/index.html").write_text(f'<a href="{link}"><a href="https://{HOST}:1/source-2.0.tar.gz">')
    _, url = simple_index.find_sdist("source", "1.0", trusting.settings)
    assert download.read(url, trusting.settings) == (served / "simple/source/source-1.0.tar.gz").read_bytes()
    assert SECRET not in simple_index.find_sdist("source", "2.0", trusting.settings)[1]


@pytest.mark.parametrize("place", ["UV_DEFAULT_INDEX", "uv.toml"])
def test_the_password_of_an_index_that_uv_knows_by_name_serves_its_sdists(trusting, server, place):
    server.admit = PASSWORD
    index = trusting.environ.pop("UV_DEFAULT_INDEX")
    if place == "uv.toml":
        trusting.write(".config/uv/uv.toml", f'[[index]]\nname = "our-own"\nurl = "{index}/"\ndefault = true\n')
    else:
        trusting.environ[place] = f"our-own={index}"
    trusting.environ |= {"UV_INDEX_OUR_OWN_USERNAME": "user", "UV_INDEX_OUR_OWN_PASSWORD": SECRET}
    trusting.uv()
    _, url = simple_index.find_sdist("source", "1.0", trusting.settings)
    assert download.read(url, trusting.settings).startswith(b"\x1f\x8b")


@pytest.mark.parametrize("status", [401, 503])
def test_an_index_that_refuses_is_not_said_to_lack_the_sdist(trusting, server, monkeypatch, status):
    monkeypatch.setattr(retries, "sleep", lambda seconds: None)
    server.failure = status
    with pytest.raises(NetworkError, match=str(status)):
        simple_index.find_sdist("source", "1.0", trusting.settings)


@pytest.fixture
def pauses(server, monkeypatch):
    """Each pause is noted and not waited for. The server is well again after the first."""
    noted = []

    def sleep(seconds):
        noted.append(seconds)
        server.failure = None

    monkeypatch.setattr(retries, "sleep", sleep)
    return noted


@pytest.mark.parametrize("failure", [429, 503, RESET])
@pytest.mark.parametrize("client", [*CLIENTS, "apt"])
def test_every_client_tries_again_after_the_pause_that_the_server_asks_for(trusting, server, pauses, client, failure):
    server.failure, server.retry_after = failure, "17"
    getattr(trusting, client)()
    (pause,) = pauses
    assert pause < 1 if failure == RESET else pause == 17


@pytest.mark.parametrize("client", ["uv", "git"])
def test_the_attempts_come_to_an_end(trusting, server, monkeypatch, client):
    pauses = []
    monkeypatch.setattr(retries, "sleep", pauses.append)
    for retry_after, count in (("3600", 0), (None, 4)):
        server.failure, server.retry_after = 429, retry_after
        with pytest.raises(NetworkError, match="429"):
            getattr(trusting, client)()
        assert len(pauses) == count


@pytest.mark.parametrize("client", CLIENTS)
def test_a_refusal_is_not_tried_again(trusting, server, pauses, client):
    server.failure = 401
    with pytest.raises(KilnError):
        getattr(trusting, client)()
    assert not pauses


def test_even_a_post_is_repeated_after_a_reset_handshake(trusting, server, pauses):
    server.failure = RESET
    with http.request("POST", server.url, trusting.environ) as reply:
        assert (reply.status, len(pauses)) == (501, 1)

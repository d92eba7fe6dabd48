"""The one gateway for HTTP, with the user's passwords, proxies and certificates.

`requests` is slow to load, so import this module inside the function that needs it.
"""

import netrc
import os
import ssl
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import requests
import urllib3.exceptions
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from gpukiln import __version__
from gpukiln.core import certificates, process
from gpukiln.core.errors import NETWORK_FIX, BrokenOffError, HttpStatusError, NetworkError, UnreachableError, UsageError

_TIMEOUT_SECONDS = 120
_CHUNK_BYTES = 1 << 20
_HEADERS = {"User-Agent": f"gpukiln/{__version__}", "Accept-Encoding": "identity"}
# Ask again after a 5xx status or a connection that gave no answer, but not if the server cannot be reached at all.
_RETRY = Retry(
    total=2,
    connect=0,
    other=0,
    status_forcelist=range(500, 600),
    raise_on_status=False,
    respect_retry_after_header=False,  # Ctrl-C could not end that wait in a worker thread
)


@dataclass(frozen=True)
class HttpReply:
    """A successful answer, whose body is still to be read."""

    url: str  # with no password
    status: int
    headers: Mapping[str, str]
    read: Callable[[int], bytes]

    @property
    def size(self) -> int | None:
        """The length of the body, if the server gave it."""
        return int(self.headers.get("Content-Length") or 0) or None

    def chunks(self) -> Iterator[bytes]:
        """The body, exactly as it was sent. Raises BrokenOffError if it ends early."""
        broke_off = f"cannot download {self.url}: the transfer broke off"
        received = 0
        try:
            while chunk := self.read(_CHUNK_BYTES):
                process.raise_if_cancelled()
                received += len(chunk)
                yield chunk
        except (OSError, urllib3.exceptions.HTTPError) as error:
            cause = _root_cause(error)
            raise BrokenOffError(f"{broke_off} ({cause})", NETWORK_FIX) from cause
        if self.size and received < self.size:
            raise BrokenOffError(f"{broke_off} after {received} of {self.size} bytes", NETWORK_FIX)

    def body(self) -> bytes:
        return b"".join(self.chunks())


@contextmanager
def get(
    url: str,
    environ: Mapping[str, str],
    *,
    login: tuple[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = _TIMEOUT_SECONDS,
    stay_on_server: bool = False,
) -> Iterator[HttpReply]:
    """Open an http, https or file URL. Any failure to get an answer is a NetworkError.

    The user name and password are `login`, or else the URL's, or else netrc's. No message shows them, and a redirect
    to another server goes without them. With `stay_on_server`, such a redirect is an HttpStatusError instead.
    """
    public_url = _without_login(url)
    if url.startswith("file:"):
        with _open_file(public_url) as reply:
            yield reply
        return

    with _HttpSession(environ, stay_on_server) as session:
        session.headers.update(headers or {})
        if login := login or _find_login(url, environ):
            user, password = login
            session.auth = requests.auth.HTTPBasicAuth(user.encode(), password.encode())  # text would go as Latin-1
        try:
            response = session.get(public_url, timeout=timeout, stream=True)
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise _no_answer(public_url, error) from _root_cause(error)
        with response:
            yield _reply(public_url, response)


def server_of(url: str) -> tuple[str, str]:
    """The scheme, and the host with its port."""
    parts = urlsplit(url)
    return parts.scheme, parts.netloc


@contextmanager
def _open_file(url: str) -> Iterator[HttpReply]:
    try:
        file = urllib.request.urlopen(url)
    except urllib.error.URLError as error:
        raise _unreachable(url, error.reason) from None
    with file:
        yield HttpReply(url=url, status=HTTPStatus.OK, headers=file.headers, read=file.read)


def _reply(url: str, response: requests.Response) -> HttpReply:
    status = response.status_code
    if status >= HTTPStatus.MULTIPLE_CHOICES:
        raise HttpStatusError(
            f"cannot download {url}: the server answered {status} {response.reason}",
            "check the address and your mirror settings; if the file was withdrawn, run gpukiln lock --upgrade",
            status=status,
        )
    response.raw.enforce_content_length = False  # HttpReply checks it, and says how much arrived
    # Some servers mark a .tar.gz as Content-Encoding gzip. Decoded, it would have another hash.
    read = partial(response.raw.read, decode_content=False)
    return HttpReply(url=url, status=status, headers=response.headers, read=read)


def _no_answer(url: str, error: Exception) -> NetworkError:
    """Tell a server that cannot be reached from one that took the request and then hung up or kept silent."""
    cause = _root_cause(error)
    last_attempt = getattr(error.__context__, "reason", None)
    if isinstance(last_attempt, urllib3.exceptions.ProtocolError | urllib3.exceptions.ReadTimeoutError):
        return NetworkError(f"cannot download {url}: the transfer broke off ({cause})", NETWORK_FIX)
    return _unreachable(url, cause)


def _unreachable(url: str, cause: object) -> UnreachableError:
    message = f"cannot download {url}: no network, or the server cannot be reached ({cause})"
    return UnreachableError(message, NETWORK_FIX)


def _root_cause(error: BaseException) -> BaseException:
    """The error that the libraries have wrapped in theirs, such as "Connection refused"."""
    for inner in (error.__cause__, *error.args):
        if isinstance(inner, BaseException):
            return _root_cause(inner)
    return error


def _is_address(url: str) -> bool:
    try:
        _ = urlsplit(url).port  # fails if a / in a password has cut the host short
    except ValueError:
        return False
    return url.startswith(("http://", "https://", "file:"))


def _without_login(url: str) -> str:
    """The URL as it is sent and shown: with no user name, password or fragment."""
    if not _is_address(url):
        raise UsageError(f"{url.rpartition('@')[2]} is not an address", "start each mirror and URL with https://")
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    return parts._replace(netloc=host, fragment="").geturl()


def _find_login(url: str, environ: Mapping[str, str]) -> tuple[str, str] | None:
    """The user name and password in the URL, or else those that netrc has for its host."""
    parts = urlsplit(url)
    if parts.username:
        return unquote(parts.username), unquote(parts.password or "")
    netrc_file = environ.get("NETRC") or Path(environ.get("HOME", "~"), ".netrc")
    with suppress(OSError, netrc.NetrcParseError):
        logins = netrc.netrc(os.path.expanduser(netrc_file))  # noqa: PTH111 (Path's raises if there is no home)
        if entry := logins.authenticators(parts.hostname or ""):
            user, _account, password = entry
            return user, password or ""
    return None


class _HttpSession(requests.Session):
    """A session that takes its settings from `environ`, and never from the process's own environment."""

    def __init__(self, environ: Mapping[str, str], stay_on_server: bool) -> None:
        super().__init__()
        self._stay_on_server = stay_on_server
        self.trust_env = False
        self.headers.update(_HEADERS)
        transport = _HttpTransport(environ)
        self.mount("http://", transport)
        self.mount("https://", transport)

    def get_redirect_target(self, resp: requests.Response) -> str | None:
        target = super().get_redirect_target(resp)
        if target and self._stay_on_server and server_of(urljoin(resp.url, target)) != server_of(resp.url):
            return None
        return target


class _HttpTransport(HTTPAdapter):
    """Chooses the proxy and the certificates for each request, and so anew after a redirect."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        super().__init__(max_retries=_RETRY)
        self._environ = environ

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        options["proxies"] = _proxies(request.url or "", self._environ)
        return super().send(request, *args, **options)

    def build_connection_pool_key_attributes(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> Any:
        host, pool_options = super().build_connection_pool_key_attributes(request, *args, **kwargs)
        if host["scheme"] == "https":
            pool_options["ssl_context"] = _tls_context(self._environ)
        return host, pool_options


def _proxies(url: str, environ: Mapping[str, str]) -> dict[str, str]:
    """The proxy for `url`, by its scheme: http_proxy or https_proxy, unless no_proxy names its host."""

    def variable(name: str) -> str:
        return environ.get(name, environ.get(name.upper(), ""))

    scheme, host = server_of(url)
    proxy = variable(f"{scheme}_proxy")
    exempt = urllib.request.proxy_bypass_environment(host, {"no": variable("no_proxy")})  # type: ignore[attr-defined]
    if not proxy or exempt:
        return {}
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    if not _is_address(proxy):  # the library's message would show its password
        raise requests.exceptions.InvalidProxyURL(f"{scheme}_proxy is not an http or https address")
    return {scheme: proxy}


def _tls_context(environ: Mapping[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context()  # on Windows, that has the system's certificates
    context.load_verify_locations(cadata=certificates.trusted(environ))
    return context

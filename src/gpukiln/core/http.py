"""The one gateway for HTTP, with the user's passwords, proxies and certificates.

`requests` is slow to load, so import this module inside the function that needs it.
"""

import ssl
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import IO, Any
from urllib.parse import urljoin, urlsplit

import requests
import urllib3.exceptions
from requests.adapters import HTTPAdapter

from gpukiln import __version__
from gpukiln.core import certificates, logins, process, retries
from gpukiln.core.errors import (
    NETWORK_FIX,
    BrokenOffError,
    HttpStatusError,
    KilnError,
    NetworkError,
    UnreachableError,
)

_TIMEOUT_SECONDS = 120
_CHUNK_BYTES = 1 << 20
_HEADERS = {"User-Agent": f"gpukiln/{__version__}", "Accept-Encoding": "identity"}
_NOT_CARRIED_OUT = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
_HANG_UPS = (ConnectionResetError, ConnectionAbortedError, BrokenPipeError, ssl.SSLEOFError, ssl.SSLZeroReturnError)
_ATTEMPTS_AT_SILENCE = 2  # each takes the whole timeout


@dataclass(frozen=True)
class HttpReply:
    """An answer, whose body is still to be read."""

    url: str  # with no password
    status: int
    headers: Mapping[str, str]
    read: Callable[[int], bytes]
    reason: str = ""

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
    if url.startswith("file:"):
        with _open_file(logins.without_login(url)) as reply:
            yield reply
        return
    with request(
        "GET", url, environ, login=login, headers=headers, timeout=timeout, stay_on_server=stay_on_server
    ) as reply:
        if reply.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise _refusal(reply)
        yield reply


@contextmanager
def request(
    method: str,
    url: str,
    environ: Mapping[str, str],
    *,
    body: bytes | IO[bytes] | None = None,
    login: logins.Login | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = _TIMEOUT_SECONDS,
    stay_on_server: bool = False,
) -> Iterator[HttpReply]:
    """As `get`, with any method, and with the answer whatever its status. An Authorization header is kept.

    A failure that may pass is tried again. A POST or a PATCH is repeated only if it cannot have been carried out.
    """
    public_url = logins.without_login(url)
    with _HttpSession(environ, stay_on_server) as session:
        if login := login or logins.find(url, environ):
            session.headers.update(logins.header(login))
        session.headers.update(headers or {})
        try:
            response = session.request(method, public_url, data=body, timeout=timeout, stream=True)
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise _no_answer(public_url, error, environ) from _root_cause(error)
        with response:
            yield _reply(public_url, response)


def pause_asked(url: str, environ: Mapping[str, str], headers: Mapping[str, str] | None = None) -> float:
    """The seconds for which the server wants to be left alone, by one request for `url`. 0 if it does not say."""
    try:
        with _HttpSession(environ, stay_on_server=False, once=True) as session:
            if login := logins.find(url, environ):
                session.headers.update(logins.header(login))
            address = logins.without_login(url)
            with session.get(address, headers=headers, timeout=_TIMEOUT_SECONDS, stream=True) as response:
                return retries.seconds_asked(response.headers)
    except (OSError, urllib3.exceptions.HTTPError, KilnError):
        return 0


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
    response.raw.enforce_content_length = False  # HttpReply checks it, and says how much arrived
    # Some servers mark a .tar.gz as Content-Encoding gzip. Decoded, it would have another hash.
    read = partial(response.raw.read, decode_content=False)
    return HttpReply(url=url, status=response.status_code, headers=response.headers, read=read, reason=response.reason)


def _refusal(reply: HttpReply) -> HttpStatusError:
    message = f"cannot download {reply.url}: the server answered {reply.status} {reply.reason}"
    fix = "check the address and your mirror settings; if the file was withdrawn, run gpukiln lock --upgrade"
    if reply.status == HTTPStatus.UNAUTHORIZED:
        fix = "check the user name and password, which go into the address or into ~/.netrc"
    if reply.status in retries.PASSING_STATUSES:
        fix = "try again later, or use a mirror"
        if asked := retries.seconds_asked(reply.headers):
            message += f", and asks for a pause of {asked:.0f} s"
    return HttpStatusError(message, fix, status=reply.status)


def _no_answer(url: str, error: Exception, environ: Mapping[str, str]) -> NetworkError:
    """Tell a server that cannot be reached from one that is not trusted, and one that hung up or kept silent."""
    cause = _root_cause(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        message = f"cannot download {url}: the server's certificate is not trusted ({cause.verify_message})"
        return UnreachableError(message, certificates.remedy(environ))
    if isinstance(cause, _HANG_UPS) or isinstance(error, requests.ReadTimeout):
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


class _HttpSession(requests.Session):
    """A session that takes its settings from `environ`, and never from the process's own environment."""

    def __init__(self, environ: Mapping[str, str], stay_on_server: bool, *, once: bool = False) -> None:
        super().__init__()
        self._stay_on_server = stay_on_server
        self.trust_env = False
        self.headers.update(_HEADERS)
        transport = _HttpTransport(environ, once)
        self.mount("http://", transport)
        self.mount("https://", transport)

    def get_redirect_target(self, resp: requests.Response) -> str | None:
        target = super().get_redirect_target(resp)
        if target and self._stay_on_server and server_of(urljoin(resp.url, target)) != server_of(resp.url):
            return None
        return target


class _HttpTransport(HTTPAdapter):
    """Chooses the proxy and the certificates, and tries again, for each request, and so anew after a redirect."""

    def __init__(self, environ: Mapping[str, str], once: bool) -> None:
        super().__init__()
        self._environ = environ
        self._once = once

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        options["proxies"] = _proxies(request.url or "", self._environ)
        if self._once:
            return super().send(request, *args, **options)
        is_repeatable = request.method not in ("POST", "PATCH")
        statuses = retries.PASSING_STATUSES if is_repeatable else _NOT_CARRIED_OUT
        attempt = 1
        while True:
            try:
                response = super().send(request, *args, **options)
            except requests.RequestException as error:
                if not _may_pass(error, attempt, is_repeatable) or not retries.pause(attempt):
                    raise
            else:
                asked = retries.seconds_asked(response.headers)
                is_limited = response.status_code == HTTPStatus.FORBIDDEN and asked  # as GitHub says it
                if not (response.status_code in statuses or is_limited) or not retries.pause(attempt, asked):
                    return response
                response.close()
            if hasattr(request.body, "seek"):
                requests.utils.rewind_body(request)
            attempt += 1

    def build_connection_pool_key_attributes(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> Any:
        host, pool_options = super().build_connection_pool_key_attributes(request, *args, **kwargs)
        if host["scheme"] == "https":
            pool_options["ssl_context"] = _tls_context(self._environ)
        return host, pool_options


def _may_pass(error: requests.RequestException, attempt: int, is_repeatable: bool) -> bool:
    """Whether to ask again. Not if the server cannot be reached at all, so that a machine with no network is told."""
    cause = _root_cause(error)
    if isinstance(cause, _HandshakeError):
        return True
    if isinstance(error, requests.exceptions.ProxyError):
        return retries.may_pass(str(cause))
    if isinstance(error, requests.ReadTimeout):
        return is_repeatable and attempt < _ATTEMPTS_AT_SILENCE
    return is_repeatable and isinstance(cause, _HANG_UPS)


class _HandshakeError(ConnectionResetError):
    """The server hung up before anything was asked of it."""


class _TlsSocket(ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        try:
            super().do_handshake(block)
        except _HANG_UPS as error:
            raise _HandshakeError(f"in the handshake: {error}") from None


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
    if not logins.is_address(proxy):  # the library's message would show its password
        raise requests.exceptions.InvalidProxyURL(f"{scheme}_proxy is not an http or https address")
    return {scheme: proxy}


def _tls_context(environ: Mapping[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context()  # on Windows, that has the system's certificates
    context.load_verify_locations(cadata=certificates.trusted(environ))
    context.sslsocket_class = _TlsSocket
    return context

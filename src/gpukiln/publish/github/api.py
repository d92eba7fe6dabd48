"""Speaking to GitHub's REST API: the token, paging, rate limits and refusals."""

import hashlib
import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gpukiln.core import retries
from gpukiln.core.errors import HttpStatusError, NetworkError, UsageError
from gpukiln.core.progress import Reporter, duration

_PUBLIC_SERVER = "https://github.com"
_PUBLIC_API = "https://api.github.com"
_LONGEST_WAIT_SECONDS = 15 * 60  # for one request, in all
_UNSTATED_WAIT_SECONDS = 60  # what GitHub asks for when a limit's answer names no time
_TIMEOUT_SECONDS = 300  # of silence: a large upload may take minutes to be answered
_NEXT_PAGE = re.compile(r'<([^>]+)>; rel="next"')
_AGAIN = "publish again: what has arrived is kept"


class Setback(NetworkError):
    """A change that may or may not have been made, or that met another publish's. Look again, and go on from there."""


@dataclass(frozen=True)
class _Answer:
    method: str
    url: str
    status: int
    reason: str
    headers: Mapping[str, str]
    body: bytes


class Api:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.server = _address(environ, "GITHUB_SERVER_URL")
        self.url = _address(environ, "GITHUB_API_URL") or _api_of(self.server or _PUBLIC_SERVER)
        self.reporter = Reporter()
        self._environ = environ
        self._headers = {
            "Authorization": f"Bearer {_token(environ)}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
        }

    def get(self, url: str) -> Any:
        """What is at `url`, or None if there is nothing."""
        answer = self._ask("GET", url)
        if answer.status == HTTPStatus.NOT_FOUND:
            return None
        return _document(answer)

    def rows(self, url: str) -> Iterator[Any]:
        """The rows of every page of a list, as far as GitHub shows it."""
        answer = self._ask("GET", f"{url}?per_page=100")
        if answer.status == HTTPStatus.NOT_FOUND:
            raise Setback(f"{url} has just been deleted", _AGAIN)
        yield from _document(answer)
        while next_page := _NEXT_PAGE.search(answer.headers.get("Link", "")):
            answer = self._ask("GET", next_page[1])
            if answer.status == HTTPStatus.UNPROCESSABLE_ENTITY:  # "Only the first 10000 results are available"
                return
            yield from _document(answer)

    def change(self, method: str, url: str, content: Mapping[str, object] | bytes | Path) -> Any:
        """Send a document, or an asset's content, and give the answer."""
        kind = "application/octet-stream"
        if isinstance(content, Mapping):
            kind = "application/json"
            content = json.dumps(content).encode()
        return _document(self._ask(method, url, content, {"Content-Type": kind}))

    def delete(self, url: str) -> None:
        """What is gone already is no error."""
        answer = self._ask("DELETE", url)
        if answer.status >= HTTPStatus.MULTIPLE_CHOICES and answer.status != HTTPStatus.NOT_FOUND:
            raise _refusal(answer)

    def download(self, url: str, target: Path) -> str:
        """Save a file, and give its sha256. Only the API gets the token, and no server that it redirects to."""
        from gpukiln.core import http

        sha256 = hashlib.sha256()
        headers = self._headers | {"Accept": "application/octet-stream"} if url.startswith(f"{self.url}/") else {}
        try:
            with target.open("wb") as file, http.get(url, self._environ, headers=headers) as reply:
                for chunk in reply.chunks():
                    sha256.update(chunk)
                    file.write(chunk)
        except NetworkError as error:
            raise Setback(error.message, _AGAIN) from None
        return sha256.hexdigest()

    def _ask(
        self, method: str, url: str, body: bytes | Path | None = None, headers: Mapping[str, str] | None = None
    ) -> _Answer:
        """The first answer that is not a rate limit's. Those last longer than other servers are waited for."""
        waited = 0.0
        while True:
            try:
                answer = self._ask_once(method, url, body, {**self._headers, **(headers or {})})
            except NetworkError as error:
                if method == "GET":
                    raise
                raise Setback(f"GitHub gave no answer to {method} {url} ({error.__cause__})", _AGAIN) from None
            wait = _wait_asked_for(answer, waited)
            if wait is None:
                return answer
            waited += wait
            if waited > _LONGEST_WAIT_SECONDS:
                raise NetworkError(f"GitHub's rate limit is used up for {duration(wait)}", f"wait, then {_AGAIN}")
            self.reporter.note(f"waiting {duration(wait)} for GitHub's rate limit")
            retries.sleep(wait)

    def _ask_once(self, method: str, url: str, body: bytes | Path | None, headers: Mapping[str, str]) -> _Answer:
        from gpukiln.core import http

        with ExitStack() as stack:
            content = stack.enter_context(body.open("rb")) if isinstance(body, Path) else body
            asking = http.request(
                method, url, self._environ, body=content, headers=headers, timeout=_TIMEOUT_SECONDS, stay_on_server=True
            )
            reply = stack.enter_context(asking)
            return _Answer(method, url, reply.status, reply.reason, reply.headers, reply.body())


def _wait_asked_for(answer: _Answer, waited: float) -> float | None:
    """The seconds to wait, if the answer is that of a rate limit."""
    if answer.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS):
        return None
    headers = answer.headers
    if asked := retries.seconds_asked(headers):
        return max(1.0, asked)
    if headers.get("X-RateLimit-Remaining") == "0":
        with suppress(KeyError, ValueError):
            return max(1.0, float(headers["X-RateLimit-Reset"]) - time.time() + 1)
    if answer.status == HTTPStatus.TOO_MANY_REQUESTS or b"rate limit" in answer.body:
        return _UNSTATED_WAIT_SECONDS + waited
    return None


def _document(answer: _Answer) -> Any:
    if answer.status >= HTTPStatus.MULTIPLE_CHOICES:
        raise _refusal(answer)
    try:
        return json.loads(answer.body)
    except ValueError:
        raise NetworkError(f"{answer.url} does not answer as GitHub's API does", "check GITHUB_API_URL") from None


def _refusal(answer: _Answer) -> NetworkError:
    status = answer.status
    method = answer.method
    message = f"GitHub answered {method} {answer.url} with {status}: {_said(answer)}"
    is_clash = status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)
    if method != "GET" and (is_clash or status >= HTTPStatus.INTERNAL_SERVER_ERROR):
        return Setback(message, f"mend what GitHub names, if anything, and {_AGAIN}")
    if status == HTTPStatus.UNAUTHORIZED:
        fix = "set GITHUB_TOKEN to a token that is valid on this server"
    elif status == HTTPStatus.FORBIDDEN:
        fix = "give the token write access to the repository's contents; in a workflow, that is  contents: write"
    else:
        fix = f"check GITHUB_API_URL, and {_AGAIN}"
    return HttpStatusError(message, fix, status=status)


def _said(answer: _Answer) -> str:
    """GitHub's own words, such as "Validation Failed, already_exists"."""
    try:
        document = json.loads(answer.body)
        details = [error.get("message") or error["code"] for error in document.get("errors", ())]
        return ", ".join([document["message"], *details])
    except (ValueError, KeyError, TypeError, AttributeError):
        return answer.reason


def _token(environ: Mapping[str, str]) -> str:
    for name in ("GITHUB_TOKEN", "GH_TOKEN"):
        token = environ.get(name, "").strip()
        if token and not (token.isascii() and token.isprintable()):  # the library's message would show it
            raise UsageError(f"{name} has characters that no token has", "copy the token again")
        if token:
            return token
    fix = "set GITHUB_TOKEN or GH_TOKEN to one that may write the repository's contents"
    raise UsageError("publishing to GitHub needs a token", fix)


def _address(environ: Mapping[str, str], name: str) -> str:
    url = environ.get(name, "").strip().rstrip("/")
    if url and (not url.startswith(("https://", "http://")) or "@" in url):
        raise UsageError(f"{name} is not the address of a server", "write it as https://HOST, with no password")
    return url


def _api_of(server: str) -> str:
    """Where a server has its API, so that its token never goes to another."""
    if server.lower() == _PUBLIC_SERVER:
        return _PUBLIC_API
    host = urlsplit(server).netloc
    if host.endswith(".ghe.com"):
        return f"https://api.{host}"
    return f"{server}/api/v3"

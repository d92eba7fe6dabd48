"""The credentials that pixi, mamba and anaconda-client have stored for a channel."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import unquote_plus, urlsplit

from gpukiln.core import logins
from gpukiln.core.errors import UsageError


@dataclass(frozen=True)
class Credentials:
    token: str = field(default="", repr=False)  # goes into the address, as /t/TOKEN
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


def stored(url: str, environ: Mapping[str, str]) -> Credentials | None:
    """The first that are stored for this address, which has none of its own."""
    for file, read in _stores(environ):
        try:
            if file.exists() and (found := read(file, url)):
                return found
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UsageError(f"cannot read the credentials in {file}", "mend that file, or log in again") from None
    return None


def _stores(environ: Mapping[str, str]) -> Iterator[tuple[Path, Callable[[Path, str], Credentials | None]]]:
    home = Path(environ.get("HOME", "/nonexistent"))
    if chosen := environ.get("RATTLER_AUTH_FILE"):
        yield Path(chosen), _of_rattler
    yield home / ".rattler/credentials.json", _of_rattler
    yield home / ".mamba/auth/authentication.json", _of_mamba
    if chosen := environ.get("BINSTAR_CONFIG_DIR"):
        yield Path(chosen, "data"), _of_anaconda
    else:
        yield Path(environ.get("XDG_CONFIG_HOME") or home / ".config", "binstar"), _of_anaconda


def _of_rattler(file: Path, url: str) -> Credentials | None:
    """Its keys are hosts. *.example.org stands for example.org too."""
    entries = json.loads(file.read_bytes() or "{}")
    host = urlsplit(url).hostname or ""
    wildcards = [key for key in entries if key.startswith("*.") and fnmatch(f".{host}", key)]
    key = host if host in entries else max(wildcards, key=len, default="")
    match entries.get(key):
        case {"CondaToken": str(token)}:
            return Credentials(token=token.strip())
        case {"BearerToken": str(token)} | {"OAuth": {"access_token": str(token)}}:
            return _bearer(token)
        case {"BasicHTTP": login}:
            return Credentials(headers=logins.header((login["username"], login["password"])))
    return None


def _of_mamba(file: Path, url: str) -> Credentials | None:
    """Its keys are the starts of addresses, with no scheme."""
    entries = json.loads(file.read_bytes() or "{}")
    starts = [key for key in entries if _lies_under(url.partition("://")[2], key)]
    match entries.get(max(starts, key=len, default="")):
        case {"type": "CondaToken", "token": str(token)}:
            return Credentials(token=token.strip())
        case {"type": "BearerToken", "token": str(token)}:
            return _bearer(token)
        case {"type": "BasicHTTPAuthentication"} as login:
            password = base64.b64decode(login["password"]).decode()
            return Credentials(headers=logins.header((login.get("user", ""), password)))
    return None


def _of_anaconda(folder: Path, url: str) -> Credentials | None:
    """Each file is named for a server's API, whose channels have `conda` in the place of `api`."""
    for file in sorted(folder.glob("*.token")):
        api = unquote_plus(file.stem)
        channels = re.sub(r"(?<=[./])api(?=[./]|$)", "conda", api, count=1)
        if _lies_under(url, api) or _lies_under(url, channels):
            return Credentials(token=file.read_text("utf-8").strip())
    return None


def _lies_under(address: str, start: str) -> bool:
    return f"{address}/".startswith(f"{start.rstrip('/')}/")


def _bearer(token: str) -> Credentials:
    return Credentials(headers={"Authorization": f"Bearer {token.strip()}"})

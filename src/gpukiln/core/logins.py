"""User names and passwords: where they are found, and how an address is shown without them."""

import netrc
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gpukiln.core.errors import UsageError

Login = tuple[str, str]

CONDA_TOKEN = re.compile(r"(?<=/t/)[^/\s]+(?=/|$)")  # in an address's path


def find(url: str, environ: Mapping[str, str]) -> Login | None:
    """The user name and password in the URL, or else those that netrc has for its host."""
    parts = urlsplit(url)
    if parts.username or parts.password:
        return unquote(parts.username or ""), unquote(parts.password or "")
    netrc_file = environ.get("NETRC") or Path(environ.get("HOME", "~"), ".netrc")
    with suppress(OSError, netrc.NetrcParseError):
        logins = netrc.netrc(os.path.expanduser(netrc_file))  # noqa: PTH111 (Path's raises if there is no home)
        if entry := logins.authenticators(parts.hostname or ""):
            user, _account, password = entry
            return user, password or ""
    return None


def header(login: Login) -> dict[str, str]:
    import base64

    encoded = base64.b64encode(":".join(login).encode()).decode()
    return {"Authorization": f"Basic {encoded}"}


def is_address(url: str) -> bool:
    try:
        _ = urlsplit(url).port  # fails if a / in a password has cut the host short
    except ValueError:
        return False
    return url.startswith(("http://", "https://", "file:"))


def without_login(url: str) -> str:
    """The URL as it is sent: with no user name, password or fragment."""
    if not is_address(url):
        shown = CONDA_TOKEN.sub("***", url.rpartition("@")[2])
        raise UsageError(f"{shown} is not an address", "start each mirror and URL with https://")
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    return parts._replace(netloc=host, fragment="").geturl()

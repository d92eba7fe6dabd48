"""Where a conda channel is and how to be let in, given its name and the user's settings.

The solver and the downloads both go by this, so that what serves the one serves the other.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlsplit

from gpukiln.core import condarc, files, logins, masking
from gpukiln.core.errors import UsageError
from gpukiln.core.settings import Settings
from gpukiln.toolchain import conda_logins

LOGIN_FIX = (
    "check the channel's token or password: in its address in .condarc, in ~/.netrc, "
    "or in the file that RATTLER_AUTH_FILE names"
)
_BRACED_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True)
class Channel:
    url: str = field(repr=False)  # with no final slash and no password, but with any token
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)

    @property
    def alias(self) -> str:
        """An address that stands for this one where it is stored. It has a digest in the place of each secret."""
        parts = urlsplit(self.url)
        path = parts.path
        for secret in self.secrets:
            path = path.replace(secret, files.digest(secret)[:12])
        return self.url.removesuffix(parts.path) + path

    def masked(self, text: str) -> str:
        return logins.CONDA_TOKEN.sub("***", masking.masked(text, self.secrets))


def locate(name: str, settings: Settings) -> Channel:
    """The channel of this name, which may also be a URL or an absolute folder."""
    environ = settings.environ
    written = _as_written(name, environ)
    address = _expanded(written, environ)
    if address.startswith("file:"):
        return Channel(address)
    url = logins.without_login(address)
    parts = urlsplit(url)
    secrets = logins.CONDA_TOKEN.findall(parts.path)
    has_own = bool(secrets) or url != address
    for value in condarc.values_in(written, environ):  # some servers have the token elsewhere in the path
        if len(value) >= masking.SHORTEST_SECRET and value in parts.path:
            secrets.append(value)

    stored = None if has_own else conda_logins.stored(url, environ)
    if not stored:
        login = logins.find(address, environ)
        return Channel(url, logins.header(login) if login else {}, tuple(secrets))
    if stored.token:
        token = quote(stored.token, safe="")
        url = parts._replace(path=f"/t/{token}{parts.path}").geturl()
        secrets.append(token)
    return Channel(url, stored.headers, tuple(secrets))


def channel_url(name: str, settings: Settings) -> str:
    """The base URL of a channel, for another conda client. It has no final slash, and may have credentials."""
    return _expanded(_as_written(name, settings.environ), settings.environ)


def _as_written(name: str, environ: Mapping[str, str]) -> str:
    if "://" in name:
        return name.rstrip("/")
    if Path(name).is_absolute():
        return Path(name).as_uri()
    if mirror := _mirror_url(name, environ):
        return mirror
    import rattler

    return str(rattler.Channel(name).base_url).rstrip("/")


def _mirror_url(name: str, environ: Mapping[str, str]) -> str | None:
    """Where the user's settings put the channel of this name, if they move it."""
    config = condarc.read(environ)
    mirrored_channels = config.get("mirrored_channels") or {}
    if mirrors := mirrored_channels.get(name):
        return str(mirrors[0]).rstrip("/")
    custom_channels = config.get("custom_channels") or {}
    alias = environ.get("CONDA_CHANNEL_ALIAS") or config.get("channel_alias")
    server = custom_channels.get(name) or alias
    if not server:
        return None
    return f"{str(server).rstrip('/')}/{name}"


def _expanded(written: str, environ: Mapping[str, str]) -> str:
    for variable in _BRACED_VARIABLE.findall(written):
        if not environ.get(variable, "").strip():  # in CI, a secret that a run may not see is empty
            raise UsageError(
                f"the channel's address in conda's settings has ${{{variable}}}, which is not set", f"set {variable}"
            )
    return condarc.expand(written, environ).rstrip("/")

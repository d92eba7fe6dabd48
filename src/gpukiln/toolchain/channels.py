"""Where a conda channel is, given its name and the user's mirror settings. py-rattler reads none of these itself."""

from collections.abc import Mapping
from pathlib import Path

from gpukiln.core import condarc
from gpukiln.core.settings import Settings


def channel_url(name: str, settings: Settings) -> str:
    """The base URL of a channel, with no final slash. `name` may also be a URL or an absolute folder."""
    if "://" in name:
        return name.rstrip("/")
    if Path(name).is_absolute():
        return Path(name).as_uri()
    if mirror := _mirror_url(name, settings.environ):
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

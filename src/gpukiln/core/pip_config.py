"""Reading pip's settings, which also lead uv and gpukiln itself."""

import configparser
from collections.abc import Mapping
from pathlib import Path

from gpukiln.core.errors import UsageError


def read(environ: Mapping[str, str]) -> dict[str, str]:
    """What pip's files and PIP_* variables say, by option name. The variables win."""
    parser = configparser.RawConfigParser(strict=False)
    for path in _paths(environ):
        try:
            parser.read(path, encoding="utf-8")
        except (configparser.Error, UnicodeError):  # whose words quote the line, with any password in it
            raise UsageError(f"cannot read pip's settings in {path}", "mend it; pip config list shows how") from None
    options = []
    for section in ("global", "install"):
        if section in parser:
            options += parser.items(section)
    for name, value in environ.items():
        if name.startswith("PIP_"):
            options.append((name.removeprefix("PIP_").lower(), value))
    return {name.replace("_", "-"): value for name, value in options}


def _paths(environ: Mapping[str, str]) -> list[Path]:
    """The files in which pip looks for its settings. A later one wins."""
    chosen = environ.get("PIP_CONFIG_FILE", "")
    if chosen == "/dev/null":
        return []
    home = Path(environ.get("HOME", "/nonexistent"))
    user_config = Path(environ.get("XDG_CONFIG_HOME") or home / ".config")
    return [
        Path("/etc/xdg/pip/pip.conf"),
        Path("/etc/pip.conf"),
        home / ".pip/pip.conf",
        user_config / "pip/pip.conf",
        Path(chosen),
    ]

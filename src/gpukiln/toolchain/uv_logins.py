"""The passwords that uv has for its named indexes. It keeps them to itself, and gpukiln reads those indexes too."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote


def with_login(index: str, environ: Mapping[str, str]) -> str:
    """The index's address, with the login that UV_INDEX_NAME_USERNAME and UV_INDEX_NAME_PASSWORD give it."""
    for name, url in _named_indexes(environ):
        variable = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
        user = environ.get(f"{variable}_USERNAME", "")
        password = environ.get(f"{variable}_PASSWORD", "")
        if url.rstrip("/") == index.rstrip("/") and (user or password):
            scheme, _, rest = re.sub(r"(?<=://)[^/]*@", "", index).partition("://")
            return f"{scheme}://{quote(user, safe='')}:{quote(password, safe='')}@{rest}"
    return index


def _named_indexes(environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """The name and address of each. uv has already read these files, and found no fault in them."""
    for word in f"{environ.get('UV_INDEX', '')} {environ.get('UV_DEFAULT_INDEX', '')}".split():
        name, _, url = word.partition("=")
        yield name, url
    if "UV_NO_CONFIG" in environ:
        return
    user_config = Path(environ.get("XDG_CONFIG_HOME") or Path(environ.get("HOME", "/nonexistent"), ".config"))
    paths = [user_config / "uv/uv.toml", Path("/etc/xdg/uv/uv.toml"), Path("/etc/uv/uv.toml")]
    if chosen := environ.get("UV_CONFIG_FILE"):
        paths = [Path(chosen)]
    for path in paths:
        if os.access(path, os.R_OK):
            for index in tomllib.loads(path.read_text("utf-8")).get("index", ()):
                yield index.get("name", ""), index["url"]

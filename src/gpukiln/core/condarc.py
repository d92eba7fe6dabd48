"""Reading conda's settings. py-rattler reads none of them itself."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpukiln.core.errors import UsageError

_SYSTEM_FOLDERS = ("/etc/conda", "/var/lib/conda")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}", re.ASCII)


def read(environ: Mapping[str, str]) -> dict[str, Any]:
    """conda's settings files, merged so that the most specific wins. As in conda, tables are merged key by key."""
    merged: dict[str, Any] = {}
    for path in _paths(environ):
        if not os.access(path, os.R_OK) or not path.is_file():
            continue
        for key, value in _load(path).items():
            if isinstance(value, dict) and isinstance(merged.get(key), dict):
                merged[key] |= value
            else:
                merged[key] = value
    return merged


def expand(value: object, environ: Mapping[str, str]) -> str:
    """A setting with its $NAME and ${NAME} filled in. As in conda, one that is not set stays as it is."""
    return _VARIABLE.sub(lambda match: environ.get(match[1] or match[2], match[0]).strip(), str(value))


def values_in(setting: str, environ: Mapping[str, str]) -> list[str]:
    """What `expand` puts in the place of each variable."""
    return [expand(match[0], environ) for match in _VARIABLE.finditer(setting)]


def _load(path: Path) -> dict[str, Any]:
    import yaml

    fix = "mend or remove that file"
    try:
        content = yaml.safe_load(path.read_bytes()) or {}
    except (yaml.YAMLError, ValueError) as error:  # whose words quote the line, with any token in it
        place = str(path)
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            place += f":{error.problem_mark.line + 1}"
        raise UsageError(f"cannot read conda's settings in {place}: it is not YAML", fix) from None
    if not isinstance(content, dict):
        raise UsageError(f"cannot read conda's settings in {path}: it has no lines of the form KEY: VALUE", fix)
    return content


def _paths(environ: Mapping[str, str]) -> list[Path]:
    """Where conda's settings may be, the most specific last."""
    paths = []
    for folder in _SYSTEM_FOLDERS:
        paths += _paths_in(Path(folder))
    if conda := environ.get("CONDA_EXE"):  # ROOT/bin/conda
        paths += _paths_in(Path(conda).parent.parent)
    if config := environ.get("XDG_CONFIG_HOME"):
        paths += _paths_in(Path(config, "conda"))
    if home := environ.get("HOME"):
        paths += _paths_in(Path(home, ".config/conda"))
        paths += _paths_in(Path(home, ".conda"))
        paths += [Path(home, ".condarc"), Path(home, ".mambarc")]
    if prefix := environ.get("CONDA_PREFIX"):
        paths += _paths_in(Path(prefix))
    for variable in ("CONDARC", "MAMBARC"):
        if chosen := environ.get(variable):
            paths.append(Path(chosen))
    return paths


def _paths_in(folder: Path) -> list[Path]:
    paths = [folder / ".condarc", folder / "condarc"]
    if os.access(folder / "condarc.d", os.R_OK):
        paths += sorted(folder.glob("condarc.d/*.y*ml"))
    return paths

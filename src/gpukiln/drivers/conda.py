"""conda-build, without the work that a package made from a finished wheel has no use for."""

import gc
import sys

gc.disable()
# LIEF serves only the check of the linking. The other two guess each recipe's encoding, which is always UTF-8.
sys.modules.update(dict.fromkeys(("lief", "chardet", "charset_normalizer")))  # type: ignore[arg-type]

import functools
import importlib
import subprocess
from contextlib import suppress
from pathlib import Path

from conda.plugins import manager
from conda_build import index, post, utils
from conda_build.cli.main_build import execute

from .forks import serve

_LOADED_LATE = ("conda_build.jinja_context", "conda.gateways.repodata", "conda.core.link", "conda.core.solve")


def _leave_unindexed(channel: str, **_: object) -> None:
    """conda-build indexes its output three times, and installs nothing from it here."""
    for folder in filter(Path.is_dir, Path(channel).iterdir()):
        (folder / "repodata.json").write_text("{}")


def _build() -> object:
    subprocess.run(["find", "/tmp", "-mindepth", "1", "-delete"], check=True)  # what an earlier package left
    return execute()


if __name__ == "__main__":
    post.check_overlinking = lambda *_: None  # gpukiln's audit does that
    index._update_index = _leave_unindexed
    utils.PopenWrapper = functools.partial(utils.PopenWrapper, time_int=0.1)  # it would look at its script every 2 s
    manager.CondaPluginManager.load_entrypoints = lambda *_, **__: 0
    manager.get_plugin_manager()
    for name in _LOADED_LATE:
        with suppress(ImportError):
            importlib.import_module(name)
    serve(_build)

"""Running conda-build, and packing what it made again so that equal input gives equal bytes."""

import io
import json
import re
import tarfile
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import zstandard

from gpukiln import files, inside
from gpukiln.build import recipe
from gpukiln.build.sandbox import Sandbox
from gpukiln.errors import KilnError
from gpukiln.lock.wants import compiles_for_conda
from gpukiln.model import Cell
from gpukiln.sources import archive

_ZSTD_LEVEL = 10  # the default, 19, takes seven times as long for a tenth less
# conda-build's own entry point, at less than half the cost: it looks at its build script often and not once in two
# seconds, goes without LIEF and its check of the linking (our audit does that), and skips garbage and teardown.
_LAUNCH = """
import functools, gc, os, sys
gc.disable()
sys.modules["lief"] = None
from conda_build import post, utils
from conda_build.cli.main_build import execute
post.check_overlinking = lambda *_: None
utils.PopenWrapper = functools.partial(utils.PopenWrapper, time_int=0.1)
os._exit(execute() or 0)
"""
_OPTIONS = [
    "--no-test",
    "--no-activate",
    "--no-anaconda-upload",
    "--no-build-id",
    "--no-locking",
    "--override-channels",
    f"--channel={inside.RUN}/channel",
    f"--output-folder={inside.RUN}/channel",
    "--package-format=conda",
    "--zstd-compression-level=1",
    "--croot=/tmp/conda-build",
]
_VARIABLES = [
    f"PATH={inside.CONDA_BUILD}/bin:{inside.BASE}/bin",
    "HOME=/tmp",
    "CONDA_NO_PLUGINS=1",
    "CONDA_SOLVER=classic",  # the others are plug-ins, and nothing is solved
    "PYTHONUNBUFFERED=1",
    "PYTHONUTF8=1",
    "PYTHONHASHSEED=0",  # it writes sets into the package
]


def build(cell: Cell, sandbox: Sandbox, rendered: Mapping[str, str], epoch: int, log: Path) -> Path:
    """Build the recipe in the container, where paths are fixed and no .condarc applies. Its sources are in place."""
    for name, text in rendered.items():
        files.write(sandbox.folder / "recipe" / name, text)
    variables = list(_VARIABLES)
    if compiles_for_conda(cell):
        files.write(sandbox.folder / "environment", recipe.exports({**sandbox.env, **sandbox.secret_env}))
        variables.append(f"GPUKILN_ENVIRONMENT={inside.RUN}/environment")
    command = [f"{inside.BASE}/bin/env", "-i", *variables, "python", "-c", _LAUNCH, "recipe", *_OPTIONS]
    sandbox.run(command, log)
    made = next(sandbox.folder.glob("channel/*/*.conda"))
    repack(made, sandbox.folder / made.name, epoch)
    return sandbox.folder / made.name


def repack(source: Path, target: Path, epoch: int) -> None:
    """conda-build ignores SOURCE_DATE_EPOCH: it puts the time in index.json, the saved recipe and both archives."""
    with zipfile.ZipFile(source) as package:
        members = {entry.name: entry for entry in archive.zip_entries(package)}
        tars = [members[f"{part}-{source.stem}.tar.zst"] for part in ("pkg", "info")]
        fixed = [archive.Entry(entry.name, False, partial(_repack_tar, entry, epoch)) for entry in tars]
        archive.write_zip([members["metadata.json"], *fixed], target, epoch, compress=False)


def _repack_tar(compressed: archive.Entry, epoch: int) -> bytes:
    result = io.BytesIO()
    with zstandard.ZstdCompressor(level=_ZSTD_LEVEL).stream_writer(result, closefd=False) as stream:
        archive.write_tar(_timeless(compressed.read(), epoch), stream, epoch)
    return result.getvalue()


def _timeless(compressed: bytes, epoch: int) -> Iterator[archive.Entry]:
    with tarfile.open(fileobj=zstandard.ZstdDecompressor().stream_reader(compressed), mode="r|") as tar:
        for info in tar:
            if info.issym() or info.islnk():
                raise KilnError(f"the recipe installs the link {info.name}", "have it copy the file instead")
            if not (file := tar.extractfile(info)):
                continue
            data = file.read()
            if info.name == "info/index.json":
                data = json.dumps(json.loads(data) | {"timestamp": epoch * 1000}, indent=2, sort_keys=True).encode()
            elif info.name == "info/recipe/meta.yaml":
                data = re.sub(rb"(?m)^#.*\n", b"", data).lstrip()
            yield archive.Entry(info.name, bool(info.mode & 0o100), partial(bytes, data))

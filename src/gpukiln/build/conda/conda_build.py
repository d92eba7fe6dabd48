"""Running conda-build, and packing what it made again so that equal input gives equal bytes."""

import json
import re
import shutil
import stat
import tarfile
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

import zstandard

from gpukiln.build import failed_trees, shell_scripts
from gpukiln.build.container.cell_container import CellContainer
from gpukiln.build.tool_server import copy_drivers
from gpukiln.core import conda_archive, files
from gpukiln.core.errors import KilnError
from gpukiln.guest import container_paths
from gpukiln.sources import archive

_ZSTD_LEVEL = 10  # the default, 19, takes seven times as long for a tenth less
_COMMENT_LINE = re.compile(rb"^#.*\n", re.MULTILINE)
ARGUMENTS = [
    "recipe",
    "--no-test",
    "--no-activate",
    "--no-anaconda-upload",
    "--no-build-id",
    "--no-locking",
    "--override-channels",
    f"--channel={container_paths.RUN}/channel",
    f"--output-folder={container_paths.RUN}/channel",
    "--package-format=conda",
    "--zstd-compression-level=1",
    "--croot=/tmp/conda-build",
]
_VARIABLES = [
    f"PATH={container_paths.CONDA_BUILD}/bin:{container_paths.BASE}/bin",
    "HOME=/tmp",
    "CONDA_NO_PLUGINS=1",
    "CONDA_SOLVER=classic",  # the others are plug-ins, and nothing is solved
    f"PYTHONPATH={container_paths.RUN}",
    "PYTHONUNBUFFERED=1",
    "PYTHONUTF8=1",
    "PYTHONHASHSEED=0",  # it writes sets into the package
]


def driver(*variables: str) -> list[str]:
    """The command for conda-build in a container, where paths are fixed and no .condarc applies."""
    return [
        f"{container_paths.BASE}/bin/env",
        "-i",
        *_VARIABLES,
        *variables,
        "python",
        "-P",
        "-m",
        "drivers.run_conda_build",
    ]


def write_recipe(recipe_files: Mapping[str, str], folder: Path) -> None:
    """Write the recipe into `folder`, with an empty channel beside it for the package."""
    for name, text in recipe_files.items():
        files.write(folder / "recipe" / name, text)
    (folder / "channel").mkdir()


def compile_from_source(container: CellContainer, log: Path) -> Path:
    """Build the recipe in the cell's own container, whose sources are in place. Returns the package's channel."""
    copy_drivers(container.folder)
    variables = {**container.env, **container.secret_env}
    files.write(container.folder / "environment", shell_scripts.exports(variables))
    command = driver(f"GPUKILN_ENVIRONMENT={container_paths.RUN}/environment")
    container.run([*failed_trees.LEAVE_TREE, *command, *ARGUMENTS], log)
    return container.folder / "channel"


def collect(folder: Path, epoch: int) -> Path:
    """Find the package that conda-build left in `folder`, and return a copy that has `epoch` for every time in it."""
    original = files.only(folder, "channel/*/*.conda", "conda-build")
    repacked = folder / original.name
    _repack(original, repacked, epoch)
    return repacked


def _repack(source: Path, target: Path, epoch: int) -> None:
    # conda-build ignores SOURCE_DATE_EPOCH: it puts the time in index.json, the saved recipe and both archives.
    with (
        zipfile.ZipFile(source) as package,
        tempfile.TemporaryDirectory(dir=target.parent) as scratch,
    ):
        entries = [archive.from_bytes("metadata.json", package.read("metadata.json"))]
        for part in ("pkg", "info"):
            packed = Path(scratch, f"{part}-{source.stem}.tar.zst")
            members = _unpack_part(package, part, Path(scratch, part), epoch)
            with zstandard.ZstdCompressor(level=_ZSTD_LEVEL).stream_writer(packed.open("wb")) as stream:
                for chunk in archive.tar_chunks(members, epoch):
                    stream.write(chunk)
            entries.append(archive.from_disk(packed.name, packed))
        archive.write_zip(entries, target, epoch, compress=False)


def _unpack_part(package: zipfile.ZipFile, part: conda_archive.Part, folder: Path, epoch: int) -> list[archive.Entry]:
    """Write the part's files into `folder` under numbers, since they come in another order than they are packed in."""
    folder.mkdir()
    entries = []
    with conda_archive.open_part(package, part) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        for number, member in enumerate(tar):
            if member.issym() or member.islnk():
                raise KilnError(f"the recipe installs the link {member.name}", "have it copy the file instead")
            if content := tar.extractfile(member):
                path = folder / str(number)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                _remove_build_time(member.name, path, epoch)
                path.chmod(0o755 if member.mode & stat.S_IXUSR else 0o644)
                entries.append(archive.from_disk(member.name, path))
    return entries


def _remove_build_time(name: str, path: Path, epoch: int) -> None:
    if name == "info/index.json":
        index = json.loads(path.read_bytes())
        index["timestamp"] = epoch * 1000  # milliseconds
        path.write_bytes(json.dumps(index, indent=2, sort_keys=True).encode())
    elif name == "info/recipe/meta.yaml":
        path.write_bytes(_COMMENT_LINE.sub(b"", path.read_bytes()).lstrip())

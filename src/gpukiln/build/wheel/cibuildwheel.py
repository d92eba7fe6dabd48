"""cibuildwheel's settings for a cell, and running it."""

import json
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from gpukiln.build import preparation
from gpukiln.build.container import frontend, full_disks, lifeline, no_container
from gpukiln.build.container.cell_container import CellContainer
from gpukiln.build.jobs import Job
from gpukiln.build.tool_server import ToolServer, copy_drivers
from gpukiln.core import files
from gpukiln.guest import container_paths
from gpukiln.model import facts, squeeze

FILE_NAME = "cibuildwheel.toml"


def settings_text(job: Job, container: CellContainer, *, before_all: str = "") -> str:
    """The text of the cell's cibuildwheel.toml.

    Users' variables go in as the engine's --env, because cibuildwheel reads its own `environment` as shell.
    """
    cell = job.cell
    before_build = f"bash {container_paths.RUN}/{preparation.SCRIPT}" if preparation.scripts(job) else ""
    arch = facts.PLATFORMS[cell.platform].arch
    options = "".join(f"  {_toml(option)},\n" for option in container.options())
    engine = container.engine.name if container.engine.is_real else no_container.ALIAS
    config = ", ".join(f"{_toml(key)} = {_toml(value)}" for key, value in cell.package.config_settings)
    return f"""\
# Rendered by gpukiln for {cell.id}. Edit the matrix, not this file.
[tool.cibuildwheel]
build = "cp{squeeze(cell.pythons[0])}-manylinux_{arch}"
archs = ["{arch}"]
enable = ["cpython-prerelease"]
manylinux-{arch}-image = {_toml(container.engine.image)}
before-all = {_toml(before_all)}
before-build = "{before_build}"
build-frontend = {{ name = "build", args = ["--no-isolation", "--skip-dependency-check"] }}
config-settings = {{ {config} }}
dependency-versions = "latest"
environment = {{ PATH = "{container_paths.CODE}/bin:{container_paths.CUDA_HOME}/bin:$PATH" }}
audit-command = ""

[tool.cibuildwheel.linux]
repair-wheel-command = ""

[tool.cibuildwheel.container-engine]
name = "{engine}"
disable-host-mount = true
create-args = [
{options}]
"""


def server(env: Mapping[str, str], folder: Path) -> ToolServer:
    """Make the server that runs cibuildwheel for all the cells of a run. `folder` is its scratch folder."""
    copy_drivers(folder)
    server_env = {
        **env,
        "PYTHONPATH": str(folder),
        "CIBW_CACHE_PATH": str(folder),
        "NO_COLOR": "1",
        "GPUKILN_MOUNTED_AT": container_paths.RUN,
        "GPUKILN_FRONTEND": shlex.join(frontend.COMMAND),
        "GPUKILN_FIRST_PROCESS": shlex.join(lifeline.WITH_INPUT),
    }
    command = [sys.executable, "-P", "-u", "-m", "drivers.run_cibuildwheel"]
    return ToolServer("cibuildwheel", command, server_env)


def build(job: Job, container: CellContainer, driver: ToolServer, log: Path) -> Path:
    """Build the wheel of the tree that is staged in the container, and return it as the backend made it."""
    config = container.folder.with_name(FILE_NAME)
    wheelhouse = container.folder / "wheelhouse"
    files.write(config, settings_text(job, container))
    arguments = ["--platform=linux", f"--config-file={config}", f"--output-dir={wheelhouse}"]
    arguments.append(f"./{preparation.layout(job).package}")
    lifeline.install(container.folder)
    secrets = container.secret_env.values()
    try:
        with full_disks.named(container.engine, container.folder, container.writable):
            driver.run(arguments, cwd=str(container.project), log=log, env=container.host_env(), secrets=secrets)
    finally:
        container.reclaim()
    return files.only(wheelhouse, "*.whl", "the build")


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)

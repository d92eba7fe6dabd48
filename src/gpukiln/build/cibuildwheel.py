"""cibuildwheel's settings for a cell, and running it."""

import json
import sys
from pathlib import Path

from gpukiln import facts, files, inside, process
from gpukiln.build.sandbox import Sandbox
from gpukiln.model import Cell, squeeze

FILE_NAME = "cibuildwheel.toml"


def settings_text(cell: Cell, sandbox: Sandbox) -> str:
    """Users' variables go in as the engine's --env, because cibuildwheel reads its own `environment` as shell."""
    arch = facts.PLATFORMS[cell.platform].arch
    options = "".join(f"  {_toml(option)},\n" for option in sandbox.options())
    config = ", ".join(f"{_toml(key)} = {_toml(value)}" for key, value in cell.package.config_settings)
    return f"""\
# Rendered by gpukiln for {cell.id}. Edit the matrix, not this file.
[tool.cibuildwheel]
build = "cp{squeeze(cell.pythons[0])}-manylinux_{arch}"
archs = ["{arch}"]
enable = ["cpython-prerelease"]
manylinux-{arch}-image = {_toml(sandbox.engine.image)}
build-frontend = {{ name = "build", args = ["--no-isolation", "--skip-dependency-check"] }}
config-settings = {{ {config} }}
dependency-versions = "latest"
environment = {{ PATH = "{inside.CODE}/bin:{inside.CUDA_HOME}/bin:$PATH" }}
audit-command = ""

[tool.cibuildwheel.linux]
repair-wheel-command = ""

[tool.cibuildwheel.container-engine]
name = "{sandbox.engine.name}"
disable-host-mount = true
create-args = [
{options}]
"""


def build(cell: Cell, sandbox: Sandbox, project: Path, log: Path) -> Path:
    """Build the wheel of the unpacked sdist in `project`, and return it as the backend made it."""
    config, wheelhouse = project.with_name(FILE_NAME), project.with_name("wheelhouse")
    files.write(config, settings_text(cell, sandbox))
    env = sandbox.host_env() | {"CIBW_CACHE_PATH": str(project.with_name("cibuildwheel")), "NO_COLOR": "1"}
    env["PATH"] += f":{sandbox.toolchain.folders['base']}/bin"  # it needs a tar
    arguments = ["--platform=linux", f"--config-file={config}", f"--output-dir={wheelhouse}"]
    try:
        process.run([sys.executable, "-P", "-m", "cibuildwheel", *arguments], env=env, cwd=project, log=log)
    finally:
        sandbox.reclaim()
    return next(wheelhouse.glob("*.whl"))


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)

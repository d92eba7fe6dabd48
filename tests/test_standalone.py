"""The tool, installed away from this checkout, does the whole job as the README says."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from gpukiln.model import manifest
from gpukiln.toolchain import uv_runner
from support.projects import output

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the files that make the tool, as they are now."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("src", "recipes", "ci"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "scripts").mkdir()
    for name in ("pyproject.toml", "README.md", "LICENSE", "scripts/constraints.txt"):
        shutil.copy(ROOT / name, folder / name)
    for command in ("init -q", "add -A", "-c user.name=test -c user.email=test@localhost commit -qm tool"):
        output("git", *command.split(), cwd=folder)
    return folder


@pytest.fixture(scope="module")
def uv(settings):
    def run(*arguments, **env):
        return output(
            find_uv_bin(),
            *arguments,
            env=uv_runner.uv_env(settings) | {name: str(value) for name, value in env.items()},
        )

    return run


@pytest.fixture(scope="module")
def wheel(repository, uv, tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    uv("build", "--python", sys.executable, "--out-dir", folder, repository)  # the wheel is made from the sdist
    return next(folder.glob("*.whl"))


def test_from_a_git_url_it_follows_the_readme_and_gives_a_noxfile_its_sessions(repository, uv, settings, tmp_path):
    places = {"UV_TOOL_DIR": tmp_path / "tools", "UV_TOOL_BIN_DIR": tmp_path / "bin"}
    uv("tool", "install", "--python", sys.executable, f"git+{repository.as_uri()}", **places)
    own = {"GPUKILN_HOME": str(settings.home), "GPUKILN_CACHE": str(tmp_path / "cache")}
    env = settings.host_env("GPUKILN_", "PIP_", "UV_") | own | {"PATH": f"{tmp_path}/bin{os.pathsep}{os.defpath}"}
    (project := tmp_path / "project").mkdir()
    block = re.search(r"```sh\n(gpukiln init --example.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    for line in block.splitlines():
        command = shlex.split(line, comments=True)
        output(*command, cwd=project, env=env)
        if command[1] == "init":  # one SM and one Python show as much, sooner
            text = re.sub(r"(?m)^sm: .*", "sm: [90]", (project / "matrix.yaml").read_text())
            (project / "matrix.yaml").write_text(re.sub(r"(?m)^python: .*", 'python: ["3.12"]', text))
    artifacts = manifest.read(project / "dist").artifacts
    assert [(each.format, each.tests[0].status) for each in artifacts] == [("conda", "passed"), ("wheel", "passed")]

    noxfile = re.search(r"```python\n(from gpukiln.nox.*?)```", (ROOT / "docs/commands.md").read_text(), re.DOTALL)[1]
    (project / "noxfile.py").write_text(noxfile)
    said = output(
        tmp_path / "tools/gpukiln/bin/nox", "-s", "build-cuda12", "--", "--format", "wheel", cwd=project, env=env
    )
    assert "1 cached" in said


@pytest.mark.parametrize("installer", ["pip", "pipx"])
def test_its_wheel_installs_with_the_templates(wheel, uv, settings, tmp_path, installer):
    if installer == "pip":
        uv("venv", "--python", sys.executable, tmp_path)
        output(sys.executable, "-m", "pip", "--python", tmp_path / "bin/python", "install", "--no-compile", wheel)
    else:
        places = {"PIPX_HOME": tmp_path, "PIPX_BIN_DIR": tmp_path / "bin", "PIPX_MAN_DIR": tmp_path / "man"}
        uv("tool", "run", "--python", sys.executable, "pipx", "install", "--pip-args=--no-compile", wheel, **places)
    (project := tmp_path / "project").mkdir()
    output(tmp_path / "bin/gpukiln", "init", "--example", cwd=project, env=settings.host_env())
    with (project / "matrix.yaml").open("a") as matrix:  # no runner could get the wheel from where it lies
        matrix.write("ci: {install: ./vendor/gpukiln}\n")
    for command in ("plan", "ci"):
        output(tmp_path / "bin/gpukiln", command, cwd=project, env=settings.host_env())
    assert (project / ".github/workflows/gpukiln-pr.yml").is_file()
    assert list(tmp_path.glob("**/site-packages/gpukiln/data/recipes/meta.yaml.j2"))

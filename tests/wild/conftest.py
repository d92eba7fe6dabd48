"""The projects in projects/, built by the real command. Each matrix is built once, for all the tests that read it."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from gpukiln.audit.elf import read_dynamic

collect_ignore = ["projects"]


def git(folder, *arguments):
    settings = ["user.name=test", "user.email=test@localhost", "protocol.file.allow=always"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    options = [word for setting in settings for word in ("-c", setting)]
    subprocess.run(["git", *options, *arguments], cwd=folder, env=env, check=True, capture_output=True)


def commit(folder):
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "--allow-empty", "-m", "Change")


@dataclass
class Built:
    matrix: Path

    def __post_init__(self):
        self.dist = self.matrix.with_name(f"dist-{self.matrix.stem}")
        self.cells = {cell["id"]: cell for cell in self.gpukiln("build", "--out", self.dist, "--jobs=1")["cells"]}

    def gpukiln(self, command, *arguments):
        env = os.environ | {"GPUKILN_CACHE": str(self.matrix.parents[1] / "cache")}
        line = [sys.executable, "-m", "gpukiln", command, "-f", self.matrix, "--json", *arguments]
        done = subprocess.run(line, env=env, capture_output=True, text=True, check=False)
        assert done.returncode in (0, 1) and done.stdout, done.stderr
        return json.loads(done.stdout)

    def artifact(self, cell, kind="wheel"):
        """The manifest's entry."""
        listed = json.loads((self.dist / "manifest.json").read_text())["artifacts"]
        found = [each for each in listed if (each["cell"], each["format"]) == (cell, kind)]
        assert found, self.cells[cell]["message"]
        return found[0]

    def unpacked(self, cell):
        folder = self.dist / "unpacked" / cell
        if not folder.exists():
            with zipfile.ZipFile(self.dist / self.artifact(cell)["path"]) as wheel:
                wheel.extractall(folder)
        return folder

    def dynamic(self, cell, pattern):
        return read_dynamic(next(self.unpacked(cell).glob(pattern)))

    def requires(self, cell):
        lines = next(self.unpacked(cell).glob("*.dist-info/METADATA")).read_text().splitlines()
        return [line.removeprefix("Requires-Dist: ") for line in lines if line.startswith("Requires-Dist: ")]

    def conda_depends(self, cell):
        file = self.dist / self.artifact(cell, "conda")["path"]
        return json.loads(file.with_name("repodata.json").read_text())["packages.conda"][file.name]["depends"]

    def tested(self):
        """The CPU runs in clean environments, as (file, status, reason)."""
        runs = self.gpukiln("test", "--from", self.dist, "--gpu=off", "--jobs=1")["runs"]
        return [(run["path"], run["status"], run["reason"]) for run in runs if run["device"] == "cpu"]


@pytest.fixture(scope="session")
def projects(tmp_path_factory):
    """A copy, in which `hooked` is two commits past the tag v1.4.0 and has its kernels in a submodule."""
    root = shutil.copytree(Path(__file__).with_name("projects"), tmp_path_factory.mktemp("wild") / "projects")
    hooked, kernels = root / "hooked", root.with_name("kernels")
    commit(shutil.move(hooked / "kernels", kernels))
    commit(hooked)
    git(hooked, "tag", "v1.4.0")
    git(hooked, "submodule", "add", str(kernels), "kernels")
    commit(hooked)
    commit(hooked)
    return root


@pytest.fixture(scope="session")
def build(projects):
    return lambda name: Built(projects / name)

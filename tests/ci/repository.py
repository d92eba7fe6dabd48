"""A git repository with a matrix in it."""

import os
import shutil
import subprocess
from pathlib import Path

import yaml

from gpukiln.core import files
from gpukiln.matrix import load

ROOT = Path(__file__).parents[2]
TOOL_PARTS = ("src", "ci", "recipes", "scripts/constraints.txt", "pyproject.toml", "README.md", "LICENSE")
INSTALL = f"gpukiln @ git+https://example.invalid/gpukiln@{'1' * 40}"
H100 = {"labels": ["self-hosted", "h100"], "sm": 90, "driver": "580", "group": "gpu"}
A100 = {"labels": ["self-hosted", "a100"], "sm": 80, "driver": "535"}
GIT_ENV = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def git(folder, *arguments):
    command = ["git", "-c", "user.name=Tests", "-c", "user.email=tests@example.invalid", *arguments]
    env = {"PATH": os.environ["PATH"], **GIT_ENV}
    return subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True, text=True).stdout.strip()


class Repository:
    def __init__(self, root, branch="main"):
        root.mkdir()
        self.root = root.resolve()
        git(root, "init", f"--initial-branch={branch}")

    def write(self, path, text=""):
        files.write(self.root / path, text)
        return self.root / path

    def matrix(self, at="matrix.yaml", names=("demo",), **keys):
        """Write a matrix, with a folder for each package, and load it."""
        folder = (self.root / at).parent
        for name in names:
            if not (folder / name).exists():
                self.write(folder / name / "pyproject.toml", f'[project]\nname = "{name}"\nversion = "1.0"\n')
        packages = {name: {"path": name, "abi": "none"} for name in names}
        content = {"cuda": ["12.9"], "sm": [80, 90], "python": ["3.12"], "packages": packages} | keys
        if "nox" not in keys.get("ci", {}):  # with an install of None, the origin of the running copy counts
            ci = {"install": INSTALL} | keys.get("ci", {})
            content["ci"] = {key: value for key, value in ci.items() if value is not None}
        return load(self.write(at, yaml.safe_dump(content, sort_keys=False)))

    def copy_this_project(self, *parts):
        """Commit gpukiln's own files as they are now: all of them, or those under `parts`."""
        for name in git(ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard", *parts).split("\0"):
            if name and os.path.lexists(ROOT / name):
                (self.root / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, self.root / name, follow_symlinks=False)
        git(self.root, "add", "--all", "--force")
        self.commit()
        return self

    def propose(self, ref, *changes, merge=False):
        """Put at `ref` what GitHub would test: a commit for each {path: text}, or with `merge` their merge commit."""
        base = git(self.root, "branch", "--show-current")
        git(self.root, "switch", "--detach")
        for change in changes:
            for path, text in change.items():
                self.write(path, text)
            self.commit()
        if merge:
            head = git(self.root, "rev-parse", "HEAD")
            git(self.root, "switch", "--detach", base)
            git(self.root, "merge", "--no-ff", "--no-edit", head)
        git(self.root, "update-ref", ref, "HEAD")
        git(self.root, "switch", base)

    def commit(self):
        git(self.root, "add", "--all")
        git(self.root, "commit", "--allow-empty", "--message", "Change")

    def workflow(self, name):
        (path,) = self.root.glob(f".github/workflows/*-{name}.yml")
        return path

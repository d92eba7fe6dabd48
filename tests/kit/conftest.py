"""A made-up machine for the finders, and small projects for the real compiler."""

import platform
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from gpukiln import kit
from gpukiln.kit import cuda, search

SMS = {"12.4": "50 70 75 80 86 89 90", "12.9": "50 70 75 80 86 89 90 100 103 120", "13.0": "75 80 86 89 90 100 120"}

PYPROJECT = """
[build-system]
requires = ["setuptools>=77"]
build-backend = "cudakit.backend"
backend-path = ["_build"]

[project]
name = "kit-demo"
version = "1.0"

[tool.setuptools]
packages = ["demo"]
"""


class Folder:
    def __init__(self, root):
        self.root = root

    def write(self, name, content="", *, executable=False):
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(content))
        file.chmod(0o755 if executable else 0o644)
        return file


class Machine(Folder):
    """Installs that are only names and version strings, which is all that a finder reads."""

    def nccl(self, root, version="2.27.5", files=("libnccl.so.2",), lib="lib", header=True):
        if header:
            parts = zip(("MAJOR", "MINOR", "PATCH"), version.split("."), strict=True)
            self.write(f"{root}/include/nccl.h", "".join(f"#define NCCL_{name} {part}\n" for name, part in parts))
        for file in files:
            self.write(f"{root}/{lib}/{file}", f"\0NCCL version %s\0NCCL version {version}+cuda12.9\0")
        return self.root / root

    def cuda(self, root, version="12.9", include="include", lib="lib64"):
        script = f"""\
            #!/bin/sh
            case $1 in
              --version) echo "Cuda compilation tools, release {version}, V{version}.1";;
              --list-gpu-code) printf 'sm_%s\\n' {SMS[version]};;
              --dryrun) echo '#$ _HERE_={self.root / root}/bin' >&2;;
            esac
        """
        self.write(f"{root}/bin/nvcc", script, executable=True)
        self.write(f"{root}/{include}/cuda_runtime.h")
        self.write(f"{root}/{lib}/libcudart.so")
        return self.root / root

    def gpus(self, *capabilities):
        """An environment whose nvidia-smi lists these."""
        smi = self.write("smi/nvidia-smi", f"#!/bin/sh\nprintf '%s\\n' {' '.join(capabilities)}", executable=True)
        return {"PATH": str(smi.parent)}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Hides the real machine's installs: the system is `usr`, and site-packages is `site`."""
    monkeypatch.setattr(search, "SYSTEM_ROOTS", (tmp_path / "usr",))
    monkeypatch.setattr(search, "site_dirs", lambda: [tmp_path / "site"])
    monkeypatch.setattr(cuda, "DEFAULT_HOME", tmp_path / "usr/local/cuda")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    return Machine(tmp_path)


class Project(Folder):
    """A project that reaches the kit through a link, as the members do."""

    def __init__(self, root, env):
        super().__init__(root)
        self.env = env | {"CUDAARCHS": "80-real", "PYTHONDONTWRITEBYTECODE": "1"}
        self.write("pyproject.toml", PYPROJECT)
        self.write("demo/__init__.py")
        (root / "_build").mkdir()
        (root / "_build/cudakit").symlink_to(Path(kit.__file__).parent)

    def setup(self, arguments):
        self.write("setup.py", f"import os\nfrom cudakit import *\nsetup({arguments})\n")

    def run(self, *command, check=True, **env):
        """What the command printed. With `check` off it must fail."""
        done = subprocess.run(
            command, cwd=self.root, env=self.env | env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        assert (done.returncode == 0) == check, done.stdout
        return done.stdout

    def hook(self, name, **options):
        """Calls the backend as a front end does; the result lands in `dist`."""
        for old in self.root.glob("dist/*"):
            old.unlink()
        script = f"import sys; sys.path.insert(0, '_build'); import cudakit.backend as b; b.{name}('dist')"
        return self.run(sys.executable, "-c", script, **options)

    def built(self):
        (file,) = self.root.glob("dist/*")
        return file

    def call(self, library, function, returns="c_int"):
        """The result of a C function, in a process that has no search path to help it."""
        script = (
            f"import ctypes; f = ctypes.CDLL({str(library)!r}).{function}; f.restype = ctypes.{returns}; print(f())"
        )
        return self.run(sys.executable, "-c", script).strip()


@pytest.fixture
def project(tmp_path, toolkit):
    return Project(tmp_path / "my project", toolkit.env)

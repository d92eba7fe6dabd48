"""A tiny CUDA project, and running the real command on it."""

import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml

MATRIX = {"cuda": ["12.9"], "sm": [90], "python": ["3.12"], "formats": ["wheel"]}

SETUP = """\
import glob, json, os, shlex, subprocess
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class Build(build_ext):
    def build_extension(self, extension):
        os.makedirs(self.build_temp, exist_ok=True)
        for source in sorted(glob.glob("csrc/*.cu")):
            target = f"{self.build_temp}/{os.path.basename(source)}.o"
            flags = ["-Xcompiler", "-fPIC", "-Ifirst", "-Iinclude", *shlex.split(os.environ.get("FLAGS", ""))]
            subprocess.check_call(["nvcc", "-c", source, "-o", target, *flags])
            extension.extra_objects.append(target)
        super().build_extension(extension)
        if os.environ.get("SHOW_ENV"):
            with open(f"{self.build_lib}/tiny/env.json", "w") as file:
                json.dump(dict(os.environ), file)

libraries = ["cudart", *os.environ.get("LIBRARIES", "").split()]
core = Extension("tiny._core", ["csrc/module.c"], ["/usr/local/cuda/include"], libraries=libraries)
setup(ext_modules=[core], cmdclass={"build_ext": Build})
"""

FILES = {
    "setup.py": SETUP,
    "pyproject.toml": """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "tiny"
version = "1.0"
description = "{{ not jinja }} # [nor a selector]"
scripts = { tiny-value = "tiny:main" }

[tool.setuptools]
packages = ["tiny"]
""",
    "MANIFEST.in": "graft csrc\ngraft first\ngraft include\n",
    "tiny/__init__.py": "from tiny._core import value\n\n\ndef main():\n    print(value())\n",
    "tests/test_tiny.py": "import tiny\n\n\ndef test_value():\n    assert tiny.value() == 0x70707001\n",
    "include/device.h": "#define DEVICE 0x51515101\n",
    "csrc/module.c": """\
#include <Python.h>
int host_value(void);
static PyObject *value(PyObject *self, PyObject *none) { return PyLong_FromLong(host_value()); }
static PyMethodDef methods[] = {{"value", value, METH_NOARGS, ""}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_core", "", 0, methods};
PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&module); }
""",
    "csrc/one.cu": """\
#ifdef __CUDA_ARCH__
#include <device.h>
#else
#define DEVICE 0
#endif
#ifndef __CUDA_ARCH__
extern "C" int host_value(void) { return 0x70707001; }
#endif
__global__ void one(int *out) { *out = DEVICE; }
""",
    "csrc/two.cu": """\
#ifndef TWO
#define TWO 0x62626201
#endif
__global__ void two(int *out) { *out = TWO; }
""",
}


@dataclass(frozen=True)
class Run:
    status: int
    out: str
    err: str

    @property
    def cells(self):
        return {cell["id"]: cell for cell in json.loads(self.out)["cells"]}

    @property
    def cell(self):
        (cell,) = self.cells.values()
        return cell

    @property
    def statuses(self):
        return {cell["status"] for cell in self.cells.values()}

    def count(self, what):
        return sum(cell["compiles"][what] for cell in self.cells.values())

    def artifacts(self, suffix):
        return [Path(path) for cell in self.cells.values() for path in cell["artifacts"] if path.endswith(suffix)]

    def holds(self, number):
        """Whether the one wheel's binary has this 32-bit constant, in device or host code."""
        return struct.pack("<I", number) in member(*self.artifacts(".whl"), ".so")


@dataclass
class Project:
    """A folder with matrix.yaml and the package `tiny`, and a cache of its own beside it."""

    root: Path
    cache: Path
    env: dict = field(default_factory=dict)

    @classmethod
    def create(cls, folder, tiny=None, **matrix):
        project = cls(folder / "repo", folder / "cache")
        for name, text in FILES.items():
            project.write(f"tiny/{name}", text)
        project.matrix(tiny, **matrix)
        return project

    @property
    def dist(self):
        return self.root / "dist"

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def matrix(self, tiny=None, **top):
        packages = {"tiny": {"path": "tiny", **(tiny or {})}, **top.pop("packages", {})}
        self.write("matrix.yaml", yaml.safe_dump({**MATRIX, **top, "packages": packages}))

    def copy(self, folder, *, cache=True):
        """The same sources and lock at another path, with a copy of the cache or an empty one."""
        shutil.copytree(self.root, folder / "repo", ignore=shutil.ignore_patterns("dist"), copy_function=shutil.copy)
        if cache:
            shutil.copytree(self.cache, folder / "cache")
        return Project(folder / "repo", folder / "cache")

    def environ(self, **more):
        outer = {name: value for name, value in os.environ.items() if not name.startswith(("GITHUB_", "AWS_"))}
        return {**outer, "CI": "", "GPUKILN_CACHE": str(self.cache), **self.env, **more}

    def start(self, *arguments, program="gpukiln", **env):
        command = [sys.executable, "-m", program, *map(str, arguments), "--json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        own_group = {"start_new_session": True, "preexec_fn": _heed_signals}
        return subprocess.Popen(command, cwd=self.root, env=self.environ(**env), **own_group, **pipes)

    def run(self, *arguments, **env):
        return finish(self.start(*arguments, **env))

    def build(self, *arguments, **env):
        run = self.run("build", *arguments, **env)
        assert run.status == 0, run.err
        return run


def another_home(folder, settings):
    """Make a home that shares only toolchains and downloads with the suite's."""
    folder.mkdir()
    for part in ("envs", "downloads", "locks", "packages", "repodata"):
        (folder / part).symlink_to(settings.home / part)
    return folder


def engine_for_another_home(settings):
    """The variables that let such a home build without setting a Podman up: it takes the suite's for the user's own."""
    if settings.environ["GPUKILN_ENGINE"] == "none":
        return {}
    podman = next(settings.home.glob("podman/*-vfs/bin"))
    return {"GPUKILN_ENGINE": "podman", "PATH": f"{podman}:{settings.environ['PATH']}"}


def _heed_signals():
    """A shell's background job ignores Ctrl-C, and nohup a hang-up. Either would hand that down."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def finish(child):
    out, err = child.communicate()
    assert "Traceback" not in err, err
    return Run(child.returncode, out, err)


def member(wheel, suffix):
    with zipfile.ZipFile(wheel) as archive:
        return archive.read(next(name for name in archive.namelist() if name.endswith(suffix)))


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

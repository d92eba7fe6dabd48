"""One real build that asks for what has only an sdist, runs a tool, and has a gap for its conda package."""

import json
import re

import pytest

from gpukiln import manifest
from gpukiln.model import facts
from gpukiln.toolchain import lock_file, tools
from support.indexes import add_sdist
from support.namespaces import BUILDS_ARE_CONTAINED
from support.projects import Project, member
from support.servers import http_server

CELL = "tiny-cu129-py312"
HELPER = "gpukiln-test-helper"
SEES_NO_NETWORK = "assert [name for _, name in socket.if_nameindex() if name.startswith(('eth', 'en', 'tap'))] == []"
HELPER_FILES = {
    "setup.py": "import socket\nfrom setuptools import Extension, setup\n"
    f"{SEES_NO_NETWORK if BUILDS_ARE_CONTAINED else ''}\n"
    f"setup(name='{HELPER}', version='1.0', ext_modules=[Extension('helper', ['helper.c'])],\n"
    "      setup_requires=['s' + 'ix'])\n",
    "helper.c": """\
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "helper", "from an sdist"};
PyMODINIT_FUNC PyInit_helper(void) { return PyModuleDef_Init(&module); }
""",
}
REPORT = """\
            import helper, shutil
            product = subprocess.check_output(["bc"], input="6 * 7\\n", text=True)
            with open(f"{self.build_lib}/tiny/seen.json", "w") as file:
                json.dump([helper.__doc__, product, shutil.which("bc")], file)
"""
OLD_CMAKE = """\
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"

[project]
name = "tiny"
version = "1.0"

[tool.scikit-build]
cmake.version = ">=3.24,<3.30"
"""
FORTRAN_LIBRARY = """\
cmake_minimum_required(VERSION 3.24)
project(tiny LANGUAGES CXX CUDA Fortran)
add_library(both SHARED csrc/two.cu hello.f90)
install(TARGETS both DESTINATION tiny)
"""


@pytest.fixture(scope="module")
def asking(tmp_path_factory, settings):
    """The project, locked with no container."""
    folder = tmp_path_factory.mktemp("asking")
    project = Project.create(folder, {"tools": ["bc"], "env": {"SHOW_ENV": "1"}}, formats=["wheel", "conda"])
    project.edit("tiny/setup.py", "setup(ext_modules", f"setup(setup_requires=['{HELPER}' + '>=1'], ext_modules")
    project.edit("tiny/setup.py", '"SHOW_ENV"):\n', f'"SHOW_ENV"):\n{REPORT}')
    project.edit("tiny/pyproject.toml", 'version = "1.0"', f'version = "1.0"\ndependencies = ["{HELPER}"]')
    sha256 = add_sdist(folder / "index", HELPER, "1.0", HELPER_FILES)
    with http_server(folder / "index") as server:
        project.env["UV_INDEX"] = server.url
        assert project.run("lock", "--no-ask").status == 0
        yield project, sha256


@pytest.fixture
def project(asking, tmp_path):
    copy = asking[0].copy(tmp_path, cache=False)
    copy.env = asking[0].env
    return copy


def test_a_build_locks_what_is_asked_for_and_keeps_its_wheel_beside_a_gap(project, asking):
    run = project.build()
    assert json.loads(member(*run.artifacts(".whl"), "seen.json")) == ["from an sdist", "42\n", f"{tools.PATH}/bc"]
    locked = lock_file.read(project.root / "matrix.lock")
    assert locked.asked == {CELL: (f"{HELPER}>=1",), f"{HELPER}-1.0-cu129-py312": ("six",)}
    assert asking[1] in {pin.sha256 for pins in locked.wheels.values() for pin in pins}
    assert project.run("lock", "--check").status == 0

    reason = f"conda-forge has no package for the dependency {HELPER}"
    assert (run.cell["status"], run.cell["conda_unavailable"]) == ("built", reason)
    assert [cell.conda_unavailable for cell in manifest.read(project.dist).cells] == [reason]
    again = project.build(CI="true")
    assert "cached, conda unavailable" in again.err
    assert again.artifacts(".whl") == run.artifacts(".whl")


def test_ci_never_changes_the_lock_and_says_what_to_run(project):
    before = (project.root / "matrix.lock").read_text()
    run = project.run("build", "--format=wheel", CI="true")
    assert (run.status, run.cell["fix"]) == (1, "run gpukiln lock --ask and commit the result")
    assert f"asks for {HELPER}>=1" in run.cell["message"]
    assert (project.root / "matrix.lock").read_text() == before


@pytest.mark.slow
def test_lock_gives_a_lock_that_builds_in_ci(project):
    assert project.run("lock").status == 0
    assert project.build(CI="true").statuses == {"built"}


@pytest.mark.slow
def test_a_requirement_that_does_not_exist_fails_its_cell_and_leaves_the_lock(project):
    before = (project.root / "matrix.lock").read_text()
    project.edit("tiny/setup.py", "'>=1'", "'>=2'")
    run = project.run("build")
    assert run.status == 1
    assert re.search(rf"asks for {HELPER}>=2.*\ncannot resolve", run.cell["message"])
    assert (project.root / "matrix.lock").read_text() == before


@pytest.mark.slow
def test_cmake_of_the_asked_release_links_cuda_with_fortran_from_tools(tmp_path, settings):
    bundled = [{"package": "libgfortran5", "bundle": True}]
    project = Project.create(tmp_path, {"tools": ["gfortran"], "system_libraries": bundled})
    (project.root / "tiny/setup.py").unlink()
    project.write("tiny/pyproject.toml", OLD_CMAKE)
    project.write("tiny/CMakeLists.txt", FORTRAN_LIBRARY)
    project.write("tiny/hello.f90", "subroutine hello()\n  print *, 'hello'\nend\n")
    run = project.build()
    assert b"_gfortran_st_write" in member(*run.artifacts(".whl"), "libboth.so")
    assert lock_file.read(project.root / "matrix.lock").asked == {CELL: ("cmake<3.30,>=3.24",)}


def test_tools_bring_no_python_and_no_compiler(tmp_path):
    kept = {"swig", "gfortran", "x86_64-conda-linux-gnu-gfortran", "pipx", "protoc"}
    hidden = {"python", "python3.13", "python3-config", "pip3", "gcc", "g++-15", "x86_64-conda-linux-gnu-cc", "nvcc"}
    (tmp_path / "bin").mkdir()
    for name in kept | hidden:
        (tmp_path / "bin" / name).touch()
    tools.link_programs(tmp_path, facts.PLATFORMS[facts.DEFAULT_PLATFORM])
    assert {path.name for path in (tmp_path / "programs").iterdir() if path.is_file()} == kept

"""Asking a backend what more it needs, with the real build, pyproject_hooks and setuptools of this environment."""

import os
import subprocess
import sys
import sysconfig

import pytest

from gpukiln.build import shell_scripts
from gpukiln.build.container import frontend
from gpukiln.core.errors import KilnError, UnlockedError
from gpukiln.model import Cell, Package
from gpukiln.model.sm import Targets
from gpukiln.sources import archive, backend_signs

CELL = Cell(Package("demo"), "12.9", ("3.12",), Targets())
OWN_BACKEND = '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n'
BACKEND = """\
asked = False

def get_requires_for_build_wheel(config_settings):
    global asked
    asked = True
    return config_settings["needs"].split("|")

def build_wheel(wheel_directory, config_settings, metadata_directory):
    open(f"{wheel_directory}/asked-{asked}.whl", "w").close()
    return f"asked-{asked}.whl"
"""


@pytest.fixture
def build(tmp_path):
    """Builds a wheel from these files, raises what gpukiln would, and gives the names of what was made."""

    def build(texts, *arguments, known=(), first=(), flags=()):
        archive.unpack([archive.from_bytes(name, text.encode()) for name, text in texts.items()], tmp_path / "project")
        frontend.install(CELL, tmp_path, known)
        command = [sys.executable, *flags, tmp_path / "ask_and_build.py", *first, "--wheel", *frontend.NO_INSTALLING]
        with frontend.listening(CELL, tmp_path):
            done = subprocess.run([*command, *arguments], cwd=tmp_path / "project", capture_output=True, text=True)
            if done.returncode:
                raise KilnError(done.stdout + done.stderr)
        return [path.name for path in tmp_path.glob("project/dist/*.whl")]

    return build


def script(requires):
    """A setup.py that counts its runs, and falls back to another build if anything goes wrong."""
    return {
        "setup.py": "from setuptools import setup\nprint(file=open('runs', 'a'))\n"
        f"try:\n    setup(name='demo', version='1', py_modules=[], setup_requires={requires})\n"
        "except (Exception, SystemExit):\n    setup(name='fallback', version='1', py_modules=[])\n",
        "build.py": "raise SystemExit('this is the project\\'s own module')\n",
    }


def test_a_script_that_lacks_nothing_runs_only_once(build, tmp_path):
    made = build(script("['pytest >= 1', 'absent; os_name == \"nt\"', 'a-member']"), known=["a-member"])
    assert made == ["demo-1-py3-none-any.whl"]
    assert (tmp_path / "project/runs").read_text() == "\n"


@pytest.mark.parametrize("first", [(), ("--only-ask",)])
def test_a_script_that_lacks_something_builds_nothing(build, tmp_path, first):
    with pytest.raises(UnlockedError) as caught:
        build(script("'# a comment\\nabsent\\npytest>=1\\npytest<1\\nbuild'"), first=first)
    assert caught.value.requires == ("absent", "pytest<1", "pytest>=1")
    assert not list(tmp_path.glob("project/dist/*.whl"))


def test_a_frontend_on_another_python_starts_the_backend_on_the_one_on_path(build, tmp_path, monkeypatch):
    shell_scripts.write_program(tmp_path / "bin/python", f'#!/bin/sh\nSTARTED_BY=path exec {sys.executable} "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    backend = "import gc, os\n" + BACKEND.replace("asked-{asked}", "{os.environ['STARTED_BY']}-{gc.isenabled()}")
    borrow = ["--borrow", sysconfig.get_path("purelib")]
    made = build({"pyproject.toml": OWN_BACKEND, "own.py": backend}, "-Cneeds=pytest", first=borrow, flags=["-IS"])
    assert made == ["path-True.whl"]


def test_another_backend_is_asked_with_the_settings_and_builds_in_a_clean_process(build):
    texts = {"pyproject.toml": OWN_BACKEND, "own.py": BACKEND}
    assert build(texts, "-Cneeds=pytest", first=["--only-ask"]) == []
    assert build(texts, "-Cneeds=pytest") == ["asked-False.whl"]
    with pytest.raises(UnlockedError, match="demo-cu129-py312 asks for absent>=2, which"):
        build(texts, "-Cneeds=pytest|absent>=2")


def test_a_backend_that_fails_to_answer_does_not_build(build):
    with pytest.raises(KilnError, match="KeyError: 'needs'"):
        build({"pyproject.toml": OWN_BACKEND, "own.py": BACKEND}, "-Cother=1")


def test_a_requirement_by_address_is_refused(build):
    with pytest.raises(KilnError, match="asks for absent by its address"):
        build({"pyproject.toml": OWN_BACKEND, "own.py": BACKEND}, "-Cneeds=absent @ file:///absent.whl")


@pytest.mark.parametrize(
    ("name", "text", "may_ask"),
    [
        ("setup.py", "setup(name='demo')", False),
        ("setup.py", "setup(setup_requires=['numpy'])", False),
        ("setup.py", "needs = []\nneeds.append('numpy')\nsetup(setup_requires=needs)", True),
        ("setup.py", "setup(**options())", True),
        ("setup.py", "Distribution().fetch_build_eggs(['numpy'])\nsetup()", True),
        ("pyproject.toml", '[build-system]\nbuild-backend = "setuptools.build_meta:__legacy__"', False),
        ("pyproject.toml", OWN_BACKEND, True),
    ],
)
def test_which_projects_lock_starts_a_container_for(name, text, may_ask):
    assert backend_signs.may_ask([archive.from_bytes(f"python/{name}", text.encode())], "python") == may_ask

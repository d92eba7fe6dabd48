"""Seeing into a real build that fails its audit: its log, its warning, its wheel, and a shell in its tree."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from gpukiln.model import manifest
from support.projects import Project

pytestmark = pytest.mark.heavy

CELL = "tiny-cu129-py312"
SECRET = "open-sesame"
# It only tries nvcc out, and builds for the CPU unless WITH_CUDA is set.
SETUP = """\
import os, subprocess, tempfile
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class Build(build_ext):
    def build_extension(self, extension):
        print("the token is", os.environ["TOKEN"])
        folder = tempfile.mkdtemp()
        for path in (f"{folder}/feature.cu", "made-in-the-tree", "/tmp/made-in-tmp"):
            with open(path, "w") as file:
                file.write("// by the build\\n")
        subprocess.check_call(["nvcc", "-c", "feature.cu"], cwd=folder)
        if os.environ.get("WITH_CUDA"):
            subprocess.check_call(["nvcc", "-c", "csrc/two.cu", "-Xcompiler=-fPIC"])
            extension.extra_objects.append("two.o")
        super().build_extension(extension)

setup(ext_modules=[Extension("tiny._core", ["csrc/host.c"], libraries=["cudart"])], cmdclass={"build_ext": Build})
"""


@pytest.fixture(scope="module")
def failed(first_build, tmp_path_factory):
    project = first_build[0].copy(tmp_path_factory.mktemp("seen"))
    project.env["TOKEN"] = SECRET
    project.write("tiny/setup.py", SETUP)
    project.write("tiny/csrc/host.c", "int host;\n")
    project.matrix({"pass_env": ["TOKEN"]})
    return project, project.run("build", "-v")


def start_shell(project, *arguments, **options):
    command = [sys.executable, "-m", "gpukiln", "shell", *arguments]
    return subprocess.Popen(command, cwd=project.root, env=project.environ(), **options)


def shell(project, *arguments, stdin=""):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    child = start_shell(project, *arguments, text=True, **pipes)
    out, err = child.communicate(stdin)
    return child.returncode, out, err


def read_until(terminal, text):
    screen = b""
    while text not in screen:
        screen += os.read(terminal, 4096)
    return screen


def test_the_logs_path_comes_first_and_then_the_whole_log_masked(failed):
    project, run = failed
    assert run.err.index(f"{CELL}: log: dist/logs/{CELL}.log") < run.err.index(f"{CELL}: sdist")
    streamed = [line.removeprefix(f"{CELL} | ") for line in run.err.splitlines() if line.startswith(f"{CELL} | ")]
    assert len(streamed) == (project.dist / f"logs/{CELL}.log").read_bytes().count(b"\n")
    assert "the token is ***" in streamed
    assert SECRET not in run.err


def test_a_trial_of_nvcc_does_not_silence_the_warning(failed):
    _, run = failed
    assert run.err.count(f"warning: {CELL}: host code compiles, and nvcc has not been called") == 1


def test_the_wheel_that_failed_its_audit_is_kept_and_listed_nowhere(failed, tmp_path):
    project, run = failed
    kept = Path(run.cell["rejected"])
    assert (run.status, kept.parent) == (1, project.dist / "rejected" / CELL)
    assert run.cell["message"].endswith(f" at dist/rejected/{CELL}/{kept.name}")
    assert zipfile.is_zipfile(kept)
    assert list(project.dist.rglob("*.whl")) == [kept]
    assert manifest.read(project.dist).artifacts == ()
    assert project.run("merge", project.dist, "--out", tmp_path / "merged").status == 0
    project.run("publish", "--to", tmp_path / "site")
    assert not list(tmp_path.rglob("*.whl"))


def test_a_command_runs_in_the_failed_tree_with_its_input_and_its_status(failed):
    project, run = failed
    assert f"look: gpukiln shell {CELL}" in run.err
    script = 'pwd; cat made-in-the-tree /tmp/made-in-tmp -; echo "$CUDAARCHS" "$@"; nvcc -V >&2; exit 7'
    status, out, err = shell(project, CELL, "-f", ".", "--", "sh", "-c", script, "sh", "--", "a b", stdin="piped\n")
    assert (status, out) == (7, "/project\n// by the build\n// by the build\npiped\n90-real -- a b\n")
    assert "release 12.9" in err


def test_a_terminal_gets_a_prompt_and_ctrl_c_ends_only_the_command(failed):
    leader, follower = pty.openpty()
    child = start_shell(failed[0], "tiny-*", preexec_fn=lambda: os.login_tty(follower))
    os.close(follower)
    read_until(leader, f"({CELL}) /project".encode())
    os.write(leader, b"sh -c 'echo asleep $((1 + 1)); exec sleep 60'\n")
    read_until(leader, b"asleep 2")
    os.write(leader, b"\x03")
    read_until(leader, f"({CELL}) /project".encode())
    os.write(leader, b"exit $(($? - 125))\n")  # Ctrl-C gives the command the status 130
    assert child.wait(60) == 5
    os.close(leader)


def test_after_kill_9_of_gpukiln_the_container_ends(failed):
    command = ["--", "sh", "-c", "echo up; sleep 600"]
    with start_shell(failed[0], CELL, *command, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"up\n"
        child.send_signal(signal.SIGKILL)
        start = time.monotonic()
        assert child.stdout.read() == b""  # the engine holds the pipe for as long as the container runs
    assert time.monotonic() - start < 60


def test_once_it_builds_the_shell_is_fresh_and_nothing_is_kept(failed):
    project, _ = failed
    project.matrix({"pass_env": ["TOKEN"], "env": {"WITH_CUDA": "1"}})
    status, out, err = shell(project, "--json", CELL, "--", "no-such-program")
    tree = Path(json.loads(out)["failed_tree"])
    assert (status, "have changed since" in err, (tree / "project/made-in-the-tree").exists()) == (127, True, True)

    run = project.build()
    about_the_cell = run.err.replace("warning: building with no container", "")
    assert (about_the_cell.count("warning"), "warning: no-ptx" in run.err) == (1, True)  # the matrix asks for no PTX
    assert "== nvcc has compiled csrc/two.cu" in (project.dist / f"logs/{CELL}.log").read_text()
    assert (tree.exists(), (project.dist / "rejected").exists()) == (False, False)
    status, out, _ = shell(project, CELL, stdin="ls\n")
    assert (status, "PKG-INFO" in out, "made-in-the-tree" in out) == (0, True, False)


def test_a_cell_that_is_not_there_gets_a_hint(tmp_path):
    status, _, err = shell(Project.create(tmp_path), "tiny-cu129-py313")
    assert (status, f"did you mean {CELL}?" in err) == (2, True)


LATE_KERNEL = """\
cmake_minimum_required(VERSION 3.24)
project(tiny LANGUAGES C CUDA)
add_library(host STATIC csrc/host.c)
add_custom_command(TARGET host POST_BUILD COMMAND sleep 35)
add_custom_command(OUTPUT late.cu COMMAND cp ${CMAKE_SOURCE_DIR}/csrc/two.cu late.cu DEPENDS host)
add_library(kernels SHARED late.cu)
install(TARGETS kernels DESTINATION tiny)
"""


@pytest.mark.slow
def test_a_pipe_gets_heartbeats_and_cmakes_checks_do_not_silence_the_warning(tmp_path):
    project = Project.create(tmp_path)
    project.write("tiny/CMakeLists.txt", LATE_KERNEL)
    project.write("tiny/csrc/host.c", "int host;\n")
    project.edit("tiny/pyproject.toml", '["setuptools"]', '["scikit-build-core"]')
    project.edit("tiny/pyproject.toml", "setuptools.build_meta", "scikit_build_core.build")
    err = project.build().err
    assert err.count(f"{CELL}: wheel, 1 compiled (0 by nvcc) [") >= 2
    assert err.index("nvcc has not been called") < err.index("nvcc has compiled /tmp/build/late.cu, so CUDA is on")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("condition", "folder"),
    [("'sdist' in sys.argv", "/opt/kiln/run/tree"), ("os.path.exists('/tmp/conda-build')", "/project")],
)
def test_the_shell_opens_where_an_sdist_or_a_conda_package_failed(built, condition, folder):
    stop = f"import os, sys\nif {condition}:\n    open('was-here', 'w')\n    sys.exit('no further')\n"
    built.edit("tiny/setup.py", "import glob", f"{stop}import glob")
    built.matrix({"conda": {"from": "source"}}, formats=["wheel", "conda"])
    assert "no further" in built.run("build").cell["message"]
    assert shell(built, CELL, stdin="pwd; ls was-here\n")[:2] == (0, f"{folder}\nwas-here\n")

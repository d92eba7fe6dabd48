"""A build that goes wrong says why, harms no other cell, and leaves nothing half done."""

import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpukiln.core import files
from gpukiln.model import manifest
from support.namespaces import needs_namespaces
from support.projects import finish, output

STALL = "import os, time\nif os.path.exists('PKG-INFO'):\n    print('STALLED', flush=True)\n    time.sleep(600)\n"
FAULTY = """
import sys
from gpukiln.build.stages import CellBuild
from gpukiln.cli import main

real = CellBuild.wheel

def wheel(self, *arguments):
    if self.cell.package.name == "tiny":
        raise StopIteration("unforeseen")
    return real(self, *arguments)

CellBuild.wheel = wheel
sys.exit(main())
"""


def add_second_package(project, **settings):
    shutil.copytree(project.root / "tiny", project.root / "other")
    project.edit("other/pyproject.toml", 'name = "tiny"', 'name = "other"')
    project.matrix(packages={"other": {"path": "other", **settings}})


def wait_for(condition, child):
    deadline = time.monotonic() + 300
    while not condition():
        assert child.poll() is None, child.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def in_log(project, cell, text):
    log = project.dist / f"logs/{cell}.log"
    return lambda: log.exists() and text in log.read_text(errors="replace")


def marked_processes(mark):
    """Those that a build started, on the host or in a container: each has the mark among its variables."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [int(path.parent.name)] if mark.encode() in path.read_bytes() else []
        except OSError:
            continue
    return found


def assert_whole(dist):
    for artifact in manifest.read(dist).artifacts if (dist / "manifest.json").exists() else ():
        assert files.sha256_file(dist / artifact.path) == artifact.sha256


def test_a_compiler_error_is_shown_and_the_other_cells_go_on(built):
    add_second_package(built)
    built.edit("other/csrc/two.cu", "*out = TWO", "*out = undeclared_name")
    run = built.run("build")
    assert run.status == 1
    assert {name: cell["status"] for name, cell in run.cells.items()} == {
        "tiny-cu129-py312": "cached",
        "other-cu129-py312": "failed",
    }
    assert 'csrc/two.cu(4): error: identifier "undeclared_name" is undefined' in run.err
    assert "log: dist/logs/other-cu129-py312.log" in run.err
    assert "Retry: gpukiln build --only other-cu129-py312" in run.err
    built.matrix()
    built.build()
    assert [cell.status for cell in manifest.read(built.dist).cells] == ["cached"]  # the failure goes with its package


def test_a_fault_in_gpukiln_itself_fails_that_cell_alone(built):
    add_second_package(built)
    built.edit("tiny/tiny/__init__.py", "def main", "def changed")
    built.write("faulty.py", FAULTY)
    run = finish(built.start("build", "--jobs", "1", program="faulty"))
    assert run.status == 1
    assert run.cells["other-cu129-py312"]["status"] == "built"
    failed = run.cells["tiny-cu129-py312"]
    assert (failed["status"], failed["message"]) == ("failed", "gpukiln itself failed, with StopIteration: unforeseen")
    assert 'faulty.py", line' in (built.dist / "logs/tiny-cu129-py312.log").read_text()
    assert [cell.status for cell in manifest.read(built.dist).cells] == ["built", "failed"]


def test_a_recipe_that_makes_no_package_is_named_as_the_cause(built):
    built.matrix(formats=["conda"])
    built.write("recipes/meta.yaml.j2", "package: {name: tiny, version: '1'}\nbuild: {skip: true}\n")
    run = built.run("build")
    assert (run.status, run.cell["message"]) == (1, "conda-build should make one channel/*/*.conda, and made none")


def test_a_recipe_that_fails_leaves_nothing_for_the_next_package_in_its_container(built):
    add_second_package(built)
    built.matrix(formats=["conda"], packages={"other": {"path": "other"}})
    stock = (Path(__file__).parents[2] / "recipes/build.sh").read_text()
    messy = (
        '[ ! -e /tmp/left ] || exit 9\ntouch /tmp/left\n[ "$PKG_NAME" = other ] || { echo "error: no tiny"; exit 1; }'
    )
    built.write("recipes/build.sh", f"{messy}\n{stock}")
    run = built.run("build", "--jobs", "1")
    assert [(cell["status"], cell["message"][:14]) for _, cell in sorted(run.cells.items())] == [
        ("built", ""),
        ("failed", "error: no tiny"),
    ]
    assert "error: no tiny" in (built.dist / "logs/tiny-cu129-py312.log").read_text()
    assert "error: no tiny" not in (built.dist / "logs/other-cu129-py312.log").read_text()


def test_two_packages_that_are_one_project_are_refused(built):
    built.matrix(packages={"twin": {"path": "tiny"}})
    run = built.run("build")
    assert (run.status, "would both write the files of tiny" in run.err) == (2, True)


def test_a_header_that_the_sdist_lacks_fails_here_and_the_old_wheel_goes(built):
    built.build()
    built.edit("tiny/MANIFEST.in", "graft include\n", "")
    run = built.run("build")
    assert run.status == 1
    assert "the sdist lacks include/device.h" in run.cell["fix"]
    assert not list(built.dist.rglob("*.whl"))


def test_a_binary_that_lacks_a_promised_sm_fails_its_cell(built):
    built.matrix({"env": {"FLAGS": "-gencode=arch=compute_90,code=sm_90"}}, sm=[80, 90])
    run = built.run("build")
    assert run.status == 1
    assert "sm-missing" in run.cell["message"]
    assert "force_sm" in run.cell["fix"]
    assert manifest.read(built.dist).artifacts == ()


def test_with_no_working_engine_it_says_why_and_what_to_do(built, tmp_path):
    built.edit("tiny/tiny/__init__.py", "def main", "def other")
    (tmp_path / "docker").write_text("#!/bin/sh\necho 'Cannot connect to the Docker daemon' >&2\nexit 1\n")
    (tmp_path / "docker").chmod(0o755)
    run = built.run("build", GPUKILN_ENGINE="docker", PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert run.status == 1
    assert "docker: Cannot connect to the Docker daemon" in run.cell["message"]
    assert "start Docker or Podman" in run.cell["fix"]


def test_ctrl_c_under_nox_leaves_no_process_container_or_half_written_file(built, settings, tmp_path):
    mark = f"mark-{files.digest(tmp_path)[:12]}"
    built.edit("tiny/setup.py", "import glob", f"{STALL}import glob")
    built.matrix({"pass_env": ["MARK"]})
    built.write("noxfile.py", "from gpukiln.nox import register\n\nregister()\n")
    child = built.start("-s", "build-cuda12", "--", program="nox", MARK=mark)
    wait_for(in_log(built, "tiny-cu129-py312", "STALLED"), child)
    (folder,) = {
        path.parents[1]
        for path in settings.home.glob("work/*/*/cibuildwheel.toml")
        if str(tmp_path) in path.read_text()
    }
    assert len(marked_processes(mark)) > 3
    os.killpg(child.pid, signal.SIGINT)
    assert finish(child).status == 130
    assert marked_processes(mark) == []
    assert not folder.exists()
    assert not list(tmp_path.rglob(f"{files.PARTIAL}*"))
    if settings.environ["GPUKILN_ENGINE"] != "none":
        for podman in settings.home.glob("podman/*-vfs/bin/podman"):
            assert output(podman, "ps", "--all", "--quiet", f"--filter=label=gpukiln.run={folder.name}") == ""


def test_after_kill_9_at_each_stage_the_next_run_completes_and_redoes_nothing(built):
    add_second_package(built, formats=["wheel", "conda"])
    for stage in ("== sdist", "Building wheel", "== conda"):
        files.remove(built.dist / "logs/other-cu129-py312.log")
        child = built.start("build")
        wait_for(in_log(built, "other-cu129-py312", stage), child)
        child.kill()
        child.wait()
        assert_whole(built.dist)
    run = built.build()
    assert run.cells["tiny-cu129-py312"]["status"] == "cached"
    stages = next(cell.stages for cell in manifest.read(built.dist).cells if cell.id.startswith("other"))
    assert [name for name, _ in stages] == ["conda", "audit"]
    assert len(manifest.read(built.dist).artifacts) == 3
    assert_whole(built.dist)


def test_two_builds_at_once_on_one_home_cache_and_dist_share_the_work(built):
    built.edit("tiny/csrc/two.cu", "0x62626201", "0x62626209")
    runs = [finish(child) for child in [built.start("build"), built.start("build")]]
    assert sorted(run.cell["status"] for run in runs) == ["built", "cached"]
    assert len(manifest.read(built.dist).artifacts) == 1
    assert_whole(built.dist)


@needs_namespaces
@pytest.mark.parametrize("full", ["dist", "home"])
def test_a_full_disk_gets_its_own_message_and_a_later_run_completes(built, tmp_path, full):
    small = tmp_path / "small"
    small.mkdir()
    out, env = (["--out", small], {}) if full == "dist" else ([], {"GPUKILN_HOME": str(small), "GPUKILN_CACHE": ""})
    on_tmpfs = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=12k none "$0" && exec "$@"',
        small,
    ]
    command = [*on_tmpfs, sys.executable, "-m", "gpukiln", "build", *out]
    done = subprocess.run(
        command, cwd=built.root, env=built.environ(**env), capture_output=True, text=True, check=False
    )
    assert done.returncode == 1
    assert f"the disk is full at {small}" in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    assert built.build().statuses == {"cached"}
    assert_whole(built.dist)


def test_a_terminal_gets_live_lines_and_a_table_and_a_pipe_gets_neither(built):
    add_second_package(built)
    leader, follower = pty.openpty()
    command, env = [sys.executable, "-m", "gpukiln", "build"], built.environ(TERM="xterm", COLUMNS="100")
    child = subprocess.Popen(command, cwd=built.root, env=env, stdout=follower, stderr=follower)
    os.close(follower)
    screen = b""
    with pytest.raises(OSError, match="Input/output"):  # how a pty says that the other side has closed
        while True:
            screen += os.read(leader, 4096)
    os.close(leader)
    assert child.wait() == 0
    assert b"\x1b[2K" in screen
    assert screen.count(b"other-cu129-py312") > 4
    assert b"cell               status" in screen
    assert "\x1b" not in built.build().err

"""GPUKILN_ENGINE=none: the same paths, cache and bytes as in a container, for a user who may not start one."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from gpukiln.core import files
from gpukiln.model import manifest
from support.namespaces import as_user_without_namespaces, needs_containers
from support.projects import Project, Run, another_home

pytestmark = pytest.mark.heavy

CELL = "tiny-cu129-py312"
TOOLKIT = "/opt/kiln/toolchain/targets/x86_64-linux"
SEEN = {
    "host's header": "ENOENT",
    "host's file": "ENOENT",
    "host's file, from above": "ENOENT",
    "host's file, through proc": "ENOENT",
    "host's port": "ECONNREFUSED",
    "writing a toolchain": "EROFS",
    "adding to a toolchain": "EROFS",
    "linking to a toolchain": "EXDEV",
    "writing the image": "kept\n",
    "a file as a folder": "ENOTDIR",
    "removing dot": "EINVAL",
    "not a program": "EACCES",
    "no interpreter": "ENOENT",
    "folder": f"{TOOLKIT}/lib\n/\n",
    "own program": "/opt/python/cp312-cp312/bin/python3.12",
    "names": ["gpukiln", "root", "0022\n"],
    "streams": "piped\nsubstituted\n",
    "scripts": "/tmp/inner 20002 two words /tmp/outer x x x x x x x x x x x \n",
    "links": ["/usr/local/cuda/include", f"{TOOLKIT}/lib", True],
    "loop": "ELOOP",
    "by descriptor": ["/usr/local/cuda", True],
    "execve in a thread": "sh\n",
    "threads": [],
    "interrupted open": "through\n",
    "stopped and continued": [False, 0, True],
    "socket file": "/project",
    "loopback": "hello",
    "static program": "found\n",
    "C library": "2.28",
}


def gpukiln(project, *arguments, before=(), **env):
    command = [*before, sys.executable, "-m", "gpukiln", *map(str, arguments)]
    done = subprocess.run(command, cwd=project.root, env=project.environ(**env), capture_output=True, text=True)
    return Run(done.returncode, done.stdout, done.stderr)


@pytest.fixture(scope="module")
def last_resort(tmp_path_factory, settings):
    """Both formats, as an ordinary user with no engine chosen, none installed, and user namespaces denied."""
    folder = tmp_path_factory.mktemp("none")
    project = Project.create(folder, formats=["wheel", "conda"])
    for name in ("docker", "podman"):
        files.write(folder / "bin" / name, "#!/bin/sh\necho 'it is not running' >&2\nexit 1\n")
        (folder / "bin" / name).chmod(0o755)
    env = {"GPUKILN_ENGINE": "", "GPUKILN_HOME": str(another_home(folder / "a home", settings))}
    env["PATH"] = f"{folder}/bin:{os.environ['PATH']}"
    run = gpukiln(project, "build", "--json", before=as_user_without_namespaces(), **env)
    assert run.status == 0, run.err
    return project, run


def test_it_is_the_last_resort_and_says_once_what_it_does_not_shut_out(last_resort):
    project, run = last_resort
    assert run.err.count("the network and the host's files are not shut out") == 1
    assert "docker: it is not running" in run.err
    assert "embedded: " in run.err
    listed = json.loads((project.dist / "manifest.json").read_text())["artifacts"]
    assert {each["format"]: each["not_shut_out"] for each in listed} == {
        "wheel": ["network", "host files"],
        "conda": ["network", "host files"],
    }
    assert list((project.root.parent / "a home/work").iterdir()) == []


@needs_containers
def test_its_bytes_are_the_containers(last_resort, tmp_path):
    project = last_resort[0].copy(tmp_path, cache=False)
    project.build()
    ours, theirs = (manifest.read(each.dist).artifacts for each in (last_resort[0], project))
    assert len(theirs) == 2
    assert [each.sha256 for each in ours] == [each.sha256 for each in theirs]
    assert [each.not_shut_out for each in theirs] == [(), ()]


def test_it_replays_what_any_engine_compiled(built):
    built.write("tiny/tiny/new.py", "")
    run = built.build(GPUKILN_ENGINE="none")
    assert (run.statuses, run.count("replayed"), run.count("compiled")) == ({"built"}, 3, 0)


@pytest.mark.parametrize("engine", ["none", pytest.param("embedded", marks=needs_containers)])
def test_a_script_meets_the_same_world_as_in_a_container(built, engine):
    script = Path(__file__).with_name("guests") / "look_around.py"
    built.write("tiny/csrc/look_around.py", script.read_text())
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = ["python", "csrc/look_around.py", script, server.getsockname()[1]]
        run = gpukiln(built, "shell", CELL, "--", *command, GPUKILN_ENGINE=engine)
    assert run.status == 0, run.err
    assert json.loads(run.out) == SEEN


def test_a_header_and_a_library_of_the_hosts_do_not_get_in(built):
    header = Path("/usr/lib/os-release")  # not every machine has real headers
    assert header.exists()
    built.write("tiny/csrc/two.cu", f'#if !__has_include("{header}")\n#error the host is not seen\n#endif\n')
    run = built.run("build", GPUKILN_ENGINE="none")
    assert (run.status, "the host is not seen" in run.cell["message"]) == (1, True)

    library = next(Path("/usr").glob("lib*/**/libstdc++.so.6")).resolve()
    built.write("tiny/csrc/two.cu", "")
    built.edit("tiny/setup.py", "libraries=libraries", f"libraries=libraries, extra_link_args=[{str(library)!r}]")
    run = built.run("build", GPUKILN_ENGINE="none")
    assert (run.status, str(library) in run.cell["message"]) == (1, True)


def test_a_matrix_that_names_an_image_is_refused(built):
    built.matrix(image="localhost/other")
    run = built.run("build", GPUKILN_ENGINE="none")
    assert (run.status, "names an image" in run.cell["message"]) == (1, True)

"""The rendered workflows with shards, and a build that is stopped and run again.

The runners are the repository's own, so the jobs share installed toolchains. Each job starts with no compiled object.
"""

import json
import re
import shutil
import sys

import pytest
from ci.github_api import github_api
from ci.replay import Run, event, outer_env
from ci.repository import Repository, git
from ci.runner_disk import RunnerDisk, link_tree

from ci import tiny
from gpukiln.core import files
from support.projects import output

JOB = "tiny-cu129"
FIRST, SECOND = (f"objects-{JOB}--{number}" for number in (1, 2))
HOST_OBJECT = ".note.GNU-stack"  # is in the recording of a whole compile, and not in those of nvcc's steps

# The first shard gets a.cu and z.cu. With TROUBLE, the compile of z.cu fails or never ends.
SOURCES = {
    "a.cu": "__global__ void a(int *out) { *out = 1; }\n",
    "z.cu": '#include "trouble.h"\n__global__ void z(int *out) { *out = 2; }\n',
    "setup.py": """
import os, pathlib
from cudakit import SharedLibrary, setup

endless = '#if __INCLUDE_LEVEL__ < 60\\n#include "trouble.h"\\n#include "trouble.h"\\n#endif\\n'
troubles = {"never-ending": endless, "breaking": "#error not today\\n"}
pathlib.Path("trouble.h").write_text(troubles.get(os.environ.get("TROUBLE"), ""))
setup(SharedLibrary("tiny.libtiny", ["a.cu", "tiny.cu", "z.cu"]))
""",
}


def time_is_up_after(compiles):
    """The real `timeout`, whose alarm goes off once the job's cache has that many objects."""
    script = f"""#!/bin/bash
{shutil.which("timeout")} "$@" &
while kill -0 $! && [ "$(grep -rlsF {HOST_OBJECT} "$GPUKILN_CACHE/objects" | wc -l)" -lt {compiles} ]; do
  sleep 0.5
done
sleep 2
kill -ALRM $!
wait $!
"""
    return {"timeout": script}


@pytest.fixture(scope="module")
def origin(tmp_path_factory, settings):
    repository = Repository(tmp_path_factory.mktemp("shards") / "origin")
    tiny.write(repository, "tiny", SOURCES)
    repository.write("noxfile.py", "from gpukiln.nox import register\n\nregister()\n")
    repository.write("nox", f'#!/bin/sh\nexec "{sys.executable}" -m nox "$@"\n').chmod(0o755)
    packages = {"tiny": {"path": "tiny", "abi": "none", "pass_env": ["TROUBLE"]}}
    ci = {"nox": "nox", "runs_on": ["self-hosted"], "shards": 2, "minutes": 15}
    repository.matrix(names=[], packages=packages, sm=[90], formats=["wheel"], ci=ci)
    env = outer_env(settings) | {"GPUKILN_HOME": str(settings.home)}
    for command in ("lock", "ci"):
        output(sys.executable, "-m", "gpukiln", command, cwd=repository.root, env=env)
    repository.commit()
    git(repository.root, "tag", "v1.0")
    return repository


@pytest.fixture(scope="module")
def api():
    with github_api() as server:
        yield server


@pytest.fixture(scope="module")
def start(origin, settings, api, runners_python, tmp_path_factory):
    disk = RunnerDisk(tmp_path_factory.mktemp("disk"), runners_python)
    link_tree(settings.home / "downloads", disk.folder / "home/downloads")
    env = outer_env(settings) | {"GPUKILN_HOME": str(disk.folder / "home")}
    yield lambda **details: Run(origin.root, disk, event("push", **details), env, api=api.url)
    files.remove(disk.folder)


@pytest.fixture(scope="module")
def sharded(origin, start):
    return start().replay(origin.workflow("main"))


def contents(artifact, suffix=""):
    return [stored.read_bytes() for name, stored in artifact.items() if name.name.endswith(suffix)]


def objects_in(artifact):
    return sum(HOST_OBJECT.encode() in content for content in contents(artifact))


def wheel(run):
    (content,) = contents(run.artifacts[f"part-build-{JOB}"], ".whl")
    return content


def device_compiles(run):
    logs = b"".join(contents(run.artifacts[f"part-build-{JOB}"], ".log"))
    (count,) = re.findall(rb"(\d+) device compiles", logs)
    return int(count)


@pytest.mark.slow
def test_the_shards_compile_each_source_once_and_the_last_job_none(sharded):
    assert sharded.results == dict.fromkeys(("plan", "compile", "build", "gate"), "success"), sharded.log
    assert [objects_in(sharded.artifacts[name]) for name in (FIRST, SECOND)] == [2, 1], sharded.log
    assert contents(sharded.artifacts[FIRST], ".whl") == []
    assert device_compiles(sharded) == 0


@pytest.mark.slow
def test_shards_that_are_damaged_or_lost_cost_only_time(origin, sharded):
    run = sharded.again(caches={})
    run.jobs["compile"]["result"] = "cancelled"
    damaged = {}
    for name, stored in sharded.artifacts[FIRST].items():
        damaged[name] = run.new_folder() / "half"
        damaged[name].write_bytes(stored.read_bytes()[: stored.stat().st_size // 2])
    run.artifacts = {FIRST: damaged, SECOND: None}
    run.replay(origin.workflow("main"), only={"build", "gate"})
    assert (run.results["build"], run.results["gate"]) == ("success", "success"), run.log
    assert (device_compiles(run), wheel(run)) == (3, wheel(sharded))


@pytest.mark.slow
def test_a_release_that_runs_out_of_time_goes_on_from_there(origin, start, sharded, api):
    name = f"times-gpukiln-{JOB}"
    api.add_artifact(name, {path: stored.read_bytes() for path, stored in sharded.artifacts[name].items()})
    release = origin.workflow("release")
    run = start(ref="refs/tags/v1.0").replay(release, only={"plan"})
    (times,) = contents(run.artifacts.pop("times"))  # with none, the sources are dealt in turn
    assert [source for source, _, _ in json.loads(times)] == ["a.cu", "tiny.cu", "z.cu"]

    run = run.again(gpu_env={"TROUBLE": "never-ending"}, tools=time_is_up_after(1))
    run.replay(release, only={"compile"}, row=1)
    assert (run.results["compile"], objects_in(run.artifacts[FIRST])) == ("success", 1), run.log

    run = run.again(tools=time_is_up_after(2)).replay(release, only={"build"})
    assert (run.results["build"], "choose Re-run failed jobs" in run.log) == ("failure", True), run.log

    del run.artifacts[FIRST]
    run = run.again(github=run.github | {"run_attempt": 2}, gpu_env={}, tools={})
    assert run.replay(release, only={"build"}).results["build"] == "success", run.log
    assert (device_compiles(run), wheel(run)) == (1, wheel(sharded))


@pytest.mark.slow
def test_a_build_that_fails_keeps_its_objects_for_a_re_run_and_for_the_next_push(origin, sharded):
    run = sharded.again(caches={}, artifacts={FIRST: sharded.artifacts[FIRST]}, gpu_env={"TROUBLE": "breaking"})
    run.replay(origin.workflow("main"), only={"build"})
    assert (run.results["build"], "not today" in run.log, "Re-run" in run.log) == ("failure", True, False), run.log
    (cache,) = run.caches.values()
    cached = {path: path for path in cache.glob("objects/*/calls/*/*")}
    assert objects_in(run.artifacts[f"objects-{JOB}--attempt1"]) == objects_in(cached) == 3

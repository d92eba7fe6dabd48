"""This repository's workflows, each job with nothing on its disk. `nox -s replay` shows how much each takes.

The GPU job is not replayed, as these packages' kernels need a real GPU. For a shorter run, REPLAY_MATRIX replaces
keys of the matrix, as in '{sm: [90], static_sm: [90], python: ["3.11"]}'. The lock needs the first Python to stay.
"""

import json
import os
import sys

import pytest
import yaml
from ci.replay import PULL_REQUEST, QUEUE, Run, event, outer_env
from ci.repository import ROOT, Repository, git
from ci.runner_disk import PROMISED_BYTES, RunnerDisk

from gpukiln.ci import build_jobs, workflows
from gpukiln.core import files
from gpukiln.matrix import load
from gpukiln.model import facts, manifest
from gpukiln.toolchain import nccl_apt
from support import github
from support.projects import output

pytestmark = pytest.mark.slow

MATRIX = load(ROOT / "matrix.yaml")
BUILDS = [job.name for job in build_jobs.build_jobs(MATRIX, {cell.package.name for cell in MATRIX.cells}, {})]
PASSED = {"result": "success", "outputs": {}}  # for a job that has a test of its own


@pytest.fixture(scope="module")
def origin(tmp_path_factory, settings):
    repository = Repository(tmp_path_factory.mktemp("own") / "origin").copy_this_project()
    if changes := yaml.safe_load(os.environ.get("REPLAY_MATRIX", "")):
        repository.write("matrix.yaml", yaml.safe_dump(yaml.safe_load(MATRIX.file.read_text()) | changes))
        workflows.write(workflows.render(load(repository.root / "matrix.yaml"), settings))
        repository.commit()
    return repository


@pytest.fixture
def start(origin, settings, runners_python, tmp_path_factory):
    """Start a run. Afterwards, show what each job took, and fail if one took more than a runner is sure to have."""
    disk = RunnerDisk(tmp_path_factory.mktemp("disk"), runners_python)
    runs = []

    def new_run(context, **fields):
        runs.append(Run(origin.root, disk, context, outer_env(settings), **fields))
        return runs[-1]

    yield new_run
    files.remove(disk.folder)
    for run in runs:
        for job, steps in run.peaks.items():
            shown = [f"{step} {peak / 10**9:.1f}" for step, peak in steps.items()]
            print(f"\n{job}: {max(steps.values()) / 10**9:.1f} GB ({', '.join(shown)})")
            assert max(steps.values()) < PROMISED_BYTES


@pytest.mark.parametrize("name", BUILDS)
def test_a_build_job(origin, start, settings, name):
    run = start(event("push"), variables={"GPUKILN_DEBIAN_MIRROR": nccl_apt._mirror(settings)})
    run.replay(origin.workflow("main"), only={"plan"}).replay(origin.workflow("main"), only={"build"}, row=name)
    assert run.results == {"plan": "success", "build": "success"}, run.log


@pytest.mark.parametrize("session", MATRIX.ci.sessions)
def test_a_session(origin, start, session):
    run = start(event("push")).replay(origin.workflow("main"), only={"check"}, row=session)
    assert run.results == {"check": "success"}, run.log


def test_a_fork(origin, start):
    origin.propose(PULL_REQUEST, {"packages/sok/NOTES.md": "Words."}, merge=True)
    run = start(event("pull_request", head="stranger/project"), jobs={"check": PASSED})
    run.replay(origin.workflow("pr"), only={"plan", "build", "route", "gpu", "gate"})
    assert [run.results[job] for job in ("build", "gpu", "gate")] == ["success", "skipped", "success"], run.log
    assert "The gate is green" in run.summary
    assert "sok-cu129-py311-ncclstatic" in run.summary.partition("### Not run")[2]


def test_a_merge_queue_with_no_variables(origin, start):
    origin.propose(QUEUE.format(branch="main"), {"packages/cudamat/NOTES.md": "Words."}, {"NOTES.md": "More."})
    run = start(event("merge_group")).replay(origin.workflow("pr"), only={"plan", "build", "route"})
    assert set(run.results.values()) == {"success"}, run.log
    routes = json.loads(run.jobs["route"]["outputs"]["routes"])
    cells = [cell for cell in load(origin.root / "matrix.yaml").cells if cell.package.name == "cudamat"]
    native = {f"cuda{cell.cuda_major}": cell.id for cell in cells if not cell.target.is_cross_built}
    assert routes == {"gpu-h100": native}


def test_a_release_of_every_package(origin, start, settings, tmp_path):
    """One build stands in for the build jobs. No GPU job has run, so the gate is red, and is then overruled."""
    build = [sys.executable, "-m", "gpukiln", "build", f"--platform={','.join(facts.PLATFORMS)}"]
    output(*build, f"--out={tmp_path / 'parts/all'}", cwd=origin.root, env=settings.environ)
    built = manifest.read(tmp_path / "parts/all").artifacts
    part = {path.relative_to(tmp_path / "parts"): path for path in tmp_path.glob("parts/**/*") if path.is_file()}
    git(origin.root, "tag", "v1.0")

    with github.github_server(tmp_path / "hub") as hub:
        pushed = event("push", ref="refs/tags/v1.0") | {"repository": github.REPOSITORY}
        run = start(pushed, api=hub.urls["api"], server=hub.urls["web"], tokens={"contents+pages": github.TOKEN})
        run.variables["GPUKILN_DEBIAN_MIRROR"] = nccl_apt._mirror(settings)
        run.jobs.update(dict.fromkeys(("check", "build", "gpu"), PASSED))
        run.artifacts["part-build-all"] = part
        run.replay(origin.workflow("release"), only={"plan", "route", "gate"})
        assert [run.results[job] for job in ("plan", "route", "gate")] == ["success", "success", "failure"], run.log
        assert "has no test result from gpu-h100" in run.summary

        run.jobs["gate"] = PASSED
        run.replay(origin.workflow("release"), only={"publish"})
        assert run.results["publish"] == "success", run.log

    published = json.loads(git(origin.root, "show", "gh-pages:stable/manifest.json"))["artifacts"]
    assert sorted(artifact["sha256"] for artifact in published) == sorted(artifact.sha256 for artifact in built)
    assert {artifact.cell for artifact in built} == {cell.id for cell in load(origin.root / "matrix.yaml").cells}


def test_an_upgrade_with_no_variables(origin, start):
    run = start(event("schedule")).replay(origin.workflow("upgrade"), only={"lock"})
    assert run.results == {"lock": "success"}, run.log
    (lock,) = [stored for name, stored in run.artifacts["upgrade"].items() if name.name == "lock"]
    assert "[[static_nccl]]" in lock.read_text()

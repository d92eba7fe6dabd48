"""The rendered workflows of someone else's repository, whose matrix is in a folder, with a real build.

Only GitHub and the GPU's driver are stood in for.
"""

import copy
import json
import re

import pytest
from ci.replay import Run, event
from ci.repository import H100, Repository, git

from gpukiln.cli import main
from gpukiln.kit import kit_files

FOLDER = "my python"
CELL = "tiny-cu129-py3"
TINY = {
    "pyproject.toml": """
[build-system]
requires = ["setuptools>=77"]
build-backend = "cudakit.backend"
backend-path = ["_build"]

[project]
name = "tiny"
version = "1.0"

[tool.setuptools]
packages = ["tiny"]
""",
    "setup.py": 'from cudakit import SharedLibrary, setup\nsetup(SharedLibrary("tiny.libtiny", ["tiny.cu"]))\n',
    "tiny.cu": '__global__ void fill(int *out) { *out = 7; }\nextern "C" int seven() { return 7; }\n',
    "tiny/__init__.py": 'import ctypes\nlibrary = ctypes.CDLL(__path__[0] + "/libtiny.so")\n',
    "tests/test_tiny.py": """
import ctypes, pytest, tiny

def test_library():
    assert tiny.library.seven() == 7

@pytest.mark.gpu
def test_driver():
    assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
""",
}


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("replay") / "origin")
    repository.commit()
    git(repository.root, "branch", "gh-pages")
    for name, text in TINY.items():
        repository.write(f"{FOLDER}/tiny/{name}", text)
    for name, path in kit_files().items():
        repository.write(f"{FOLDER}/tiny/_build/cudakit/{name}", path.read_bytes())
    keys = {"sm": [90], "formats": ["wheel"], "runners": [H100], "ci": {"nightly": "nightly"}}
    matrix = repository.matrix(f"{FOLDER}/matrix.yaml", ["tiny"], **keys)
    assert main(["lock", "-f", str(matrix.file)]) == main(["ci", "-f", str(matrix.file)]) == 0
    repository.commit()
    return repository


@pytest.fixture(scope="module")
def start(origin, settings, stand_in_driver):
    env = settings.host_env("PIP_", "UV_", "CONDA") | {"GPUKILN_HOME": str(settings.home)}
    gpu_env = {"LD_LIBRARY_PATH": stand_in_driver()}
    settings.cache.mkdir(parents=True, exist_ok=True)
    return lambda github: Run(origin.root, origin.root.parent, github, env, gpu_env, settings.cache)


@pytest.fixture(scope="module")
def nightly(origin, start):
    return start(event("schedule")).replay(origin.workflow("nightly"))


def test_a_nightly_is_built_tested_and_published(origin, nightly):
    assert nightly.results == dict.fromkeys(("plan", "build", "route", "gpu", "gate", "publish"), "success"), (
        nightly.log
    )
    assert nightly.runners["gpu-h100"] == {"group": "gpu", "labels": ["self-hosted", "h100"]}
    assert {job for job, runner in nightly.runners.items() if runner != "ubuntu-24.04"} == {"gpu-h100"}
    assert "The gate is green: 1 of 1" in nightly.summary

    (artifact,) = json.loads(git(origin.root, "show", "gh-pages:nightly/manifest.json"))["artifacts"]
    assert re.fullmatch(r"1\.0\.dev\d{12}\+cu129", artifact["version"])
    assert not artifact["untested"]
    assert ("gpu", 90, "passed") in [(run["device"], run["sm"], run["status"]) for run in artifact["tests"]]
    assert f"nightly/{artifact['path']}" in git(origin.root, "ls-tree", "-r", "--name-only", "gh-pages")


def test_a_gpu_job_sends_back_results_and_no_packages(nightly):
    assert {path.suffix for path in nightly.artifacts["part-gpu-h100"]} & {".whl", ".xml"} == {".xml"}


@pytest.mark.parametrize(
    ("result", "lost", "complaint"),
    [
        ("skipped", True, "job gpu: skipped"),
        ("cancelled", False, "job gpu: cancelled"),
        ("success", True, f"{CELL}: the wheel has no test result from gpu-h100"),
    ],
)
def test_the_gate_is_red_for_a_skipped_cancelled_or_missing_job(origin, nightly, result, lost, complaint):
    run = copy.deepcopy(nightly)
    run.jobs["gpu"]["result"] = result
    if lost:
        del run.artifacts["part-gpu-h100"]
    run.replay(origin.workflow("nightly"), only={"gate", "publish"})
    assert (run.results["gate"], run.results["publish"]) == ("failure", "skipped")
    assert complaint in run.summary


def test_a_broken_runner_is_blamed_before_any_package_is_installed(origin, nightly, stand_in_driver):
    run = copy.deepcopy(nightly)
    run.gpu_env, run.log = {"LD_LIBRARY_PATH": stand_in_driver("INIT=803")}, ""
    run.replay(origin.workflow("nightly"), only={"gpu"})
    assert run.results["gpu"] == "failure"
    assert "The runner is broken" in run.summary
    assert "Test CUDA 12" not in run.log


def test_a_fork_gets_a_verdict_but_no_self_hosted_runner(origin, start, nightly):
    run = start(event("pull_request", head="stranger/project"))
    run.jobs = {name: nightly.jobs[name] for name in ("plan", "build")}
    run.artifacts = {name: files for name, files in nightly.artifacts.items() if name.startswith("part-build-")}
    run.replay(origin.workflow("pr"), only={"route", "gpu", "gate"})
    assert [run.results[job] for job in ("route", "gpu", "gate")] == ["skipped", "skipped", "success"], run.log
    assert set(run.runners.values()) == {"ubuntu-24.04"}
    assert "a fork's code never reaches a self-hosted runner" in run.summary


def test_a_pull_request_that_touches_no_package_builds_nothing(origin, start):
    origin.write("README.md", "Words.")
    origin.commit()
    run = start(event("pull_request")).replay(origin.workflow("pr"))
    skipped = dict.fromkeys(("build", "route", "gpu"), "skipped")
    assert run.results == {"plan": "success", **skipped, "gate": "success"}, run.log

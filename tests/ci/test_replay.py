"""The rendered workflows of someone else's repository, whose matrix is in a folder, with a real install and build.

Only GitHub and the GPU's driver are stood in for. The repository has no variables, and its default branch is master.
"""

import hashlib
import json
import re
import sys

import pytest
import requests
from ci.github_api import github_api
from ci.replay import PULL_REQUEST, QUEUE, Run, event, outer_env
from ci.repository import H100, TOOL_PARTS, Repository, git
from ci.runner_disk import PROMISED_BYTES, RunnerDisk
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from ci import tiny
from gpukiln.core import files
from gpukiln.toolchain import uv_runner
from support import github
from support.artifacts import Spec, make_dist
from support.projects import output
from support.repositories import git_server

FOLDER = "my python"
CELL = "tiny-cu129-py3"


@pytest.fixture(scope="module")
def tool(tmp_path_factory):
    """gpukiln's repository on a server: its requirement, by its branch."""
    folder = tmp_path_factory.mktemp("tool")
    Repository(folder / "gpukiln").copy_this_project(*TOOL_PARTS)
    with git_server(folder) as server:
        yield f"gpukiln @ git+{server.url}/gpukiln@main"


@pytest.fixture(scope="module")
def origin(tmp_path_factory, tool, settings):
    """The repository, as a developer leaves it who installed gpukiln from there with uv."""
    folder = tmp_path_factory.mktemp("replay")
    repository = Repository(folder / "origin", "master")
    tiny.write(repository, f"{FOLDER}/tiny")
    ci = {"install": None, "release": "github:self", "nightly": "nightly", "keep_nightlies": 1, "upgrade": "weekly"}
    repository.matrix(f"{FOLDER}/matrix.yaml", ["tiny"], sm=[90], formats=["wheel"], runners=[H100], ci=ci)

    install = ["pip", "install", "--no-deps", f"--python={sys.executable}", f"--target={folder / 'site'}", tool]
    output(find_uv_bin(), *install, env=uv_runner.uv_env(settings))
    env = outer_env(settings) | {"PYTHONPATH": str(folder / "site"), "GPUKILN_HOME": str(settings.home)}
    for command in ("lock", "ci"):
        output(sys.executable, "-m", "gpukiln", command, cwd=repository.root / FOLDER, env=env)
    repository.commit()
    return repository


@pytest.fixture(scope="module")
def api():
    with github_api() as server:
        yield server


@pytest.fixture(scope="module")
def start(origin, settings, api, runners_python, stand_in_driver, tmp_path_factory):
    disk = RunnerDisk(tmp_path_factory.mktemp("disk"), runners_python, downloads=settings.home / "downloads")
    gpu_env = {"LD_LIBRARY_PATH": stand_in_driver()}

    def new_run(name, **details):
        return Run(origin.root, disk, event(name, branch="master", **details), outer_env(settings), gpu_env, api.url)

    yield new_run
    files.remove(disk.folder)


@pytest.fixture(scope="module")
def nightly(origin, start):
    return start("schedule").replay(origin.workflow("nightly"))


def after_the_build(run, nightly):
    """Give a run that has planned the same cells the nightly's packages, in place of building them again."""
    assert run.jobs["plan"]["outputs"].get("builds") == nightly.jobs["plan"]["outputs"]["builds"], run.log
    run.jobs["build"] = nightly.jobs["build"]
    run.artifacts = {name: files for name, files in nightly.artifacts.items() if name.startswith("part-build-")}
    return run


def published(origin, folder="nightly"):
    return json.loads(git(origin.root, "show", f"gh-pages:{folder}/manifest.json"))["artifacts"]


def test_a_nightly_is_built_tested_and_published(origin, nightly, api):
    assert nightly.results == dict.fromkeys(("plan", "build", "route", "gpu", "gate", "publish"), "success"), (
        nightly.log
    )
    assert nightly.runners["gpu-h100"] == {"group": "gpu", "labels": ["self-hosted", "h100"]}
    assert {job for job, runner in nightly.runners.items() if runner != "ubuntu-24.04"} == {"gpu-h100"}
    assert "The gate is green: 1 of 1" in nightly.summary

    (artifact,) = published(origin)
    assert re.fullmatch(r"1\.0\.post0\.dev\d{9}\+cu129", artifact["version"])
    assert not artifact["untested"]
    assert ("gpu", 90, "passed") in [(run["device"], run["sm"], run["status"]) for run in artifact["tests"]]
    assert f"nightly/{artifact['path']}" in git(origin.root, "ls-tree", "-r", "--name-only", "gh-pages")
    assert "matrix.yaml" not in git(origin.root, "ls-tree", "-r", "--name-only", "gh-pages")
    assert api.page_builds == 1


def test_the_jobs_install_the_developers_commit_and_nothing_that_is_not_pinned(origin, nightly, tool):
    ((_, requirement, constraints), (temp, _)), *others = nightly.disk.installs.items()
    assert not others
    assert re.fullmatch(re.escape(tool.removesuffix("main")) + "[0-9a-f]{40}", requirement)
    stems = [path.stem.split("-") for path in temp.glob("venv/lib/*/site-packages/*.dist-info")]
    installed = {f"{canonicalize_name(name)}=={version}" for name, version in stems if name not in ("pip", "gpukiln")}
    assert {pin.partition("==")[0] for pin in installed} > {"hatchling", "nox", "requests"}
    assert installed <= set(constraints.split())


def test_every_job_fits_and_the_toolchain_goes_before_the_tests(nightly):
    assert max(peak for steps in nightly.peaks.values() for peak in steps.values()) < PROMISED_BYTES
    build = nightly.peaks["build tiny-cu129"]
    assert build["Install and test without a GPU"] < build["Build and audit"] / 2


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
    run = nightly.again()
    run.jobs["gpu"]["result"] = result
    if lost:
        del run.artifacts["part-gpu-h100"]
    run.replay(origin.workflow("nightly"), only={"gate", "publish"})
    assert (run.results["gate"], run.results["publish"]) == ("failure", "skipped")
    assert complaint in run.summary


def test_a_broken_runner_is_blamed_before_any_package_is_installed(origin, nightly, stand_in_driver):
    run = nightly.again(gpu_env={"LD_LIBRARY_PATH": stand_in_driver("INIT=803")})
    run.replay(origin.workflow("nightly"), only={"gpu"})
    assert run.results["gpu"] == "failure"
    assert "The runner is broken" in run.summary
    assert "Test CUDA 12" not in run.log


def test_a_fork_gets_a_verdict_but_no_self_hosted_runner(origin, start, nightly):
    origin.propose(PULL_REQUEST, {f"{FOLDER}/tiny/NOTES.md": "Words."}, {"README.md": "More."}, merge=True)
    run = start("pull_request", head="stranger/project").replay(origin.workflow("pr"), only={"plan"})
    after_the_build(run, nightly).replay(origin.workflow("pr"), only={"route", "gpu", "gate"})
    assert [run.results[job] for job in ("route", "gpu", "gate")] == ["skipped", "skipped", "success"], run.log
    assert set(run.runners.values()) == {"ubuntu-24.04"}
    assert "a fork's code never reaches a self-hosted runner" in run.summary
    assert {path.suffix for path in run.artifacts["dist"]} & {".whl", ".xml"} == {".xml"}


def test_a_merge_queue_tests_all_its_commits_on_the_gpu(origin, start, nightly):
    origin.propose(QUEUE.format(branch="master"), {f"{FOLDER}/tiny/NOTES.md": "Words."}, {"README.md": "More."})
    run = start("merge_group").replay(origin.workflow("pr"), only={"plan"})
    after_the_build(run, nightly).replay(origin.workflow("pr"), only={"route", "gpu", "gate"})
    assert set(run.results.values()) == {"success"}, run.log
    assert "fork" not in run.summary


def test_a_pull_request_that_touches_no_package_builds_nothing(origin, start):
    origin.propose(PULL_REQUEST, {"README.md": "Words."}, merge=True)
    run = start("pull_request").replay(origin.workflow("pr"))
    skipped = dict.fromkeys(("build", "route", "gpu"), "skipped")
    assert run.results == {"plan": "success", **skipped, "gate": "success"}, run.log


def with_dist(nightly, *specs):
    """The nightly's run, as if its gate had passed these packages."""
    folder = nightly.new_folder()
    make_dist(folder, *specs)
    content = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    return nightly.again(artifacts={"dist": content})


def test_the_next_nightly_replaces_the_last_and_a_site_that_is_not_served_is_pointed_out(origin, nightly, api):
    api.has_pages = False
    run = with_dist(nightly, Spec("tiny", version="1.1.dev1")).replay(origin.workflow("nightly"), only={"publish"})
    assert run.results["publish"] == "success", run.log
    assert [artifact["version"] for artifact in published(origin)] == ["1.1.dev1+cu129"]
    assert "::warning::The site was not built" in run.log


@pytest.mark.slow
def test_a_release_puts_its_files_on_githubs_releases_and_its_index_beside_the_nightlies(origin, nightly, tmp_path):
    git(origin.root, "tag", "v1.0")
    with github.github_server(tmp_path) as hub:
        run = nightly.again(api=hub.urls["api"], server=hub.urls["web"], tokens={"contents+pages": github.TOKEN})
        run.github = event("push", branch="master", ref="refs/tags/v1.0") | {"repository": github.REPOSITORY}
        run.replay(origin.workflow("release"), only={"publish"})
        assert run.results["publish"] == "success", run.log
        (artifact,) = published(origin, "stable")
        assert hashlib.sha256(requests.get(artifact["url"], timeout=60).content).hexdigest() == artifact["sha256"]
    on_pages = git(origin.root, "ls-tree", "-r", "--name-only", "gh-pages").splitlines()
    assert {path.partition("/")[0] for path in on_pages} == {".nojekyll", "nightly", "stable"}
    assert [path for path in on_pages if path.startswith("stable/") and path.endswith(".whl")] == []


def test_a_site_that_pages_would_refuse_is_not_pushed(origin, nightly):
    origin.propose("refs/heads/gh-pages", {"large.bin": bytes(100 * 1024**2 + 1)})
    before = git(origin.root, "rev-parse", "gh-pages")
    run = nightly.again().replay(origin.workflow("nightly"), only={"publish"})
    assert (run.results["publish"], git(origin.root, "rev-parse", "gh-pages")) == ("failure", before)
    assert "large.bin: it has 105 MB" in run.log


@pytest.mark.slow
def test_an_upgrade_opens_one_pull_request_and_keeps_it_current(origin, start, api):
    lock, branch = f"{FOLDER}/matrix.lock", "gpukiln-my-python-upgrade"
    newest = (origin.root / lock).read_text()
    run = start("schedule").replay(origin.workflow("upgrade"))
    assert (set(run.results.values()), api.pulls) == ({"success"}, []), run.log

    origin.write(lock, re.sub(r'"setuptools-[^-]+-py3', '"setuptools-77.0-py3', newest))
    origin.commit()
    api.lets_actions_open_pulls = False
    run = start("schedule").replay(origin.workflow("upgrade"))
    assert (run.results["propose"], "allow GitHub Actions to create pull requests" in run.log) == ("failure", True)

    api.lets_actions_open_pulls = True
    for _ in range(2):
        assert run.replay(origin.workflow("upgrade"), only={"propose"}).results["propose"] == "success", run.log
        (pull,) = api.pulls
        assert (pull["head"], pull["base"]) == (branch, "master")
        assert re.search(r"Approve workflows to run.*\n    wheel +setuptools +77\.0 ", pull["body"], re.DOTALL)
        pull["body"] = "out of date"
    assert git(origin.root, "diff", "--name-only", "master", branch) == lock
    assert git(origin.root, "show", f"{branch}:{lock}") == newest.strip()

    origin.propose(f"refs/heads/{branch}", {"mended.txt": "A maintainer's commit."})
    assert run.replay(origin.workflow("upgrade"), only={"propose"}).results["propose"] == "success", run.log
    assert "mended.txt" in git(origin.root, "ls-tree", "--name-only", branch)

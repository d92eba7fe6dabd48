import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ci.expressions import expand, holds
from ci.replay import event, statuses
from ci.repository import A100, H100, ROOT, Repository

from gpukiln.cli import main
from gpukiln.core.errors import MatrixError

HOSTILE = 'it\'s "$(id)": #x `y` }} [[ 7*7 ]]'
SHAPES = {
    "matrix.yaml": {},
    "own.yaml": {
        "runners": [H100, A100],
        "cuda": ["12.9", "13.0"],
        "ci": {"nox": "scripts/nox", "sessions": ["lint"], "release": "s3://bucket/a", "nightly": "s3://bucket/b"}
        | {"prepare": "scripts/prepare.sh", "upgrade": "monthly"},
    },
    "deep/er/matrix.yaml": {
        "runners": [H100],
        "naming": "suffix",
        "ci": {"repository": "owner/project", "runs_on": ["self-hosted", "big"], "release": "pypi", "nightly": "dev"}
        | {"shards": "auto", "minutes": 7200},
    },
    "hub.yaml": {
        "packages": {"demo": {"path": "demo", "torch": ["2.10"]}},
        "ci": {"release": "github:self", "nightly": "github:owner/project", "allow_untested": True, "upgrade": "daily"}
        | {"shards": 8},
    },
    "it's odd/matrix.yaml": {
        "runners": [H100 | {"labels": [HOSTILE, "${{ secrets.KEY }}"], "group": HOSTILE}],
        "ci": {"runs_on": HOSTILE, "install": HOSTILE, "release": HOSTILE, "allow_untested": True},
    },
}


def ci(matrix, *arguments):
    return main(["ci", "-f", str(matrix.file), *arguments])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The workflows of every shape of matrix, side by side in one repository."""
    repository = Repository(tmp_path_factory.mktemp("shapes") / "repository")
    for at, keys in SHAPES.items():
        assert ci(repository.matrix(at, **keys)) == 0
    return repository.root / ".github/workflows"


def jobs_of(path):
    return yaml.safe_load(path.read_text())["jobs"]


def every_job(folder):
    jobs = [(path, name, job) for path in folder.glob("*.yml") for name, job in jobs_of(path).items() if "steps" in job]
    assert len({path for path, _, _ in jobs}) == 25
    return jobs


def test_actionlint_passes(folder, conda_tool):
    tools = conda_tool("actionlint", "shellcheck") / "bin"
    for root in (folder.parents[1], ROOT):
        command = [tools / "actionlint", "-shellcheck", tools / "shellcheck", *root.glob(".github/workflows/*.yml")]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_zizmor_passes(folder):
    zizmor = Path(sys.executable).with_name("zizmor")
    command = [zizmor, "--offline", "--persona=pedantic", "--strict-collection", folder, ROOT / ".github/workflows"]
    done = subprocess.run(command, capture_output=True, text=True, env={"PATH": os.defpath})
    assert done.returncode == 0, done.stdout + done.stderr


def test_this_repository_commits_what_its_matrix_renders():
    assert main(["ci", "--check", "-f", str(ROOT / "matrix.yaml")]) == 0


def test_jobs_are_limited_and_pinned_and_expand_nothing_in_a_shell(folder):
    for _, name, job in every_job(folder):
        assert job["timeout-minutes"] > 0
        reads = {"contents": "read"} | ({"actions": "read"} if "--times" in str(job) else {})
        assert name in ("publish", "propose") or job["permissions"] == reads
        assert name not in ("publish", "propose") or job["runs-on"] == "ubuntu-24.04"
        assert "secrets." not in str(job).replace("\\\\u007b secrets.", "")
        for step in job["steps"]:
            assert re.fullmatch(r"[\w/-]+@[0-9a-f]{40}", step["uses"]) if "uses" in step else "${{" not in step["run"]
            assert "$(id)" not in step.get("run", "")


def test_the_matrix_text_arrives_unchanged(folder):
    context = {"github": event("push")}
    (gpu,) = jobs_of(folder / "gpukiln-it-s-odd-gpu.yml").values()
    assert expand(gpu["runs-on"], context) == {"group": HOSTILE, "labels": [HOSTILE, "${{ secrets.KEY }}"]}
    release = jobs_of(folder / "gpukiln-it-s-odd-release.yml")
    assert expand(release["build"]["runs-on"], context) == [HOSTILE]
    variables = [step.get("env", {}) for step in release["publish"]["steps"]]
    assert [env[name] for env in variables for name in ("REQUIREMENT", "TO") if name in env] == [HOSTILE] * 2


@pytest.mark.parametrize(
    ("github", "admitted"),
    [
        (event("push"), True),
        (event("schedule"), True),
        (event("merge_group"), True),
        (event("pull_request"), True),
        (event("pull_request", head="stranger/project"), False),
        (event("pull_request", head=None), False),
        (event("pull_request_target"), False),
        (event("issue_comment"), False),
    ],
)
def test_the_gpu_workflow_guards_itself_whoever_calls_it(folder, github, admitted):
    context = {"github": github, "inputs": {"routes": '{"gpu-h100": {"cuda12": "x"}}'}} | statuses([])
    jobs = jobs_of(folder / "gpukiln-own-gpu.yml")
    assert {name: holds(job["if"], context) for name, job in jobs.items()} == {"gpu-h100": admitted, "gpu-a100": False}


@pytest.mark.parametrize("job", ["compile", "build"])
def test_a_fork_is_built_on_githubs_runners(folder, job):
    runs_on = jobs_of(folder / "gpukiln-deep-er-pr.yml")[job]["runs-on"]
    for name in ("pull_request", "merge_group"):
        assert expand(runs_on, {"github": event(name)}) == ["self-hosted", "big"]
    assert expand(runs_on, {"github": event("pull_request", head="stranger/project")}) == "ubuntu-24.04"


def test_a_runner_calls_the_sessions_that_its_driver_allows(folder):
    jobs = jobs_of(folder / "gpukiln-own-gpu.yml")
    sessions = {name: re.findall(r"\./scripts/nox -s (test-cuda\d+)", str(job)) for name, job in jobs.items()}
    assert sessions == {"gpu-h100": ["test-cuda12", "test-cuda13"], "gpu-a100": ["test-cuda12"]}


def test_the_gate_hears_of_every_job_and_a_release_uses_no_cache(folder):
    jobs = jobs_of(folder / "gpukiln-own-release.yml")
    assert set(jobs["gate"]["needs"]) == jobs.keys() - {"gate", "publish"}
    assert set(re.findall(r"(\w+)=\$\{\{ needs\.\1\.result", str(jobs["gate"]))) == set(jobs["gate"]["needs"])
    assert jobs["publish"]["permissions"]["id-token"] == "write"
    assert "actions/cache" not in str(jobs)
    assert "actions/cache/save" in str(jobs_of(folder / "gpukiln-own-main.yml"))


@pytest.mark.parametrize("shards", ["failure", "cancelled", "skipped"])
def test_no_job_depends_on_how_the_shards_ended(folder, shards):
    jobs = jobs_of(folder / "gpukiln-deep-er-release.yml")
    passed = {"result": "success", "outputs": {"packages": '["demo"]', "routes": '{"gpu-h100": {}}'}}
    needs = dict.fromkeys(jobs, passed) | {"compile": {"result": shards}}
    for name in ("build", "route", "gpu", "publish"):
        assert holds(jobs[name]["if"], {"needs": needs} | statuses(["success", shards]))
        nothing_passed = dict.fromkeys(jobs, passed | {"result": "failure"})
        assert not holds(jobs[name]["if"], {"needs": nothing_passed} | statuses(["failure"]))
    assert jobs["compile"]["continue-on-error"]
    assert "compile" not in jobs["gate"]["needs"]
    assert "actions/cache" not in str(jobs)


def test_no_download_can_reach_another_run(folder):
    steps = [step for _, _, job in every_job(folder) for step in job["steps"] if "download-art" in step.get("uses", "")]
    assert {key for step in steps for key in step["with"]} == {
        *("name", "pattern", "path", "merge-multiple", "digest-mismatch")
    }


@pytest.mark.parametrize(
    ("shape", "runner", "build_minutes", "job_minutes"),
    [
        ("hub", "github-hosted", 120, 135),
        ("deep-er", "github-hosted", 345, 7200),
        ("deep-er", "self-hosted", 7185, 7200),
    ],
)
def test_a_build_is_stopped_before_github_ends_its_job(folder, shape, runner, build_minutes, job_minutes):
    jobs = jobs_of(folder / f"gpukiln-{shape}-main.yml")
    for job in (jobs["compile"], jobs["build"]):
        (minutes,) = [step["env"]["MINUTES"] for step in job["steps"] if "timeout" in step.get("run", "")]
        assert int(expand(minutes, {"runner": {"environment": runner}})) == build_minutes
        assert job["timeout-minutes"] == job_minutes


def test_a_step_of_the_users_runs_before_each_shard_too(repository):
    block = "{% block before_build %}\n      - run: ./generate\n{% endblock %}"
    repository.write("ci/pr.yml.j2", '{% extends "gpukiln/pr.yml.j2" %}' + block)
    assert ci(repository.matrix(ci={"shards": 2})) == 0
    jobs = jobs_of(repository.workflow("pr"))
    assert [name for name, job in jobs.items() if {"run": "./generate"} in job["steps"]] == ["compile", "build"]


def test_a_runners_own_files_are_deleted_only_for_pytorch_and_only_on_githubs(folder):
    steps = [(path, step) for path, _, job in every_job(folder) for step in job["steps"] if "sudo" in str(step)]
    assert {(path.stem.split("-")[1], step["if"]) for path, step in steps} == {
        ("hub", "runner.environment == 'github-hosted'")
    }


def test_only_the_sessions_jobs_prepare_their_runner(folder):
    assert [name for _, name, job in every_job(folder) if "prepare.sh" in str(job)] == ["check"] * 4


@pytest.mark.parametrize(
    ("workflow", "days"), [("pr", [2, 2, 2]), ("main", [2, 2, 2]), ("nightly", [2, 2, 2]), ("release", [2, 2, 14])]
)
def test_only_a_release_is_stored_for_long(folder, workflow, days):
    steps = [step for job in jobs_of(folder / f"gpukiln-{workflow}.yml").values() for step in job["steps"]]
    assert [step["with"]["retention-days"] for step in steps if "upload-artifact" in step.get("uses", "")] == days


def test_old_nightlies_are_removed_wherever_that_can_be_done(folder):
    keeping = {path.stem for path, _, job in every_job(folder) if "--keep 7" in str(job)}
    assert keeping == {f"gpukiln-{shape}-nightly" for shape in ("own", "deep-er", "hub")}


def test_check_shows_the_difference_and_writes_nothing(repository, capsys):
    matrix = repository.matrix()
    assert ci(matrix, "--check") == 1
    assert not (repository.root / ".github").exists()
    assert ci(matrix) == ci(matrix, "--check") == 0

    before = repository.workflow("main").read_text()
    assert ci(repository.matrix(ci={"branch": "trunk"}), "--check") == 1
    assert '-    branches: ["main"]\n+    branches: ["trunk"]' in capsys.readouterr().out
    assert repository.workflow("main").read_text() == before


def test_a_checkout_with_windows_line_ends_has_not_drifted(repository):
    ci(matrix := repository.matrix())
    path = repository.workflow("pr")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert ci(matrix, "--check") == 0


def test_only_our_own_files_are_removed_or_replaced(repository, capsys):
    ci(repository.matrix(runners=[H100]))
    gpu, theirs = repository.workflow("gpu"), repository.write(".github/workflows/docs.yml", "theirs")
    matrix = repository.matrix()
    assert (ci(matrix, "--check"), ci(matrix), gpu.exists(), theirs.read_text()) == (1, 0, False, "theirs")

    repository.workflow("pr").write_text("mine")
    assert ci(matrix) == 2
    assert "is in the way" in capsys.readouterr().err
    assert repository.workflow("pr").read_text() == "mine"


def test_outside_git_the_workflows_go_beside_the_matrix(repository):
    (repository.root / ".git").rename(repository.root / "not-git")
    ci(repository.matrix("python/matrix.yaml"))
    assert (repository.root / "python/.github/workflows/gpukiln-pr.yml").is_file()


def test_the_manuals_template_extends_ours(repository):
    (template,) = re.findall(r"```jinja\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)
    repository.write("ci/pr.yml.j2", template)
    assert ci(repository.matrix()) == 0
    jobs = jobs_of(repository.workflow("pr"))
    assert jobs["gate"]["needs"] == ["plan", "build", "docs"]
    assert "make -C docs" in str(jobs["docs"])
    assert "docs" not in jobs_of(repository.workflow("main"))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("jobs:\n{% if %}", "pr.yml.j2:2"),
        ("jobs:\n\n  [[ nothing ]]", "pr.yml.j2:3: 'nothing' is undefined"),
        ("[[ ci.__class__.__mro__ ]]", "unsafe"),
        ('{% extends "pr.yml.j2" %}', "extends itself"),
        ('{% include "gone.j2" %}', "gone.j2, which does not exist"),
        ("jobs: [", "does not render to YAML"),
        ("", "no jobs"),
    ],
)
def test_a_bad_template_is_named(repository, capsys, template, message):
    repository.write("ci/pr.yml.j2", template)
    assert ci(repository.matrix()) == 2
    assert message in capsys.readouterr().err
    assert not (repository.root / ".github").exists()


def test_an_expression_in_a_group_is_refused(repository, capsys):
    assert ci(repository.matrix(runners=[H100 | {"group": "${{ secrets.KEY }}"}])) == 2
    assert "would be run as an expression" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["--base", "main"], ["plan", "--check"], ["--cuda", "12"], ["health"]])
def test_an_option_is_never_silently_ignored(repository, arguments):
    assert ci(repository.matrix(cuda=["12.9", "13.0"]), *arguments) == 2


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"brnach": "main"}, "did you mean branch"),
        ({"nox": "nox; id"}, "not a script's path"),
        ({"repository": "project"}, "owner/name"),
        ({"minutes": 0}, "cannot be given 0 minutes"),
        ({"install": "${{ secrets.KEY }}"}, "not plain text"),
        ({"nox": "scripts/nox", "install": "gpukiln"}, "keep nox or install"),
        ({"sessions": ["lint"]}, "needs a script"),
        ({"shared": ["srk"]}, "does not exist"),
        ({"release": "s3://bucket/a", "nightly": "s3://bucket/a/"}, "a place of its own"),
        ({"release": "github:self", "nightly": "stable"}, "a place of its own"),
        ({"release": "github:project"}, "owner/name"),
        ({"prepare": "prepare.sh"}, "only before sessions"),
        ({"shards": 0}, "not a number of shards"),
        ({"shards": 257}, "give 2 to 256, auto"),
        ({"shards": "many"}, "not a number of shards"),
        ({"keep_days": 91}, "for 91 days"),
        ({"keep_nightlies": -1}, "-1"),
        ({"test_disk": "lots"}, "not a size"),
        ({"upgrade": "weakly"}, "did you mean weekly"),
        ({"release": "/srv/wheels"}, "does not outlast the job"),
        ({"release": "https://me:secret@example.invalid"}, "no password"),
    ],
)
def test_a_bad_ci_section_is_refused(repository, section, message):
    with pytest.raises(MatrixError, match=message):
        repository.matrix(ci=section)

"""What `gpukiln ci` finds out or refuses, so that no run fails for it later."""

import json
import os
import subprocess

import pytest
import yaml
from ci.repository import A100, H100, INSTALL, ROOT, Repository, git

from gpukiln.cli import main

TESTED = {"runners": [H100]}


def ci(matrix, *arguments):
    return main(["ci", "-f", str(matrix.file), *arguments])


@pytest.mark.parametrize(
    ("keys", "section", "message"),
    [
        (TESTED, {"release": "pypi"}, "PyPI refuses a local version such as 1.0+cu129"),
        (TESTED, {"nightly": "TestPyPI"}, "PyPI refuses a local version"),
        (TESTED | {"naming": "variants", "cuda": ["12.9", "13.0"]}, {"release": "pypi"}, "refuses a wheel variant"),
        (TESTED | {"formats": ["conda"]}, {"release": "https://example.invalid/"}, "builds none"),
        ({}, {"release": "stable"}, "the matrix lists no runners"),
        ({}, {"nightly": "github:self"}, "the matrix lists no runners"),
        (TESTED | {"sm": [80]}, {"release": "stable"}, "no runner has an SM and a driver for demo-cu129-py3"),
        ({"runners": [A100], "cuda": ["12.9", "13.0"]}, {"release": "stable"}, "a driver for demo-cu130-py3\n"),
        ({"runners": [A100], "sm": ["75+ptx"]}, {"release": "stable"}, "a driver for demo-cu129-py3"),
        (TESTED, {"release": "github:other/project", "repository": "owner/project"}, "can write only to owner/project"),
    ],
)
def test_what_publish_would_refuse_is_refused_at_once(repository, capsys, keys, section, message):
    assert ci(repository.matrix(**keys, ci=section)) == 2
    assert message in capsys.readouterr().err
    assert not (repository.root / ".github").exists()


@pytest.mark.parametrize(
    ("keys", "section"),
    [
        (TESTED | {"naming": "suffix"}, {"release": "pypi"}),
        (TESTED, {"release": "https://example.invalid/"}),
        (TESTED | {"sm": ["80+ptx"]}, {"release": "stable"}),
        ({}, {"release": "stable", "allow_untested": True}),
        (TESTED, {"release": "GitHub: Owner/Project/", "nightly": "github:self", "repository": "owner/project"}),
    ],
)
def test_what_publish_would_take_is_rendered(repository, keys, section):
    assert ci(repository.matrix(**keys, ci=section)) == 0


def rendered_branch(repository):
    assert ci(repository.matrix()) == 0
    (branch,) = yaml.safe_load(repository.workflow("main").read_text())[True]["push"]["branches"]
    return branch


@pytest.mark.parametrize(
    ("first", "others", "expected"),
    [("master", [], "master"), ("master", ["feature"], "master"), ("develop", [], "develop")],
)
def test_a_new_repository_goes_by_its_branches(tmp_path, first, others, expected):
    repository = Repository(tmp_path / "new", first)
    for name in others:
        repository.commit()
        git(repository.root, "switch", "--create", name)
    assert rendered_branch(repository) == expected


def test_a_clone_goes_by_its_origin(tmp_path, repository):
    upstream = Repository(tmp_path / "upstream", "stable/next")
    upstream.commit()
    git(upstream.root, "branch", "main")
    git(repository.root, "remote", "add", "origin", str(upstream.root))
    git(repository.root, "fetch")
    git(repository.root, "remote", "set-head", "origin", "--auto")
    assert rendered_branch(repository) == "stable/next"


def test_in_doubt_the_branch_must_be_named_but_a_job_asks_github(repository, capsys, monkeypatch):
    repository.commit()
    git(repository.root, "branch", "master")
    event = repository.write("event.json", json.dumps({"repository": {"default_branch": "master"}}))
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(event))
    monkeypatch.setenv("GITHUB_WORKSPACE", str(repository.root / "elsewhere"))
    assert ci(repository.matrix()) == 2
    assert "ci: {branch: NAME}" in capsys.readouterr().err
    assert ci(repository.matrix(ci={"branch": "main"})) == 0
    monkeypatch.setenv("GITHUB_WORKSPACE", str(repository.root))
    assert rendered_branch(repository) == "master"


@pytest.mark.parametrize(
    ("given", "installed"),
    [
        (INSTALL, INSTALL.replace("gpukiln @", "gpukiln[s3] @")),
        ("gpukiln[s3]@https://example.invalid/a.whl", "gpukiln[s3]@https://example.invalid/a.whl"),
        ("git+https://example.invalid/gpukiln", "gpukiln[s3] @ git+https://example.invalid/gpukiln"),
        ("./vendor/gpukiln", "./vendor/gpukiln[s3]"),
        ("gpukiln-1.0-py3-none-any.whl", "gpukiln-1.0-py3-none-any.whl[s3]"),
    ],
)
def test_a_bucket_gets_its_extra(repository, given, installed):
    assert ci(repository.matrix(**TESTED, ci={"install": given, "release": "s3://bucket/a"})) == 0
    _, install, *_ = yaml.safe_load(repository.workflow("release").read_text())["jobs"]["publish"]["steps"]
    assert install["env"]["REQUIREMENT"] == installed


@pytest.mark.parametrize(("given", "warned"), [("gpukiln==0.1.0", True), (INSTALL, False), ("./vendor", False)])
def test_installing_by_name_is_warned_of(repository, capsys, given, warned):
    assert ci(repository.matrix(ci={"install": given})) == 0
    assert ("whatever their index serves" in capsys.readouterr().err) == warned


@pytest.mark.parametrize(
    ("sizes", "problem"),
    [
        ({"a.whl": 100 * 1024**2, ".git/pack": 2 * 10**9}, None),
        ({"old/a.whl": 100 * 1024**2 + 1}, "old/a.whl: it has 105 MB"),
        ({f"{number}.whl": 10**8 + 1 for number in range(10)}, "it would have 1.0 GB"),
    ],
)
def test_the_limits_of_pages(repository, capsys, sizes, problem):
    for name, size in sizes.items():
        os.truncate(repository.write(f"site/{name}"), size)
    assert main(["ci", "pages", "--from", str(repository.root / "site")]) == (1 if problem else 0)
    assert (problem or "can take") in capsys.readouterr().out


@pytest.mark.parametrize(
    ("runner", "session", "status", "allows_namespaces"),
    [("github-hosted", "tests", 0, True), ("github-hosted", "lint", 0, False), ("self-hosted", "tests", 2, False)],
)
def test_only_githubs_runner_is_prepared_for_this_suite(repository, runner, session, status, allows_namespaces):
    sudo = repository.write("bin/sudo", '#!/bin/sh\necho "$*"\n')  # the only program that the script can find
    sudo.chmod(0o755)
    command = ["/bin/bash", ROOT / "scripts/prepare_runner.sh", session]
    env = {"PATH": str(sudo.parent), "RUNNER_ENVIRONMENT": runner}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, "apparmor_restrict_unprivileged_userns=0" in done.stdout) == (status, allows_namespaces)

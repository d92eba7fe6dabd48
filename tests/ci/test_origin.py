"""Where the workflows get gpukiln, for each way in which the copy that renders them was really installed."""

import hashlib
import json
import shutil
import sys

import pytest
import yaml
from ci.repository import TOOL_PARTS, Repository, git

from support.projects import Project, output
from support.servers import http_server

REMOTE = "https://example.invalid/acme/gpukiln.git"


def pip_install(requirement, site):
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", f"--target={site}"]
    output(sys.executable, "-m", "pip", "install", *options, requirement)
    return site


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A checkout whose commit has been pushed, and the folder into which it was installed."""
    folder = tmp_path_factory.mktemp("origin")
    checkout = Repository(folder / "a checkout").copy_this_project(*TOOL_PARTS)
    git(checkout.root, "remote", "add", "origin", REMOTE)
    git(checkout.root, "update-ref", "refs/remotes/origin/main", "HEAD")
    return checkout, pip_install(checkout.root, folder / "site")


@pytest.fixture
def checkout(installed):
    checkout, _ = installed
    yield checkout
    git(checkout.root, "remote", "set-url", "origin", REMOTE)
    git(checkout.root, "reset", "--hard", git(checkout.root, "rev-list", "--max-parents=0", "HEAD"))
    git(checkout.root, "update-ref", "refs/remotes/origin/main", "HEAD")


@pytest.fixture
def render(installed, repository):
    """Render with the copy in `site`. Gives the jobs' requirement, or the refusal."""

    def run(site=installed[1], **ci):
        repository.matrix(ci=ci or {"install": None})
        done = Project(repository.root, repository.root / "cache").run("ci", PYTHONPATH=str(site))
        if done.status:
            assert (done.status, (repository.root / ".github").exists()) == (2, False)
            return json.loads(done.out)["error"]
        _, step, *_ = yaml.safe_load(repository.workflow("pr").read_text())["jobs"]["plan"]["steps"]
        return step.get("env", {}).get("REQUIREMENT")

    return run


@pytest.mark.parametrize(
    ("remote", "address"),
    [
        (REMOTE, REMOTE),
        (REMOTE.replace("//", "//me:secret@"), REMOTE),
        ("git@github.com:acme/gpukiln.git", "https://github.com/acme/gpukiln.git"),
        ("ssh://git@github.com/acme/gpukiln", "https://github.com/acme/gpukiln"),
    ],
)
def test_a_checkout_gives_its_remote_and_commit(checkout, render, remote, address):
    git(checkout.root, "remote", "set-url", "origin", remote)
    assert render() == f"gpukiln @ git+{address}@{git(checkout.root, 'rev-parse', 'HEAD')}"


@pytest.mark.parametrize("remote", ["/srv/gpukiln", "me@example.invalid:gpukiln"])
def test_a_remote_that_no_runner_reaches_is_refused(checkout, render, remote):
    git(checkout.root, "remote", "set-url", "origin", remote)
    assert "a runner cannot reach" in render()


def test_a_checkout_whose_commit_is_not_what_runs_is_refused(checkout, render):
    checkout.commit()
    assert "whose commit is on no remote" in render()
    checkout.write("ci/pr.yml.j2", "changed")
    assert "which has changes" in render()
    checkout.commit()
    git(checkout.root, "update-ref", "refs/remotes/origin/main", "HEAD")
    assert "has changed since gpukiln was installed" in render()


def test_a_copy_from_an_index_is_refused_unless_a_script_provides_gpukiln(installed, render, tmp_path):
    site = shutil.copytree(installed[1], tmp_path / "site", ignore=shutil.ignore_patterns("direct_url.json"))
    assert "came from an index" in render(site)
    assert render(site, nox="scripts/nox") is None


def test_an_archive_gives_its_address_and_hash(checkout, render, tmp_path):
    archive = tmp_path / "gpukiln.tar.gz"
    git(checkout.root, "archive", "--prefix=gpukiln/", f"--output={archive}", "HEAD")
    with http_server(tmp_path) as server:
        site = pip_install(f"{server.url}/{archive.name}", tmp_path / "site")
    sha256 = hashlib.sha256(archive.read_bytes()).hexdigest()
    assert render(site) == f"gpukiln @ {server.url}/{archive.name}#sha256={sha256}"

"""Every refusal comes before the first write. Anything bound for PyPI is a dry run, which makes no request."""

from dataclasses import replace

import pytest

from gpukiln.model import manifest
from gpukiln.model.manifest import CellRun, Finding
from gpukiln.publish import checks
from support.artifacts import Spec, make_artifact, make_dist, save


def with_run(artifact, **changes):
    return replace(artifact, tests=(replace(artifact.tests[0], **changes),))


def failed_audit(artifact):
    finding = Finding("sm-missing", "error", "lib.so", "no code for SM 75")
    return replace(artifact, audit=replace(artifact.audit, ok=False, findings=(finding,)))


def failed_on_another_gpu(artifact):
    return replace(artifact, tests=(*artifact.tests, replace(artifact.tests[0], status="failed", gpu="T4", sm=75)))


@pytest.mark.parametrize(
    ("spoil", "words", "excusable"),
    [
        (failed_audit, "failed its audit (sm-missing)", False),
        (failed_on_another_gpu, "failed on T4", False),
        (lambda artifact: with_run(artifact, device="cpu", gpu=None, status="failed"), "failed on a CPU", False),
        (lambda artifact: replace(artifact, tests=()), "has not passed its tests on a GPU", True),
        (lambda artifact: with_run(artifact, device="cpu"), "has not passed its tests on a GPU", True),
        (lambda artifact: with_run(artifact, status="not run"), "has not passed its tests on a GPU", True),
        (lambda artifact: with_run(artifact, sha256="0" * 64), "its GPU pass is for other bytes", True),
        (lambda artifact: replace(artifact, sha256="0" * 64), "changed since it was audited", False),
        (lambda artifact: replace(artifact, path="wheels/cu129/gone.whl"), "the file is missing", False),
        (lambda artifact: replace(artifact, path="manifest.json"), "no place for a wheel", False),
    ],
)
def test_one_bad_file_stops_them_all(tmp_path, kiln, spoil, words, excusable):
    dist, site = tmp_path / "dist", tmp_path / "site"
    listing = make_dist(dist, Spec("good"), Spec("poor"))
    manifest.write(dist, replace(listing, artifacts=(listing.artifacts[0], spoil(listing.artifacts[1]))))
    refused = kiln("publish", "--from", dist, "--to", site)
    assert (refused.status, site.exists()) == (1, False)
    assert words in refused.text

    assert kiln("publish", "--from", dist, "--to", site, "--allow-untested").status == (0 if excusable else 1)
    if excusable:
        assert [artifact.untested for artifact in manifest.read(site).artifacts] == [False, True]
        assert "published untested" in (site / "index.html").read_text()


def test_all_objections_come_at_once_each_with_its_remedy(tmp_path, kiln):
    listing = make_dist(tmp_path, Spec("big", payload="x" * 3000), *(Spec(f"p{n}", tested=False) for n in range(14)))
    save(tmp_path, replace(listing, cells=(CellRun("sok-cu130-py3", "failed", message="nvcc failed\nmore"),)))
    text = kiln("publish", "--from", tmp_path, "--to", tmp_path / "site", "--max-size", "3kB").text
    assert "sok-cu130-py3: its build failed: nvcc failed\n" in text
    assert "the limit is 3.0 kB (sm_80 80 kB, sm_90 90 kB, compute_90 9.0 kB)" in text
    assert "and 2 more" in text
    assert text.count("  fix: ") == 3


def test_only_leaves_out_a_failed_cell(tmp_path, kiln):
    listing = make_dist(tmp_path / "dist", Spec(), Spec(cuda="13.0", tested=False))
    save(tmp_path / "dist", replace(listing, cells=(*listing.cells, CellRun("sok-cu130-py3", "failed"))))
    command = ["publish", "--from", tmp_path / "dist", "--to", tmp_path / "site", "--only"]
    assert kiln(*command, "*-cu129-*").actions == ["added"]
    assert [cell.id for cell in manifest.read(tmp_path / "site").cells] == ["demo-cu129-py3"]
    assert kiln(*command, "*-cu129-*,typo").status == 2


@pytest.mark.parametrize("place", ["pypi", "PyPI", "testpypi"])
def test_pypi_refuses_a_local_version_and_takes_a_suffix(tmp_path, kiln, empty_pypi, place):
    make_dist(tmp_path / "local", Spec())
    refused = kiln("publish", "--from", tmp_path / "local", "--to", place, "--dry-run")
    assert refused.status == 1
    assert "local version 1.0+cu129" in refused.text
    assert "naming: suffix" in refused.document["fix"]

    make_dist(tmp_path / "suffix", Spec(naming="suffix"), Spec(format="conda", tested=False))
    assert kiln("publish", "--from", tmp_path / "suffix", "--to", place, "--dry-run").actions == ["added", "skipped"]


def test_pypi_has_a_size_limit_that_can_be_raised(tmp_path, kiln, empty_pypi):
    listing = make_dist(tmp_path, Spec(naming="suffix"))
    save(tmp_path, replace(listing, artifacts=(replace(listing.artifacts[0], size=100 * 2**20 + 1),)))
    command = ["publish", "--from", tmp_path, "--to", "pypi", "--dry-run"]
    assert "too-large" in kiln(*command).text
    assert kiln(*command, "--max-size", "200MiB").actions == ["added"]


@pytest.mark.parametrize(
    ("header", "tag", "words"),
    [
        ("Requires-Dist: dep @ file:///dep.whl", "manylinux_2_28", ["dependency given by URL"]),
        ("Classifier: Private :: Do Not Upload", "manylinux_2_28", ["Private classifier"]),
        ("Requires-Dist: dep>=1", "linux", ["plain linux tag"]),
        ("Requires-Dist: dep>=1", "manylinux_2_28", []),
    ],
)
def test_what_else_pypi_refuses(tmp_path, header, tag, words):
    wheel = make_artifact(tmp_path, Spec(naming="suffix"))
    found = checks.for_pypi(replace(wheel, path=wheel.path.replace("manylinux_2_28", tag)), header.encode())
    assert all(word in objection.message for word, objection in zip(words, found, strict=True))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--to", "dist"], "to itself"),
        (["--to", "dist/manifest.json"], "not a folder"),
        (["--to", ""], "an empty name"),
        (["--to", "gs://bucket"], "a gs:// address"),
        (["--to", "s3://"], "not a bucket"),
        (["--to", "https://"], "not a URL"),
        (["--to", "site", "--from", "nowhere"], "has no manifest.json"),
        (["--to", "site", "--client", "uv"], "for a package index"),
        (["--to", "site", "--yank", "x.whl"], "go together"),
        (["--to", "site", "--reason", "bad"], "go together"),
        (["--to", "site", "--yank", "x.whl", "--reason", "bad"], "no file named x.whl"),
        (["--to", "pypi", "--yank", "x.whl", "--reason", "bad"], "no way to yank"),
        (["--to", "testpypi", "--client", "uv"], "does not know testpypi"),
    ],
)
def test_bad_usage_is_explained(tmp_path, monkeypatch, kiln, arguments, words):
    monkeypatch.chdir(tmp_path)
    make_dist(tmp_path / "dist", Spec())
    outcome = kiln("publish", *arguments, "--dry-run")
    assert (outcome.status, [path.name for path in tmp_path.iterdir()]) == (2, ["dist"])
    assert words in outcome.document["error"]
    assert outcome.document["fix"]


def test_an_empty_dist_is_not_a_release(tmp_path, kiln):
    make_dist(tmp_path)
    outcome = kiln("publish", "--from", tmp_path, "--to", tmp_path / "site")
    assert (outcome.status, (tmp_path / "site").exists()) == (1, False)

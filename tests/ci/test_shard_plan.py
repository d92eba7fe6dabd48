"""How many shards a run gets, and whose record of times it goes by."""

import json
from collections import Counter

import pytest
from ci.github_api import github_api
from ci.replay import NAME

from gpukiln.build.costs import record
from gpukiln.cli import main

JOB = "demo-cu129"
ARTIFACT = f"times-gpukiln-{JOB}"


def recorded(seconds):
    rows = [[f"k{number}.cu", each, 10**9] for number, each in enumerate(seconds)]
    return {"demo-12.9/costs/1.json": json.dumps(rows)}


@pytest.fixture
def api(monkeypatch):
    with github_api() as server:
        monkeypatch.delenv("GITHUB_OUTPUT", raising=False)
        for name, value in {"API_URL": server.url, "REPOSITORY": NAME, "TOKEN": "read"}.items():
            monkeypatch.setenv(f"GITHUB_{name}", value)
        yield server


@pytest.fixture
def plan(repository, api, capsys, tmp_path):
    """Each build job's number of shards, and the warnings."""

    def run(shards="auto", **keys):
        matrix = repository.matrix(ci={"shards": shards}, **keys)
        assert main(["ci", "plan", "-f", str(matrix.file), "--json", "--times", str(tmp_path / "times")]) == 0
        printed = capsys.readouterr()
        rows = json.loads(printed.out)["shards"]
        counts = Counter(row["name"] for row in rows)
        expected = [(name, number + 1, count) for name, count in counts.items() for number in range(count)]
        assert [(row["name"], row["shard"], row["shards"]) for row in rows] == expected
        return counts, printed.err

    return run


@pytest.mark.parametrize(
    ("seconds", "count"),
    [([100] * 12, 0), ([100] * 13, 2), ([300] * 32, 8), ([300] * 1000, 16), ([7200, 3600, 3600], 2), ([7200], 0)],
)
def test_auto_goes_by_the_sum_and_by_the_longest_source(api, plan, tmp_path, seconds, count):
    api.add_artifact(ARTIFACT, recorded([1]))
    api.add_artifact(ARTIFACT, recorded(seconds))
    assert plan()[0][JOB] == count
    handed_over = record.read(tmp_path / "times/objects/demo-12.9")
    assert sum(cost.seconds for cost in handed_over.values()) == sum(seconds)


def test_a_number_is_taken_whatever_the_times(api, plan):
    api.add_artifact(ARTIFACT, recorded([1]))
    assert plan("3", cuda=["12.9", "13.0"])[0] == {JOB: 3, "demo-cu130": 3}
    assert plan(1)[0] == {}


def test_with_no_record_only_compiled_kernels_get_shards(plan):
    packages = {"demo": {"path": "demo"}, "jit": {"path": "jit", "kernels": "runtime"}}
    assert plan(" Auto", names=list(packages), packages=packages)[0] == {JOB: 4}


@pytest.mark.parametrize("origin", [{"fork": True}, {"branch": "feature"}, {"expired": True}])
def test_only_the_default_branchs_own_record_counts(api, plan, origin):
    api.add_artifact(ARTIFACT, recorded([300] * 8))
    api.add_artifact(ARTIFACT, recorded([300] * 1000), **origin)
    assert plan()[0] == {JOB: 2}


@pytest.mark.parametrize(
    "content",
    [b"no archive", {"demo-12.9/costs/1.json": "[[1]]"}, recorded([float("inf")]), recorded([float("nan"), -1])],
)
def test_a_damaged_record_counts_as_none(api, plan, content):
    api.add_artifact(ARTIFACT, content)
    assert plan()[0] == {JOB: 4}


def test_a_refusal_by_github_is_said_once_and_stops_nothing(api, plan):
    api.shows_artifacts = False
    counts, warnings = plan(cuda=["12.9", "13.0"])
    assert (list(counts.values()), warnings.count("going on without recorded times")) == ([4, 4], 1)


@pytest.mark.parametrize(("packages", "each"), [(3, 85), (128, 2), (129, 0)])
def test_all_shards_fit_into_one_matrix_of_githubs(plan, packages, each):
    names = [f"p{number}" for number in range(packages)]
    counts, _ = plan(200, names=names)
    assert {counts[f"{name}-cu129"] for name in names} == {each}


def test_outside_a_workflow_no_times_can_be_fetched(repository, api, monkeypatch, capsys):
    monkeypatch.delenv("GITHUB_TOKEN")
    assert main(["ci", "plan", "-f", str(repository.matrix().file), "--times", "times"]) == 2
    assert "needs GITHUB_TOKEN" in capsys.readouterr().err

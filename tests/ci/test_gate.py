from dataclasses import replace

import pytest
from ci.repository import A100, H100

from gpukiln.ci import gate, routing
from gpukiln.cli import main
from gpukiln.model.manifest import CellRun, Manifest, TestRun
from support.artifacts import Spec, make_dist

CELL = "demo-cu129-py3"
GREEN = dict.fromkeys(("plan", "build", "route", "gpu"), "success")


def runner(sm, driver="580"):
    return {"labels": ["self-hosted", "GPU"], "sm": sm, "driver": driver}


@pytest.mark.parametrize(
    ("spec", "sm", "driver", "routed"),
    [
        (Spec(sass=("80",), ptx=()), 89, "535", True),
        (Spec(sass=("80",), ptx=()), 90, "580", False),
        (Spec(sass=("80", "90a", "100a"), ptx=()), 103, "580", False),
        (Spec(sass=(), ptx=("90",)), 90, "535", False),
        (Spec(sass=(), ptx=("90",)), 120, "575", True),
        (Spec(cuda="13.0"), 90, "575.57.08", False),
        (Spec(cuda="13.0"), 90, "580", True),
    ],
)
def test_the_binary_decides_the_route(repository, tmp_path, spec, sm, driver, routed):
    matrix = repository.matrix(runners=[runner(sm, driver)])
    expected = {f"gpu-sm{sm}": {spec.cell.cuda_major: [spec.cell.id]}} if routed else {}
    assert routing.routes(matrix, make_dist(tmp_path / "dist", spec)) == expected


def test_runners_with_the_same_labels_get_jobs_of_their_own(repository):
    matrix = repository.matrix(runners=[H100, H100 | {"group": "other"}])
    assert list(routing.gpu_jobs(matrix)) == ["gpu-h100", "gpu-h100-2"]


def test_an_sm_is_covered_only_if_a_runner_loads_its_code(repository, tmp_path):
    matrix = repository.matrix(runners=[runner(89), runner(90, "535")])
    specs = Spec(sass=("75", "80", "86", "90")), Spec(cuda="13.0", sass=("90", "100f"))
    assert routing.gaps(matrix, make_dist(tmp_path / "dist", *specs)) == [
        "demo-cu130-py3: no runner can run it",
        "CUDA 12.9: no runner covers SM 75, 80",
        "CUDA 13.0: no runner covers SM 90, 100f",
    ]


@pytest.fixture
def matrix(repository):
    return repository.matrix(runners=[H100, A100], formats=["wheel"])


@pytest.fixture
def dist(tmp_path):
    """One wheel, which passed on the CPU, an H100 and an A100, in that order."""
    built = make_dist(tmp_path / "dist", Spec(pythons=("3.12",)))
    cpu = TestRun("3.12", "cpu", "passed", built.artifacts[0].sha256)
    gpus = [replace(cpu, device="gpu", sm=sm, driver=driver) for sm, driver in ((90, "580.95.05"), (80, "535.54.03"))]
    return with_wheel(built, tests=(cpu, *gpus))


def with_wheel(dist, **fields):
    return replace(dist, artifacts=(replace(dist.artifacts[0], **fields),))


def with_run(dist, number, **fields):
    runs = list(dist.artifacts[0].tests)
    runs[number] = replace(runs[number], **fields)
    return with_wheel(dist, tests=tuple(runs))


def test_a_whole_run_is_green(matrix, dist):
    assert gate.judge(matrix, {"demo"}, GREEN, dist, fork=False) == gate.Verdict(1, (), ())


def test_a_conda_package_may_be_missing_only_if_it_is_unavailable(repository, dist):
    matrix = repository.matrix(runners=[H100, A100], formats=["wheel", "conda"])
    assert gate.judge(matrix, {"demo"}, GREEN, dist, fork=False).problems == (f"{CELL}: no conda for Python 3.12",)
    with_gap = replace(dist, cells=(replace(dist.cells[0], conda_unavailable="conda-forge has no quack"),))
    assert gate.judge(matrix, {"demo"}, GREEN, with_gap, fork=False).problems == ()


@pytest.mark.parametrize("job", [*GREEN, "check"])
@pytest.mark.parametrize("result", ["skipped", "cancelled", "failure", ""])
def test_any_job_that_did_not_succeed_is_red(matrix, dist, job, result):
    verdict = gate.judge(matrix, {"demo"}, GREEN | {job: result}, dist, fork=False)
    assert verdict.problems == (f"job {job}: {result or 'missing'}",)


def test_a_job_that_the_gate_was_not_told_of_is_red(matrix, dist):
    verdict = gate.judge(matrix, {"demo"}, {"plan": "success", "build": "success"}, dist, fork=False)
    assert verdict.problems == ("job route: missing", "job gpu: missing")


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda d: Manifest(), "no build job reported it"),
        (lambda d: replace(d, cells=(CellRun(CELL, "unavailable", message="no archive"),)), "build unavailable"),
        (lambda d: replace(d, artifacts=()), "no wheel for Python 3.12"),
        (lambda d: with_wheel(d, audit=replace(d.artifacts[0].audit, ok=False)), "the wheel failed its audit"),
        (lambda d: with_run(d, 0, status="not run"), "the wheel has no test result from the CPU"),
        (
            lambda d: with_run(d, 1, status="not run", reason="no test has the marker gpu"),
            "the wheel has no test result from gpu-h100 (Python 3.12): no test has the marker gpu",
        ),
        (lambda d: with_run(d, 1, status="failed"), "the wheel's tests failed on gpu-h100"),
        (lambda d: with_run(d, 1, sha256="0" * 64), "the wheel has no test result from gpu-h100"),
        (lambda d: with_run(d, 1, driver="570.26"), "the wheel has no test result from gpu-h100"),
        (lambda d: with_run(d, 2, sm=90, driver="580.95.05"), "the wheel has no test result from gpu-a100"),
        (lambda d: with_run(d, 2, python="3.13"), "the wheel has no test result from gpu-a100"),
    ],
)
def test_green_jobs_without_evidence_are_red(matrix, dist, spoil, problem):
    (found,) = gate.judge(matrix, {"demo"}, GREEN, spoil(dist), fork=False).problems
    assert found.startswith(f"{CELL}: {problem}")


def test_what_was_built_must_be_what_was_planned(matrix, dist):
    problems = gate.judge(matrix, {"other"}, GREEN, dist, fork=False).problems
    assert problems == ("other: planned, but the matrix has no cell of it", f"{CELL}: built, but not planned")


def test_what_no_runner_can_run_is_named_but_not_red(repository, dist):
    matrix = repository.matrix(runners=[runner(75)], formats=["wheel"])
    verdict = gate.judge(matrix, {"demo"}, GREEN | {"gpu": "skipped"}, dist, fork=False)
    assert not verdict.problems
    assert "CUDA 12.9: no runner covers SM 80, 90" in verdict.markdown()


@pytest.mark.parametrize(("fork", "reason"), [(True, "a fork's pull request does not get"), (False, "put its address")])
def test_cells_that_the_plan_left_out_are_named_as_not_run(repository, dist, fork, reason):
    matrix = repository.matrix(cuda=["12.9", "13.0"], formats=["wheel"])
    results = {"plan": "success", "build": "success"}
    assert gate.judge(matrix, {"demo"}, results, dist, fork=fork).problems
    verdict = gate.judge(matrix, {"demo"}, results, dist, fork=fork, left_out={"demo-cu130-py3"})
    not_run = verdict.markdown().partition("### Not run")[2]
    assert (verdict.problems, reason in not_run, "demo-cu130-py3" in not_run) == ((), True, True)


@pytest.mark.parametrize(("packages", "status"), [("[]", 0), ("", 1), ("null", 1), ('["demo"]', 1)])
def test_a_lost_plan_is_not_an_empty_plan(repository, monkeypatch, packages, status):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    arguments = ["--packages", packages, "--results", "plan=success build=skipped"]
    assert main(["ci", "gate", "-f", str(repository.matrix().file), *arguments]) == status


def test_the_summary_keeps_a_message_as_text():
    assert "&lt;/pre&gt;&lt;img&gt;" in gate.Verdict(1, ("</pre><img>",), ()).markdown()

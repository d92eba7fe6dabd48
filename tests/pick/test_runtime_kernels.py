"""A package that compiles its kernels at run time goes wherever its CUDA and the driver do."""

from dataclasses import replace
from pathlib import Path

import pytest

from gpukiln.ci import routing
from gpukiln.dist.fit import Host, decide
from gpukiln.dist.report import charts
from gpukiln.model import Matrix, Runner
from gpukiln.model.manifest import Manifest
from support.artifacts import Spec, make_artifact


@pytest.fixture
def wheel(tmp_path):
    def make(cuda, sass=()):
        artifact = make_artifact(tmp_path, Spec(cuda=cuda, sass=sass, ptx=(), tested=False))
        return replace(artifact, audit=replace(artifact.audit, kernels="runtime"))

    return make


@pytest.mark.parametrize(
    ("sm", "driver", "cuda", "reason"),
    [
        (120, "580", "13.0", "CUDA 13.0 is newer"),
        (130, "580", "13.0", "CUDA 13.0 is newer"),
        (90, "550", "12.9", "needs driver 580.65.06"),
        (70, "580", "12.9", "CUDA 13 cannot for SM 70"),
    ],
)
def test_the_newest_cuda_that_serves_the_gpu_and_the_driver_wins(wheel, sm, driver, cuda, reason):
    decision = decide([wheel("12.9"), wheel("13.0")], Host((sm,), driver, "3.12"))
    assert decision.choice.cuda == cuda
    assert reason in decision.rejected[0][1]


def test_kernels_that_it_also_holds_still_say_where_it_runs(wheel):
    assert decide([wheel("12.9", sass=("80",))], Host((75,), "580", "3.12")).choice is None


def test_every_runner_tests_it_and_the_report_claims_no_sass(wheel):
    artifact = wheel("12.9")
    matrix = Matrix(Path("matrix.yaml"), (), runners=(Runner(("t4",), 75, "535"), Runner(("b200",), 100, "580")))
    assert list(routing.routes(matrix, Manifest((artifact,)))) == ["gpu-t4", "gpu-b200"]
    assert routing.gaps(matrix, Manifest((artifact,))) == []
    (row,) = charts.coverage([artifact]).rows
    *others, gb10 = row.marks
    assert (set(others), gb10) == ({"runtime"}, "none")  # that one needs a wheel for Arm

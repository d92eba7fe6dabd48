"""Each kind of project, and two from PyPI, cross-built unmodified and imported under emulation."""

from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
CELLS = [
    "hooked-cu129-py312-aarch64",
    "mesonic-cu129-py3-aarch64",
    "made-cu129-py3-ncclstatic-aarch64",
    "probing-cu129-py3-aarch64",
    "dependent-cu129-py3-aarch64",
    "triple-cu130-py312-torch211-ncclshared-aarch64",
]


@pytest.fixture(scope="module")
def built(build):
    return build("arm.yaml")


@pytest.mark.parametrize("cell", CELLS)
def test_each_kind_of_project_gives_an_audited_wheel(built, cell):
    wheel = built.artifact(cell)
    assert wheel["path"].endswith("manylinux_2_28_aarch64.whl")
    assert (wheel["audit"]["ok"], wheel["audit"]["sass"]) == (True, ["90"])
    assert (wheel["audit"]["nccl"] == "static") == ("ncclstatic" in cell)


def test_each_passes_its_tests_under_emulation(built):
    runs = built.tested()
    assert [run for run in runs if run[1] != "passed"] == []
    assert len(runs) == len(CELLS)


@pytest.mark.parametrize("example", ["somoclu", "cuvec"])
def test_a_public_sdist_needs_only_the_platform(projects, build, example):
    matrix = yaml.safe_load((EXAMPLES / example / "matrix.yaml").read_text())
    (projects / f"{example}.yaml").write_text(yaml.safe_dump(matrix | {"platform": "linux-aarch64"}))
    built = build(f"{example}.yaml")
    (cell,) = built.cells
    assert built.artifact(cell)["audit"]["ok"]
    assert built.artifact(cell, "conda")["audit"]["ok"]
    assert [status for path, status, _ in built.tested() if path.endswith("aarch64.whl")] == ["passed"]

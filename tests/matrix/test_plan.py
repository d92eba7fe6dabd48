"""The selectors, and what plan shows."""

import subprocess
import sys

import pytest


@pytest.fixture
def file(write):
    return write("""
        cuda: [12.8, 12.9, 13.0]
        sm: {12: [70, 80, 90+ptx], 13: [80, 90a]}
        static_sm: [80]
        python: [3.11, 3.12]
        nccl: [shared, static]
        packages:
          a: {path: demo, libraries: nccl, cuda: [12.9, 13.0]}
          b: {path: demo, abi: abi3, formats: wheel}
        exclude:
          - {cuda: 13, nccl: static, reason: no archive}
        """)


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [
        ("--package b --cuda 12", "b-cu128-abi3 b-cu129-abi3"),
        ("--package b --cuda 12 --cuda 12.9", "b-cu129-abi3"),
        ("--package b --cuda 12.8,13", "b-cu128-abi3 b-cu130-abi3"),
        ("--package a --package b --cuda 13 --python 3.12", "a-cu130-py312-ncclshared b-cu130-abi3"),
        ("--cuda 12.9 --python 3.11 --nccl shared", "a-cu129-py311-ncclshared b-cu129-abi3"),
        ("--nccl static", "a-cu129-py311-ncclstatic a-cu129-py312-ncclstatic"),
        ("--cuda 13 --nccl none", "b-cu130-abi3"),
        ("--cuda 13 --format conda", "a-cu130-py311-ncclshared a-cu130-py312-ncclshared"),
        ("--only b-cu128-abi3,*130-abi3", "b-cu128-abi3 b-cu130-abi3"),
    ],
)
def test_selects(file, plan, selectors, expected):
    assert [cell["id"] for cell in plan(file, "--json", *selectors.split())[1]["cells"]] == expected.split()


def test_python_keeps_a_cell_whole_and_format_narrows_it(file, plan):
    document = plan(file, "--json", "--cuda", "13", "--python", "3.12", "--format", "wheel")[1]
    cells = [(cell["pythons"], cell["formats"]) for cell in document["cells"]]
    assert cells == [(["3.12"], ["wheel"]), (["3.11", "3.12"], ["wheel"])]
    assert document["excluded"] == [{"id": "a-cu130-py312-ncclstatic", "reason": "no archive"}]


@pytest.mark.parametrize(
    ("selectors", "words"),
    [
        ("--cuda 12 --cuda 13", "--cuda 12 --cuda 13 leaves no cell"),
        ("--python 3.13", "--python 3.11,3.12"),
        ("--cuda 13 --nccl static", "no archive"),
        ("--package a,bb", "did you mean b?"),
        ("--only a-*,c-*", "--only c-*"),
        ("--cuda 12.7", "no CUDA 12.7"),
        ("--format=", "--format is empty"),
    ],
)
def test_a_selector_that_finds_nothing_is_an_error(file, plan, selectors, words):
    status, out, err = plan(file, *selectors.split())
    assert (status, out) == (2, "")
    assert words in err


def test_the_tables(file, plan):
    lines = [" ".join(line.split()) for line in plan(file.parent, "--cuda", "12.9,13")[1].splitlines()]
    for line in [
        "a-cu129-py311-ncclstatic 3.11 80 wheel conda",
        "b-cu129-abi3 3.11 3.12 70 80 90+ptx wheel",
        "GPU coverage SM 70 75 80 86 89 90 100 103 107 120 121",
        "CUDA 12.9 a, b yes yes yes yes yes yes PTX PTX PTX PTX -",
        "CUDA 12.9 a (static NCCL) lost lost yes yes yes lost lost lost lost lost -",
        "CUDA 13.0 lost lost yes yes yes yes lost lost lost lost -",
        "PTX from CUDA 12.9 is compiled at first use, and needs driver 575.51.03",
        "a-cu130-py311-ncclstatic no archive",
        "8 cells, 2 excluded",
    ]:
        assert line in lines
    assert any(line.startswith("CUDA 13.0 does not run on SM 70 (V100), SM 75 (T4") for line in lines)


def test_a_matrix_that_is_all_excluded_still_has_a_plan(matrix, plan):
    status, out, _ = plan(matrix(cuda="13.0", torch="2.8"))
    assert (status, out.splitlines()[-1]) == (0, "0 cells, 2 excluded")


def test_planning_imports_nothing_heavy(file):
    code = "import sys; from gpukiln.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, "plan", "-f", file], text=True).split()
    assert "yaml" in loaded
    assert not {"jinja2", "packaging", "rich", "rattler", "difflib"} & set(loaded)

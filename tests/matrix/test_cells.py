"""How axes multiply, what exclude takes away, and what reaches the model."""

import pytest

from gpukiln import model
from gpukiln.matrix import load
from gpukiln.matrix.targets import spell

DIGEST = "0123456789" * 6 + "0123"  # all digits, as YAML would take for a number


def ids(items):
    return [item.id for item in items]


def test_nccl_multiplies_only_its_users(write):
    loaded = load(
        write("""
        cuda: [13.0, 12.9]
        sm: {12.9: [70, 80], 13: [80, 90a]}
        python: 3.12
        nccl: [static, shared]
        packages:
          demo: {path: demo, libraries: nccl}
          plain: {path: demo, abi: none, cuda: 12.9}
        exclude:
          - {cuda: 13.0, nccl: static, reason: no archive}
        """)
    )
    assert {cell.id: spell(cell.targets) for cell in loaded.cells} == {
        "demo-cu129-py312-ncclshared": ["70", "80"],
        "demo-cu129-py312-ncclstatic": ["70", "80"],
        "demo-cu130-py312-ncclshared": ["80", "90a"],
        "plain-cu129-py3": ["70", "80"],
    }
    assert [(each.id, each.reason) for each in loaded.excluded] == [("demo-cu130-py312-ncclstatic", "no archive")]


def test_static_cells_take_static_sm_where_it_has_a_list(matrix):
    file = matrix("libraries: nccl, abi: none", cuda="12.9 13.0", nccl="shared static", static_sm="{12: 75}")
    assert [spell(cell.targets) for cell in load(file).cells] == [["80", "90+ptx"], ["75"], *[["80", "90+ptx"]] * 2]


@pytest.mark.parametrize(
    ("abi", "cells", "excluded"),
    [
        ("cpython", {"py310": ("3.10",), "py314": ("3.14",), "py314t": ("3.14t",)}, []),
        ("abi3", {"abi3": ("3.10", "3.14")}, ["demo-cu129-py314t"]),
        ("none", {"py3": ("3.10", "3.14", "3.14t")}, []),
    ],
)
def test_the_abi_groups_pythons(matrix, abi, cells, excluded):
    loaded = load(matrix(f"abi: {abi}", python="[3.14t, 3.14, 3.10]"))
    assert {cell.id.removeprefix("demo-cu129-"): cell.pythons for cell in loaded.cells} == cells
    assert ids(loaded.excluded) == excluded


def test_a_torch_that_was_never_built_for_a_cuda_is_excluded(matrix):
    loaded = load(matrix("abi: abi3", cuda="[12.8, 12.9, 13.0]", torch="[2.9, 2.11]"))
    assert [(cell.cuda, cell.torch) for cell in loaded.cells] == [
        *[("12.8", "2.9"), ("12.9", "2.9"), ("12.9", "2.11"), ("13.0", "2.11")]
    ]
    assert ids(loaded.excluded) == ["demo-cu128-abi3-torch211", "demo-cu130-abi3-torch29"]
    assert "no PyTorch 2.9 for CUDA 13.0" in loaded.excluded[1].reason


@pytest.mark.parametrize("package", ["abi: none", "torch: []"])
def test_a_package_can_stand_outside_the_torch_axis(matrix, package):
    assert {cell.torch for cell in load(matrix(package, torch="2.10")).cells} == {None}


def test_an_exclude_can_take_part_of_a_cell(matrix):
    rules = "[{cuda: 13, sm: 70}, {cuda: 13, python: 3.10}, {cuda: 12, format: conda}]"
    loaded = load(matrix("abi: abi3", cuda="[12.9, 13.0]", sm="[70, 80]", exclude=rules))
    assert [(spell(cell.targets), cell.pythons, cell.formats) for cell in loaded.cells] == [
        (["70", "80"], ("3.10", "3.12"), ("wheel",)),
        (["80"], ("3.12",), ("wheel", "conda")),
    ]
    assert [each.part for each in loaded.excluded] == ["conda", "SM 70", "Python 3.10"]


def test_overlapping_excludes_are_not_idle_and_list_a_cell_once(matrix):
    loaded = load(matrix(exclude="[{format: conda}, {python: 3.10, reason: old}, {python: 3.10, cuda: 12}]"))
    assert [(each.id, each.part) for each in loaded.excluded] == [
        ("demo-cu129-py310", ""),
        ("demo-cu129-py312", "conda"),
    ]


def test_an_excluded_cell_needs_no_valid_sm(matrix):
    assert len(load(matrix(cuda="[12.9, 13.0]", sm="70", exclude="{cuda: 13}")).cells) == 2


def test_suffixes_collide_only_within_a_major(matrix):
    assert load(matrix(cuda="[12.9, 13.0]", naming="suffix")).naming == "suffix"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Their_Name == 1.10", {"requirement": "Their_Name==1.10"}),
        (
            f"{{url: 'https://example.org/a.zip', sha256: {DIGEST}}}",
            {"url": "https://example.org/a.zip", "sha256": DIGEST},
        ),
        (f"'https://example.org/a.zip#sha256={DIGEST}'", {"url": "https://example.org/a.zip", "sha256": DIGEST}),
    ],
)
def test_sdists(matrix, text, expected):
    assert load(matrix(f"sdist: {text}")).cells[0].package.sdist == model.Sdist(**expected)


def test_an_sdist_file(matrix, tmp_path):
    (tmp_path / "a-1.0.tar.gz").touch()
    assert load(matrix("sdist: a-1.0.tar.gz")).cells[0].package.sdist == model.Sdist(file=tmp_path / "a-1.0.tar.gz")


def test_an_empty_gpu_marker_is_kept(matrix):
    assert load(matrix("test: {gpu_marker: ''}")).cells[0].package.test.gpu_marker == ""


def test_every_setting_reaches_the_model(write, tmp_path):
    loaded = load(
        write(f"""
        cuda: [12.8, 12.9, 13.0]
        sm: 80
        python: 3.12
        source_date_epoch: 1700000000
        image: example.org/builder:1
        static_nccl:
          12: [{{folder: absent}}, {{apt: libnccl-dev=2.22.3-1-1, suite: trixie, sha256: {DIGEST}}}]
          12.8: {{url: "https://example.org/nccl.txz", sha256: {DIGEST}}}
        runners: [{{labels: [self-hosted, h100], sm: 9.0, driver: 580.10, group: GPU pool}}]
        packages:
          demo:
            path: demo
            libraries: [nccl, cudart, cuBLAS]
            abi: abi3
            force_sm: yes
            build_requires: "numpy>=1.26,<3"
            run_requires: [a, "b; python_version < '3.12'"]
            config_settings: {{setup-args: [-Da=1, -Db=2], level: 1.10}}
            pass_env: [A, B]
            system_libraries: [rdma-core, {{package: hwloc >=2, bundle: true}}]
            waivers: [{{rule: no-ptx, reason: one GPU, file: "*.so"}}]
            build_number: 3
            conda: {{from: source, names: {{Open_CV: py-opencv, docs: ""}}, run_requires: [mkl >=2024]}}
            test: {{sources: checks/, requires: scipy, imports: a.b, command: 'run -k "a b"', gpu_marker: cuda}}
        """)
    )
    assert loaded.cells[0].package == model.Package(
        name="demo",
        path=tmp_path / "demo",
        libraries=("cublas", "nccl"),
        abi="abi3",
        force_sm=True,
        build_requires=("numpy>=1.26,<3",),
        run_requires=("a", "b; python_version < '3.12'"),
        config_settings=(("setup-args", "-Da=1"), ("setup-args", "-Db=2"), ("level", "1.10")),
        pass_env=("A", "B"),
        system_libraries=(model.SystemLibrary("rdma-core"), model.SystemLibrary("hwloc >=2", bundle=True)),
        waivers=(model.Waiver("no-ptx", "one GPU", "*.so"),),
        build_number=3,
        conda=model.CondaSettings("source", (("open-cv", "py-opencv"), ("docs", "")), ("mkl >=2024",)),
        test=model.TestSettings(("checks",), ("scipy",), ("a.b",), ("run", "-k", "a b"), "cuda"),
    )
    apt = model.NcclSource(apt="libnccl-dev=2.22.3-1-1", suite="trixie", sha256=DIGEST)
    assert dict(loaded.static_nccl) == {
        "12.8": (model.NcclSource(url="https://example.org/nccl.txz", sha256=DIGEST),),
        "12.9": (model.NcclSource(folder=tmp_path / "absent"), apt),
    }
    assert loaded.runners == (model.Runner(("self-hosted", "h100"), 90, "580.10", "GPU pool"),)
    assert (loaded.source_date_epoch, loaded.image) == (1700000000, "example.org/builder:1")

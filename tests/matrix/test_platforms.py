"""The platform axis."""

import pytest

from gpukiln.matrix import load
from gpukiln.sources.project import Project
from gpukiln.toolchain import requirements

BOTH = "[linux-x86_64, linux-aarch64]"


def ids(file):
    return [cell.id for cell in load(file).cells]


def test_arm_cells_come_after_the_others_which_stay_as_they_are(matrix):
    alone = load(matrix()).cells
    both = load(matrix(platform="[linux-aarch64, linux-x86_64]")).cells
    assert both[:2] == alone
    assert [cell.id for cell in both[2:]] == ["demo-cu129-py310-aarch64", "demo-cu129-py312-aarch64"]
    assert {cell.index for cell in both} == {"cu129"}


@pytest.mark.parametrize("spelling", ["linux-aarch64", "aarch64", "ARM64", "linux/arm64"])
def test_spellings_of_arm(matrix, spelling):
    assert ids(matrix(f"abi: none, platform: {spelling}")) == ["demo-cu129-py3-aarch64"]


@pytest.mark.parametrize("spelling", ["x86_64", "x86-64", "amd64", "linux-64", "linux/amd64"])
def test_spellings_of_x86(matrix, spelling):
    assert ids(matrix("abi: none", platform=spelling)) == ["demo-cu129-py3"]


@pytest.mark.parametrize("platform", ["osx-arm64", "linux-ppc64le", "win-64", "arm"])
def test_another_platform_is_refused(matrix, problems, platform):
    (problem,) = problems(matrix(platform=platform))
    assert "does not build for the platform" in problem.message
    assert problem.fix == "use one of: linux-x86_64, linux-aarch64"


def test_exclude_and_templates_know_the_platform(matrix):
    file = matrix(
        'env: {ON: "{{ platform }} {{ arch }}"}', platform=BOTH, exclude='[{platform: arm64, python: "3.10"}]'
    )
    assert {cell.id: dict(cell.env)["ON"] for cell in load(file).cells} == {
        "demo-cu129-py310": "linux-x86_64 x86_64",
        "demo-cu129-py312": "linux-x86_64 x86_64",
        "demo-cu129-py312-aarch64": "linux-aarch64 aarch64",
    }


def test_the_selector(matrix, plan):
    cells = plan(matrix("abi: none", platform=BOTH), "--json", "--platform", "arm64")[1]["cells"]
    assert [(cell["id"], cell["platform"]) for cell in cells] == [("demo-cu129-py3-aarch64", "linux-aarch64")]

    status, _, error = plan(matrix(), "--platform", "linux-aarch64")
    assert status == 2
    assert f"platform: {BOTH}" in error


@pytest.mark.parametrize(
    ("axes", "reason"),
    [
        ({"cuda": '"12.8"'}, "linux-aarch64 needs CUDA 12.9 or later"),
        ({"torch": '"2.10"'}, "PyPI's PyTorch 2.10 for linux-aarch64 is built for the CPU alone; with torch_index"),
        ({"torch": '"2.11"'}, "PyPI's PyTorch 2.11 for linux-aarch64 is built for CUDA 13.0"),
    ],
)
def test_what_does_not_exist_is_left_out_with_the_reason(matrix, axes, reason):
    loaded = load(matrix(platform=BOTH, python='"3.12"', **axes))
    assert [cell.platform for cell in loaded.cells] == ["linux-x86_64"]
    (exclusion,) = loaded.excluded
    assert exclusion.id.endswith("-aarch64")
    assert exclusion.reason.startswith(reason)


def test_arm_takes_pytorchs_own_index_where_pypis_wheel_has_no_cuda(matrix):
    native, arm = load(matrix("torch_index: true", platform=BOTH, python='"3.12"', torch='"2.10"')).cells
    assert (native.own_index_cuda, arm.own_index_cuda) == (None, "12.8")


@pytest.mark.parametrize(
    ("cpu", "levels"),
    [("x86-64-v3", ["x86-64-v3", None]), ("[armv9-a, x86-64-v2]", ["x86-64-v2", "armv9-a"])],
)
def test_each_platform_has_its_own_cpu_level(matrix, cpu, levels):
    assert [cell.package.cpu for cell in load(matrix(f"abi: none, cpu: {cpu}", platform=BOTH)).cells] == levels


def test_two_levels_for_one_platform_are_refused(matrix, problems):
    (problem,) = problems(matrix("cpu: [armv8-a, armv9-a]"))
    assert problem.message == "armv8-a and armv9-a are both for linux-aarch64"


def test_a_system_library_can_be_for_one_platform(matrix):
    file = matrix("abi: none, system_libraries: [zlib, {package: mkl, platform: x86_64}]", platform=BOTH)
    names = [[library.package for library in cell.package.system_libraries] for cell in load(file).cells]
    assert names == [["zlib", "mkl"], ["zlib"]]


def test_a_source_of_static_nccl_serves_one_platform(matrix):
    sources = load(matrix(static_nccl="[{folder: /intel}, {folder: /arm, platform: linux-aarch64}]")).static_nccl
    assert [(key, [str(source.folder) for source in listed]) for key, listed in sources] == [
        ("12.9", ["/intel"]),
        ("12.9-aarch64", ["/arm"]),
    ]


def test_programs_are_locked_for_the_build_machine_and_libraries_for_the_target(matrix):
    settings = "abi: none, libraries: [cufft, nccl], system_libraries: [zlib], tools: [swig, gfortran 15.*]"
    project = Project("demo", ("setuptools",), ())
    native, arm = [
        requirements.env_requests(cell, project, {}, "wheel") for cell in load(matrix(settings, platform=BOTH)).cells
    ]
    assert {request.platform for request in native.values()} == {"linux-x86_64"}
    for_arm = {role for role, request in arm.items() if request.platform == "linux-aarch64"}
    assert for_arm == {"nccl", "python", "requires", "runtime", "system", "toolkit"}
    assert (arm["base"], arm["native-python"]) == (native["base"], native["python"])
    assert arm["tools"].specs == ("gfortran_impl_linux-aarch64 15.*", "swig")
    assert arm["toolkit"].specs == ("cuda-toolkit[cudart,cufft]==12.9.*", "nvidia-nvjitlink-cu12==12.9.*")
    assert "libcufft-dev" not in arm["cuda"].specs

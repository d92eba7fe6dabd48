"""Unmodified projects, with the real compilers, cibuildwheel and conda-build."""

import re
import tarfile
import zipfile

import pytest

from gpukiln.core import conda_archive
from support.debian import needs_debian

pytestmark = pytest.mark.heavy

HOOKED, MESONIC, PROBING, DEPENDENT = (
    "hooked-cu129-py312",
    "mesonic-cu129-py3",
    "probing-cu129-py3",
    "dependent-cu129-py3",
)
SHARED, STATIC = "made-cu129-py3-ncclshared", "made-cu129-py3-ncclstatic"


@pytest.fixture(scope="module")
def built(build):
    return build("matrix.yaml")


@pytest.fixture(scope="module")
def failed(build):
    return build("failing.yaml").cells


@pytest.mark.parametrize(
    "cell", [HOOKED, MESONIC, PROBING, DEPENDENT, SHARED, pytest.param(STATIC, marks=needs_debian)]
)
def test_the_binary_has_the_cells_sms_whatever_the_script_passed(built, cell):
    audit = built.artifact(cell)["audit"]
    assert (audit["ok"], audit["sass"]) == (True, ["90"])
    assert cell == STATIC or audit["ptx"] == ["90"]


def test_each_artifact_imports_in_a_clean_environment(built):
    runs = built.tested()
    assert [run for run in runs if run[1] != "passed"] == []
    assert len(runs) == (7 if built.cells[STATIC]["status"] == "unavailable" else 8)


def test_the_version_comes_from_git_by_way_of_setup_requires(built):
    assert built.artifact(HOOKED)["version"] == "1.4.1.dev2+cu129"
    assert built.artifact(HOOKED, "conda")["version"] == "1.4.1.dev2"


def test_a_dependency_takes_its_conda_name(built):
    assert "typing-extensions>=4" in built.requires(HOOKED)
    assert "typing_extensions >=4" in built.conda_depends(HOOKED)


def test_the_toolkits_folder_leaves_the_rpath(built):
    assert built.dynamic(HOOKED, "hooked.*.so").rpaths == ("$ORIGIN/nvidia/cuda_runtime/lib",)


def test_a_system_library_is_bundled_with_its_licence(built):
    tree = built.unpacked(MESONIC)
    (copy,) = tree.glob("*.libs/liblz4*")
    assert copy.name in built.dynamic(MESONIC, "mesonic/*.so").needed
    assert list(tree.glob("*.dist-info/licenses/third-party/lz4-c/*"))


def test_a_conda_package_has_the_run_export_in_place_of_the_copy(built):
    package = built.artifact(MESONIC, "conda")
    (export,) = [spec for spec in built.conda_depends(MESONIC) if spec.startswith("lz4-c")]
    assert re.fullmatch(r"lz4-c >=[\d.]+,<[\d.]+a0", export)
    assert [part for part in package["components"] if part["role"] == "bundled"] == []
    with (
        zipfile.ZipFile(built.dist / package["path"]) as zipped,
        conda_archive.open_part(zipped, "pkg") as stream,
        tarfile.open(fileobj=stream, mode="r|") as tar,
    ):
        names = tar.getnames()
    assert [name for name in names if "lz4" in name] == []
    assert [name for name in names if name.endswith("libscale.so")]


@pytest.mark.parametrize(("cell", "linkage"), [(SHARED, "shared"), pytest.param(STATIC, "static", marks=needs_debian)])
def test_nccl_is_a_dependency_only_when_shared(built, cell, linkage):
    assert built.artifact(cell)["audit"]["nccl"] == linkage
    assert ("libnccl.so.2" in built.dynamic(cell, "made/*.so").needed) == (linkage == "shared")
    assert any(line.startswith("nvidia-nccl-cu12") for line in built.requires(cell)) == (linkage == "shared")


def test_another_members_library_is_linked_and_not_copied(built):
    assert [path.name for path in built.unpacked(DEPENDENT).rglob("*.so")] == ["libdependent.so"]
    assert "$ORIGIN/../probing" in built.dynamic(DEPENDENT, "dependent/*.so").rpaths


def test_a_target_that_cmake_links_as_cuda_uses_the_systems_libstdcxx(built):
    assert "libstdc++.so.6" in built.dynamic(DEPENDENT, "dependent/*.so").needed


@pytest.mark.parametrize(
    ("cell", "cause", "remedy"),
    [
        (HOOKED, "No module named 'Cython'", 'build_requires: ["cython"]'),
        (PROBING, "no device code was found", "fell back to CPU only"),
        ("made-cu129-py3", "nccl.h: No such file", "libraries: [nccl]"),
    ],
)
def test_a_failure_names_its_cause_and_its_remedy(failed, cell, cause, remedy):
    assert failed[cell]["status"] == "failed"
    assert cause in failed[cell]["message"]
    assert remedy in failed[cell]["fix"]


def test_a_dependency_that_conda_forge_lacks_costs_only_the_conda_package(failed):
    assert failed[MESONIC]["status"] == "built"
    assert "no package for the dependency gpukiln-no-such-dependency" in failed[MESONIC]["conda_unavailable"]
    assert "conda: {names: " in failed[MESONIC]["fix"]

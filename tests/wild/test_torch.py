"""The torch axis, with PyPI's and conda-forge's real PyTorch: several gigabytes, so `nox -s examples` runs these."""

import pytest

pytestmark = pytest.mark.slow

TRIPLE = "triple-cu129-py313-torch210-ncclshared"


@pytest.fixture(scope="module")
def built(build):
    return build("torch.yaml")


@pytest.mark.parametrize("linkage", ["shared", "static"])
@pytest.mark.parametrize("package", ["verbs", "triple"])
def test_a_wheel_names_and_pins_its_pytorch_and_bundles_none_of_it(built, package, linkage):
    cell = f"{package}-cu129-py313-torch210-nccl{linkage}"
    wheel = built.artifact(cell)
    assert (wheel["audit"]["sass"], wheel["audit"]["nccl"]) == (["90"], linkage)
    assert wheel["version"] == "1.0+cu129.torch210" + ".ncclstatic" * (linkage == "static")
    assert "torch==2.10.*" in built.requires(cell)
    assert {path.parent.name for path in built.unpacked(cell).rglob("*.so*")} == {package}


def test_the_driver_and_ibverbs_are_left_to_the_host(built):
    jit = built.dynamic(TRIPLE, "triple/libjit.so")
    assert {"libcuda.so.1", "libnvrtc.so.12"} <= set(jit.needed)
    assert not any("stubs" in entry for entry in jit.rpaths)
    assert "libibverbs.so.1" in built.dynamic("verbs-cu129-py313-torch210-ncclshared", "verbs/*.so").needed


def test_the_conda_package_names_and_pins_condas_pytorch(built):
    assert built.artifact(TRIPLE, "conda")["path"].endswith("triple-1.0-cuda129_py313_torch210_ncclshared_0.conda")
    assert "pytorch 2.10.* cuda*" in built.conda_depends(TRIPLE)


def test_each_artifact_passes_its_tests_in_a_clean_environment(built):
    runs = built.tested()
    assert [run for run in runs if run[1] != "passed"] == []
    assert len(runs) == 5

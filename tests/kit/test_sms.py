import pytest

from gpukiln.kit import KitError, SmList, find_cuda, find_sms
from gpukiln.kit.sms import split_nvcc_flags


@pytest.fixture
def choose(machine):
    def choose(version="12.9", **env):
        return find_sms(env, find_cuda({"CUDA_HOME": str(machine.cuda("cuda", version))}), "OWN")

    return choose


@pytest.mark.parametrize(
    ("name", "value", "sass", "ptx"),
    [
        ("OWN", "100;80, 90a  80;", "80 90a 100", ""),
        ("OWN", "sm_80 8.6 120+ptx", "80 86 120", "120"),
        ("CUDAARCHS", "80-real;100f-real;120", "80 100f 120", "120"),
        ("CUDAARCHS", "90-virtual", "", "90"),
        ("CUDAARCHS", "all-major", "50 70 80 90 100 120", "120"),
        ("CUDAARCHS", "all", "50 70 75 80 86 89 90 100 103 120", "120"),
        ("TORCH_CUDA_ARCH_LIST", "8.0 9.0a;12.0+PTX", "80 90a 120", "120"),
        ("NVCCFLAGS", "-G -arch=sm_86", "86", "86"),
        ("NVCCFLAGS", "--gpu-architecture compute_80 -code sm_80,sm_86", "80 86", ""),
        (
            "NVCCFLAGS",
            "-gencode arch=compute_90,code=[sm_90,compute_90] -gencode=arch=compute_75,code=sm_75",
            "75 90",
            "90",
        ),
    ],
)
def test_spellings(choose, name, value, sass, ptx):
    assert choose(**{name: value}) == SmList(tuple(sass.split()), tuple(ptx.split()), name)


def test_the_order_of_the_sources(choose, machine):
    env = {"OWN": "75", "CUDAARCHS": "80", "TORCH_CUDA_ARCH_LIST": "8.6"} | machine.gpus("8.9")
    for name, expected in zip(list(env), ["75", "80", "86", "89"], strict=True):
        assert choose(**env).sass == (expected,)
        env[name] = ""
    assert "no GPU was found" in choose(**env).origin


def test_an_architecture_in_nvccflags_joins_the_list_and_is_passed_once(choose):
    env = {"CUDAARCHS": "80-real", "NVCCFLAGS": "-G -gencode arch=compute_90,code=sm_90 -lineinfo"}
    assert choose(**env).sass == ("80", "90")
    assert split_nvcc_flags(env)[0] == ["-G", "-lineinfo"]


def test_local_gpus(choose, machine):
    assert choose(**machine.gpus("9.0", "8.0", "9.0")) == SmList(("80", "90"), (), "the local GPUs")
    assert choose(CUDAARCHS="native", **machine.gpus("8.6")).sass == ("86",)


def test_a_gpu_newer_than_the_toolkit_gets_ptx(choose, machine):
    assert choose("12.4", **machine.gpus("12.0")) == SmList((), ("90",), "the local GPUs")


def test_a_gpu_older_than_the_toolkit(choose, machine):
    assert choose("13.0", **machine.gpus("6.1", "8.0")).sass == ("80",)
    with pytest.raises(KitError, match="SM 70, and this CUDA starts at SM 75"):
        choose("13.0", **machine.gpus("7.0"))


@pytest.mark.parametrize(("version", "sass"), [("12.4", "70 75 80 86 89 90"), ("13.0", "75 80 86 89 90 100 120")])
def test_with_no_gpu_the_common_sms_of_the_toolkit(choose, machine, version, sass):
    sms = choose(version, **machine.gpus("No_devices_were_found"))
    assert (list(sms.sass), list(sms.ptx)) == (sass.split(), sass.split()[-1:])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("80;hopper", "OWN has 'hopper', which is not an SM"),
        ("8", "not an SM"),
        (";", "lists no SM"),
        ("70", "OWN asks for SM 70, which CUDA 13.0 cannot compile for. It knows 75, 80"),
        ("80a", "cannot compile"),
        ("90f", "cannot compile"),
        ("100;100f", "only one of SM 100 and 100f"),
        ("native", "nvidia-smi lists none"),
    ],
)
def test_bad_lists(choose, value, message):
    with pytest.raises(KitError, match=message):
        choose("13.0", OWN=value)


def test_the_list_for_nvcc_and_for_cmake():
    sms = SmList(("90a", "120"), ("80", "120"), "a test")
    assert sms.cmake == ["80-virtual", "90a-real", "120"]
    assert sms.gencode == [
        "-gencode=arch=compute_80,code=compute_80",
        "-gencode=arch=compute_90a,code=sm_90a",
        "-gencode=arch=compute_120,code=[sm_120,compute_120]",
    ]

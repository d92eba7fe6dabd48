"""People who know little of their machine, on the page in a real browser."""

from dataclasses import replace

import pytest
from report.test_page import report, rows

from gpukiln.model import gpu_models
from gpukiln.model.manifest import Manifest
from support.artifacts import Spec, make_dist, save

SMS = {"sass": ("75", "80", "90", "100", "120"), "ptx": ("120",)}
NVIDIA_SMI = "name, compute_cap, driver_version\r\nNVIDIA H20, 9.0, 550.54.15\r\nNVIDIA H20, 9.0, 550.54.15\r\n"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    specs = []
    for cuda in ("12.9", "13.0"):
        specs += [Spec("sok", cuda=cuda, format=form, nccl="shared", **SMS) for form in ("wheel", "conda")]
        specs.append(Spec("gear", cuda=cuda, requires=("torch>=2.10",), tested=False, **SMS))
    specs.append(Spec("cudamat", platform="linux-aarch64", **SMS))
    specs.append(Spec("cudamat", **SMS))
    *sound, static, failed = make_dist(dist, *specs, Spec("sok", nccl="static"), Spec("brt")).artifacts
    nccl = (("sm_70", 40_000_000), ("sm_80", 50_000_000))
    sizes = (("sm_70", 40_000_000), ("sm_80", 50_080_000), ("sm_90", 90_000))
    static = replace(static, audit=replace(static.audit, bytes_per_sm=sizes, nccl_bytes_per_sm=nccl))
    failed = replace(failed, tests=(replace(failed.tests[0], status="failed"),))
    cells = make_dist(tmp_path_factory.mktemp("cells"), *specs).cells
    save(dist, Manifest((*sound, static, failed), cells))
    return report(dist)


@pytest.mark.parametrize(
    ("query", "said", "line"),
    [
        ("package=sok&gpu=4090", "Give yours, which nvidia-smi shows", "/cu129/"),
        ("package=sok&gpu=4090&driver=580", "It runs as built", "/cu130/"),
        ("package=gear&gpu=4090&driver=580&torch=2.8/12", "it needs PyTorch 2.10 or later", ""),
        ("package=sok&gpu=H100&driver=550&torch=2.11/13", "would do in another environment", ""),
        ("package=sok&gpu=GB10&driver=580", "it is for x86-64 CPUs, not Arm", ""),
        ("package=sok&gpu=GH200&driver=580", "it is for x86-64 CPUs, not Arm", ""),
        ("package=sok&gpu=H100&cpu=linux-aarch64", "it is for x86-64 CPUs, not Arm", ""),
        ("package=cudamat&gpu=GH200&driver=580", "It runs as built", "_aarch64.whl"),
        ("package=cudamat&gpu=H100&driver=580", "It runs as built", "_x86_64.whl"),
        ("package=sok&gpu=RTX+5090&driver=550", "(RTX 50, RTX PRO 6000) needs driver 570.26", ""),
        ("package=gear&gpu=A40&driver=580", "it is untested on any GPU", "torch>=2.11"),
        ("package=brt&gpu=H100&driver=580", "its tests failed on NVIDIA H100", ""),
        ("package=sok&gpu=V100&driver=580", "the oldest GPU that it serves is SM 75", ""),
        ("package=sok&gpu=A100+%2B+RTX+5090&driver=570", "on driver 570.26 or later", "/cu129/"),
        ("package=sok&gpu=A100&installer=pixi", "It runs as built", "pixi add"),
        ("package=sok&gpu=Voodoo", "That GPU is not in the list", ""),
    ],
)
def test_what_each_is_told(visit, address, query, said, line):
    page = visit(f"{address}?{query}")
    assert said in page.inner_text("#answer")
    assert page.is_visible("#command") == bool(line)
    assert line in page.locator("#command").text_content()


def test_a_gpu_is_found_by_a_part_of_its_name(visit, address):
    page = visit(address)
    field = page.get_by_label("GPU", exact=True)
    for text in ("RTX", "a4", "geforce 40", "H20"):
        field.fill(text)
        names = page.locator("#gpus li").evaluate_all("items => items.map(item => item.dataset.name)")
        assert set(names) == {model.name for model in gpu_models.search(text)}
    field.fill("409")
    field.press("ArrowDown")
    field.press("Enter")
    assert (field.input_value(), page.inner_text("#traits")) == ("RTX 4090", "SM 89")


@pytest.mark.parametrize(
    ("pasted", "gpu", "driver"),
    [
        (NVIDIA_SMI, "H20", "550.54.15"),
        ("NVIDIA Z1, 13.0, 700.1", "NVIDIA Z1 (SM 130)", "700.1"),
        ("Tesla T4, 7.5, 535.104.05\nNVIDIA A100-SXM4-80GB, 8.0, 535.104.05", "T4 + A100", "535.104.05"),
    ],
)
def test_the_output_of_nvidia_smi_fills_the_form(visit, address, pasted, gpu, driver):
    page = visit(f"{address}?package=sok")
    page.locator("#paste summary").click()
    page.fill("#pasted", pasted)
    assert [page.input_value(f"[name={name}]") for name in ("gpu", "driver")] == [gpu, driver]
    assert page.is_visible("#command")


def test_the_address_holds_the_choice(visit, address):
    page = visit(address)
    page.get_by_label("Package").select_option("sok")
    page.get_by_label("GPU", exact=True).fill("H100")
    page.get_by_role("combobox", name="Driver").fill("550")
    first = page.inner_text("#command")
    page.get_by_label("Installer").select_option("uv")
    second = page.inner_text("#command")
    assert second == f"uv {first}"
    assert visit(page.url).inner_text("#command") == second
    page.go_back()
    assert page.inner_text("#command") == first
    page.reload()
    assert (page.inner_text("#command"), page.input_value("[name=driver]")) == (first, "550")


def test_a_static_nccls_code_stands_apart(visit, address):
    own, nccl = rows(visit(address), "sizes")[-3:-1]
    assert (own[1:4], nccl[:4]) == (["·", "·", "80 kB"], ["NCCL's code", "40 MB", "·", "50 MB"])


def test_the_files_are_filtered_and_added_up(visit, address):
    page = visit(address)
    page.get_by_label("Filter the files").fill("gear untested 13.0")
    assert page.locator("#files tr[data-size]:visible").count() == 1
    assert page.inner_text("#files-total").startswith("1 of 10 files, ")


def test_nothing_is_cut_or_scrolls_sideways_on_a_phone(visit, address):
    page = visit(f"{address}?package=gear&gpu=A40&installer=uv")
    page.set_viewport_size({"width": 390, "height": 800})
    page.locator("#project summary").click()
    wider = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.outerHTML)"
    assert page.locator("html, section, .scroll, .terminal, .lane > span, th, td").evaluate_all(wider) == []

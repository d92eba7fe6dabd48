"""What `test` asks of an artifact beside its own tests: that all of it loads, in an environment that is whole."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from gpukiln.model import manifest
from gpukiln.model.manifest import Finding
from gpukiln.testing import pip_check
from gpukiln.toolchain import conda_gaps
from support import artifacts
from support.indexes import add_wheel
from support.servers import http_server

pytestmark = pytest.mark.heavy

LOADS = "import ctypes\nctypes.CDLL(__path__[0] + '/{}')\n"
OLD_NCCL = "int ncclGetVersion(void) { return 1; }"
NEW_NCCL = f"{OLD_NCCL} int ncclCommRegister(void) {{ return 2; }}"


@pytest.fixture
def library(toolkit, tmp_path):
    """library("libx.so", source, *flags) gives its bytes. It can link those that were made before it."""

    def make(soname, source, *flags):
        command = [
            "gcc",
            "-shared",
            "-fPIC",
            "-xc",
            "-",
            "-xnone",
            f"-Wl,-soname,{soname},--no-as-needed",
            "-L.",
            *flags,
        ]
        subprocess.run([*command, "-o", soname], input=source, text=True, env=toolkit.env, cwd=tmp_path, check=True)
        subprocess.run(["patchelf", "--set-rpath", "$ORIGIN", soname], env=toolkit.env, cwd=tmp_path, check=True)
        return (tmp_path / soname).read_bytes()

    return make


@pytest.fixture
def index(box):
    Path("www/simple").mkdir(parents=True)
    with http_server(Path("www").resolve()) as server:
        box.setenv("PIP_CONFIG_FILE", "/dev/null")
        box.setenv("PIP_INDEX_URL", f"{server.url}/simple")
        box.setenv("GPUKILN_TORCH_INDEX", f"{server.url}/whl")
        yield Path("www/simple")


def verdict(box, *options):
    run = box.run("test", "--gpu", "off", "--json", *options).json["runs"][0]
    return run["status"], run["reason"]


def with_audit(artifact, **fields):
    artifacts.save(Path("dist"), manifest.Manifest((replace(artifact, audit=replace(artifact.audit, **fields)),)))


@pytest.mark.parametrize("form", ["wheel", "conda"])
def test_a_library_that_no_import_loads_is_loaded_all_the_same(box, make, library, form):
    broken = library("libgpu.so", "int missing(void); int launch(void) { return missing(); }")
    make(format=form, content={"demo/__init__.py": b"", "demo/libgpu.so": broken})
    status, reason = verdict(box)
    assert status == "failed"
    assert reason.startswith("demo/libgpu.so does not load") and "undefined symbol: missing" in reason


def test_libraries_that_need_no_blame(box, make, library):
    library("libibverbs.so.1", "int verbs;")
    files = {
        "demo/__init__.py": b"",
        "demo/libpart.so": library("libpart.so", "int whole(void); int part(void) { return whole(); }"),
        "demo/libwhole.so": library("libwhole.so", "int whole(void) { return 1; }", "-lpart"),
        "demo/libnet.so": library("libnet.so", "int net;", "-l:libibverbs.so.1"),
        "demo/libplugin.so": library("libplugin.so", "int app(void); int plugin(void) { return app(); }"),
    }
    waived = Finding("symbol-undefined", "warning", "demo/libplugin.so", "", waived="the application defines it")
    with_audit(make(content=files), from_host=("libibverbs.so.1",), findings=(waived,))
    assert verdict(box)[0] == "passed"


def test_a_library_that_crashes_as_it_loads(box, make, library):
    crashing = library("libgpu.so", "__attribute__((constructor)) void start(void) { __builtin_trap(); }")
    make(content={"demo/__init__.py": b"", "demo/libgpu.so": crashing})
    assert verdict(box) == ("failed", "demo/libgpu.so does not load: loading it ended the process")


@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        (OLD_NCCL, "demo cannot be imported after other"),
        (NEW_NCCL, "two copies of libnccl: demo/libnccl.so.2 and other/libnccl.so.2"),
    ],
)
def test_a_dependency_with_a_runtime_of_its_own(box, make, library, index, theirs, words):
    other = {"other/__init__.py": LOADS.format("libnccl.so.2").encode()}
    add_wheel(index, "other", "1", files=other | {"other/libnccl.so.2": library("libnccl.so.2", theirs)})
    files = {"demo/__init__.py": LOADS.format("libcore.so").encode()}
    files["demo/libnccl.so.2"] = library("libnccl.so.2", NEW_NCCL)
    caller = "int ncclCommRegister(void); int run(void) { return ncclCommRegister(); }"
    files["demo/libcore.so"] = library("libcore.so", caller, "-l:libnccl.so.2")
    make(content=files, requires=("other",))
    status, reason = verdict(box)
    assert (status, words in reason) == ("failed", True), reason


def test_a_dependency_that_does_not_import_by_itself_is_left_aside(box, make, index):
    add_wheel(index, "other", "1", files={"other/__init__.py": b"import os; os.abort()", "other/libx.so": b""})
    make(requires=("other",))
    assert verdict(box)[0] == "passed"


def test_what_the_matrix_lists_first_is_always_imported_first(box, make, index):
    add_wheel(index, "other", "1", files={"other/libx.so": b""})
    needs_order = {"demo/__init__.py": b"import sys; sys.modules['other']"}
    make(content=needs_order, requires=("other",), test={"imports": ("other", "demo")})
    assert verdict(box)[0] == "passed"


@pytest.mark.parametrize(("path", "status"), [("nvidia/nccl/lib/libnccl.so.2", "failed"), ("README.md", "passed")])
def test_wheels_that_overwrite_each_other(box, make, index, path, status):
    for name in ("nccl-cu12", "nccl-cu13"):
        add_wheel(index, name, "1", files={path: name.encode()})
    make(requires=("nccl-cu12", "nccl-cu13"))
    result, reason = verdict(box)
    assert (result, "nccl-cu12 and nccl-cu13 overwrite each other" in reason) == (status, status == "failed")


def test_an_import_that_needs_a_real_driver_is_not_run_with_the_stub(box, make):
    starts = b"import ctypes\nassert ctypes.CDLL('libcuda.so.1').cuInit(0) == 0, 'no GPU'"
    with_audit(make(content={"demo.py": starts}), links_driver=True)
    status, reason = verdict(box)
    assert (status, reason.startswith("with only a stub")) == ("not run", True)


@pytest.mark.parametrize(("soname", "status"), [("libcuda.so.1", "passed"), ("libnvidia-ml.so.1", "not run")])
def test_a_part_of_the_driver_that_only_a_dependency_links(box, make, library, index, soname, status):
    library(soname, "int driver;")
    add_wheel(index, "other", "1", files={"demo/libother.so": library("libother.so", "int other;", f"-l:{soname}")})
    files = {"demo/__init__.py": LOADS.format("libcore.so").encode()}
    files["demo/libcore.so"] = library("libcore.so", "int core;", "-lother")
    make(content=files, requires=("other",))
    assert verdict(box)[0] == status


def test_a_part_of_the_driver_that_nothing_links_is_no_excuse(box, make):
    make(content={"demo.py": b"raise OSError('libnvidia-ml.so.1: cannot open shared object file')"})
    assert verdict(box)[0] == "failed"


def test_the_lower_bounds_are_tested_apart(box, make, index):
    for version in ("1.0", "2.0", "3.0"):
        for name in ("helper", "unbounded", "tool"):
            add_wheel(index, name, version)
    code = b"import helper as h, unbounded as u, tool as t\nassert h.VERSION > '2.0', (u.VERSION, t.VERSION, h.VERSION)"
    make(content={"demo.py": code}, requires=("helper>=2", "unbounded"), test={"requires": ("tool>=1",)})
    assert verdict(box, "--lowest") == ("failed", "the import failed: AssertionError: ('3.0', '3.0', '2.0')")
    assert verdict(box)[0] == "passed"
    [artifact] = manifest.read(Path("dist")).artifacts
    assert {run.lowest: run.status for run in artifact.tests if run.device == "cpu"} == {
        True: "failed",
        False: "passed",
    }


@pytest.mark.parametrize("options", [(), ("--lowest",)])
def test_a_pytorch_that_pypi_has_only_for_another_cuda_comes_from_its_own_index(box, make, index, options):
    add_wheel(index, "torch", "2.11.0")
    add_wheel(Path("www/whl/cu128"), "torch", "2.11.0+cu128")
    make(content={"demo.py": b"import torch\nassert torch.VERSION == '2.11.0+cu128'"}, requires=("torch==2.11.*",))
    assert verdict(box, *options)[0] == "passed"


def test_a_wrong_tag_inside_a_dependency_is_let_pass(box, make, index):
    sbsa = b"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-manylinux2014_sbsa\n"
    add_wheel(index, "sparse", "1.0", files={"sparse-1.0.dist-info/WHEEL": sbsa})
    make(content={"demo.py": b"import sparse"}, requires=("sparse",))
    assert verdict(box)[0] == "passed"
    (log,) = Path().glob("**/logs/test-*.log")
    assert "`sparse` was built for a different platform" in log.read_text()


@pytest.mark.parametrize(
    "complaints",
    [
        ["`my-demo` was built for a different platform"],
        ["`sparse` was built for a different platform", "`sparse` requires `absent`, but it's not installed"],
    ],
)
def test_no_other_complaint_is(complaints):
    lines = [f"Found {len(complaints)} incompatibilities", *(f"The package {each}" for each in complaints)]
    assert not pip_check.is_harmless("\n".join(lines), ["My_Demo"])


def test_a_python_with_no_cuda_build_of_pytorch_in_the_channel_is_not_run(box, make):
    make(format="conda", requires=("pytorch >=99", "pytorch * cuda*"))
    assert verdict(box) == ("not run", "conda-forge has no pytorch >=99")


def test_a_mirror_of_part_of_a_platform_is_blamed_only_for_what_it_lacks(box, make, monkeypatch):
    monkeypatch.setattr(conda_gaps, "lacks_cuda", lambda cell, settings: True)
    make(format="conda", platform="linux-aarch64", requires=("zlib >=99",))
    assert verdict(box) == ("not run", "the conda channel has only part of linux-aarch64, and lacks zlib >=99")

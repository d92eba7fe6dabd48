"""What the dynamic loader refuses, the audit refuses. Each verdict is compared with the real loader's."""

import struct
import subprocess
import sys
import zipfile

import pytest
from audit.packing import conda, found, promise, rules, wheel

from gpukiln.audit import Expectation, audit
from gpukiln.audit.elf import read_definitions

LIBRARY = "demo/libdemo.so"
PLATFORM = "manylinux_2_28_x86_64"
OWN = Expectation(cuda_major=12)


def calling(lab, *names, weak=False):
    attribute = "__attribute__((weak))" if weak else ""
    declarations = "".join(f'{attribute} int f{n}(void) __asm__("{name}");' for n, name in enumerate(names))
    calls = " + ".join(f"f{n}()" for n in range(len(names)))
    return lab.c(f"{declarations} int ask(void) {{ return {calls}; }}")


def loads(path, folder):
    zipfile.ZipFile(path).extractall(folder / "site")
    command = [sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", folder / "site" / LIBRARY]
    return subprocess.run(command, capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("name", "weak", "provided"),
    [
        ("_Z5scaleIfET_S0_", False, False),
        ("launch_kernel", False, False),
        ("cuInit", False, False),
        ("cudaMalloc", False, False),
        ("_Znwm", False, False),
        ("launch_kernel", True, True),
        ("cbrt", False, True),
        ("PyLong_FromLong", False, True),
    ],
)
def test_undefined_symbols(lab, tmp_path, name, weak, provided):
    path = wheel(
        tmp_path, {LIBRARY: lab.link(calling(lab, name, weak=weak)).read_bytes()}, tag=f"cp311-cp311-{PLATFORM}"
    )
    result = audit(path)
    assert loads(path, tmp_path) == provided
    assert found(result) == ([] if provided else [("symbol-undefined", LIBRARY)])
    assert all(name in finding.message for finding in result.findings)


@pytest.mark.parametrize(("flags", "faults"), [((), [("symbol-undefined", LIBRARY)]), (("-lrt",), [])])
def test_not_every_python_has_librt(lab, tmp_path, flags, faults):
    library = lab.link(calling(lab, "shm_open"), *flags)
    assert found(audit(wheel(tmp_path, {LIBRARY: library.read_bytes()}))) == faults


def test_a_symbol_may_come_from_another_library_of_the_artifact(lab, tmp_path):
    core = lab.link(soname="libcore.so")
    user = lab.link(calling(lab, "answer"), core, rpath="$ORIGIN")
    path = wheel(tmp_path, {LIBRARY: user.read_bytes(), "demo/libcore.so": core.read_bytes()})
    assert loads(path, tmp_path)
    assert audit(path, OWN).findings == ()

    stale_core = lab.link(lab.c("int question(void) { return 1; }"), soname="libcore.so")
    path = wheel(tmp_path, {LIBRARY: user.read_bytes(), "demo/libcore.so": stale_core.read_bytes()})
    assert not loads(path, tmp_path)
    assert found(audit(path)) == [("symbol-undefined", LIBRARY)]


@pytest.mark.parametrize(
    ("soname", "name", "provided"),
    [
        ("libcuda.so.1", "cuInit", True),
        ("libcuda.so.1", "cuda_forward", False),
        ("libcudart.so.12", "cuInit", False),
        ("libcusolver.so.11", "cublasCreate_v2", True),
        ("libcusolver.so.11", "_Z12cuda_forwardPf", False),
        ("libstdc++.so.6", "__cxa_throw", True),
        ("libstdc++.so.6", "_Z5scaleIfET_S0_", False),
        ("libcudart.so.13", "__cxa_throw", False),
        ("libunknown.so", "_Z12cuda_forwardPf", True),
    ],
)
def test_what_a_library_from_outside_may_provide(lab, tmp_path, soname, name, provided):
    library = lab.link(calling(lab, name), needs=[soname]).read_bytes()
    assert ("symbol-undefined" not in rules(audit(wheel(tmp_path, {LIBRARY: library})))) == provided


def test_a_build_looks_into_the_libraries_that_it_linked_and_those_that_they_need(lab, tmp_path):
    at_hand = {
        "libtorch.so": lab.link(lab.c("int front;"), needs=["libc10.so"], soname="libtorch.so"),
        "libc10.so": lab.link(soname="libc10.so"),
    }
    expect = Expectation(
        cuda_major=12, linked_against=lambda name: at_hand.get(name) and read_definitions(at_hand[name])
    )
    library = lab.link(calling(lab, "answer", "_Z7forwardN2at6TensorE"), at_hand["libtorch.so"], needs=["libm.so.6"])
    path = wheel(tmp_path, {LIBRARY: library.read_bytes()}, ["torch"])
    [finding] = audit(path, expect).findings
    assert finding.rule == "symbol-undefined"
    assert "(_Z7forwardN2at6TensorE)" in finding.message
    assert audit(path, OWN).findings == ()


def test_a_strangers_python_code_may_load_the_missing_library_first(lab, tmp_path):
    files = {LIBRARY: lab.link(calling(lab, "MPI_Init")).read_bytes(), "demo/__init__.py": b"CDLL(mpi, RTLD_GLOBAL)"}
    path = wheel(tmp_path, files)
    assert rules(audit(path), "warning") == ["symbol-undefined"]
    assert rules(audit(path, OWN)) == ["symbol-undefined"]


def segments(data):
    """The offset and the kind of each segment's record."""
    (start,) = struct.unpack_from("<Q", data, 32)
    size, count = struct.unpack_from("<HH", data, 54)
    return [(at, struct.unpack_from("<I", data, at)[0]) for at in range(start, start + size * count, size)]


def test_an_executable_stack(lab, tmp_path):
    asking = lab.link(lab.c(), "-Wl,-z,execstack").read_bytes()
    silent = bytearray(lab.library())
    [record] = [at for at, kind in segments(silent) if kind == 0x6474E551]
    struct.pack_into("<I", silent, record, 0)
    for library in (asking, bytes(silent)):
        assert found(audit(wheel(tmp_path, {LIBRARY: library}))) == [("executable-stack", LIBRARY)]

    program = lab.set_rpath(lab.make("", "gcc", lab.c("int main(void) { return 0; }"), "-zexecstack", "-o", "OUT"))
    assert audit(wheel(tmp_path, {"demo/tool": program.read_bytes()})).findings == ()


@pytest.mark.parametrize(("field", "step"), [(8, 8), (32, 1 << 20)], ids=["offset", "size"])
def test_broken_segments(lab, tmp_path, field, step):
    data = bytearray(lab.library())
    record = [at for at, kind in segments(data) if kind == 1][2]
    struct.pack_into("<Q", data, record + field, struct.unpack_from("<Q", data, record + field)[0] + step)
    assert found(audit(wheel(tmp_path, {LIBRARY: bytes(data)}))) == [("library-malformed", LIBRARY)]


def test_a_file_of_debug_symbols_is_no_broken_library(lab, tmp_path):
    symbols = lab.make(".debug", "objcopy", "--only-keep-debug", lab.link(), "OUT")
    assert audit(wheel(tmp_path, {f"{LIBRARY}.debug": symbols.read_bytes()}), OWN).findings == ()


@pytest.mark.parametrize(
    ("text", "stranger", "own"),
    [
        (f"Wheel-Version: 1.0\nTag: py3-{PLATFORM}\n", False, False),
        (f"Wheel-Version: 1.0\nTag: py3-none-{PLATFORM}-more\n", False, False),
        (f"Wheel-Version: 1.0\nTag: py3-none-{PLATFORM}\nTag: py3--any\n", False, False),
        ("Wheel-Version: 1.0\n", False, False),
        (f"Tag: py3-none-{PLATFORM}\n", False, False),
        ("Wheel-Version: 1.0\nTag: py3-none-linux_x86_64\n", True, False),
        (f"Wheel-Version: 1.0\r\nTag: py2.py3-none-{PLATFORM}\r\n", True, True),
    ],
)
def test_the_tags_in_the_wheel_file(tmp_path, text, stranger, own):
    path = wheel(tmp_path, {}, after={"demo-1.0.dist-info/WHEEL": text.encode()})
    assert ("tag-malformed" not in rules(audit(path))) == stranger
    assert ("tag-malformed" not in rules(audit(path, OWN))) == own


@pytest.mark.parametrize(
    ("tag", "symbol", "words"),
    [
        ("cp312-abi3", "_PyLong_AsInt", "outside Python's stable ABI"),
        ("cp312-abi3", "PyLong_AsInt", "from Python 3.13"),
        ("py3-none", "PyFrame_New", "outside Python's stable ABI"),
        ("cp313-abi3", "PyLong_AsInt", None),
        ("cp312-abi3", "_Py_Dealloc", None),
        ("cp312-cp312", "_PyLong_AsInt", None),
    ],
)
def test_the_stable_abi(lab, tmp_path, tag, symbol, words):
    files = {LIBRARY: lab.link(calling(lab, symbol)).read_bytes()}
    result = audit(wheel(tmp_path, files, tag=f"{tag}-{PLATFORM}"), OWN)
    assert rules(result) == (["abi-unstable"] if words else [])
    assert all(symbol in finding.message and words in finding.message for finding in result.findings)


def test_the_stable_abi_of_a_conda_package(lab, tmp_path):
    files = {"site-packages/demo/_ext.abi3.so": lab.link(calling(lab, "PyLong_AsInt")).read_bytes()}
    for python, expected in (("3.12", ["abi-unstable"]), ("3.13", [])):
        path = conda(tmp_path, files, ["_python_abi3_support 1.*", f"cpython >={python}"], noarch="python")
        assert rules(audit(path)) == expected


@pytest.mark.parametrize(
    ("soname", "function", "weak", "driver"),
    [
        ("libcuda.so.1", "cuInit", False, "525.60.13"),
        ("libcuda.so.1", "cuMemcpyBatchAsync", False, "570.26"),
        ("libcuda.so.1", "cuMemcpyBatchAsync", True, "525.60.13"),
        ("libcuda.so.1", "cuGreenCtxCreate", False, "550.54.14"),
        ("libnvidia-ml.so.1", "nvmlDeviceGetPlatformInfo", False, "570.26"),
    ],
)
def test_the_driver_floor_counts_imported_functions(lab, tmp_path, soname, function, weak, driver):
    library = lab.link(lab.cuda("sm_80"), calling(lab, function, weak=weak), needs=[soname]).read_bytes()
    assert audit(wheel(tmp_path, {LIBRARY: library}), promise("80")).min_driver == driver

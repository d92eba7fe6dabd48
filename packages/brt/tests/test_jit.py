import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from brt import _compiler, _parameters, jit

gpu = pytest.mark.gpu

SCALE = """
namespace ops {
template <class T> __global__ void scale(T* __restrict__ out, const T* in, T factor, long long n) {
  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (i < n) out[i] = factor * in[i];
}
}"""
NUMBERS = """
extern "C" __global__ void store(double* out, signed char a, unsigned short b, int c, unsigned long long d, float e,
                                 bool f, const void* nothing) {
  out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = e; out[5] = f; out[6] = nothing == nullptr;
}"""
CONSTANT = "__global__ void constant(int* out) { *out = VALUE; }"


def constant(source=CONSTANT, *options):
    """What the kernel writes, compiled as in a new process."""
    jit._load.cache_clear()
    out = torch.zeros(1, dtype=torch.int32, device="cuda")
    jit.compile(source, "constant", options=options)(out, grid=1, block=1)
    return out.item()


@gpu
@pytest.mark.parametrize(("name", "dtype"), [("float", torch.float32), ("double", torch.float64), ("int", torch.int32)])
@pytest.mark.parametrize("count", [0, 1000])
def test_a_template_kernel(name, dtype, count):
    x = torch.arange(count, device="cuda", dtype=dtype)
    out = torch.empty_like(x)
    jit.compile(SCALE, f"ops::scale<{name}>")(out, x, -3, count, grid=(count + 255) // 256, block=256)
    assert torch.equal(out, -3 * x)


@gpu
def test_each_kind_of_number_arrives():
    out = torch.zeros(7, dtype=torch.float64, device="cuda")
    jit.compile("\ufeff" + NUMBERS, "store")(out, -5, 65535, -(2**31), 2**63, 0.5, True, None, grid=1, block=1)
    assert out.tolist() == [-5, 65535, -(2**31), 2**63, 0.5, 1, 1]


@gpu
def test_three_dimensions_and_large_shared_memory():
    source = """__global__ void count(int* out) {
      extern __shared__ int cells[];
      if (threadIdx.y == 0) { cells[15000] = blockDim.y; atomicAdd(out, cells[15000]); } }"""
    out = torch.zeros(1, dtype=torch.int32, device="cuda")
    jit.compile(source, "count")(out, grid=(2, 3, 4), block=(1, 5), shared_bytes=60 * 1024)
    assert out.item() == 120


@gpu
def test_it_launches_on_the_callers_stream_from_any_thread():
    kernel, x = jit.compile(SCALE, "ops::scale<float>"), torch.zeros(1, device="cuda")
    torch.cuda.synchronize()

    def work():
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(50_000_000)
            kernel(x, x.fill_(2), 3, 1, grid=1, block=1)
            return x.item()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == 6


@gpu
def test_the_cache_is_reused_keyed_and_repaired(tmp_path):
    assert jit.compile(NUMBERS, "store") is jit.compile(NUMBERS, "store")
    earlier = set(tmp_path.glob("cache/*"))
    assert constant(CONSTANT, "-DVALUE=1") == 1
    (entry,) = set(tmp_path.glob("cache/*")) - earlier
    written = entry.stat().st_ino, entry.stat().st_mtime_ns
    assert constant(CONSTANT, "-DVALUE=1") == 1
    assert (entry.stat().st_ino, entry.stat().st_mtime_ns) == written
    assert constant(CONSTANT, "-DVALUE=2") == 2
    entry.write_bytes(entry.read_bytes()[:-100])
    assert constant(CONSTANT, "-DVALUE=1") == 1


@gpu
def test_a_changed_header_is_seen(tmp_path):
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}\n")
        assert constant(f'#include "value.h"\n{CONSTANT}', f"-I{tmp_path}") == value


@gpu
def test_a_gpu_newer_than_nvrtc_runs_ptx(monkeypatch):
    monkeypatch.setattr(_compiler, "architecture_option", lambda sm, known: f"--gpu-architecture=compute_{known[0]}")
    assert constant(CONSTANT, "-DVALUE=3") == 3


@gpu
@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("\n__global__ void k() { oops; }", jit.CompileError, r'kernel.cu\(2\).*"oops" is undefined'),
        ("__global__ void other() {}", jit.CompileError, '"k" is undefined'),
        ("__global__ void k(float2 x) {}", ValueError, "parameter 1 must be a pointer"),
    ],
)
def test_bad_source(source, error, message):
    with pytest.raises(error, match=message):
        jit.compile(source, "k")


@gpu
@pytest.mark.parametrize(
    ("launch", "error", "message"),
    [
        (lambda k, x: k(x, x, 1, grid=1, block=1), TypeError, "takes 4 arguments, not 3"),
        (lambda k, x: k(x, x.double(), 1, 1, grid=1, block=1), ValueError, "argument 2 .* torch.float32, not"),
        (lambda k, x: k(x.cpu(), x, 1, 1, grid=1, block=1), ValueError, "argument 1 .* on cuda:0, not cpu"),
        (lambda k, x: k(x[::2], x, 1, 1, grid=1, block=1), ValueError, "contiguous"),
        (lambda k, x: k(x, x, 1, 1, grid=-1, block=1), ValueError, "must be between 0 and"),
        (lambda k, x: k(x, x, 1, 1, grid=(1, 1, 1, 1), block=1), ValueError, "three sizes"),
        (lambda k, x: k(x, x, 1, 1, grid=1, block=(64, 32)), ValueError, "between 1 and 1024 threads"),
    ],
)
def test_bad_launches(launch, error, message):
    with pytest.raises(error, match=message):
        launch(jit.compile(SCALE, "ops::scale<float>"), torch.ones(4, device="cuda"))


@pytest.mark.parametrize(("sm", "target"), [(90, "sm_90"), (86, "compute_80"), (130, "compute_90")])
def test_architecture(sm, target):
    assert _compiler.architecture_option(sm, [75, 80, 90]) == f"--gpu-architecture={target}"


def test_a_gpu_older_than_nvrtc_is_refused():
    with pytest.raises(jit.CompileError, match="SM 75 and later, not 70"):
        _compiler.architecture_option(70, [75, 80])


def test_numbers_are_packed_by_their_cpp_type():
    small, huge, real = _parameters.parse("_Z13brt_signatureI9brt_codesIJLi101ELi208ELi304EEEEvv")
    assert (small.pack(-1, None), huge.pack(2**64 - 1, None)) == (0xFF, -1)
    assert real.pack(1.5, None).to_bytes(4, "little") == struct.pack("<f", 1.5)
    for parameter, value in [(small, 128), (small, 1.0), (huge, -1), (real, 1e39), (real, None)]:
        with pytest.raises(ValueError, match="is not a number of"):
            parameter.pack(value, None)


def test_a_damaged_or_unwritable_cache_entry_is_a_miss(tmp_path):
    program, entry = _compiler.Program("k", "probe", b"\x7fELF\0\0"), tmp_path / "entry"
    _compiler._write(entry, program)
    assert _compiler._read(entry) == program
    _compiler._write(entry / "under a file", program)
    assert _compiler._read(entry / "under a file") is None
    entry.write_bytes(entry.read_bytes()[:-1])
    assert _compiler._read(entry) is None

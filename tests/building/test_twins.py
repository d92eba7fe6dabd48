"""A source that reads Python's headers shares its device code between Pythons, unless that code tells them apart."""

import struct

import pytest

from gpukiln.guest.compiler import preprocessed
from support.projects import Project, member, output

PYTHONS = {"3.11": 11, "3.12": 12}
SMS = [75, 80, 90]

# For each source, its text after the #include, and how many of its three SMs the second Python must compile.
SOURCES = {
    "independent": (
        """\
__global__ void fill(int *out) { *out = 7; }
PyObject *launch(int *out) { fill<<<1, 1>>>(out); return PyLong_FromLong(PY_VERSION_HEX); }
""",
        1,
    ),
    "one": ('extern "C" int host_value(void) { return 1; }\n', 1),
    "dependent": ("__global__ void minor(int *out) { *out = 0x37373700 + PY_MINOR_VERSION; }\n", 3),
    "by_size": ("__global__ void size(int *out) { *out = sizeof(PyTypeObject); }\n", 3),
    "by_argument": (
        """\
template <int N> __global__ void given(int *out) { *out = N; }
void launch_given(int *out) { given<PY_MINOR_VERSION><<<1, 1>>>(out); }
""",
        3,
    ),
    # Nothing before its kernel's end differs between Pythons, and nor does the code for the first two SMs.
    "on_one_sm": (
        """\
template <typename T> __global__ void late(int *out) {
#if __CUDA_ARCH__ >= 900
  *out = T::value;
#endif
}
struct Version { static constexpr int value = 0x38383800 + PY_MINOR_VERSION; };
void launch_late(int *out) { late<Version><<<1, 1>>>(out); }
""",
        3,
    ),
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory, settings):
    project = Project.create(tmp_path_factory.mktemp("twins"), python=list(PYTHONS), sm=SMS)
    (project.root / "tiny/csrc/two.cu").unlink()
    for name, (text, _) in SOURCES.items():
        project.write(f"tiny/csrc/{name}.cu", f"#include <Python.h>\n{text}")
    # As PyTorch's builds do, it compiles in a folder that is named for the Python.
    call = 'subprocess.check_call(["nvcc", "-c", source, "-o", target, *flags])'
    from_folder = (
        'flags += ["-g", "-I" + __import__("sysconfig").get_path("include")]; '
        'subprocess.check_call(["nvcc", "-c", os.path.abspath(source), "-o", os.path.abspath(target), *flags], '
        "cwd=self.build_temp)"
    )
    project.edit("tiny/setup.py", call, from_folder)
    return project, project.build()


def test_the_second_python_compiles_only_what_proves_or_needs_it(shared):
    _, run = shared
    first_python = len(SOURCES) * len(SMS)
    assert run.count("device_compiles") == first_python + sum(count for _, count in SOURCES.values())


def test_each_python_has_its_own_values(shared, toolkit, tmp_path):
    _, run = shared
    for wheel, minor in zip(sorted(run.artifacts(".whl")), PYTHONS.values(), strict=True):
        (tmp_path / "core.so").write_bytes(member(wheel, ".so"))
        folder = tmp_path / str(minor)
        folder.mkdir()
        output("cuobjdump", "-xelf", "all", tmp_path / "core.so", cwd=folder, env=toolkit.env)
        cubins = [path.read_bytes() for path in folder.iterdir()]
        assert sum(struct.pack("<I", 0x37373700 + minor) in cubin for cubin in cubins) == len(SMS)
        assert sum(struct.pack("<I", 0x38383800 + minor) in cubin for cubin in cubins) == 1


@pytest.mark.slow
def test_verify_compiles_every_sm_and_finds_the_same(shared, tmp_path):
    run = shared[0].copy(tmp_path).build("--verify")
    assert run.statuses == {"built"}
    assert run.count("device_compiles") == len(SOURCES) * len(SMS) * len(PYTHONS)


def text(*parts):
    return b"".join(b'\n# 1 "%s"\n%s\n' % part for part in parts)


KERNEL = b'__attribute__((global)) void k(int *out) { if (out) { printf("} PyObject"); } *out = %s; }'


def test_what_follows_the_last_kernel_is_the_hosts():
    one, other = (
        preprocessed.halves(text((b"k.cu", KERNEL % b"1" + end))) for end in (b"int a;", b"struct PyModuleDef b = {0};")
    )
    assert (one[0] == other[0], one[1] == other[1]) == (True, False)
    assert preprocessed.halves(text((b"k.cu", KERNEL % b"2")))[0] != one[0]
    assert preprocessed.halves(text((b"k.cu", KERNEL % b"sizeof(PyObject)"))) is None


@pytest.mark.parametrize(
    "later",
    [
        b"struct V { static const int value = %d; };",
        b"struct V : std::integral_constant<bool, 12 == (%d)> {};",
        b"template <> const int width<float> = %d;",
        b"constexpr int version(V) { int a{0}; return %d; }",
        b"constexpr V::V(int) : a{1}, b{%d} {}",
        b"constexpr int version = V{}.a + f() + V{}.b + %d;",
        b"void f() { enum Local { value = %d }; }",
    ],
)
def test_a_later_definition_that_a_template_could_read_is_the_devices(later):
    one, other = (preprocessed.halves(text((b"k.cu", KERNEL % b"1" + later % minor))) for minor in (11, 12))
    assert one[0] != other[0]


@pytest.mark.parametrize(
    ("header", "half"), [(b"int n = %d;", 1), (b"__attribute__((device)) int n() { return %d; }", 0)]
)
def test_a_librarys_header_is_the_devices_if_it_has_device_code(header, half):
    one, other = (preprocessed.halves(text((b"/opt/kiln/requires/a.h", header % number))) for number in (1, 2))
    assert [ours != theirs for ours, theirs in zip(one, other, strict=True)] == [half == 0, half == 1]

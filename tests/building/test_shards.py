"""Shards compile each source once between them, and whatever becomes of them, the last job's wheel is one machine's."""

import json
import shutil

import pytest

from gpukiln.build.shards import dealing
from gpukiln.build.shards.dealing import Shard
from support.projects import FILES, Project

KERNELS = [f"csrc/k{number}.cu" for number in range(4)]
SOURCES = sorted([*KERNELS, "csrc/module.c", "csrc/one.cu", "csrc/two.cu"])

CMAKE_PYPROJECT = """\
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"

[project]
name = "tiny"
version = "1.0"
"""
# A program is compiled and run to write a header, which a kernel includes. Kernels are device-linked from an archive.
CMAKE_LISTS = """\
cmake_minimum_required(VERSION 3.24)
project(tiny C CUDA)
add_library(numbers STATIC csrc/numbers.c)
add_executable(generator csrc/generator.c)
target_link_libraries(generator numbers)
add_custom_command(OUTPUT generated.h COMMAND generator >generated.h DEPENDS generator)
add_library(kernels STATIC csrc/k0.cu csrc/k1.cu csrc/made.cu generated.h)
target_include_directories(kernels PRIVATE ${CMAKE_BINARY_DIR})
add_library(core SHARED csrc/two.cu)
target_link_libraries(core $<LINK_LIBRARY:WHOLE_ARCHIVE,kernels>)
target_link_options(core PRIVATE $<HOST_LINK:LINKER:--no-undefined>)
set_target_properties(kernels core PROPERTIES CUDA_SEPARABLE_COMPILATION ON POSITION_INDEPENDENT_CODE ON)
install(TARGETS core DESTINATION tiny)
"""
CMAKE_FILES = {
    "pyproject.toml": CMAKE_PYPROJECT,
    "CMakeLists.txt": CMAKE_LISTS,
    "csrc/numbers.c": "int number(void) { return 0x43434301; }\n",
    "csrc/generator.c": '#include <stdio.h>\nint number(void);\nint main() { printf("#define N %d\\n", number()); }\n',
    "csrc/made.cu": '#include "generated.h"\n__global__ void made(int *out) { *out = N; }\n',
}
BUILD_NINJA = """\
rule nvcc
  depfile = $out.d
  deps = gcc
  command = nvcc -MD --dependency-output $out.d -Xcompiler -fPIC -Iinclude -c $in -o $out
build csrc/one.cu.o: nvcc csrc/one.cu
build csrc/two.cu.o: nvcc csrc/two.cu
"""


def with_kernels(folder, **matrix):
    project = Project.create(folder, **matrix)
    for number, name in enumerate(KERNELS):
        project.write(f"tiny/{name}", f"__global__ void k{number}(int *out) {{ *out = {number}; }}\n")
    return project


def in_shards(project, folder, count, *arguments):
    """Each on a machine of its own: another checkout, with an empty cache."""
    runs = []
    for number in range(1, count + 1):
        machine = project.copy(folder / f"machine{number}", cache=False)
        runs.append(machine.build("--shard", f"{number}/{count}", "--out", folder / f"shards/{number}", *arguments))
        assert not machine.dist.exists()
    return runs


def last_job(project, folder, *shards):
    return project.copy(folder, cache=False).build(*(f"--objects={shard}" for shard in shards))


def wheels(run):
    return [path.read_bytes() for path in run.artifacts(".whl")]


@pytest.fixture(scope="module")
def sharded(tmp_path_factory, settings):
    folder = tmp_path_factory.mktemp("sharded")
    project = with_kernels(folder / "alone", python=["3.11", "3.12"])
    alone = project.build()
    return project, alone, in_shards(project, folder, 3), folder / "shards"


def test_the_shards_together_compile_what_one_machine_does(sharded):
    _, alone, shards, _ = sharded
    shares = [run.cells["tiny-cu129-py312"]["sources"] for run in shards]
    assert sorted(name for share in shares for name in share) == SOURCES
    assert [run.count("device_compiles") for run in shards] == [2, 2, 2]
    assert alone.count("device_compiles") == 6
    assert {status for run in shards for status in run.statuses} == {"compiled"}


def test_a_shard_writes_no_artifact_and_no_link(sharded):
    *_, folder = sharded
    assert {path.name for path in folder.glob("*/*")} == {"logs", "objects"}
    assert [path for path in folder.glob("*/objects/*/calls/*/*") if b"gpukiln-hollow" in path.read_bytes()] == []
    assert [path for path in folder.glob("*/objects/*/calls/*/*") if b"_core.cpython" in path.read_bytes()] == []


def test_the_last_job_compiles_nothing_and_makes_the_same_wheels(sharded, tmp_path):
    project, alone, _, folder = sharded
    run = last_job(project, tmp_path, folder)
    assert (run.count("compiled"), run.count("device_compiles")) == (0, 0)
    assert wheels(run) == wheels(alone)


def test_a_lost_and_a_damaged_shard_cost_only_time(sharded, tmp_path):
    project, alone, _, folder = sharded
    damaged = shutil.copytree(folder / "2", tmp_path / "damaged")
    for number, path in enumerate(damaged.glob("objects/*/calls/*/*")):
        data = path.read_bytes()
        path.write_bytes([data[:-1] + bytes([data[-1] ^ 1]), data[: len(data) // 2], b""][number % 3])
    run = last_job(project, tmp_path / "last", folder / "1", damaged, tmp_path / "lost")
    assert run.count("device_compiles") == 4
    assert f"{tmp_path / 'lost'} has no objects" in run.err
    assert wheels(run) == wheels(alone)


def test_objects_of_other_sources_are_not_taken(sharded, tmp_path):
    project, _, _, folder = sharded
    edited = project.copy(tmp_path, cache=False)
    edited.edit("tiny/include/device.h", "0x51515101", "0x51515109")
    run = edited.build("--objects", folder, "--python", "3.12")
    assert (run.count("device_compiles"), run.holds(0x51515109)) == (1, True)


@pytest.mark.slow
def test_cmake_with_a_generator_an_archive_and_a_device_link(tmp_path, settings):
    project = with_kernels(tmp_path / "alone", tiny={"abi": "none"})
    (project.root / "tiny/setup.py").unlink()
    for name, text in CMAKE_FILES.items():
        project.write(f"tiny/{name}", text)
    alone = project.build()
    shards = in_shards(project, tmp_path, 2)
    assert [run.count("device_compiles") for run in shards] == [2, 2]
    run = last_job(project, tmp_path / "last", tmp_path / "shards")
    assert (run.count("compiled"), run.count("device_compiles")) == (0, 0)
    assert run.holds(0x43434301)
    assert wheels(run) == wheels(alone)


@pytest.mark.slow
def test_ninja_with_dependency_files(tmp_path, settings):
    project = Project.create(tmp_path / "alone")
    project.write("tiny/csrc/build.ninja", BUILD_NINJA)
    call = 'subprocess.check_call(["nvcc", "-c", source, "-o", target, *flags])'
    by_ninja = 'target = source + ".o"; subprocess.check_call(["ninja", "-f", "csrc/build.ninja"])'
    project.edit("tiny/setup.py", call, by_ninja)
    alone = project.build()
    assert [run.count("device_compiles") for run in in_shards(project, tmp_path, 2)] == [1, 1]
    run = last_job(project, tmp_path / "last", tmp_path / "shards")
    assert (run.count("compiled"), wheels(run)) == (0, wheels(alone))


@pytest.mark.slow
def test_a_scripts_trial_of_the_compiler_gets_its_true_answer(built, tmp_path):
    trial = """\
open("/tmp/feature.cu", "w").write("#error this nvcc lacks the feature")
os.environ["FLAGS"] = "-DTWO=1" if subprocess.call("nvcc -c /tmp/feature.cu -o /tmp/f.o", shell=True) else "-DTWO=2"
"""
    built.write("tiny/setup.py", FILES["setup.py"].replace("class Build", f"{trial}\nclass Build"))
    in_shards(built, tmp_path, 1)
    assert last_job(built, tmp_path / "last", tmp_path / "shards").count("device_compiles") == 0


def test_a_source_that_does_not_compile_fails_its_shard_which_keeps_the_rest(built, tmp_path):
    built.write("tiny/csrc/two.cu", "#error not today\n")
    run = built.copy(tmp_path / "shard", cache=False).run("build", "--shard=1/1", "--jobs=1", "--out", tmp_path / "out")
    assert (run.status, run.cell["status"]) == (1, "failed")
    assert "not today" in run.cell["message"]
    built.write("tiny/csrc/two.cu", "")
    assert last_job(built, tmp_path / "last", tmp_path / "out").count("device_compiles") == 1


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--shard", "0/8", "--out", "x"], "I from 1 to N"),
        (["--shard", "9/8", "--out", "x"], "I from 1 to N"),
        (["--shard", "3", "--out", "x"], "such as 1/8"),
        (["--shard", "2/8"], "add --out shards/2"),
        (["--shard", "2/8", "--out", "x", "--verify"], "leave them out"),
        (["--shard", "2/8", "--out", "dist"], "an --out of its own"),
    ],
)
def test_a_mistaken_shard_is_refused_with_its_remedy(tmp_path, arguments, said):
    project = Project.create(tmp_path)
    project.write("dist/manifest.json", json.dumps({"version": 1}))
    run = project.run("build", *arguments)
    assert (run.status, said in run.err) == (2, True)


def shares(seconds, count):
    calls = [(("objects", name), each) for name, each in seconds.items()]
    return [sorted(name for _, name in dealing.share(Shard(number, count), calls)) for number in range(1, count + 1)]


def test_equal_sources_are_dealt_in_turn():
    assert shares(dict.fromkeys("ebdca", 1), 2) == [["a", "c", "e"], ["b", "d"]]
    assert shares({"a": 1}, 3) == [["a"], [], []]


def test_timed_sources_are_dealt_by_their_time():
    assert shares({"a": 1, "b": 2, "c": 3, "d": 4, "huge": 10}, 2) == [["huge"], ["a", "b", "c", "d"]]

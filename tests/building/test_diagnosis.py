"""The first error and the remedy, from the words of each tool. test_real_failures.py has the tools say them."""

import dataclasses
from types import SimpleNamespace

import pytest

from gpukiln.build import diagnose
from gpukiln.core import files
from gpukiln.core.errors import CommandError
from gpukiln.model import Cell, Package
from gpukiln.model.sm import Sm, Targets

CELL = Cell(Package("demo"), "12.9", ("3.12",), Targets.of([Sm(75), Sm(90)]))
BEGINNING = """
    + manylinux-interpreters --help
env: 'manylinux-interpreters': No such file or directory
    + python -m build /project --wheel
* Building wheel...
running build_ext
"""
ENDING = """
ERROR Backend subprocess exited when trying to invoke build_wheel
    + bash /opt/kiln/run/leave_tree.sh

NOTE: there are .so files in this project.
cibuildwheel: error: Command ['python', '-m', 'build'] failed with code 1.
"""
PASSED_ON = "subprocess.CalledProcessError: Command '['make']' returned non-zero exit status 2."
OF_ENVIRON = '  File "<frozen os>", line 714, in __getitem__\n'
OF_POPEN = '  File "/opt/python/lib/subprocess.py", line 1955, in _execute_child\n'


def traceback(exception, frames=""):
    return f'Traceback (most recent call last):\n  File "<string>", line 3, in <module>\n{frames}{exception}\n'


def explain(output, left_out=(), container=None, **package):
    cell = dataclasses.replace(CELL, package=Package("demo", **package))
    return diagnose.explain(CommandError("it failed", BEGINNING + output + ENDING), cell, left_out, container=container)


def lacks(header):
    return f"src/a.cpp:1:10: fatal error: {header}: No such file or directory\ncompilation terminated.\n"


def cmake_error(text):
    return f"-- Could NOT find Optional\nCMake Error at CMakeLists.txt:9 (command):\n  {text}\n\n\n"


@pytest.fixture
def container(tmp_path):
    (tmp_path / "run/project").mkdir(parents=True)
    return SimpleNamespace(folder=tmp_path / "run", project=tmp_path / "run/project", secret_env={"A": "open-sesame"})


def write_calls(container, *calls):
    events = []
    for command, status, output in calls:
        tool, *words = command.split()
        events += [["called", 7, ["/project", tool, words]], ["ended", 7, [status, output]]]
    files.write(container.folder / "activity", "".join(f"{event!a}\n" for event in events))


@pytest.mark.parametrize(
    ("output", "remedy"),
    [
        (traceback("ModuleNotFoundError: No module named 'pkg_resources'"), 'build_requires: ["setuptools<81"]'),
        (traceback("ModuleNotFoundError: No module named 'torch'"), "torch axis"),
        (traceback("ModuleNotFoundError: No module named 'numpy.distutils'"), "another release of numpy"),
        (traceback("FileNotFoundError: [Errno 2] No such file or directory: 'nvidia-smi'", OF_POPEN), "force_sm: true"),
        (traceback("FileNotFoundError: [Errno 2] No such file or directory: 'cargo'", OF_POPEN), "tools: [rust]"),
        (traceback("RuntimeError: Found no NVIDIA driver on your system."), "force_sm: true"),
        (traceback("KeyError: 'NCCL_HOME'", OF_ENVIRON), "libraries: [nccl]"),
        (traceback("KeyError: 'CUDNN_PATH'", OF_ENVIRON), "libraries: [cudnn"),
        (traceback("KeyError: 'DEMO_ROOT'", OF_ENVIRON), "env: {DEMO_ROOT: VALUE}"),
        (traceback("socket.gaierror: [Errno -3] Temporary failure in name resolution"), "builds have no network"),
        (traceback("subprocess.CalledProcessError: Command 'cc' died with <Signals.SIGKILL: 9>."), "smaller --jobs"),
        (
            "make: swig: No such file or directory\nmake: *** [Makefile:2: x] Error 127\n" + traceback(PASSED_ON),
            "[swig]",
        ),
        ("/bin/sh: line 1: apt-get: command not found\n" + traceback("RuntimeError: failed"), "installs nothing"),
        ("error: command 'gfortran' failed: No such file or directory\n", "tools: [gfortran]"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_30'\n", "force_sm: true"),
        ("nvcc fatal   : Value 'sm_30' is not defined for option 'gpu-architecture'\n", "force_sm: true"),
        ("ptxas k.ptx, line 9; error   : Feature 'cp.async' requires .target sm_80 or higher\n", "SM 80 or newer"),
        ("nvcc error   : 'cicc' died due to signal 9 (Kill signal)\n", "smaller --jobs"),
        ("g++: fatal error: Killed signal terminated program cc1plus\n", "smaller --jobs"),
        ("m.cpp:(.text+0x2a): relocation truncated to fit: R_X86_64_PC32 against `.bss'\n", "passed 2 GiB"),
        (lacks("mpi.h"), "if conda-forge has a library with mpi.h"),
        (lacks("cusolverDn.h"), "libraries: [cublas, cusolver, cusparse]"),
        (lacks("cuda_runtime.h"), "/usr/local/cuda/include"),
        ("ld: cannot find -lnppial: No such file or directory\n", "libraries: [npp]"),
        ("ld: cannot find -lcublas_static: No such file or directory\n", "link the shared library"),
        (cmake_error('Target "k" links to:\n\n    CUDA::cufft\n\n  but the target was not found.'), "[cufft]"),
        (cmake_error("Could NOT find CUDNN (missing: CUDNN_LIBRARY)"), "libraries: [cudnn"),
        (cmake_error('Could not find a package configuration file provided by\n  "pybind11" with'), '["pybind11"]'),
        (cmake_error("Could NOT find Python (missing: Python_NumPy_INCLUDE_DIRS NumPy)"), '["numpy"]'),
        (cmake_error("No CMAKE_Fortran_COMPILER could be found."), "tools: [gfortran]"),
        (cmake_error('CUDA_ARCHITECTURES is set to "native", but no NVIDIA GPU was\n  detected.'), "force_sm"),
        ("../meson.build:3:9: ERROR: C++ shared or static library 'cublas' not found\n", "libraries: [cublas]"),
    ],
)
def test_a_known_error_gets_its_remedy(output, remedy):
    assert remedy in explain(output).fix


@pytest.mark.parametrize(
    ("output", "settings"),
    [
        (traceback("KeyError: 'LINUX'"), {}),  # of some dictionary
        (traceback("ModuleNotFoundError: No module named 'numpy'"), {"build_requires": ("numpy>=2",)}),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_30'\n", {"force_sm": True}),
        (lacks("cublas_v2.h"), {"libraries": ("cublas",)}),
        ("no update: Temporary failure in name resolution\nk.cu(1): error: expected a ;\n", {}),
        ('Killed\nk.cu(1): error: identifier "Killed" is undefined\n', {}),
        ("k.cpp:(.text+0x5): undefined reference to `cublas_helper_not_found'\n", {}),
        (cmake_error("Could NOT find Python (missing: Python_LIBRARIES Development.Embed)"), {}),
        (cmake_error('Could NOT find Flux: Found unsuitable version "1"'), {}),
        (cmake_error("This needs a newer compiler"), {"left_out": ["tests/CMakeLists.txt"]}),
        ("src/a.cpp:3:1: error: expected ';'\n", {"left_out": ["tests/src/a.cpp"]}),
    ],
)
def test_no_remedy_is_given_that_would_be_false(output, settings):
    assert explain(output, **settings).fix == ""


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (
            "a.o: undefined reference to `f'\ncollect2: error: ld returned 1 exit status\n",
            "a.o: undefined reference to `f'",
        ),
        (
            "k.cu(2): error: no\n" + traceback("RuntimeError: Error compiling objects for extension"),
            "k.cu(2): error: no",
        ),
        (traceback("OSError: handled") + "going on\n" + traceback("ValueError: fatal"), "ValueError: fatal"),
        (traceback("ValueError: in a child") + traceback(PASSED_ON), "ValueError: in a child"),
        (
            traceback("OSError: the cause")
            + "\nDuring handling of the above exception, another exception occurred:\n\n"
            + traceback("RuntimeError: the effect"),
            "OSError: the cause\nRuntimeError: the effect",
        ),
        (traceback("RuntimeError: \nThe detected CUDA is too new"), "RuntimeError: \nThe detected CUDA is too new"),
        ("Set the flux first\n", "Set the flux first"),
        ("the flux is off\n" + traceback(PASSED_ON), f"the flux is off\n{PASSED_ON}"),
    ],
)
def test_the_error_that_the_others_pass_on_is_shown(output, message):
    assert explain(output).message == message


@pytest.mark.parametrize(
    ("output", "name"),
    [
        (lacks("../include/k.h"), "include/k.h"),
        (cmake_error("Cannot find source file:\n\n    src/k.cu"), "src/k.cu"),
        (cmake_error('add_subdirectory given source "vendor" which is not an existing\n  directory.'), "vendor/a.c"),
        ("make: *** No targets specified and no makefile found.  Stop.\n" + traceback(PASSED_ON), "Makefile"),
        ("bash: tools/gen.sh: No such file or directory\nerror: before_build failed with status 127\n", "tools/gen.sh"),
        (traceback("FileNotFoundError: [Errno 2] No such file or directory: '/project/VERSION'"), "VERSION"),
    ],
)
def test_a_file_that_the_sdist_lacks_is_named(output, name):
    fix = explain(output, left_out=["docs/index.md", name]).fix
    assert (fix.startswith(f"the sdist lacks {name}:"), fix.endswith("via_sdist: false")) == (True, True)


@pytest.mark.parametrize(
    ("before", "exception", "first_line"),
    [
        ("", "ValueError: no such mode", "ValueError: no such mode"),
        ("sh: ./gen: Exec format error\n", PASSED_ON, "sh: ./gen: Exec format error"),
    ],
)
def test_a_note_in_the_middle_of_a_traceback_changes_nothing(before, exception, first_line):
    error = explain(before + traceback(exception, "== nvcc has compiled a.cu\n" + OF_POPEN * 9))
    assert error.message == explain(before + traceback(exception, OF_POPEN * 9)).message
    assert error.message.splitlines()[0] == first_line


def test_a_file_of_the_project_is_not_taken_for_a_librarys(tmp_path, container):
    folder = tmp_path / "repo/python"
    for name in ("repo/src/k.h", "repo/python/ignored.h", "run/project/deep/own.h", "repo/.git/HEAD"):
        files.write(tmp_path / name, "")
    files.write(tmp_path / "repo/.gitmodules", '[submodule "c"]\n\tpath = python/extern/cutlass\n')

    def fix(header):
        return explain(lacks(header), container=container, path=folder).fix

    assert "subdirectory: python" in fix("../src/k.h")
    assert "git ignores it" in fix("ignored.h")
    assert "the project has deep/own.h" in fix("own.h")
    assert fix("cutlass/gemm.h").startswith("the submodule extern/cutlass is empty")
    assert fix("other.h").startswith("if it is in the submodule extern/cutlass")


def test_a_compilers_swallowed_error_beats_that_of_a_trial_and_is_masked(container):
    trial = "/tmp/tmpab/a.c:1:10: fatal error: nccl.h: No such file or directory\n"
    own = "k.cu(1): warning: unused\nk.cu(2): error: open-sesame is undefined\nk.cu(3): error: later\n"
    write_calls(container, ("gcc -c /tmp/tmpab/a.c", 1, trial), ("nvcc -c k.cu", 1, own))
    error = explain(trial + traceback(PASSED_ON), container=container)
    assert (error.message, error.fix) == ("k.cu(2): error: *** is undefined", "")


def test_an_error_that_a_second_try_got_over_is_not_blamed(container):
    first_try = "gcc: error: unrecognized command-line option '-fodd'\n"
    write_calls(container, ("gcc -c a.c -fodd", 1, first_try), ("gcc -c a.c", 0, ""))
    assert explain(traceback("ValueError: later"), container=container).message == "ValueError: later"


def test_a_compiler_that_was_killed_without_a_word_is_named(container):
    write_calls(container, ("nvcc -c big.cu", 137, ""))
    error = explain(traceback(PASSED_ON), container=container)
    assert (error.message, "smaller --jobs" in error.fix) == ("nvcc was Killed at big.cu", True)

"""A kit project installs with pip, in an environment that has no gpukiln."""

import shutil
import tarfile
import venv

import pytest

from gpukiln.kit import kit_files

SOURCE = """
    #include "answer.cuh"
    __global__ void fill(int* out) { *out = kAnswer; }
    extern "C" void run(int* out) { fill<<<1, 1>>>(out); }
    extern "C" int answer() { return kAnswer; }
"""
PACKAGE = """
    import ctypes, pathlib
    answer = ctypes.CDLL(str(pathlib.Path(__file__).with_name("lib.so"))).answer
"""


@pytest.fixture
def demo(project):
    project.write("csrc/a.cu", SOURCE)
    project.write("csrc/answer.cuh", "constexpr int kAnswer = 42;")
    project.write("demo/__init__.py", PACKAGE)
    project.setup('SharedLibrary("demo.lib", ["csrc/a.cu"])')
    return project


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    venv.create(folder, with_pip=True)
    return folder / "bin/python"


def install(project, python, *arguments):
    """What pip printed, and what the installed package then answers."""
    log = project.run(python, "-m", "pip", "install", "-v", "--force-reinstall", "--no-compile", *arguments)
    script = "import demo, importlib.util; assert not importlib.util.find_spec('gpukiln'); print(demo.answer())"
    return log, int(project.run(python, "-I", "-c", script))


def test_install_and_then_an_editable_install_that_reuses_the_objects(demo, python):
    assert install(demo, python, ".")[1] == 42
    log, answer = install(demo, python, "-e", ".")
    assert (answer, "cudakit: compiling" in log) == (42, False)
    demo.write("demo/__init__.py", PACKAGE + "    answer = lambda native=answer: native() + 1")
    assert demo.run(python, "-I", "-c", "import demo; print(demo.answer())") == "43\n"


def test_the_sdist_needs_no_cuda_to_make_and_installs_from_anywhere(demo, python, tmp_path):
    demo.hook("build_sdist", CUDA_HOME="/nowhere")
    with tarfile.open(demo.built()) as sdist:
        regular = {member.name.partition("/")[2] for member in sdist if member.isfile()}
        sdist.extractall(tmp_path / "elsewhere", **({"filter": "data"} if hasattr(tarfile, "data_filter") else {}))
    assert {name for name in regular if name.startswith("_build")} == {f"_build/cudakit/{name}" for name in kit_files()}
    shutil.rmtree(demo.root)
    demo.root.mkdir()
    assert install(demo, python, tmp_path / "elsewhere/kit_demo-1.0")[1] == 42

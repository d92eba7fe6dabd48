import ast
import subprocess
import sys

import pytest

from gpukiln.kit import KitError, PythonModule, SharedLibrary, flag, kit_files
from gpukiln.kit.environment import words
from gpukiln.kit.steps import job_count
from gpukiln.kit.targets import release


@pytest.mark.parametrize("value", ["1", "on", "ON", "true", "True", "yes", " YES "])
def test_true_flags(value):
    assert flag({"X": value}, "X") is True


@pytest.mark.parametrize("value", ["0", "off", "OFF", "false", "False", "no", ""])
def test_false_flags(value):
    assert flag({"X": value}, "X", default=True) is False


@pytest.mark.parametrize("default", [True, False])
def test_an_unset_flag_has_its_default(default):
    assert flag({}, "X", default) is default


@pytest.mark.parametrize("value", ["2", "y", "enabled", "-1"])
def test_any_other_flag_is_an_error_that_names_it(value):
    with pytest.raises(KitError, match=f"USE_X='{value}' is not a flag"):
        flag({"USE_X": value}, "USE_X")


def test_words_are_split_as_by_a_shell_and_never_expanded():
    assert words({"X": """-I'/a b' -DN="x y" $(id) *"""}, "X") == ["-I/a b", "-DN=x y", "$(id)", "*"]
    with pytest.raises(KitError, match=r"NVCCFLAGS.*quotes"):
        words({"NVCCFLAGS": "-I'oops"}, "NVCCFLAGS")


def test_windows_paths_keep_their_backslashes(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert words({"X": r'-IC:\a "-IC:\b c"'}, "X") == [r"-IC:\a", r"-IC:\b c"]


@pytest.mark.parametrize("value", ["0", "-2", "many", "1.5"])
def test_a_bad_job_count(value):
    with pytest.raises(KitError, match="MAX_JOBS"):
        job_count({"MAX_JOBS": value})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SharedLibrary("a", "a.cu"), r"sources must be a list. Write \['a.cu'\]"),
        (lambda: PythonModule("a", ["a.cu"], nvcc_flags="-G"), "nvcc_flags must be a list"),
        (lambda: SharedLibrary("a", []), "no sources"),
        (lambda: SharedLibrary("a", ["a.cuh"]), "cannot compile a.cuh"),
        (lambda: release(3.10), "in quotes"),
    ],
)
def test_mistakes_in_a_target(make, message):
    with pytest.raises(KitError, match=message):
        make()


def test_the_finders_do_not_import_setuptools():
    script = "import sys, gpukiln.kit; print('setuptools' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_the_kit_stands_alone_on_python_3_10():
    imported = set()
    for file in (file for file in kit_files().values() if file.suffix == ".py"):
        for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 10))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                imported.add("." * node.level + (node.module or "").split(".")[0])
    assert imported - (sys.stdlib_module_names - {"distutils", "tomllib"}) == {"setuptools"}


def test_kit_files_lists_all_of_the_kit_and_no_cache():
    folder = kit_files()["backend.py"].parent
    files = {file for file in folder.rglob("*") if file.is_file() and "__pycache__" not in file.parts}
    assert kit_files() == {file.relative_to(folder).as_posix(): file for file in files}

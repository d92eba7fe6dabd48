"""What a real build mends, declares, warns of and refuses, beyond its kernels."""

import zipfile

import pytest

from gpukiln.audit.elf import read_dynamic
from support.projects import member

pytestmark = pytest.mark.heavy

WITH_OPENMP = "#include <omp.h>\nint threads(void) { return omp_get_max_threads(); }\n"
LINKED_THRICE = """
import subprocess
subprocess.check_call("gcc -shared -xc /dev/null -Wl,-soname,libcore.so.1 -o tiny/libcore.so.1.2.3", shell=True)
subprocess.check_call("cp tiny/libcore.so.1.2.3 tiny/libcore.so.1; cp tiny/libcore.so.1 tiny/libcore.so", shell=True)
"""


def with_openmp(project):
    project.edit("tiny/csrc/module.c", "int host_value(void);\n", f"int host_value(void);\n{WITH_OPENMP}")
    return {"env": {"LIBRARIES": "gomp"}}


def names(run):
    return zipfile.ZipFile(*run.artifacts(".whl")).namelist()


def test_a_package_that_depends_on_pytorch_shares_its_openmp(built, tmp_path):
    built.matrix(with_openmp(built) | {"run_requires": ["torch"]})
    run = built.build()
    [wheel] = run.artifacts(".whl")
    (tmp_path / "core.so").write_bytes(member(wheel, ".so"))
    dynamic = read_dynamic(tmp_path / "core.so")
    assert "libgomp.so.1" in dynamic.needed and "$ORIGIN/../torch/lib" in dynamic.rpaths
    assert b"Requires-Dist: torch>=2.7.1" in member(wheel, "METADATA")
    assert not any("gomp" in name for name in names(run))


def test_any_other_gets_a_copy_and_a_warning(built):
    built.matrix(with_openmp(built))
    run = built.build()
    assert any("libgomp-" in name for name in names(run))
    assert "openmp-bundled" in [warning["rule"] for warning in run.cell["warnings"]]
    assert "warning: openmp-bundled" in run.err


@pytest.mark.parametrize(("opened", "copies"), [("", 2), ("# libcore.so.1.2.3", 3), ("f'libcore.so.{version}'", 3)])
def test_a_copy_of_a_library_that_nothing_can_ask_for_is_dropped(built, opened, copies):
    built.edit("tiny/setup.py", "libraries = [", f"{LINKED_THRICE}libraries = [")
    built.edit("tiny/pyproject.toml", 'packages = ["tiny"]', 'packages = ["tiny"]\npackage-data.tiny = ["libcore.*"]')
    built.write("tiny/tiny/loader.py", opened)
    assert sum("libcore" in name for name in names(built.build())) == copies


def test_the_static_runtime_gets_the_librt_that_its_link_forgot(built, tmp_path):
    built.edit("tiny/setup.py", '["cudart", ', '["cudart_static", ')
    (tmp_path / "core.so").write_bytes(member(*built.build().artifacts(".whl"), ".so"))
    assert "librt.so.1" in read_dynamic(tmp_path / "core.so").needed


def test_a_size_limit(built):
    built.matrix({"max_size": "1 kB"})
    run = built.run("build")
    assert (run.status, "too-large" in run.cell["message"]) == (1, True)


def test_a_symbol_that_a_linked_system_library_lacks_fails_the_audit(built):
    source = "int host_value(void);\nint launch(void);\nint run(void) { return launch(); }\n"
    built.edit("tiny/csrc/module.c", "int host_value(void);\n", source)
    built.matrix({"system_libraries": ["zlib"], "env": {"LIBRARIES": "z", "LDFLAGS": "-Wl,--no-as-needed"}})
    assert "symbol-undefined" in built.run("build").cell["message"]

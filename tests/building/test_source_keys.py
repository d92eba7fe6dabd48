"""Real builds with subdirectory, via_sdist, patches, before_build and kernels: runtime."""

import os
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from ci.repository import git

from gpukiln.core import files
from gpukiln.model import manifest
from support.namespaces import needs_containers
from support.projects import Project, member, output
from support.servers import http_server

pytestmark = pytest.mark.heavy

SETUP = """\
from setuptools import Distribution, setup

class Binary(Distribution):
    def has_ext_modules(self):
        return True

setup(packages=["tiny"], package_data={"tiny": ["*.so", "*.txt"]}, distclass=Binary)
"""
PYPROJECT = '[build-system]\nrequires = ["setuptools"]\n\n[project]\nname = "tiny"\nversion = "1.0"\n'
FILES = {
    "Makefile": "python/tiny/libk.so: src/k.cu\n\tnvcc -shared -Xcompiler=-fPIC $< -o $@\n",
    "src/k.cu": "__global__ void fill(int *out) { *out = 0x51515101; }\n",
    "python/pyproject.toml": PYPROJECT,
    "python/setup.py": SETUP,
    "python/tiny/__init__.py": "",
    "python/tests/test_tiny.py": "def test_nothing(): pass\n",
}
KERNEL_PATCH = f"""\
--- a/src/k.cu
+++ b/src/k.cu
@@ -1 +1 @@
-{FILES["src/k.cu"]}+{FILES["src/k.cu"].replace("5101", "5102")}\
"""
VERSION_PATCH = """\
--- a/python/pyproject.toml
+++ b/python/pyproject.toml
@@ -1,6 +1,9 @@
 [build-system]
-requires = ["setuptools"]
+requires = ["setuptools", "setuptools-scm"]

 [project]
 name = "tiny"
-version = "1.0"
+dynamic = ["version"]
+
+[tool.setuptools_scm]
+root = "../.."
"""
TEXT = "{project} $HOME `id` \"two\" 'quotes'"
FROM_TREE = {
    "subdirectory": "python",
    "via_sdist": False,
    "patches": ["kernel.patch", "version.patch"],
    "before_build": [
        "make",
        "cd python/tiny",
        f"cat >made.txt <<'END'\n{TEXT} {{{{ cuda }}}}\nEND",
        "echo '# edited' >>__init__.py",
    ],
}


@pytest.fixture
def split(first_build, tmp_path):
    """A project whose kernel, and the Makefile that builds it, lie outside its Python package's folder."""
    project = Project(tmp_path / "repo", tmp_path / "cache")
    for name, text in FILES.items():
        project.write(f"tiny/{name}", text)
    project.write("kernel.patch", KERNEL_PATCH)
    project.write("version.patch", VERSION_PATCH)
    shutil.copy(first_build[0].root / "matrix.lock", project.root)
    return project


def release(project):
    """Make it a repository at a tag, with a library that an earlier make has left and a file that git ignores."""
    project.write(".gitignore", "secret.txt\ndist\nrendered\nmatrix.*\n")
    project.write("tiny/python/tiny/libk.so", "stale")
    git(project.root, "init")
    git(project.root, "add", "-A")
    git(project.root, "commit", "-m", "Release")
    git(project.root, "tag", "v2.5")
    project.write("tiny/python/tiny/secret.txt", "ignored")


def test_a_patched_tree_is_prepared_and_built_for_both_formats_with_its_own_version(split):
    release(split)
    split.matrix({**FROM_TREE, "conda": {"from": "source"}}, formats=["wheel", "conda"])
    run = split.build()

    (wheel,) = run.artifacts(".whl")
    with zipfile.ZipFile(wheel) as opened:
        shipped = {name for name in opened.namelist() if ".dist-info" not in name}
    assert shipped == {"tiny/__init__.py", "tiny/libk.so", "tiny/made.txt"}
    assert member(wheel, "made.txt").decode() == f"{TEXT} 12.9\n"
    assert run.holds(0x51515102)
    artifacts = manifest.read(split.dist).artifacts
    assert [(each.version, each.audit.sass) for each in artifacts] == [("2.5", ("90",)), ("2.5+cu129", ("90",))]
    with tarfile.open(split.dist / artifacts[0].suite) as suite:
        assert suite.getnames() == ["pyproject.toml", "tests/test_tiny.py"]
    assert git(split.root, "status", "--porcelain") == ""
    assert split.build().statuses == {"cached"}


@pytest.mark.slow
def test_by_default_the_subdirectory_goes_through_its_sdist_and_the_rest_stays(split):
    split.write("tiny/python/forgotten.txt", "")
    split.matrix({"subdirectory": "python", "before_build": ["make", "cat python/forgotten.txt && true", "true"]})
    failed = split.run("build").cell
    assert "cat python/forgotten.txt" in failed["message"]
    assert "via_sdist: false" in failed["fix"]

    split.write("tiny/python/MANIFEST.in", "include forgotten.txt\n")
    assert split.build().holds(0x51515101)


@pytest.mark.slow
def test_a_downloaded_archive_is_locked_and_built_as_its_patches_leave_it(split, tmp_path):
    file = Path(shutil.make_archive(tmp_path / "served/tiny-1.0", "gztar", split.root, "tiny"))
    split.write(
        "six.patch",
        VERSION_PATCH.replace('"setuptools-scm"', '"six"').replace('dynamic = ["version"]', 'version = "3"'),
    )
    keys = {"subdirectory": "python", "patches": ["kernel.patch", "six.patch"]}
    keys["before_build"] = ["make", "python -c 'import six'"]
    with http_server(file.parent) as server:
        sdist = {"url": f"{server.url}/{file.name}", "sha256": files.sha256_file(file)}
        split.matrix(packages={"tiny": {"sdist": sdist, **keys}})
        first = split.build()
    assert first.holds(0x51515102)
    assert first.artifacts(".whl")[0].name.startswith("tiny-3+cu129")

    split.edit("kernel.patch", "5102", "5103")
    assert split.build(CI="true").holds(0x51515103)
    split.edit("six.patch", '"six"', '"six", "wheel"')
    assert split.run("lock", "--check").status == 2
    split.edit("six.patch", 'name = "tiny"', 'name = "other"')
    refused = split.run("lock")
    assert refused.status == 2
    assert "six.patch does not apply: patch failed: python/pyproject.toml" in refused.err


@pytest.mark.slow
@needs_containers
def test_the_stock_tools_build_a_rendered_tree(split, conda_tool, settings, tmp_path):
    release(split)
    split.matrix(FROM_TREE, formats=["wheel", "conda"])
    for _ in range(2):
        run = split.run("render")
        assert run.status == 0, run.err
    folder = split.root / "rendered/tiny-cu129-py312"
    tools = [Path(sys.executable).parent, conda_tool("conda-build", "python 3.12.*") / "bin", os.defpath]
    env = settings.host_env() | {"PATH": os.pathsep.join(map(str, tools)), "CONDA_BLD_PATH": str(tmp_path / "bld")}
    output(folder / "build.sh", "--no-test", env=env)
    (package,) = folder.glob("channel/linux-64/tiny-2.5-*.conda")
    assert split.run("audit", package, "--sm", "90").status == 0


def test_a_project_that_links_only_the_driver_is_built_imported_and_picked(split):
    split.write("tiny/src/k.c", "int cuInit(unsigned);\nint start(void) { return cuInit(0); }\n")
    split.write("tiny/python/tiny/__init__.py", "import ctypes\nctypes.CDLL(__path__[0] + '/libk.so')\n")
    shutil.rmtree(split.root / "tiny/python/tests")
    link = "gcc -shared -fPIC src/k.c -lcuda -o python/tiny/libk.so"
    split.matrix({"subdirectory": "python", "via_sdist": False, "before_build": [link], "kernels": "runtime"})
    split.build()

    (artifact,) = manifest.read(split.dist).artifacts
    audit = artifact.audit
    assert (audit.kernels, audit.sass, audit.findings, audit.min_driver) == ("runtime", (), (), "525.60.13")
    tested = split.run("test", "--gpu", "off")
    assert tested.status == 0, tested.out
    assert split.run("pick", "tiny", "--sm", "120", "--driver", "570", "--python", "3.12").status == 0


@pytest.mark.slow
def test_a_run_time_compiler_is_required_though_no_binary_names_it(split):
    keys = {"subdirectory": "python", "before_build": ["make"], "kernels": "runtime", "libraries": ["nvrtc"]}
    split.matrix(keys, formats=["wheel", "conda"])
    (wheel,) = split.build().artifacts(".whl")
    assert b"Requires-Dist: nvidia-cuda-nvrtc-cu12" in member(wheel, "METADATA")
    assert "cuda-nvrtc" in (split.dist / "conda/linux-64/repodata.json").read_text()

"""One tiny project, cross-built once for aarch64 by the real command."""

import json
import shutil
import subprocess
import tarfile
import zipfile

import pytest
from arm import arm_host

from gpukiln.audit import policy
from gpukiln.core import conda_archive
from gpukiln.model import manifest
from support.machines import H100, script
from support.projects import Project, member

CELL = "tiny-cu129-py312-aarch64"

# It asks what machine it is on, and runs a program that it has just compiled, in each way that scripts do.
PROBES = """\
import platform, sysconfig

def output(command, **options):
    return subprocess.check_output(command, text=True, **options).strip()

def probe():
    subprocess.check_call(["g++", "-o", "/tmp/probe", "csrc/probe.cpp"])
    on_path = {**os.environ, "PATH": "/tmp:" + os.environ["PATH"]}
    without_preload = subprocess.run(["env", "-i", "/bin/sh", "-c", "/tmp/probe"], capture_output=True, text=True)
    return {
        "python": [platform.machine(), sysconfig.get_platform()],
        "uname": output(["uname", "-m"]),
        "by python": output(["/tmp/probe", "a b"]),
        "by a shell": output("/tmp/probe -L", shell=True),
        "by env": output(["env", "probe", "c"], env=on_path),
        "by make": output(["make", "-sf-"], input="all:\\n\\t/tmp/probe d\\n"),
        "by emulate": output(["env", "-u", "LD_PRELOAD", "emulate", "/tmp/probe", "e"]),
        "without": without_preload.stderr,
    }

"""
PROBE = """\
#include <iostream>
int main(int, char **words) { std::cout << words[1] << (char(-1) > 0 ? " unsigned" : " signed"); }
"""
EXTRAS = """\
#include <cuda.h>
#include <omp.h>
#include <threads.h>
void needs_glibc_2_28(void) { thrd_yield(); }
int threads(void) { return omp_get_max_threads(); }
int start_driver(void) { return cuInit(0); }
"""
SUITE = """\
import os, platform, shutil, subprocess, sys

def test_machine():
    assert (platform.machine(), platform.libc_ver()) == ("aarch64", ("glibc", "2.28"))

def test_script():
    command = [shutil.which("tiny-value")]
    if os.path.exists("/etc/the-stand-in-for-an-arm-host"):  # whose kernel cannot start an aarch64 interpreter
        command.insert(0, sys.executable)
    assert subprocess.check_output(command, text=True) == f"{0x70707001}\\n"
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, settings):
    platforms = ["linux-x86_64", "linux-aarch64"]
    project = Project.create(tmp_path_factory.mktemp("arm"), platform=platforms, formats=["wheel", "conda"])
    project.write("tiny/csrc/probe.cpp", PROBE)
    project.write("tiny/csrc/extras.c", EXTRAS)
    (project.root / "tiny/csrc/two.cu").unlink()
    project.edit("tiny/setup.py", "class Build", PROBES + "class Build")
    project.edit("tiny/setup.py", 'os.environ.get("SHOW_ENV")', "True")
    project.edit("tiny/setup.py", "dict(os.environ)", "probe()")
    project.edit("tiny/setup.py", '["cudart", ', '["cudart_static", "rt", "cuda", "gomp", "stdc++", ')
    project.edit("tiny/setup.py", '"csrc/module.c"', '"csrc/module.c", "csrc/extras.c"')
    project.edit("tiny/setup.py", '"-Ifirst"', '"-arch=sm_90", "-Ifirst"')
    project.write(
        "tiny/tests/test_machine.py",
        SUITE,
    )
    project.built = project.build("--platform", "linux-aarch64")
    return project


def artifact(project, kind):
    (found,) = [each for each in manifest.read(project.dist).artifacts if each.format == kind]
    return found


def test_only_the_selected_platform_is_built(project):
    assert list(project.built.cells) == [CELL]
    assert project.built.count("device_compiles") == 1


def test_the_wheel_is_for_aarch64(project):
    wheel = artifact(project, "wheel")
    assert wheel.path == "wheels/cu129/tiny-1.0+cu129-cp312-cp312-manylinux_2_28_aarch64.whl"
    assert (wheel.platform, wheel.audit.ok, wheel.audit.sass) == ("linux-aarch64", True, ("90",))
    with zipfile.ZipFile(project.dist / wheel.path) as opened:
        binaries = {name: opened.read(name) for name in opened.namelist() if ".so" in name}
        assert {opened.getinfo(name).compress_type for name in binaries} == {zipfile.ZIP_DEFLATED}
    assert "tiny/_core.cpython-312-aarch64-linux-gnu.so" in binaries
    assert any(name.startswith("tiny.libs/libgomp-") for name in binaries)
    assert {int.from_bytes(content[18:20], "little") for content in binaries.values()} == {policy.MACHINES["aarch64"]}


def test_the_components_are_those_of_the_target(project):
    wheel = artifact(project, "wheel")
    roles = {component.name: component.role for component in wheel.components}
    assert roles["gcc_impl_linux-aarch64"] == "toolchain"
    assert roles["nvidia-cuda-runtime-cu12"] == "static"
    assert roles["libgomp"] == "bundled"
    assert not [name for name in roles if name.endswith("linux-64")]
    with zipfile.ZipFile(project.dist / wheel.path) as opened:
        assert any("/licenses/third-party/nvidia-cuda-runtime-cu12/" in name for name in opened.namelist())


def test_the_conda_package_is_in_its_subdir(project):
    package = artifact(project, "conda")
    assert package.path == "conda/linux-aarch64/tiny-1.0-cuda129_py312_0.conda"
    assert package.audit.ok
    with (
        zipfile.ZipFile(project.dist / package.path) as opened,
        conda_archive.open_part(opened, "info") as stream,
        tarfile.open(fileobj=stream, mode="r|") as tar,
    ):
        (index,) = [json.load(tar.extractfile(each)) for each in tar if each.name == "info/index.json"]
    assert (index["subdir"], index["arch"]) == ("linux-aarch64", "aarch64")
    listed = json.loads((project.dist / "conda/linux-aarch64/repodata.json").read_text())
    assert list(listed["packages.conda"]) == [package.file_name]


def test_the_script_finds_an_arm_machine_and_runs_what_it_compiled(project):
    seen = json.loads(member(project.dist / artifact(project, "wheel").path, "env.json"))
    assert "Exec format error" in seen.pop("without")
    assert seen == {
        "python": ["aarch64", "linux-aarch64"],
        "uname": "aarch64",
        "by python": "a b unsigned",
        "by a shell": "-L unsigned",
        "by env": "c unsigned",
        "by make": "d unsigned",
        "by emulate": "e unsigned",
    }


def test_no_compile_is_kept_out_of_the_cache(project):
    assert "will be made again" not in (project.dist / f"logs/{CELL}.log").read_text()


@pytest.mark.slow
def test_the_tests_run_under_emulation_and_are_no_gpu_pass(project, tmp_path):
    dist = shutil.copytree(project.dist, tmp_path / "dist")
    script(tmp_path / "bin/nvidia-smi", H100)
    path = f"{tmp_path}/bin:{project.environ()['PATH']}"
    run = project.run("test", "--from", dist, "--format", "wheel", PATH=path)
    assert run.status == 0, run.err
    (wheel,) = [each for each in manifest.read(dist).artifacts if each.format == "wheel"]
    cpu, gpu = wheel.tests
    assert (cpu.status, cpu.passed, cpu.emulated) == ("passed", 3, True)
    assert (gpu.status, gpu.gpu) == ("not run", None)
    assert gpu.reason == "it is for linux-aarch64, and no GPU is used under emulation"
    assert project.run("test", "--from", dist, "--gpu", "required", PATH=path).status == 1


def test_this_machines_python_cannot_test_it(project):
    run = project.run("test", "--host-env")
    assert run.status == 2
    assert "the selected artifacts are for linux-aarch64, and --host-env uses this machine's Python" in run.err


@pytest.mark.parametrize(
    ("tag", "rule"), [("manylinux_2_28_x86_64", "abi-mismatch"), ("manylinux_2_17_aarch64", "glibc-too-new")]
)
def test_the_audit_holds_it_to_its_tag(project, tmp_path, tag, rule):
    wheel = project.dist / artifact(project, "wheel").path
    relabelled = shutil.copy(wheel, tmp_path / wheel.name.replace("manylinux_2_28_aarch64", tag))
    run = project.run("audit", relabelled)
    assert run.status == 1
    assert f'"{rule}"' in run.out


@pytest.mark.slow
def test_gpukiln_itself_runs_on_an_arm_host(project, tmp_path, settings):
    host = arm_host.make(tmp_path, settings)
    dist = shutil.copytree(project.dist, tmp_path / "dist")

    def gpukiln(*arguments):
        command = [host.python, "-m", "gpukiln", *arguments, "--json"]
        done = subprocess.run(command, env=host.env, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert "Traceback" not in done.stderr, done.stderr
        return json.loads(done.stdout)

    doctor = gpukiln("doctor")
    assert (doctor["platform"], doctor["glibc"], doctor["gpus"][0]["sm"]) == ("linux-aarch64", "2.28", 90)
    assert gpukiln("pick", "tiny", "--from", dist)["choice"].endswith("manylinux_2_28_aarch64.whl")
    health = ["ci", "health", "--sm", "90", "--driver", "580", "--disk", "1MB", "--platform"]
    assert gpukiln(*health, "linux-aarch64") == {"ok": True, "problems": []}
    assert not gpukiln(*health, "linux-x86_64")["ok"]
    cpu, gpu = gpukiln("test", "--from", dist, "--format", "wheel")["runs"]
    assert (cpu["status"], cpu["passed"], cpu["emulated"]) == ("passed", 3, False), cpu["reason"]
    assert (gpu["sm"], gpu["reason"]) == (90, "no test has the marker gpu")


@pytest.mark.slow
@pytest.mark.parametrize("engine", [None, "none"])
def test_the_same_sources_give_the_same_bytes(project, tmp_path, engine):
    again = project.copy(tmp_path / "another place", cache=False)
    run = again.build("--platform", "linux-aarch64", **({"GPUKILN_ENGINE": engine} if engine else {}))
    assert run.count("device_compiles") == 1
    for kind in ("wheel", "conda"):
        assert artifact(again, kind).sha256 == artifact(project, kind).sha256


@pytest.mark.slow
def test_a_program_that_cannot_be_started_is_explained(project, tmp_path):
    broken = project.copy(tmp_path)
    broken.edit("tiny/setup.py", '"a b"]', '"a b"]) + output(["env", "-i", "/bin/sh", "-c", "/tmp/probe"]')
    cell = broken.run("build", "--platform", "linux-aarch64").cell
    assert "Exec format error" in cell["message"]
    assert "put `emulate` in front" in cell["fix"]


@pytest.mark.slow
def test_both_platforms_share_an_index_and_no_device_code(project, tmp_path):
    both = project.copy(tmp_path)
    run = both.build()
    assert run.cells[CELL]["status"] == "cached"
    assert run.count("device_compiles") == 1
    page = (both.dist / "simple/cu129/tiny/index.html").read_text()
    assert "manylinux_2_28_x86_64.whl" in page
    assert "manylinux_2_28_aarch64.whl" in page
    assert len(manifest.read(both.dist).artifacts) == 4

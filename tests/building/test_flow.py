"""The main job from end to end: one matrix, real compilers and containers, then real installers."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from gpukiln.core import files
from gpukiln.core.progress import Reporter
from gpukiln.model import manifest
from gpukiln.toolchain import envs
from support.namespaces import needs_containers
from support.projects import FILES, Project, member, output

pytestmark = pytest.mark.heavy

VALUE = str(0x70707001)
TAG = "manylinux_2_28_x86_64"


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flow") / "a folder, with späces"
    axes = {"cuda": ["12.9", "13.0"], "sm": [80, "90+ptx"], "python": ["3.11", "3.12"], "formats": ["wheel", "conda"]}
    project = Project.create(folder, exclude=[{"cuda": "13.0", "python": "3.11"}], **axes)
    return project, project.build()


def test_dist_has_the_layout_of_the_contract(flow):
    project, run = flow
    assert run.statuses == {"built"}
    assert sorted(each.path for each in manifest.read(project.dist).artifacts) == [
        "conda/linux-64/tiny-1.0-cuda129_py311_0.conda",
        "conda/linux-64/tiny-1.0-cuda129_py312_0.conda",
        "conda/linux-64/tiny-1.0-cuda130_py312_0.conda",
        f"wheels/cu129/tiny-1.0+cu129-cp311-cp311-{TAG}.whl",
        f"wheels/cu129/tiny-1.0+cu129-cp312-cp312-{TAG}.whl",
        f"wheels/cu130/tiny-1.0+cu130-cp312-cp312-{TAG}.whl",
    ]
    for artifact in manifest.read(project.dist).artifacts:
        assert (artifact.audit.sass, artifact.audit.ptx, artifact.audit.findings) == (("80", "90"), ("90",), ())
        assert files.sha256_file(project.dist / artifact.path) == artifact.sha256


def test_each_kernel_compiles_once_per_cuda_and_sm(flow):
    sources, cudas, sms = 2, 2, 2
    assert flow[1].count("device_compiles") == sources * cudas * sms
    assert flow[1].count("uncached") == 0


def test_nothing_is_written_but_dist_and_the_lock(flow):
    project, _ = flow
    found = {path.relative_to(project.root).as_posix() for path in project.root.rglob("*") if path.is_file()}
    assert {name for name in found if not name.startswith("dist/")} == {"matrix.yaml", "matrix.lock"} | {
        f"tiny/{name}" for name in FILES
    }
    assert "://" not in (project.root / "matrix.lock").read_text()


def test_the_wheel_declares_the_runtime_with_a_low_bound_and_has_an_sbom(flow):
    wheel = flow[1].artifacts(f"cu129-cp312-cp312-{TAG}.whl")[0]
    assert re.search(rb"Requires-Dist: nvidia-cuda-runtime-cu12>=12\.0\.\d+,<13\n", member(wheel, "/METADATA"))
    assert "cuda-nvcc-tools" in {each["name"] for each in json.loads(member(wheel, ".cdx.json"))["components"]}


def test_pip_installs_from_the_index(flow, settings, tmp_path):
    python = envs.python_env("3.12", settings, Reporter()) / "bin/python"
    output(python, "-m", "venv", tmp_path / "venv")
    pip = [tmp_path / "venv/bin/python", "-m", "pip"]
    output(*pip, "install", "tiny==1.0+cu129", "--extra-index-url", (flow[0].dist / "simple/cu129").as_uri())
    output(*pip, "check")
    assert output(tmp_path / "venv/bin/tiny-value", env={}).strip() == VALUE


@pytest.mark.parametrize(("client", "driver", "cuda"), [("conda", "12.4", "129"), ("micromamba", "13.0", "130")])
def test_conda_picks_the_variant_that_fits_the_driver(flow, conda_tool, settings, tmp_path, client, driver, cuda):
    channel, prefix = shutil.copytree(flow[0].dist / "conda", tmp_path / "channel"), tmp_path / "env"
    env = settings.host_env() | {"HOME": str(tmp_path), "CONDA_OVERRIDE_CUDA": driver}
    env["CONDA_PKGS_DIRS"] = str(tmp_path / "pkgs")
    channels = ["--override-channels", "-c", channel, "-c", "conda-forge"]
    output(
        conda_tool(client) / "bin" / client,
        "create",
        "-y",
        "-p",
        prefix,
        *channels,
        "tiny",
        "python=3.12",
        "pip",
        env=env,
    )
    assert (prefix / f"conda-meta/tiny-1.0-cuda{cuda}_py312_0.json").is_file()
    assert output(prefix / "bin/tiny-value", env={"PATH": os.defpath}).strip() == VALUE
    maps = output(prefix / "bin/python", "-c", "import tiny; print(open('/proc/self/maps').read())", env={})
    assert re.search(rf"{re.escape(str(prefix))}/\S*libcudart\.so\.{cuda[:2]}", maps)
    output(prefix / "bin/python", "-m", "pip", "check", env={})


def test_the_summary_stays_text_in_the_recipe(flow, tmp_path, conda_tool):
    output(conda_tool("conda") / "bin/cph", "extract", flow[1].artifacts(".conda")[0], "--dest", tmp_path)
    assert json.loads((tmp_path / "info/about.json").read_text())["summary"] == "{{ not jinja }} # [nor a selector]"


def test_the_test_command_runs_what_was_built(flow):
    run = flow[0].run("test", "--gpu", "off", "--cuda", "13")
    assert run.status == 0, run.err
    tested = [each for each in manifest.read(flow[0].dist).artifacts if each.cuda == "13.0"]
    assert [[(test.status, test.passed) for test in each.tests if test.device == "cpu"] for each in tested] == [
        [("passed", 1)]
    ] * 2


def test_an_unchanged_matrix_needs_no_container_no_network_and_no_toolchain(flow, tmp_path):
    project, _ = flow
    run = project.build(
        GPUKILN_HOME=str(tmp_path), GPUKILN_ENGINE="none such", CONDA_CHANNEL_ALIAS="http://127.0.0.1:1"
    )
    assert run.statuses == {"cached"}
    assert not (tmp_path / "envs").exists()


def test_a_damaged_artifact_in_dist_is_restored(flow):
    project, first = flow
    wheel = first.artifacts(".whl")[0]
    good, stat = wheel.read_bytes(), wheel.stat()
    wheel.write_bytes(bytes(len(good)))
    os.utime(wheel, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert project.build().statuses == {"cached"}
    assert wheel.read_bytes() == good


def test_a_checkout_elsewhere_with_the_same_cache_builds_nothing(flow, tmp_path):
    assert flow[0].copy(tmp_path).build().statuses == {"cached"}


def test_a_cold_build_elsewhere_offline_gives_the_same_bytes(flow, tmp_path):
    dead = "http://127.0.0.1:1"
    elsewhere = flow[0].copy(tmp_path, cache=False)
    again = elsewhere.build(
        "--only", "tiny-cu129-py312", CONDA_CHANNEL_ALIAS=dead, UV_DEFAULT_INDEX=dead, TZ="Asia/Tokyo"
    )
    assert again.count("device_compiles") == 4
    first = flow[1].cells["tiny-cu129-py312"]["artifacts"]
    assert [path.read_bytes() for path in again.artifacts("")] == [Path(path).read_bytes() for path in first]


def test_conda_from_source_compiles_no_kernel_again(flow, tmp_path):
    project = flow[0].copy(tmp_path)
    project.matrix({"conda": {"from": "source"}}, sm=[80, "90+ptx"], formats=["conda"])
    run = project.build()
    assert (run.count("replayed"), run.count("compiled")) == (6, 0)  # three sources, for the wheel and in conda-build
    (artifact,) = manifest.read(project.dist).artifacts
    assert (artifact.format, artifact.audit.sass) == ("conda", ("80", "90"))


def test_a_recipe_of_the_users_extends_ours_and_rebuilds_only_the_conda_package(flow, tmp_path):
    project = flow[0].copy(tmp_path)
    extra = '{% extends "gpukiln/meta.yaml.j2" %}{% block requirements %}\n    - tqdm\n{% endblock %}'
    project.write("recipes/meta.yaml.j2", extra)
    project.build("--only", "tiny-cu129-py312")
    repodata = json.loads((project.dist / "conda/linux-64/repodata.json").read_text())
    assert "tqdm" in repodata["packages.conda"]["tiny-1.0-cuda129_py312_0.conda"]["depends"]
    assert [name for name, _ in manifest.read(project.dist).cells[0].stages] == ["conda", "audit"]


@needs_containers
def test_the_stock_tools_take_what_render_writes(flow, conda_tool, settings, tmp_path):
    project = flow[0].copy(tmp_path)
    assert project.run("render", "--only", "tiny-cu129-py312").status == 0
    folder = project.root / "rendered/tiny-cu129-py312"
    assert "python 3.12.*" in yaml.safe_load((folder / "recipe/meta.yaml").read_text())["requirements"]["run"]
    tools = [Path(sys.executable).parent, conda_tool("conda-build", "python 3.12.*") / "bin", os.defpath]
    env = settings.host_env() | {"PATH": os.pathsep.join(map(str, tools)), "CONDA_BLD_PATH": str(tmp_path / "bld")}
    output(folder / "build.sh", "--no-test", env=env)
    (package,) = folder.glob("channel/linux-64/tiny-1.0-cuda129_py312_0.conda")
    assert project.run("audit", package, "--sm", "80,90").status == 0


def test_a_build_sees_the_contracts_variables_and_only_those_that_the_matrix_names(built):
    hostile = "$(touch /project/x) `id` \"quoted\" 'too'; a\\b\nsecond line, ü"
    env = {"SHOW_ENV": "1", "TEXT": hostile, "SMS": "{{ sm | join(';') }}"}
    built.matrix({"env": env, "pass_env": ["TOKEN"], "build_number": 3}, naming="suffix")
    run = built.build(
        "--nightly", "7", TOKEN="s3cret value", LEAK="no", CFLAGS="-DLEAK", https_proxy="http://127.0.0.1:1"
    )
    (wheel,) = run.artifacts(".whl")
    assert wheel.name == f"tiny_cu12-1.0.dev7-3-cp312-cp312-{TAG}.whl"
    seen = json.loads(member(wheel, "env.json"))
    expected = {"CUDAARCHS": "90-real", "TORCH_CUDA_ARCH_LIST": "9.0", "SOURCE_DATE_EPOCH": "315619200"}
    expected |= {"CUDA_HOME": "/usr/local/cuda", "CUDA_PATH": "/usr/local/cuda"}
    expected |= {"TEXT": hostile, "SMS": "90", "TOKEN": "s3cret value"}
    assert {name: seen.get(name) for name in expected} == expected
    assert int(seen["MAX_JOBS"]) >= 1
    assert not {"LEAK", "CFLAGS", "NCCL_HOME", "USE_STATIC_NCCL"} & seen.keys()
    assert seen["https_proxy"] != "http://127.0.0.1:1"
    assert "s3cret" not in (built.dist / "logs/tiny-cu129-py312.log").read_text()


def test_dist_keeps_no_format_or_cell_that_the_sources_or_the_matrix_have_left_behind(flow, tmp_path):
    project = flow[0].copy(tmp_path)
    project.build()
    project.edit("tiny/tiny/__init__.py", "def main", "def other")
    project.matrix(sm=[80, "90+ptx"], formats=["wheel", "conda"])
    project.build("--format", "wheel")
    found = manifest.read(project.dist)
    assert [(each.cell, each.format) for each in found.artifacts] == [("tiny-cu129-py312", "wheel")]
    assert [each.id for each in found.cells] == ["tiny-cu129-py312"]
    assert not list(project.dist.rglob("*.conda"))


def test_after_an_edit_one_of_the_cells_that_run_side_by_side_compiles_it(flow, tmp_path):
    project = flow[0].copy(tmp_path)
    project.edit("tiny/csrc/two.cu", "0x62626201", "0x62626208")
    run = project.build("--cuda", "12", "--format", "wheel", "--jobs", "2")
    assert (len(run.cells), run.count("compiled"), run.count("device_compiles")) == (2, 1, 2)

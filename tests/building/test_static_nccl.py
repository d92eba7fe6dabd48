"""NCCL as an axis, with the real archive and a script that passes a plain -lnccl."""

import json
from pathlib import Path

import pytest
import yaml

from gpukiln.core.errors import KilnError
from gpukiln.model import manifest
from gpukiln.model.sm import Sm, Targets
from gpukiln.toolchain.nccl_static import serving
from support.debian import needs_debian
from support.projects import Project, member, output

pytestmark = pytest.mark.heavy

DEBIAN = yaml.safe_load((Path(__file__).parents[2] / "matrix.yaml").read_text())["static_nccl"]["12"][0]
PACKAGE = {"libraries": ["nccl"], "env": {"LIBRARIES": "nccl", "SHOW_ENV": "1"}}
AXES = {"sm": [86], "nccl": ["shared", "static"]}


def create(folder, sources, **axes):
    project = Project.create(folder, PACKAGE, static_nccl={"12": sources}, **(AXES | axes))
    project.edit("tiny/csrc/module.c", "int host_value(void);", "#include <nccl.h>")
    project.edit(
        "tiny/csrc/module.c",
        "return PyLong_FromLong(host_value());",
        "int v; ncclGetVersion(&v); return PyLong_FromLong(v);",
    )
    return project


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    project = create(tmp_path_factory.mktemp("nccl"), [{"folder": "not here"}, DEBIAN], formats=["wheel", "conda"])
    return project, project.build()


@needs_debian
def test_the_static_wheel_holds_nccl_and_neither_needs_nor_declares_it(both, tmp_path):
    project, run = both
    (wheel,) = run.artifacts("+cu129.ncclstatic-cp312-cp312-manylinux_2_28_x86_64.whl")
    assert b"nccl-cu12" not in member(wheel, "/METADATA")
    assert b"NVIDIA" in member(wheel, "third-party/nccl/LICENSE")
    assert json.loads(member(wheel, "env.json"))["USE_STATIC_NCCL"] == "1"
    (tmp_path / "core.so").write_bytes(member(wheel, ".so"))
    assert "libnccl" not in output("readelf", "--dynamic", tmp_path / "core.so")
    assert "nccl" not in output("nm", "--dynamic", "--defined-only", tmp_path / "core.so").lower()
    artifact = next(each for each in manifest.read(project.dist).artifacts if each.path.endswith(wheel.name))
    assert (artifact.audit.nccl, artifact.audit.gpus_by_sass[0]) == ("static", 86)
    assert {name for name, _ in artifact.audit.bytes_per_sm} == {"sm_80", "sm_86"}  # NCCL's 80 serves 86
    (nccl,) = [each for each in artifact.components if each.name == "nccl"]
    assert (nccl.version, nccl.source) == ("2.22.3", "apt libnccl-dev=2.22.3-1-1 from trixie/contrib")
    assert nccl.source in (project.root / "matrix.lock").read_text()


def test_the_shared_wheel_asks_for_the_nccl_that_it_was_built_against(both):
    (wheel,) = both[1].artifacts("+cu129-cp312-cp312-manylinux_2_28_x86_64.whl")
    assert b"Requires-Dist: nvidia-nccl-cu12>=2.27.5,<3\n" in member(wheel, "/METADATA")
    assert "USE_STATIC_NCCL" not in json.loads(member(wheel, "env.json"))


def test_both_linkages_share_their_kernels(both):
    assert both[1].count("device_compiles") == 2


def test_a_plain_conda_install_takes_the_shared_one(both, conda_tool, settings, tmp_path):
    command = [
        "create",
        "--dry-run",
        "--json",
        "-y",
        "-p",
        tmp_path / "env",
        "--root-prefix",
        tmp_path,
        "--override-channels",
    ]
    channels = ["-c", both[0].dist / "conda", "-c", "conda-forge"]
    solved = json.loads(
        output(conda_tool("micromamba") / "bin/micromamba", *command, *channels, "tiny", env=settings.host_env())
    )
    assert [each["build"] for each in solved["actions"]["LINK"] if each["name"] == "tiny"] == [
        "cuda129_py312_ncclshared_0"
    ]


@needs_debian
def test_an_sm_that_the_archive_cannot_serve_fails_the_cell(tmp_path):
    run = create(tmp_path, [DEBIAN], sm=[90, 120], nccl=["static"]).run("build")
    assert run.status == 1
    assert "cannot serve SM 120" in run.cell["message"]
    assert "static_sm" in run.cell["fix"]


def test_with_no_source_the_cell_is_unavailable_which_fails_only_in_ci_or_when_asked_for(tmp_path):
    project = create(
        tmp_path, [{"folder": "empty"}, {"url": "http://127.0.0.1:1/nccl.txz", "sha256": "0" * 64}], nccl=["static"]
    )
    run = project.run("build")
    assert (run.status, run.cell["status"]) == (0, "unavailable")
    assert "folder empty: it has no libnccl_static.a" in run.cell["message"]
    assert "url nccl.txz: cannot download" in run.cell["message"]
    assert project.run("build", "--nccl", "static").status == 1
    assert project.run("build", CI="true").status == 1


def test_render_looks_for_the_archive_of_a_member_that_was_not_selected(tmp_path):
    project = Project.create(tmp_path)
    project.write("user/pyproject.toml", '[build-system]\nrequires = ["tiny"]\n[project]\nname = "user"\n')
    static = {"nccl": ["static"], "static_nccl": {"12": [{"folder": "empty"}]}}
    project.matrix(PACKAGE, packages={"user": {"path": "user"}}, **static)
    run = project.run("render", "--package", "user")
    assert "the cache changed" not in run.err
    assert "tiny-cu129-py312-ncclstatic is left out" in run.err


def test_pruning_keeps_the_nearest_code_that_loads():
    held = Targets.of(map(Sm, [50, 60, 61, 70, 80, 90]), [Sm(90)])
    assert serving(held, Targets.of(map(Sm, [61, 75, 86, 89])), "x") == Targets.of(map(Sm, [61, 70, 80]))
    assert serving(held, Targets.of([Sm(90, "a")], [Sm(90)]), "x") == Targets.of([Sm(90)], [Sm(90)])
    with pytest.raises(KilnError, match="SM 100"):
        serving(held, Targets.of([Sm(100)]), "x")

import json
import os
from dataclasses import replace

import pytest
from ci.repository import git

from gpukiln.ci import build_jobs, changes
from gpukiln.cli import main

NAMES = ("a", "ab", "c")


@pytest.fixture
def plan(repository, capsys, monkeypatch):
    monkeypatch.delenv("GITHUB_OUTPUT", raising=False)

    def run(matrix, *arguments):
        assert main(["ci", "plan", "-f", str(matrix.file), "--json", *arguments]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("py/a/deleted.cu", {"a"}),
        ("py/ab/x.py", {"ab"}),
        ("README.md", set()),
        ("py/docs/a/index.md", set()),
        ("kit/cuda.py", {"a", "c"}),
        ("headers/rows.cuh", {"a", "c"}),
        ("headers/other.cuh", set()),
        ("alias", {"c"}),
        ("py/matrix.yaml", set(NAMES)),
        ("py/matrix.lock", set(NAMES)),
        ("py/recipes/meta.yaml.j2", set(NAMES)),
        ("py/tool/main.py", set(NAMES)),
        ("py/noxfile.py", set(NAMES)),
        ("py", set(NAMES)),
        (".github/workflows/gpukiln-py-pr.yml", set(NAMES)),
        (".github/workflows/docs.yml", set()),
    ],
)
def test_what_a_path_touches(repository, path, expected):
    root = repository.root
    for each in ("kit/cuda.py", "headers/rows.cuh", "py/tool/main.py"):
        repository.write(each)
    matrix = repository.matrix("py/matrix.yaml", NAMES, ci={"shared": ["tool"], "nox": "scripts/nox"})
    links = {"py/a/kit": "../../kit", "alias": "kit", "py/c/kit": "../../alias", "kit/rows.cuh": "../headers/rows.cuh"}
    links |= {"py/ab/loop": "loop", "py/ab/deeper": "deeper/still", "py/ab/self": ".", "py/ab/null": os.devnull}
    for link, target in links.items():
        (root / link).symlink_to(target)
    assert changes.touched(matrix, [root / path]) == expected


def test_a_patch_touches_its_package_alone(repository):
    patch = repository.write("patches/fix.patch")
    packages = {"a": {"path": "a", "patches": ["patches/fix.patch"]}, "c": {"path": "c"}}
    matrix = repository.matrix(names=packages, packages=packages)
    assert changes.touched(matrix, [patch]) == {"a"}
    assert changes.touched(matrix, [patch.with_name("other.patch")]) == set()


def test_a_moved_file_touches_both_its_packages(repository, plan):
    matrix = repository.matrix(names=NAMES)
    moved = repository.write("a/größe 1.cu", "the same content")
    repository.commit()
    moved.rename(repository.root / "c" / moved.name)
    repository.commit()
    assert plan(matrix, "--base", "HEAD^1")["packages"] == ["a", "c"]


def test_a_new_commit_of_a_submodule_touches_its_package(repository, plan):
    matrix = repository.matrix(names=NAMES)
    repository.commit()
    git(repository.root, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},ab/third_party")
    git(repository.root, "commit", "--message", "Add a submodule")
    assert plan(matrix, "--base", "HEAD^1")["packages"] == ["ab"]


@pytest.mark.parametrize("base", ["HEAD^1", "--output=stray"])
def test_in_doubt_everything_is_built(repository, plan, base):
    matrix = repository.matrix(names=NAMES)
    repository.commit()
    assert plan(matrix, f"--base={base}")["packages"] == list(NAMES)
    assert not (repository.root / "stray").exists()


def test_a_package_is_built_with_its_users_and_in_their_job(repository, plan):
    repository.write("c/pyproject.toml", '[project]\nname = "c"\nversion = "1"\ndependencies = ["a>=1"]\n')
    matrix = repository.matrix(names=NAMES)
    repository.commit()
    repository.write("a/new.cu")
    repository.commit()
    builds = plan(matrix, "--base", "HEAD^1")["builds"]
    assert builds == [{"name": "a-cu129", "cuda": 12, "cells": "a-cu129-py3,c-cu129-py3"}]


APT = {"apt": "libnccl-dev=2.22.3-1-1", "suite": "trixie", "component": "contrib", "sha256": "1" * 64}
SHARED, STATIC = "demo-cu129-py3-ncclshared", "demo-cu129-py3-ncclstatic"


@pytest.fixture
def with_nccl(repository, monkeypatch):
    monkeypatch.delenv("GPUKILN_DEBIAN_MIRROR", raising=False)
    repository.write("nccl/libnccl_static.a")

    def matrix(*sources, nccl=("shared", "static"), platform="linux-x86_64", **ci):
        packages = {"demo": {"path": "demo", "abi": "none", "libraries": ["nccl"]}}
        return repository.matrix(
            packages=packages, nccl=list(nccl), static_nccl={"12": list(sources)}, platform=platform, ci=ci
        )

    return matrix


@pytest.mark.parametrize(
    ("more_sources", "ci", "arguments", "mirror", "left_out"),
    [
        ([], {}, ["--workflow=main"], "", [STATIC]),
        ([{"folder": "absent"}], {}, ["--workflow=main"], "", [STATIC]),
        ([], {"runs_on": "big"}, ["--workflow=pr", "--fork=true"], "", [STATIC]),
        ([], {"runs_on": "big"}, ["--workflow=pr", "--fork=false"], "", []),
        ([], {}, ["--workflow=release"], "http://127.0.0.1:1/debian", []),
        ([{"folder": "nccl"}], {}, ["--workflow=main"], "", []),
        ([{"url": "http://127.0.0.1:1/nccl.txz", "sha256": "2" * 64}], {}, ["--workflow=main"], "", []),
        ([], {}, [], "", []),
    ],
)
def test_static_cells_are_left_out_only_where_their_nccl_cannot_be_had(
    with_nccl, plan, monkeypatch, more_sources, ci, arguments, mirror, left_out
):
    monkeypatch.setenv("GPUKILN_DEBIAN_MIRROR", mirror)
    planned = plan(with_nccl(APT, *more_sources, **ci), *arguments)
    assert planned["left_out"] == left_out
    assert planned["builds"][0]["cells"] == (SHARED if left_out else f"{SHARED},{STATIC}")


def test_each_platform_goes_by_its_own_sources(plan, with_nccl):
    url = {"url": "http://127.0.0.1:1/nccl.txz", "sha256": "2" * 64}
    matrix = with_nccl(url, APT | {"platform": "linux-aarch64"}, platform=["linux-x86_64", "linux-aarch64"])
    assert plan(matrix, "--workflow=main")["left_out"] == [f"{STATIC}-aarch64"]


def test_a_package_with_no_cell_left_is_not_planned(with_nccl, plan):
    planned = plan(with_nccl(APT, nccl=["static"]), "--workflow=main")
    assert (planned["packages"], planned["builds"], planned["left_out"]) == ([], [], [STATIC])


@pytest.mark.parametrize(("workflow", "status"), [("main", 0), ("release", 1)])
def test_the_plan_says_which_variable_to_set_and_a_release_stops_there(with_nccl, capsys, workflow, status):
    assert main(["ci", "plan", "-f", str(with_nccl(APT).file), "--workflow", workflow]) == status
    assert "put its address in the repository variable GPUKILN_DEBIAN_MIRROR" in capsys.readouterr().err


@pytest.mark.parametrize(("repository_name", "status"), [("Owner/Project", 0), ("stranger/project", 2)])
def test_a_release_to_another_repository_stops_at_the_plan(repository, monkeypatch, repository_name, status):
    monkeypatch.setenv("GITHUB_REPOSITORY", repository_name)
    matrix = repository.matrix(ci={"release": "github:owner/project"})
    assert main(["ci", "plan", "-f", str(matrix.file), "--workflow=release"]) == status


def test_what_a_package_needs_does_not_bring_in_its_other_users():
    uses = {"app": {"middle"}, "middle": {"base"}, "other": {"base"}}
    assert build_jobs.to_build({"middle"}, uses) == {"app", "middle", "base"}


def test_cells_that_share_objects_share_a_job(repository, plan):
    packages = {"demo": {"path": "demo", "libraries": ["nccl"]}}
    matrix = repository.matrix(cuda=["12.9", "13.0"], python=["3.12", "3.13"], packages=packages)
    assert [(job["name"], job["cuda"], job["cells"]) for job in plan(matrix)["builds"]] == [
        ("demo-cu129", 12, "demo-cu129-py312-ncclshared,demo-cu129-py313-ncclshared"),
        ("demo-cu130", 13, "demo-cu130-py312-ncclshared,demo-cu130-py313-ncclshared"),
    ]


def test_each_pytorch_gets_a_job_unless_a_relative_needs_them_all(repository, plan):
    packages = {"demo": {"path": "demo", "torch": ["2.9", "2.10"]}}
    builds = plan(repository.matrix(packages=packages))["builds"]
    assert {job["name"]: job["cells"] for job in builds} == {
        f"demo-cu129-{torch}": f"demo-cu129-py312-{torch}" for torch in ("torch29", "torch210")
    }
    repository.write("app/pyproject.toml", '[project]\nname = "app"\nversion = "1"\ndependencies = ["demo"]\n')
    assert len(plan(repository.matrix(packages=packages | {"app": {"path": "app"}}))["builds"]) == 1


@pytest.mark.parametrize(("packages", "expected"), [(128, 256), (144, 144), (5000, 250)])
def test_a_large_matrix_is_grouped_and_never_cut(repository, packages, expected):
    small = repository.matrix(cuda=["12.9", "13.0"])
    names = [f"p{number}" for number in range(packages)]
    cells = [replace(cell, package=replace(cell.package, name=name)) for name in names for cell in small.cells]
    matrix = replace(small, cells=tuple(cells))

    planned = build_jobs.build_jobs(matrix, set(names), {})

    assert len({job.name for job in planned}) == len(planned) == expected
    assert sorted(cell.id for job in planned for cell in job.cells) == sorted(cell.id for cell in cells)
    assert all(cell.cuda_major == job.cuda_major for job in planned for cell in job.cells)
    assert {job.name for job in build_jobs.build_jobs(matrix, {"p77"}, {})} < {job.name for job in planned}

"""What reads a dist or a matrix with both platforms keeps them apart. Nothing is compiled here."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from ci.repository import H100, Repository
from packaging.requirements import Requirement

from gpukiln.ci import build_jobs, gate, routing, workflows
from gpukiln.core import files
from gpukiln.core.errors import UsageError
from gpukiln.core.progress import Reporter
from gpukiln.dist import run_history
from gpukiln.dist.report import charts, status
from gpukiln.matrix import Selection
from gpukiln.model import facts, manifest, torch_builds
from gpukiln.model.manifest import TestRun
from gpukiln.testing import choice, emulated
from gpukiln.toolchain import env_setup
from support.artifacts import Spec, make_dist
from support.machines import Box

X86, ARM = BOTH = ["linux-x86_64", "linux-aarch64"]
GH200 = {"labels": ["self-hosted", "gh200"], "sm": 90, "driver": "580", "platform": "arm64"}
GREEN = dict.fromkeys(("plan", "build", "route", "gpu"), "success")


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "repository")


@pytest.fixture
def box(tmp_path, monkeypatch, capsys):
    return Box(tmp_path, monkeypatch, capsys)


def on_both(dist, *specs):
    return make_dist(dist, *(replace(spec, platform=platform) for spec in specs for platform in BOTH))


def test_a_cell_goes_only_to_runners_of_its_platform(repository, tmp_path):
    built = on_both(tmp_path / "dist", Spec(sass=("90",)))
    both = repository.matrix(platform=BOTH, runners=[H100, GH200])
    assert routing.routes(both, built) == {
        "gpu-h100": {12: ["demo-cu129-py3"]},
        "gpu-gh200": {12: ["demo-cu129-py3-aarch64"]},
    }
    assert routing.gaps(both, built) == []
    assert routing.gaps(repository.matrix(platform=BOTH, runners=[H100]), built) == [
        "demo-cu129-py3-aarch64: no runner can run it",
        "CUDA 12.9 on linux-aarch64: no runner covers SM 90",
    ]


def test_each_platform_has_its_build_job(repository):
    jobs = build_jobs.build_jobs(repository.matrix(platform=BOTH), {"demo"}, {})
    assert [job.name for job in jobs] == ["demo-cu129", "demo-cu129-aarch64"]


def test_the_workflows_tell_the_sessions_the_platform(repository, box):
    matrix = repository.matrix(platform=BOTH, runners=[H100, GH200], ci={"branch": "main"})
    texts = {path.name: text for path, text in workflows.render(matrix, box.settings).items()}
    assert texts["gpukiln-pr.yml"].count("-- --platform linux-aarch64,linux-x86_64") == 2
    for platform, job in zip(BOTH, texts["gpukiln-gpu.yml"].split("  gpu-gh200:\n"), strict=True):
        assert f"health --platform {platform} " in job
        assert f"-- --platform {platform}\n" in job


def test_a_release_needs_a_runner_of_each_platform(repository, box):
    matrix = repository.matrix(platform=BOTH, runners=[H100], ci={"branch": "main", "release": "s3://bucket/site"})
    with pytest.raises(UsageError, match="no runner has an SM and a driver for demo-cu129-py3-aarch64"):
        workflows.render(matrix, box.settings)


@pytest.mark.parametrize(
    ("runners", "outcome", "problem", "is_gap"),
    [
        ([], "passed", "", False),
        ([], "not run", "", True),
        ([], "failed", "tests failed on the CPU", False),
        ([GH200], "passed", "no test result from gpu-gh200", False),
    ],
)
def test_what_emulation_counts_for_at_the_gate(repository, tmp_path, runners, outcome, problem, is_gap):
    matrix = repository.matrix(platform=ARM, formats=["wheel"], runners=runners)
    built = make_dist(tmp_path / "dist", Spec(pythons=("3.12",), platform=ARM))
    (wheel,) = built.artifacts
    run = TestRun("3.12", "cpu", outcome, wheel.sha256, reason="its reason", emulated=True)
    verdict = gate.judge(matrix, {"demo"}, GREEN, replace(built, artifacts=(replace(wheel, tests=(run,)),)), fork=False)
    assert bool(verdict.problems) == bool(problem)
    assert problem in "".join(verdict.problems)
    assert any(gap.endswith("not tested under emulation either: its reason") for gap in verdict.gaps) == is_gap


def test_a_result_from_emulation_never_hides_one_from_an_arm_cpu(tmp_path):
    (wheel,) = make_dist(tmp_path, Spec(platform=ARM)).artifacts
    real = TestRun("3.12", "cpu", "failed", wheel.sha256)
    under_qemu = replace(real, status="passed", emulated=True)
    assert run_history.updated(replace(wheel, tests=(real,)), [under_qemu]) == (real, under_qemu)
    assert run_history.updated(replace(wheel, tests=(under_qemu,)), [real]) == (real,)


def test_a_member_is_tested_beside_siblings_of_its_platform(tmp_path):
    needs = ("base", 'only-arm; platform_machine == "aarch64"')
    on_both(tmp_path, Spec(requires=needs), Spec("base"))
    x86, arm = choice.plan(tmp_path, None, Selection(packages=("demo",), pythons=("3.12",)), Reporter())
    assert [member.cell for member in x86.members] == ["demo-cu129-py3", "base-cu129-py3"]
    assert [member.cell for member in arm.members] == ["demo-cu129-py3-aarch64", "base-cu129-py3-aarch64"]
    assert [[each.name for each in job.requirements()] for job in (x86, arm)] == [["base"], ["base", "only-arm"]]


def test_an_arm_host_leaves_the_other_platforms_artifacts_out(tmp_path, monkeypatch):
    on_both(tmp_path, Spec(pythons=("3.12",)))
    jobs = choice.plan(tmp_path, None, Selection(), Reporter())
    assert choice.runnable(jobs, "", Reporter()) == jobs
    monkeypatch.setattr(facts, "machine", lambda: "aarch64")
    assert [job.artifact.platform for job in choice.runnable(jobs, "", Reporter())] == [ARM]


@pytest.mark.parametrize(
    ("cuda", "platform", "line"),
    [("12.9", X86, "torch<2.11"), ("12.9", ARM, "torch==2.11.0+cu128"), ("13.0", ARM, "torch>=2.11")],
)
def test_pypis_cpu_build_of_pytorch_is_never_chosen_for_a_user(cuda, platform, line):
    assert torch_builds.choose([Requirement("torch>=2.10")], cuda, platform=platform).requirement == line


@pytest.mark.parametrize(("needs", "line"), [("torch>=2.10", "torch<2.11"), ("torch>=2.11", None)])
def test_it_serves_an_emulated_run_if_the_wheel_allows_it(tmp_path, needs, line):
    make_dist(tmp_path, Spec(pythons=("3.12",), platform=ARM, requires=(needs,)))
    (job,) = choice.plan(tmp_path, None, Selection(), Reporter())
    assert emulated.cpu_torch(job, job.requirements()) == line


@pytest.mark.parametrize(
    ("machine", "arch"),
    [
        (["--gpu", "H100"], "x86_64"),
        (["--gpu", "GH200"], "aarch64"),
        (["--gpu", "DGX Spark"], "aarch64"),
        (["--gpu", "H100", "--platform", ARM], "aarch64"),
    ],
)
def test_pick_chooses_by_platform(box, tmp_path, machine, arch):
    on_both(tmp_path / "dist", Spec(requires=("base",)), Spec("base"))
    picked = box.run("pick", "demo", "--from", tmp_path / "dist", *machine, "--driver=580", "--torch=none", "--quiet")
    assert picked.out.count(".whl") == picked.out.count(f"manylinux_2_28_{arch}.whl") == 2


def test_one_index_and_one_channel_serve_both(tmp_path):
    on_both(tmp_path, Spec(), Spec(format="conda"))
    assert (tmp_path / "simple/cu129/demo/index.html").read_text().count("<a href") == 2
    for subdir in ("linux-64", "linux-aarch64"):
        assert (tmp_path / "conda" / subdir / "repodata.json").read_text().count('"sha256"') == 1


def test_conda_packages_of_one_name_are_told_apart(tmp_path, box):
    x86, arm = on_both(tmp_path / "dist", Spec(format="conda", build="same_0")).artifacts
    assert [file.name for file in status.files([x86, arm])] == [x86.file_name, f"linux-aarch64/{x86.file_name}"]
    assert box.run("publish", "--from", "dist", "--to", "site").status == 0
    assert box.run("publish", "--to", "site", "--yank", arm.path, "--reason", "broken").status == 0
    yanked = {each.platform: each.yanked for each in manifest.read(tmp_path / "site").artifacts}
    assert yanked == {X86: None, ARM: "broken"}


def test_the_report_has_rows_for_each(tmp_path):
    built = on_both(tmp_path, Spec(sass=("120",), tested=False))
    assert [row.kind for row in status.grid(built).rows] == ["", "aarch64"]
    table = charts.coverage(built.artifacts)
    on_gb10 = {row.kind: row.marks[-1] for row in table.rows}
    assert on_gb10 == {"CUDA 12.9": "none", "CUDA 12.9, aarch64": "sass"}


def test_plan_shows_the_gpus_that_each_reaches(repository, box):
    def plan(platforms):
        file = repository.matrix(platform=platforms, sm=[90, 120]).file
        return [" ".join(line.split()) for line in box.run("plan", "-f", file).out.splitlines()]

    lines = plan(BOTH)
    assert "CUDA 12.9 lost lost lost lost yes lost lost lost yes -" in lines
    assert "CUDA 12.9 aarch64 lost lost lost lost yes lost lost lost yes yes" in lines
    assert "only linux-aarch64 reaches GH200, GB10, DGX Spark" in lines
    assert any(line.startswith("only cells for linux-aarch64 would reach GH200") for line in plan([X86]))


@pytest.mark.parametrize(("options", "platform"), [([], X86), (["--platform", ARM], ARM), ([f"--platform={ARM}"], ARM)])
def test_a_session_takes_this_machines_platform_unless_told(repository, tmp_path, options, platform):
    repository.matrix(platform=BOTH)
    repository.write("noxfile.py", "from gpukiln.nox import register\n\nregister()\n")
    make_dist(repository.root / "dist", Spec("other"))
    command = [sys.executable, "-m", "nox", "-s", "test-cuda12", "--", *options]
    done = subprocess.run(command, cwd=repository.root, capture_output=True, text=True, check=False)
    assert f"run gpukiln build --cuda 12 --platform {platform}\n" in done.stdout


@pytest.mark.parametrize(("for_emulation", "compiled"), [(False, 0), (True, 601)])
def test_an_emulated_python_gets_even_a_large_package_compiled(tmp_path, box, for_emulation, compiled):
    for number in range(601):
        files.write(tmp_path / f"site/large/m{number}.py", "")
    env_setup.finish_wheels(tmp_path / "site", Path(sys.prefix), box.settings, for_emulation=for_emulation)
    assert len(list(tmp_path.glob("site/**/*.pyc"))) == compiled

"""The step runner, with shell commands in the compiler's place."""

import itertools
import os

import pytest

from gpukiln.kit import KitError
from gpukiln.kit.steps import Step, run_steps

ENV = {"PATH": os.defpath}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def step(tmp_path):
    (tmp_path / "in").write_text("1")

    def make(name, script="true"):
        return Step(name, ["sh", "-c", f"cp in {name} && {script}"], [tmp_path / "in"], tmp_path / name)

    return make


@pytest.mark.parametrize("jobs", [1, 3])
def test_as_many_steps_run_at_once_as_max_jobs_allows(step, tmp_path, jobs):
    # No step ends until `jobs` have started, so too few at once would time out.
    wait = f"timeout 60 sh -c 'until [ $(grep -c + log) -ge {jobs} ]; do sleep 0.01; done'"
    steps = [step(f"out{n}", f"echo +1 >> log && {wait} && sleep 0.05 && echo -1 >> log") for n in range(6)]
    run_steps(steps, ENV | {"MAX_JOBS": str(jobs)})
    assert max(itertools.accumulate(map(int, (tmp_path / "log").read_text().split()))) == jobs


def test_after_a_failure_nothing_starts_and_finished_work_is_kept(step, tmp_path, capsys):
    env = ENV | {"MAX_JOBS": "1"}
    steps = [step("first"), step("second", "{ test -e mended || { echo no good; exit 3; }; }"), step("third")]
    with pytest.raises(KitError, match=r"(?s)second failed with status 3:\nsh -c .*\nno good"):
        run_steps(steps, env)
    assert capsys.readouterr().out == "cudakit: first\ncudakit: second\n"
    (tmp_path / "mended").touch()
    run_steps(steps, env)
    assert capsys.readouterr().out == "cudakit: second\ncudakit: third\n"


@pytest.mark.parametrize(
    ("change", "runs"),
    [
        (lambda folder: os.utime(folder / "in", (0, 0)), 1),
        (lambda folder: ((folder / "in").write_text("2"), os.utime(folder / "in", (0, 0))), 2),
        (lambda folder: (folder / "out").unlink(), 2),
        (lambda folder: (folder / "out").write_text("damaged"), 2),
        (lambda folder: (folder / "out.stamp").write_text("[1"), 2),
    ],
)
def test_content_decides_whether_a_step_runs_again(step, tmp_path, capsys, change, runs):
    run_steps([step("out")], ENV)
    change(tmp_path)
    run_steps([step("out")], ENV)
    assert capsys.readouterr().out.count("cudakit: out") == runs


def test_a_file_saved_during_the_step_is_not_taken_as_built(step, tmp_path):
    for _ in range(2):
        run_steps([step("out", "sleep 0.05 && printf 2 > in")], ENV)
    assert (tmp_path / "out").read_text() == "2"


def test_options_that_reach_nvcc_by_the_environment_count(step, capsys):
    for flags in ("", "-G"):
        run_steps([step("out")], ENV | {"NVCC_APPEND_FLAGS": flags})
    assert capsys.readouterr().out.count("cudakit: out") == 2


def test_a_missing_compiler(tmp_path):
    with pytest.raises(KitError, match=r"Cannot run no-such-g\+\+.*CXX"):
        run_steps([Step("x", ["no-such-g++"], [], tmp_path / "x")], ENV)

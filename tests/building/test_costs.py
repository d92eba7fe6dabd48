"""Each source's time and memory are recorded, planned by and reported."""

import json
import os
import signal
import threading
from pathlib import Path

import pytest

from gpukiln.build.costs import record, savings
from gpukiln.build.costs.record import Cost
from gpukiln.guest.compiler import slots
from support.processes import processes_with, wait_until
from support.projects import Project, finish

GIB = 1 << 30


def objects_of(project):
    (folder,) = project.cache.glob("objects/*")
    return folder


def test_each_sources_time_and_peak_are_kept(first_build):
    costs = record.read(objects_of(first_build[0]))
    assert sorted(costs) == ["csrc/module.c", "csrc/one.cu", "csrc/two.cu"]
    assert costs["csrc/one.cu"].seconds > costs["csrc/module.c"].seconds > 0
    assert 20e6 < costs["csrc/one.cu"].peak < GIB


def test_the_longest_source_starts_first_whatever_the_builds_order(built):
    record.add(objects_of(built), {"csrc/two.cu": Cost(600, GIB), "csrc/one.cu": Cost(1, GIB)})
    for name in ("a", "b"):
        built.write(f"tiny/csrc/{name}.cu", f"__global__ void {name}() {{}}\n")
    built.edit("tiny/csrc/two.cu", "0x62626201", "0x62626209")
    built.edit("tiny/include/device.h", "0x51515101", "0x51515109")
    run = built.build("--jobs=2")
    log = Path(run.cell["log"]).read_text()
    compiled = [line.split()[-1] for line in log.splitlines() if line.startswith("== compiled csrc/")]
    assert compiled.index("csrc/two.cu") < compiled.index("csrc/one.cu")
    assert (run.count("compiled"), run.count("replayed"), run.count("device_compiles")) == (4, 1, 4)
    assert run.artifacts(".whl")[0].read_bytes() == built.build("--verify").artifacts(".whl")[0].read_bytes()


def test_sources_run_side_by_side_only_while_their_peaks_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(slots, "SLOTS", str(tmp_path))
    first = slots.take(4, 4, each=6 * GIB, memory=16 * GIB)
    small = slots.take(4, 4, each=3 * GIB, memory=16 * GIB)
    assert (len(first), len(small)) == (2, 1)

    huge = []
    waiter = threading.Thread(target=lambda: huge.extend(slots.take(4, 4, each=20 * GIB, memory=16 * GIB)))
    waiter.start()
    for slot in (*first, *small):
        waiter.join(0.1)
        assert huge == []
        os.close(slot)
    waiter.join()
    assert len(huge) == 1
    os.close(*huge)


@pytest.mark.slow
def test_a_killed_compile_runs_again_alone(built):
    name = f"victim{os.getpid()}.cu"
    built.write(f"tiny/csrc/{name}", "#include <thrust/sort.h>\n__global__ void v(int *o) { *o = 0x45454501; }\n")
    build = built.start("build")
    victims = wait_until(lambda: processes_with(name) & processes_with("/cicc\0"))
    os.kill(max(victims), signal.SIGKILL)
    run = finish(build)
    assert (run.status, run.holds(0x45454501)) == (0, True), run.err
    assert f"csrc/{name} was killed or refused memory, and runs again alone" in Path(run.cell["log"]).read_text()


@pytest.fixture(scope="module")
def reported(tmp_path_factory, settings):
    project = Project.create(tmp_path_factory.mktemp("reported"), sm=[80, 86])
    project.write("tiny/csrc/two.cu", "#include <thrust/sort.h>\n__global__ void two(int *out) { *out = 2; }\n")
    project.build()
    return project


def test_the_report_names_the_slowest_source_and_what_would_help(reported):
    (cell,) = json.loads((reported.dist / "manifest.json").read_text())["cells"]
    slowest, small, _ = cell["slowest"]
    assert (slowest["source"], small["source"]) == ("csrc/two.cu", "csrc/one.cu")
    seconds = {saving["kind"]: saving["seconds"] for saving in slowest["savings"]}
    assert slowest["seconds"] > seconds["header"] > seconds["served-sm"] > 0
    assert "shared-ptx" in {saving["kind"] for saving in small["savings"]}

    summary = json.loads(reported.run("report", "--markdown").out)["markdown"]
    assert reported.run("report").status == 0
    for text in (summary, (reported.dist / "report.html").read_text()):
        assert text.index("csrc/two.cu") < text.index("thrust/sort.h is") < text.index("csrc/one.cu")
        assert "the code for SM 80 also runs on SM 86" in text


def steps_for(*sms):
    return tuple(step for sm, ptx in sms for step in [("cicc", sm, 8.0, ptx), ("ptxas", sm, 2.0, "")])


@pytest.mark.parametrize(
    ("sms", "expected"),
    [
        ([("80", "a"), ("86", "a"), ("89", "b")], {"served-sm": 20, "shared-ptx": 8}),
        ([("80", "a"), ("90", "b")], {}),
        ([("90", "a"), ("90a", "a")], {}),
    ],
)
def test_savings_are_the_seconds_of_the_steps_that_would_go(sms, expected):
    (source,) = savings.slowest({"k.cu": Cost(40, GIB, steps_for(*sms))})
    assert {saving.kind: saving.seconds for saving in source.savings} == expected

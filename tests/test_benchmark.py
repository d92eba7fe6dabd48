"""The parts of the matrix benchmark that decide what it reports. The builds themselves are too slow for the suite."""

import argparse
import json
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest

from gpukiln.core.errors import KilnError, UsageError
from gpukiln.matrix import load

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT))

from benchmarks.matrix import bare, chart, condas, meter, workload  # noqa: E402
from benchmarks.matrix.__main__ import contenders, steps  # noqa: E402
from benchmarks.matrix.figures import Figures  # noqa: E402
from benchmarks.matrix.kiln import Case  # noqa: E402
from benchmarks.matrix.meter import Measure  # noqa: E402

WORKLOAD = {"packages": ["a<b"], "python": ["3.11", "3.12"], "sm": ["80", "90"], "cores": 2}
WALLS = {"stock wheels": 20, "stock conda": 40, "tuned wheels": 14, "tuned conda": 15, "gpukiln cold": 10}


def timed(**more):
    return Figures(WORKLOAD, {name: Case(Measure(wall)) for name, wall in WALLS.items()}, **more)


def holding(figures):
    return {each.case: each.holds for each in figures.verdicts()}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("/x/cicc --orig_src_file_name src/k.cu -arch compute_80 -m64", ("cicc", "src/k.cu compute_80")),
        ("ptxas -arch=sm_80 k.ptx", ("ptxas", "")),
        ("/x/cc1 a.c", ("cc1plus", "")),
        ("/x/collect2 -shared a.o -o m.so", ("links", "")),
        ("/x/cc1plus -E k.cu", ("preprocess", "")),
        ("/x/cicc --orig_src_file_name CMakeCUDACompilerId.cu -arch compute_52", ("checks", "")),
        ("python cicc", None),
        ("", None),
    ],
)
def test_a_process_is_known_by_its_command(command, expected):
    assert meter.classify(command.split(" ")) == expected


def test_the_meter_counts_children_and_marked_daemons(tmp_path):
    child, daemon = (shutil.copy(shutil.which("sleep"), tmp_path / name) for name in ("cc1plus", "ptxas"))

    def work():
        subprocess.run(["setsid", "--fork", daemon, "2"], check=True)
        subprocess.run([child, "2"], check=True)

    measured = meter.measure(work, daemon.as_posix())
    assert measured.calls == {"cc1plus": 1, "ptxas": 1}
    assert measured.peak_bytes > 0


def test_parts_add_up_except_for_memory():
    parts = Measure(1, 2, 30, {"cicc": 1}), Measure(4, 5, 20, {"cicc": 2, "ptxas": 1})
    assert meter.total(parts) == Measure(5, 7, 30, {"cicc": 3, "ptxas": 1})


def test_cold_targets_are_ratios_of_whole_contenders():
    figures = timed()
    expected = {"stock": 60, "tuned_peer": 29, "gpukiln": 10, "compiler": None, "repacking": None}
    assert figures.to_json()["cold_seconds"] == expected
    assert holding(figures)["cold, against stock tools"] is True
    assert holding(figures)["cold, against tuned tools"] is False
    del figures.steps["stock conda"]
    assert figures.to_json()["cold_seconds"]["stock"] is None
    assert "cold, against stock tools" not in holding(figures)


@pytest.mark.parametrize(
    ("step", "case", "holds"),
    [
        ("gpukiln cold", Case(Measure(1, device={"k.cu compute_80": 1, "k.cu compute_90": 1})), True),
        ("gpukiln cold", Case(Measure(1, device={"k.cu compute_80": 2, "k.cu compute_90": 1})), False),
        ("gpukiln cold", Case(Measure(1, device={"k.cu compute_80": 1})), False),
        ("gpukiln cold", Case(Measure(1)), False),
        ("nothing changed", Case(Measure(0.4)), True),
        ("nothing changed", Case(Measure(1.1)), False),
        ("nothing changed", Case(Measure(0.4, calls={"containers": 1})), False),
        ("one .py edited", Case(Measure(), ("a-cu129-py3",), "a/x.py"), True),
        ("one .py edited", Case(Measure(), ("a-cu129-py3", "b-cu129-py3"), "a/x.py"), False),
        ("one .py edited", Case(Measure(calls={"cc1plus": 1}), ("a-cu129-py3",), "a/x.py"), False),
        ("one .py edited", Case(Measure(calls={"links": 1}), ("a-cu129-py3",), "a/x.py"), False),
        ("one .py edited", Case(Measure(), ("a-cu129-py3",), "a/x.py", started=1), False),
        ("one .py edited", Case(Measure(), (), "a/x.py"), False),
        ("one .cu edited", Case(Measure(device={"/project/k.cu compute_80": 1}), (), "a/k.cu"), True),
        ("one .cu edited", Case(Measure(device={"k.cu compute_80": 1, "j.cu compute_80": 1}), (), "a/k.cu"), False),
        ("one .cu edited", Case(Measure(), (), "a/k.cu"), False),
        ("fresh checkout", Case(Measure()), True),
        ("fresh checkout", Case(Measure(calls={"checks": 1})), False),
        ("one SM added", Case(Measure(device={"k.cu compute_86": 1}), (), "86"), True),
        ("one SM added", Case(Measure(device={"k.cu compute_86": 1, "k.cu compute_80": 1}), (), "86"), False),
    ],
)
def test_each_case_can_hold_and_be_missed(step, case, holds):
    (verdict,) = Figures(WORKLOAD, {step: case}).verdicts()
    assert verdict.holds is holds


@pytest.mark.parametrize(("first", "second", "holds"), [(0.6, 1.1, True), (1.2, 2.0, False), (0.5, 2.0, False)])
def test_plan_must_be_quick_and_linear(first, second, holds):
    figures = Figures(WORKLOAD, plan_seconds={"10000": first, "20000": second})
    assert holding(figures) == {"plan on 10,000 cells": holds}


def test_of_three_runs_the_median_counts_and_all_are_saved():
    figures = timed()
    for wall in (30, 12):
        figures.add("gpukiln cold", Case(Measure(wall)))
    saved = json.loads(json.dumps(figures.to_json()))
    assert saved["cold_seconds"]["gpukiln"] == 12
    assert [case.measure.wall for case in Figures.from_json(saved).repeats["gpukiln cold"]] == [10, 30, 12]


@pytest.mark.parametrize(("repeat", "order"), [(True, "gbttgbssgb"), (False, "gbttss")])
def test_the_repeats_stand_around_the_peers(repeat, order):
    chosen = steps(None, contenders("a,b,c,d"), cold_only=True, repeat=repeat)
    assert "".join(name[0] for name, _ in chosen) == order


def test_saved_figures_come_back_and_newer_ones_are_refused():
    figures = timed(failures={"bare compilers": "no make"})
    saved = json.loads(json.dumps(figures.to_json()))
    assert Figures.from_json(saved) == figures
    with pytest.raises(UsageError, match="version 2"):
        Figures.from_json(saved | {"version": 2})


def test_the_charts_bars_are_to_scale():
    svg = ET.fromstring(chart.draw(timed()))
    stock, tuned, ours = (float(bar.get("width")) for bar in svg.findall("{*}rect"))
    assert (stock / ours, tuned / ours) == pytest.approx((6, 2.9), rel=0.01)
    assert "a<b, 2 Pythons, 2 SMs" in svg.find("{*}title").text
    with pytest.raises(KilnError, match="nothing to draw"):
        chart.draw(Figures(WORKLOAD))


def test_the_replay_compiles_shared_sources_once_and_links_for_each_python():
    def build(tree, python):
        return [
            bare.Call(tree, tree, ("g++", f"-I/{python}", "-c", f"{tree}/b.cpp", "-o", "b.o")),
            bare.Call(tree, tree, (workload.NVCC, "-c", f"{tree}/k.cu", "-o", "k.o")),
            bare.Call(tree, tree, ("g++", "-rpath=$ORIGIN", "b.o", "k.o", "-o", "m.so")),
        ]

    text = bare.makefile([*build("/one", "cp311"), *build("/two", "cp312")], 2)
    assert (text.count("k.cu"), text.count("b.cpp"), text.count("'-rpath=$$ORIGIN'")) == (1, 2, 2)
    assert "step1: step0\n\tcd /two && ln -sf /one/k.o /two/k.o\n" in text
    assert "step5: step1 step3\n" in text


def test_the_peers_get_the_locked_compilers():
    locked = {"gcc_impl_linux-64": "14.3.0", "cuda-nvcc-impl": "12.9.86"}
    specs = ["gcc_linux-64 14.*", "cuda-nvcc", "cmake"]
    assert condas.pinned(specs, locked) == ["gcc_linux-64 14.3.0.*", "cuda-nvcc 12.9.86.*", "cmake"]


def test_the_matrix_is_narrowed_to_the_choice(tmp_path):
    whole = workload.read_matrix(ROOT / "matrix.yaml")
    document = workload.narrow(whole, workload.Choice("12.9", ["sok", "gear"], ["3.10"], ["90+ptx"]))
    for package in document["packages"].values():
        package["path"] = str(ROOT / package["path"])
    workload.write_matrix(tmp_path / "matrix.yaml", document)
    cells = load(tmp_path / "matrix.yaml").cells
    assert {cell.id for cell in cells} == {"sok-cu129-py310-ncclshared", "gear-cu129-py3-ncclshared"}
    assert {cell.targets.cudaarchs() for cell in cells} == {"90"}
    with pytest.raises(UsageError, match="no package sock"):
        workload.narrow(whole, workload.Choice("12.9", ["sock"]))


def test_contenders_go_by_letter_or_name():
    assert contenders("a, gpukiln") == ["stock", "gpukiln"]
    with pytest.raises(argparse.ArgumentTypeError):
        contenders("f")

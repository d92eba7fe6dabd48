"""The figures of one run, and whether each target holds. All of it is computed from the measurements."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

from benchmarks.matrix import meter
from benchmarks.matrix.kiln import Case
from benchmarks.matrix.meter import Measure
from gpukiln.core.errors import UsageError

FORMAT_VERSION = 1
PARTS = {
    "stock": ("stock wheels", "stock conda"),
    "tuned_peer": ("tuned wheels", "tuned conda"),
    "gpukiln": ("gpukiln cold",),
    "compiler": ("bare compilers",),
    "repacking": ("tuned wheels", "repacked conda"),
}
TITLES = {
    "stock": "cibuildwheel + conda-build",
    "tuned_peer": "tuned: sccache, uv, rattler-build",
    "gpukiln": "gpukiln",
    "compiler": "bare compiler calls",
    "repacking": "tuned wheels, repacked for conda",
}
_MOST_GROWTH = 2.3  # of the time for twice the cells


@dataclass(frozen=True)
class Verdict:
    case: str
    target: str
    measured: str
    holds: bool | None  # None: a figure with no target


@dataclass
class Figures:
    workload: dict[str, Any]
    steps: dict[str, Case] = field(default_factory=dict)
    plan_seconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    repeats: dict[str, list[Case]] = field(default_factory=dict)  # every run of a step that ran more than once

    def add(self, name: str, case: Case) -> None:
        """Of several runs, the median counts."""
        if name in self.steps:
            runs = self.repeats.setdefault(name, [self.steps[name]])
            runs.append(case)
            case = sorted(runs, key=lambda each: each.measure.wall)[len(runs) // 2]
        self.steps[name] = case

    def cold(self) -> dict[str, Measure]:
        """The contenders of which every part succeeded."""
        whole = {name: parts for name, parts in PARTS.items() if self.steps.keys() >= set(parts)}
        return {name: meter.total(self.steps[part].measure for part in parts) for name, parts in whole.items()}

    def to_json(self) -> dict[str, Any]:
        cold = self.cold()
        return {
            "version": FORMAT_VERSION,
            "cold_seconds": {name: cold[name].wall if name in cold else None for name in PARTS},
            **dataclasses.asdict(self),
            "targets": [dataclasses.asdict(each) for each in self.verdicts()],
            "method": meter.METHOD,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        if saved["version"] > FORMAT_VERSION:
            raise UsageError(f"these figures have format version {saved['version']}", "use a newer checkout")
        steps = {name: _case(step) for name, step in saved["steps"].items()}
        repeats = {name: list(map(_case, runs)) for name, runs in saved.get("repeats", {}).items()}
        return cls(saved["workload"], steps, saved["plan_seconds"], saved["failures"], repeats)

    def verdicts(self) -> list[Verdict]:
        return [*self._ratios(), *self._cases(), *self._planning()]

    def _ratios(self) -> Iterator[Verdict]:
        walls = {name: step.measure.wall for name, step in self.steps.items()}
        walls |= {name: each.wall for name, each in self.cold().items()}
        rows = (
            ("cold, against stock tools", "stock", "gpukiln", 5),
            ("cold, against tuned tools", "tuned_peer", "gpukiln", 3),
            ("cold, against tuned wheels that are repacked", "repacking", "gpukiln", None),
            ("cold wheels, against cibuildwheel", "stock wheels", "gpukiln wheels alone", None),
            ("repeated, against cibuildwheel on one Python", "stock wheels again", "nothing changed", None),
        )
        for case, theirs, ours, least in rows:
            if theirs in walls and ours in walls:
                ratio = walls[theirs] / walls[ours]
                target, holds = (f"at least {least} times", ratio >= least) if least else ("", None)
                yield Verdict(case, target, f"{ratio:.2f} times as fast", holds)
        if "gpukiln" in walls and "compiler" in walls:
            ratio = walls["gpukiln"] / walls["compiler"]
            yield Verdict("cold, against the compilers", "within 1.3 times", f"{ratio:.2f} times as long", ratio <= 1.3)

    def _cases(self) -> Iterator[Verdict]:
        judges = {
            "gpukiln cold": ("device compiles", "one for each source and SM", self._once_each),
            "nothing changed": ("", "under 1 s, with no container", _at_once),
            "one .py edited": ("", "no compiler runs; one member repacked", _repacked),
            "one .cu edited": ("", "only that file compiles", _one_file),
            "fresh checkout": ("", "no compiler runs", _no_compiler),
            "one SM added": ("", "only that SM compiles", _one_sm),
        }
        for name, (title, target, judge) in judges.items():
            if name in self.steps:
                yield Verdict(title or name, target, *judge(self.steps[name]))

    def _once_each(self, case: Case) -> tuple[str, bool]:
        device = case.measure.device
        sources, wanted = len(_sources(case)), len(self.workload["sm"])
        runs = sum(device.values())
        return f"{runs} for {sources} sources and {wanted} SMs", 0 < runs == len(device) == sources * wanted

    def _planning(self) -> Iterator[Verdict]:
        if self.plan_seconds:
            (cells, first), (_, second) = self.plan_seconds.items()
            measured = f"{first:.2f} s; {second:.2f} s for twice as many"
            holds = first < 1 and second < _MOST_GROWTH * first
            yield Verdict(f"plan on {int(cells):,} cells", "under 1 s, growing linearly", measured, holds)


def _case(saved: dict[str, Any]) -> Case:
    return Case(Measure(**saved["measure"]), tuple(saved["built"]), saved["changed"], saved.get("started", 0))


def _sources(case: Case) -> set[str]:
    return {subject.rpartition(" ")[0] for subject in case.measure.device}


def _at_once(case: Case) -> tuple[str, bool]:
    wall, containers = case.measure.wall, case.measure.calls.get("containers", 0)
    return f"{wall:.2f} s, {containers} containers", wall < 1 and not containers and not case.built


def _repacked(case: Case) -> tuple[str, bool]:
    members = {cell.rpartition("-cu")[0] for cell in case.built}
    measured, holds = _no_compiler(case)
    return f"{measured}; {', '.join(sorted(members))} repacked", holds and members == {case.changed.partition("/")[0]}


def _one_file(case: Case) -> tuple[str, bool]:
    sources, host = _sources(case), case.measure.calls.get("cc1plus", 0)
    right = len(sources) == 1 and all(each.endswith(case.changed.partition("/")[2]) for each in sources)
    return f"{', '.join(sorted(sources)) or 'no kernel'}; {host} host compiles", right and host <= 1


def _no_compiler(case: Case) -> tuple[str, bool]:
    runs = max(case.measure.runs, case.started)
    return f"{runs} runs, {case.measure.wall:.2f} s", not runs


def _one_sm(case: Case) -> tuple[str, bool]:
    sms = sorted({subject.rpartition("compute_")[2] for subject in case.measure.device})
    host = case.measure.calls.get("cc1plus", 0)
    return f"SM {', '.join(sms) or 'none'} compiled; {host} host compiles", sms == [case.changed]

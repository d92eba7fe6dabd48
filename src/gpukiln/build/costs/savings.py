"""A cell's slowest sources, and what would make each quicker, from the times of nvcc's steps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpukiln.build.costs.record import Cost, Costs
from gpukiln.model.manifest import Saving, SlowSource
from gpukiln.model.sm import Sm

_MOST_SOURCES = 10
_HEAVY_SHARE = 0.5  # of a source's preprocessed text
_SMALLEST_SHARE = 0.05  # of a source's time, for a saving to be worth a word
_LIGHTER = {
    "torch/extension.h": "move the bindings to a .cpp file, and include ATen/core/Tensor.h and ATen/ops/NAME.h here",
    "torch/torch.h": "include ATen/core/Tensor.h and ATen/ops/NAME.h in its place",
    "torch/all.h": "include ATen/core/Tensor.h and ATen/ops/NAME.h in its place",
    "ATen/ATen.h": "include ATen/core/Tensor.h and ATen/ops/NAME.h in its place",
}


def slowest(costs: Costs) -> tuple[SlowSource, ...]:
    ranked = sorted(costs.items(), key=lambda entry: (-entry[1].seconds, entry[0]))
    return tuple(SlowSource(name, cost.seconds, cost.peak, _savings(cost)) for name, cost in ranked[:_MOST_SOURCES])


def _savings(cost: Cost) -> tuple[Saving, ...]:
    found = [*_heavy_header(cost), *_served_sms(cost), *_shared_ptx(cost)]
    worthwhile = [saving for saving in found if saving.seconds >= cost.seconds * _SMALLEST_SHARE]
    return tuple(sorted(worthwhile, key=lambda saving: -saving.seconds))


def _heavy_header(cost: Cost) -> Iterator[Saving]:
    """cudafe++ only parses, so what an SM's steps take beyond its time goes into the kernels. The rest is reading."""
    for program, _, parsing, note in cost.steps:
        share, _, header = note.partition(" ")
        if program != "cudafe++" or not header or float(share) < _HEAVY_SHARE:
            continue
        making_code = sum(max(0, seconds - parsing) for seconds in _seconds_by_sm(cost).values())
        remedy = _LIGHTER.get(header, "include only the parts of it that the kernels use")
        text = f"{header} is {float(share):.0%} of the text that nvcc reads for each SM: {remedy}"
        yield Saving("header", text, round((cost.seconds - making_code) * float(share), 1))
        return


def _served_sms(cost: Cost) -> Iterator[Saving]:
    assembled = sorted({Sm.parse(sm) for program, sm, _, _ in cost.steps if program == "ptxas" and sm})
    seconds = _seconds_by_sm(cost)
    served = defaultdict(list)
    for sm in assembled:
        server = next(other for other in assembled if other.sass_runs_on(sm.number))
        if server != sm and not sm.variant:
            served[server].append(str(sm))
    for server, sms in served.items():
        text = f"the code for SM {server} also runs on SM {_listed(sms)}, if a little slower: take that out of sm"
        yield Saving("served-sm", text, round(sum(seconds[sm] for sm in sms), 1))


def _shared_ptx(cost: Cost) -> Iterator[Saving]:
    alike: dict[str, dict[int, float]] = defaultdict(dict)  # for each PTX, the seconds that each SM took for it
    for program, sm, seconds, ptx in cost.steps:
        if program == "cicc" and ptx and sm.isdecimal():
            alike[ptx][int(sm)] = seconds
    for times in alike.values():
        oldest, *others = sms = sorted(times)
        if others:
            codes = ",".join(f"sm_{sm}" for sm in sms)
            text = (
                f"SM {_listed(sms)} get the same PTX: make it once, with -gencode=arch=compute_{oldest},code=[{codes}]"
            )
            yield Saving("shared-ptx", text, round(sum(times[sm] for sm in others), 1))


def _seconds_by_sm(cost: Cost) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for _, sm, seconds, _ in cost.steps:
        if sm:
            totals[sm] += seconds
    return totals


def _listed(sms: Sequence[object]) -> str:
    *others, last = map(str, sms)
    return f"{', '.join(others)} and {last}" if others else last

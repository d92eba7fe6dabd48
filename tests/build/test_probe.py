"""sccache is trusted only with an nvcc and targets that it has been seen to serve."""

import dataclasses

from gpukiln import matrix
from gpukiln.build import Options, build
from gpukiln.reporting import Reporter
from gpukiln.sm import Sm, Targets


class Warnings(Reporter):
    def __init__(self):
        self.seen = []

    def warn(self, text):
        self.seen.append(text)


def test_a_ptx_only_target_that_sccache_cannot_serve_is_built_without_it_and_said(built, settings):
    loaded = matrix.load(built.root / "matrix.yaml")
    cell = dataclasses.replace(loaded.cells[0], targets=Targets((Sm(80),), (Sm(90),)))
    changed, reporter = dataclasses.replace(loaded, cells=(cell,)), Warnings()
    own = dataclasses.replace(settings, cache=built.cache)
    (result,) = build(changed, changed, Options(built.dist), own, reporter, lambda _: None)
    assert result.run.status == "built", result.run.message
    assert (result.artifacts[0].audit.sass, result.artifacts[0].audit.ptx) == (("80",), ("90",))
    assert reporter.seen == ["sccache cannot serve CUDA 12.9 with SM 80-real;90-virtual: compiling without it"]
    assert (result.counts["uncached"], result.counts.get("compiled", 0)) == (2, 0)

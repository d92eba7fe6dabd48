"""Token routing for mixture-of-experts models, kernels compiled at run time, and an uneven all-to-all."""

from brt import distributed, jit, router
from brt._native import BuildInfo, build_info

__all__ = ["BuildInfo", "build_info", "distributed", "jit", "router"]

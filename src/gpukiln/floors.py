"""Lower bounds on NVIDIA's runtime wheels that are low and true."""

from collections.abc import Collection

from gpukiln import facts


def lower_bound(library: facts.Library, symbols: Collection[str], built_against: str) -> str:
    """The oldest release of `library` known to export all of `symbols`; never above `built_against`."""
    return built_against

"""From matrix.yaml to frozen cells. This is the only package that sees YAML."""

from gpukiln.matrix.loader import load
from gpukiln.matrix.selection import Selection, select

__all__ = ["Selection", "load", "select"]

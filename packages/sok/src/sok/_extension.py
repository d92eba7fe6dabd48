"""The compiled module, which an install with SOK_NO_COMPILE lacks."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

__all__ = ["COMPILED", "native"]

COMPILED = find_spec("sok._native") is not None


class _NotCompiled:
    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        raise RuntimeError('this sok has no GPU code: reinstall it without SOK_NO_COMPILE, or pass device="cpu"')


if TYPE_CHECKING or COMPILED:
    import sok._native as native
else:
    native = _NotCompiled()

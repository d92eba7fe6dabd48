"""Which complaints of `uv pip check` are no fault of the artifact or of its requirements."""

import re
from collections.abc import Collection

from packaging.utils import canonicalize_name

_COUNT = re.compile(r"^Found (\d+) incompatibilit", re.MULTILINE)
_WRONG_TAG = re.compile(r"^The package `(\S+)` was built for a different platform$", re.MULTILINE)


def is_harmless(output: str, members: Collection[str]) -> bool:
    """Whether all that is wrong is the tag inside other people's wheels. Installers go by the file's name.

    Some of NVIDIA's wheels for aarch64, which PyTorch pins, call their platform sbsa in there.
    """
    count = _COUNT.search(output)
    mistagged = set(_WRONG_TAG.findall(output)) - set(map(canonicalize_name, members))
    return count is not None and int(count[1]) == len(mistagged)

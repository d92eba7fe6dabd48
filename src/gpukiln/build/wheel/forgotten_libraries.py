"""Giving a library those of the system's that its link left out, though CUDA's code in it calls them.

From CUDA 13 on, even a file with nothing but a kernel calls libstdc++. The static CUDA runtime calls librt.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from gpukiln.audit import host_symbols
from gpukiln.audit.elf import read_definitions
from gpukiln.build.wheel import rpaths
from gpukiln.core import process

_LIBSTDCXX = "libstdc++.so.6"
# Every libstdc++ has these, in one version, so the loader finds the same ones as the linker would have.
_IN_EVERY_RELEASE = re.compile(r"__cxa_guard_(acquire|release|abort)|__gxx_personality_v0")


def link(tree: Path, patchelf: Path, env: Mapping[str, str]) -> None:
    for path in rpaths.binaries(tree):
        dynamic = read_definitions(path)
        assert dynamic
        unbound = [lookup.name for lookup in dynamic.lookups if not lookup.library]
        if _LIBSTDCXX not in dynamic.needed and any(map(_IN_EVERY_RELEASE.fullmatch, unbound)):
            process.run([patchelf, "--add-needed", _LIBSTDCXX, path], env=env)
        if host_symbols.LIBRT not in dynamic.needed and host_symbols.of_librt().intersection(unbound):
            process.run([patchelf, "--add-needed", host_symbols.LIBRT, path], env=env)

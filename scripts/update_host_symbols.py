"""Write src/gpukiln/data/host-symbols.json: what the driver and the C library of a user's machine define.

Run it as `python scripts/update_host_symbols.py`. It reads NVIDIA's stubs of the driver and the oldest glibc that
gpukiln builds for, both from conda-forge. A release that the channel lacks counts with the next one that it has.
"""

import json
import os
import sys
from pathlib import Path

from gpukiln.audit import host_symbols
from gpukiln.audit.elf import read_dynamic
from gpukiln.core import files
from gpukiln.core.errors import UsageError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import facts
from gpukiln.toolchain import envs

PLATFORM = facts.PLATFORMS[facts.DEFAULT_PLATFORM]
STUBS = {"libcuda.so": f"cuda-driver-dev_{PLATFORM.conda_subdir}", "libnvidia-ml.so": "cuda-nvml-dev"}
IN_EVERY_PYTHON = ("libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "libutil.so.1")


def exports(library: Path) -> frozenset[str]:
    dynamic = read_dynamic(library)
    assert dynamic, library
    return dynamic.exports


def first_releases(stub: str, package: str, settings: Settings) -> dict[str, str]:
    """The CUDA release that brought each function. Those of the oldest stub are left out."""
    first: dict[str, str] = {}
    oldest: frozenset[str] = frozenset()
    for cuda in facts.RELEASES:
        try:
            prefix = envs.host_env(f"{package}-{cuda}", [f"{package} {cuda}.*"], settings, Reporter())
        except UsageError:
            print(f"the channel has no {package} {cuda}", file=sys.stderr)
            continue
        names = exports(prefix / "targets" / PLATFORM.conda_target / "lib/stubs" / stub)
        oldest = oldest or names
        for name in names - oldest:
            first.setdefault(name, cuda)
    return first


def driver_table(settings: Settings) -> dict[str, str]:
    first: dict[str, str] = {}
    for stub, package in STUBS.items():
        first |= first_releases(stub, package, settings)
    table = {}
    for cuda in sorted(set(first.values()), key=facts.version_key):
        table[cuda] = " ".join(sorted(name for name in first if first[name] == cuda))
    return table


def glibc_table(settings: Settings) -> dict[str, str]:
    spec = f"sysroot_{PLATFORM.conda_subdir} {PLATFORM.glibc}.*"
    folder = envs.host_env("sysroot", [spec], settings, Reporter()) / PLATFORM.triplet / "sysroot/lib64"
    names = {name for soname in IN_EVERY_PYTHON for name in exports(folder / soname)}
    only_in_librt = set(exports(folder / host_symbols.LIBRT)) - names
    return {"glibc": " ".join(sorted(names)), "librt": " ".join(sorted(only_in_librt))}


def main() -> None:
    settings = Settings.from_environ(os.environ)
    document = {"driver": driver_table(settings), **glibc_table(settings)}
    files.write(host_symbols.TABLE, json.dumps(document, indent=1) + "\n")


if __name__ == "__main__":
    main()

"""Find CUDA and NCCL, and build CUDA code with setuptools.

Projects carry a copy of this package under the name ``cudakit``, so it uses only relative imports, the standard
library and setuptools. Importing it does not import setuptools.
"""

from typing import Any

from .cuda import Cuda, find_cuda
from .environment import flag
from .errors import KitError
from .files import kit_files
from .libraries import Library, find_library
from .nccl import Nccl, find_nccl, uses_nccl
from .sms import SmList, find_sms
from .targets import PythonModule, SharedLibrary, SystemLibrary, Target, TorchLibrary

__all__ = [
    "Cuda",
    "KitError",
    "Library",
    "Nccl",
    "PythonModule",
    "SharedLibrary",
    "SmList",
    "SystemLibrary",
    "TorchLibrary",
    "find_cuda",
    "find_library",
    "find_nccl",
    "find_sms",
    "flag",
    "kit_files",
    "setup",
    "uses_nccl",
]


def setup(*targets: Target, sm_variable: str | None = None, compile_commands: bool = False, **options: Any) -> None:
    """Run ``setuptools.setup`` with `targets` as the project's binaries; `options` go to setuptools."""
    from .setuptools_commands import run_setup

    run_setup(targets, sm_variable, compile_commands, options)

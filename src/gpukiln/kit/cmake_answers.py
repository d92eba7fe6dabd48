"""Answer the questions of ``cmake/CudaKit.cmake``, as a JSON object of CMake variables."""

import json
import os
import shlex
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from .commands import SYSTEM_LIBRARIES
from .cuda import Cuda, cuda_of, find_cuda
from .dependencies import cuda_dependencies, nccl_dependency
from .environment import Env, flag, which
from .errors import KitError
from .nccl import find_nccl
from .sms import find_sms, split_nvcc_flags


def main() -> None:
    """Take a question and its ``name=value`` arguments from the command line."""
    question, *pairs = sys.argv[1:]
    arguments = {name: value for name, _, value in (pair.partition("=") for pair in pairs)}
    try:
        print(json.dumps(_QUESTIONS[question](os.environ, **arguments)))
    except KitError as error:
        raise SystemExit(str(error)) from None


def _flag(env: Env, name: str) -> dict[str, str]:
    return {"value": "ON" if flag(env, name) else "OFF"}


def _cuda(env: Env, nvcc: str, variable: str) -> dict[str, str]:
    cuda = _toolkit(env, nvcc)
    sms = find_sms(env, cuda, variable)
    return {
        "summary": f"CUDA {cuda.version} at {cuda.home} (from {cuda.origin}), {sms}",
        "nvcc": cuda.nvcc.as_posix(),
        "home": cuda.home.as_posix(),
        "version": cuda.version,
        "include_dirs": _listed(cuda.include_dirs),
        "sass": " ".join(sms.sass),
        "ptx": " ".join(sms.ptx),
        "architectures": _listed(sms.cmake),
        "gencode": shlex.join(sms.gencode),
        "flags": shlex.join(split_nvcc_flags(env)[0]),
    }


def _nccl(env: Env, nvcc: str) -> dict[str, str]:
    if not (nccl := find_nccl(env, _toolkit(env, nvcc))):
        return {"summary": "no NCCL", "linkage": "none", "version": ""}
    return {
        "summary": f"NCCL {nccl.version} at {nccl.library} (from {nccl.origin})",
        "linkage": nccl.linkage,
        "version": nccl.version,
        "library": nccl.library.as_posix(),
        "include_dir": nccl.include_dir.as_posix(),
    }


def _link(env: Env, nvcc: str, variable: str, with_nccl: str, libraries: str) -> dict[str, str]:
    cuda = _toolkit(env, nvcc)
    nccl = find_nccl(env, cuda) if with_nccl == "TRUE" else None
    needs = [nccl_dependency(nccl), *cuda_dependencies(cuda, libraries.split(), nccl, find_sms(env, cuda, variable))]
    return {
        "host_include_dirs": _listed(directory for each in needs for directory in each.include_dirs),
        "include_dirs": _listed(directory for each in needs if not each.trigger for directory in each.include_dirs),
        "defines": _listed(f"{name}={value}" for each in needs for name, value in each.defines.items()),
        "libraries": _listed(library for each in needs for library in each.libraries),
        "system_libraries": _listed(SYSTEM_LIBRARIES),
        "rpath": _listed(directory for each in needs for directory in each.rpath),
    }


def _toolkit(env: Env, nvcc: str) -> Cuda:
    """A compiler that CMake was told to use, or already uses, outranks the search."""
    return cuda_of(env, which(env, nvcc) or Path(nvcc), "CMAKE_CUDA_COMPILER") if nvcc else find_cuda(env)


def _listed(values: Iterable[object]) -> str:
    return ";".join(dict.fromkeys(value.as_posix() if isinstance(value, Path) else str(value) for value in values))


_QUESTIONS: dict[str, Callable[..., dict[str, str]]] = {"flag": _flag, "cuda": _cuda, "nccl": _nccl, "link": _link}

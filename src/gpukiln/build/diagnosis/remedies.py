"""The remedy for a build's first error. None is better than one that may be false."""

import re

from gpukiln.build.diagnosis import lost_files, missing, undeclared
from gpukiln.build.diagnosis.failed_build import FailedBuild
from gpukiln.build.diagnosis.missing import Missing
from gpukiln.model import facts
from gpukiln.toolchain import emulation

_NO_MEMORY = re.compile(
    r"\bKilled\b|signal 9\b|SIGKILL|code=137|virtual memory exhausted|out of memory|\bMemoryError", re.IGNORECASE
)
_NO_NETWORK = re.compile(
    r"name\s+resolution|resolve\s+host|Network\s+is\s+unreachable|Name\s+or\s+service\s+not\s+known"
)
_ASKS_FOR_GPU = re.compile(
    r"nvidia-smi|no\s+NVIDIA\s+driver|no\s+(CUDA\s+|NVIDIA\s+)?GPUs?\b|cuda\.is_available|get_device_capability",
    re.IGNORECASE,
)
_QUOTED_SCRIPT_LINE = re.compile(r'^ +File "(?:<string>|setup\.py|/project/).*\n(    .*)', re.MULTILINE)
_UNKNOWN_SM = re.compile(r"Unsupported gpu architecture '(\S+)'|Value '(\S+)' is not defined for option 'gpu-")
_OFFSET_OVERFLOW = re.compile(r"relocation (truncated to fit|overflow|\S+ out of range)|PC-relative offset overflow")
_NEEDS_NEWER_SM = re.compile(r"requires \.target sm_(\d+) or higher")


def find(build: FailedBuild) -> str | None:
    about_the_machine = (_no_memory, _no_network, _no_gpu, _foreign_program)
    about_the_project = (_something_missing, _unknown_sm, _old_sm, _variable, _native_cpu, _past_2_gib)
    for rule in (*about_the_machine, *about_the_project):
        if text := rule(build):
            return text
    return None


def _no_memory(build: FailedBuild) -> str | None:
    names_a_line = re.search(r"(:\d+|\(\d+\)): (fatal )?error", build.error.text)  # and may quote any words from it
    if names_a_line or not _NO_MEMORY.search(build.error.text):
        return None
    return "a program ran out of memory, unless someone killed it: try a smaller --jobs, or a machine with more memory"


def _no_network(build: FailedBuild) -> str | None:
    if not _NO_NETWORK.search(build.error.text):
        return None
    return (
        f"builds have no network: {build.under}, list the address in downloads. Only a program that heeds "
        "http_proxy and https_proxy gets those; for another, put the file among the sources"
    )


def _no_gpu(build: FailedBuild) -> str | None:
    if build.cell.package.force_sm or build.error.is_a_compilers:
        return None
    script_lines = _QUOTED_SCRIPT_LINE.findall(build.error.frames)
    if not _ASKS_FOR_GPU.search("\n".join([build.error.text, *script_lines[-1:]])):
        return None
    if "No module named" in build.error.text:
        return None
    return f"the script asks for a GPU: {build.under}, set force_sm: true, which shows it one"


def _something_missing(build: FailedBuild) -> str | None:
    for thing in missing.named_in(build.error.text, build.error.frames):
        if text := _for_missing(thing, build):
            return text
    if "submodule" in build.error.text:
        return lost_files.any_empty_submodule(build)
    return None


def _for_missing(thing: Missing, build: FailedBuild) -> str | None:
    name = thing.name
    match thing.kind:
        case "file":
            return lost_files.remedy(name, build)
        case "header":
            return _for_header(name, build)
        case "module":
            path = name.replace(".", "/")
            own = lost_files.remedy(f"{path}.py", build) or lost_files.remedy(f"{path}/__init__.py", build)
            return own or undeclared.module(name, build)
        case "program":
            return undeclared.program(name, build)
        case "library":
            return undeclared.library(name, build)
        case "package":
            return undeclared.package(name, build)


def _for_header(name: str, build: FailedBuild) -> str | None:
    known = lost_files.remedy(name, build) or lost_files.misplaced_header(name, build) or undeclared.header(name, build)
    if known or facts.library_of_header(name) or name.startswith(("/", ".")):
        return known
    return lost_files.any_empty_submodule(build) or undeclared.system_library(f"a library with {name}", build)


def _unknown_sm(build: FailedBuild) -> str | None:
    if "Unknown CUDA arch" in build.error.text and build.cell.torch:
        return f"PyTorch {build.cell.torch} does not know that SM: take it out of sm, or choose a newer torch"
    match = _UNKNOWN_SM.search(build.error.text)
    if not match or build.cell.package.force_sm:
        return None
    return (
        f"the build asks for {match[1] or match[2]}, which CUDA {build.cell.cuda} does not know: "
        f"have it read CUDAARCHS, or {build.under} set force_sm: true"
    )


def _old_sm(build: FailedBuild) -> str | None:
    match = _NEEDS_NEWER_SM.search(build.error.text)
    if not match:
        return None
    needed = int(match[1])
    targets = build.cell.targets
    if min(sm.number for sm in targets.sass + targets.ptx) < needed:
        return f"these kernels need SM {needed} or newer: {build.under}, give an sm list without the older ones"
    if build.cell.package.force_sm:
        return None
    return f"the build names an older SM of its own: have it read CUDAARCHS, or {build.under} set force_sm: true"


def _variable(build: FailedBuild) -> str | None:
    match = re.search(r"^KeyError: '(\w+)'", build.error.text, re.MULTILINE)
    if not match or not re.search(r'os(\.py|>)", line \d+, in __getitem__', build.error.frames):
        return None
    name = match[1]
    if re.fullmatch(r"NCCL_(HOME|ROOT_DIR|INCLUDE_DIR|LIB_DIR)", name):
        return undeclared.nvidia_libraries(["nccl"], build)
    for entry in facts.CATALOG.values():
        if name in entry.variables:
            return undeclared.nvidia_libraries([entry.name], build)
    return f"the script reads a variable: {build.under}, set env: {{{name}: VALUE}}"


def _native_cpu(build: FailedBuild) -> str | None:
    if "=native would tie the binary" not in build.error.text:  # GCC says so, by its specs
        return None
    level = build.cell.target.cpu_levels[2]
    return f"switch that off; or, if all your users have such a CPU, {build.under} set cpu: {level}"


def _foreign_program(build: FailedBuild) -> str | None:
    if not build.cell.target.is_cross_built or "Exec format error" not in build.error.text:
        return None
    return (
        f"the build starts a program for {build.cell.target.arch}, which works only from a dynamically linked process "
        f"that still has LD_PRELOAD: pass that variable on, or put `{emulation.PROGRAM}` in front of the command"
    )


def _past_2_gib(build: FailedBuild) -> str | None:
    if not _OFFSET_OVERFLOW.search(build.error.text):
        return None
    return (
        "the library has passed 2 GiB, which is as far as its code can address: split it in two, "
        "build for fewer SMs, or compress its kernels with -Xfatbin=-compress-all"
    )

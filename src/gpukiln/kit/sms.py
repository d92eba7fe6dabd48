"""Decide which SMs to compile for."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .cuda import Cuda
from .environment import Env, ask, text, which, words
from .errors import KitError

_COMMON = ("70", "75", "80", "86", "89", "90", "100", "120")
_ENTRY = re.compile(r"(?:sm_?)?(?P<number>[1-9]\d?\.?\d)(?P<variant>[af]?)(?P<kind>\+ptx|-real|-virtual)?")
_ARCH_OPTIONS = ("-arch", "--gpu-architecture")
_CODE_OPTIONS = ("-gencode", "--generate-code", "-code", "--gpu-code")


@dataclass(frozen=True)
class SmList:
    """The SMs that get SASS and those that get PTX, each sorted. `origin` says who chose them."""

    sass: tuple[str, ...]
    ptx: tuple[str, ...]
    origin: str

    @property
    def gencode(self) -> list[str]:
        """The list as nvcc's flags."""
        flags = []
        for sm, sass, ptx in self._entries():
            code = f"[sm_{sm},compute_{sm}]" if sass and ptx else f"sm_{sm}" if sass else f"compute_{sm}"
            flags.append(f"-gencode=arch=compute_{sm},code={code}")
        return flags

    @property
    def cmake(self) -> list[str]:
        """The list as ``CMAKE_CUDA_ARCHITECTURES`` spells it."""
        return [sm + ("-virtual" if not sass else "" if ptx else "-real") for sm, sass, ptx in self._entries()]

    def __str__(self) -> str:
        names = [sm + (" (PTX only)" if not sass else "+ptx" if ptx else "") for sm, sass, ptx in self._entries()]
        return f"SM {', '.join(names)} (from {self.origin})"

    def _entries(self) -> list[tuple[str, bool, bool]]:
        return [(sm, sm in self.sass, sm in self.ptx) for sm in _ordered(self.sass + self.ptx)]


def find_sms(env: Env, cuda: Cuda, variable: str | None = None) -> SmList:
    """The list in `variable`, ``CUDAARCHS`` or ``TORCH_CUDA_ARCH_LIST``; else the local GPUs; else the common SMs."""
    known = _known_sms(env, cuda)
    name = next((name for name in (variable, "CUDAARCHS", "TORCH_CUDA_ARCH_LIST") if name and text(env, name)), None)
    requests = [(name, entry) for entry in re.split(r"[;,\s]+", text(env, name))] if name else []
    requests += [("NVCCFLAGS", entry) for entry in split_nvcc_flags(env)[1]]
    parts = [_parse(entry, source, env, known) for source, entry in requests if entry]
    if name and not any(part.origin == name for part in parts):
        raise KitError(f"{name}={env[name]!r} lists no SM. Write a list such as 80;90, or unset {name}.")
    if not parts:
        return _local_gpus(env, known) or _common(known)
    for part in parts:
        _check(part, cuda, known)
    return _joined(parts)


def split_nvcc_flags(env: Env) -> tuple[list[str], list[str]]:
    """``NVCCFLAGS`` without its architecture options, and the SM entries that those ask for."""
    flags: list[str] = []
    arch: list[str] = []
    codes: list[str] = []
    arguments = iter(words(env, "NVCCFLAGS"))
    for argument in arguments:
        option, _, value = argument.partition("=")
        if option in _ARCH_OPTIONS:
            arch = [value or next(arguments, "?")]
        elif option in _CODE_OPTIONS:
            codes += _code_entries(value or next(arguments, "?"))
            arch = arch if "gen" in option else []  # With -code, -arch names only the intermediate form.
        else:
            flags.append(argument)
    return flags, codes + [re.sub(r"compute_(\w+)", r"\1-virtual", re.sub(r"sm_(\w+)", r"\1+ptx", sm)) for sm in arch]


def _code_entries(value: str) -> Iterator[str]:
    for code in value.rpartition("code=")[2].strip("[]\"'\\").split(","):
        yield re.sub(r"compute_(\w+)", r"\1-virtual", code)


def _parse(entry: str, source: str, env: Env, known: tuple[str, ...]) -> SmList:
    keyword = entry.lower()
    if keyword == "native":
        if not (local := _local_gpus(env, known)):
            raise KitError(f"{source} asks for the local GPUs, but nvidia-smi lists none. List SMs, such as 80;90.")
        return SmList(local.sass, local.ptx, source)
    if keyword in ("all", "all-major"):
        majors = tuple(sm for sm in known if sm.endswith("0") or sm == known[0])
        return SmList(known if keyword == "all" else majors, majors[-1:], source)
    if not (match := _ENTRY.fullmatch(keyword)):
        raise KitError(f"{source} has {entry!r}, which is not an SM. Write entries like 80, 8.6, 90a or 120+ptx.")
    sm = (match["number"].replace(".", "") + match["variant"],)
    kind = match["kind"] or ("+ptx" if source == "CUDAARCHS" else "-real")
    return SmList(() if kind == "-virtual" else sm, () if kind == "-real" else sm, source)


def _check(part: SmList, cuda: Cuda, known: tuple[str, ...]) -> None:
    for sm in part.sass + part.ptx:
        number = _number(sm)
        variant_exists = {"a": number >= 90, "f": number >= 100 and cuda.release >= (12, 9)}.get(sm[-1], True)
        if str(number) not in known or not variant_exists:
            raise KitError(
                f"{part.origin} asks for SM {sm}, which CUDA {cuda.version} cannot compile for. It knows "
                f"{', '.join(known)}. Change {part.origin}, or set CUDA_HOME to another toolkit."
            )


def _joined(parts: list[SmList]) -> SmList:
    sass = _ordered(sm for part in parts for sm in part.sass)
    origin = " and ".join(dict.fromkeys(part.origin for part in parts))
    if clash := next((sm for sm in sass if f"{sm}f" in sass), None):
        raise KitError(f"{origin}: nvcc takes only one of SM {clash} and {clash}f. Remove the other.")
    return SmList(sass, _ordered(sm for part in parts for sm in part.ptx), origin)


def _known_sms(env: Env, cuda: Cuda) -> tuple[str, ...]:
    ran, output = ask(env, cuda.nvcc, "--list-gpu-code")
    if not ran or not (known := _ordered(re.findall(r"\bsm_(\d+)\b", output))):
        raise KitError(f"{cuda.nvcc} did not list its SMs: {output.strip()}\nSet CUDA_HOME to CUDA 11.8 or later.")
    return known


def _local_gpus(env: Env, known: tuple[str, ...]) -> SmList | None:
    """SASS for each local GPU. One that is newer than the toolkit gets PTX; one that it dropped is an error."""
    smi = which(env, "nvidia-smi")
    ran, output = ask(env, smi, "--query-gpu=compute_cap", "--format=csv,noheader") if smi else (False, "")
    gpus = _ordered(major + minor for major, minor in re.findall(r"^\s*(\d+)\.(\d)\s*$", output, re.MULTILINE))
    if not ran or not gpus:
        return None
    usable = [sm for sm in gpus if int(sm) >= int(known[0])]
    if not usable:
        raise KitError(
            f"The local GPUs have SM {', '.join(gpus)}, and this CUDA starts at SM {known[0]}. "
            "Set CUDA_HOME to an older toolkit, or CUDAARCHS to the SMs of the machine that will run the code."
        )
    nearest = [max((sm for sm in known if int(sm) < int(gpu)), key=int) for gpu in usable if gpu not in known]
    return SmList(tuple(sm for sm in usable if sm in known), _ordered(nearest), "the local GPUs")


def _common(known: tuple[str, ...]) -> SmList:
    sms = tuple(sm for sm in _COMMON if sm in known)
    return SmList(sms, sms[-1:], "the toolkit's common SMs, as no GPU was found; CUDAARCHS chooses others")


def _number(sm: str) -> int:
    return int(sm.rstrip("af"))


def _ordered(sms: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(sms), key=lambda sm: (_number(sm), sm)))

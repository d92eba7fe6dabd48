"""The spellings of each axis's values, for the matrix and for the selectors alike."""

import re
from collections.abc import Collection
from typing import get_args

from gpukiln.matrix.hints import quoted
from gpukiln.matrix.known import BUILT_IN, Known
from gpukiln.matrix.parsers import one_of
from gpukiln.matrix.reader import Invalid
from gpukiln.model import Format, Linkage, facts

PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15", "3.15t")
CUDAS = BUILT_IN.cudas
TORCHES = BUILT_IN.torch_releases
FORMATS: tuple[Format, ...] = get_args(Format)
PLATFORMS = tuple(facts.PLATFORMS)
LINKAGES: tuple[Linkage, ...] = ("shared", "static")

_PYTHON = re.compile(r"(?:cp|py|python)?3\.?(?P<minor>\d\dt?)")  # 3.12, cp312, py3.14t
_MAJOR_AND_MINOR = re.compile(r"\d{1,3}\.\d{1,3}", re.ASCII)
_ANY_MINOR = re.compile(r"\.[x*]$")  # the end of 12.x or 12.*

parse_format = one_of("format", FORMATS)
parse_linkage = one_of("NCCL linkage", LINKAGES)
parse_any_linkage = one_of("NCCL linkage", get_args(Linkage))


def parse_platform(text: str) -> str:
    """Parse a platform, also as uname, Debian, Docker or conda spell it."""
    word = text.lower().replace("/", "-").replace("x86-64", "x86_64")
    for platform in facts.PLATFORMS.values():
        if word == platform.conda_subdir or word.removeprefix("linux-") in (platform.arch, platform.debian_arch):
            return platform.name
    raise Invalid(f"gpukiln does not build for the platform {quoted(text)}", f"use one of: {', '.join(PLATFORMS)}")


def parse_python(text: str) -> str:
    if match := _PYTHON.fullmatch(text.lower()):
        python = f"3.{match['minor']}"
        if python in PYTHONS:
            return python
        if python == "3.13t":
            raise Invalid("Python 3.13t is not supported: cibuildwheel no longer builds for it", "use 3.14t")
    raise Invalid(f"Python {quoted(text)} is not supported", _fix_for_version(text, PYTHONS))


def parse_cuda(text: str, known: Known = BUILT_IN) -> str:
    """Parse a release that gpukiln can build with."""
    if text not in known.cudas:
        raise _cuda_mistake(text, known.cudas)
    return text


def parse_cuda_pattern(text: str, known: Known = BUILT_IN) -> str:
    """Parse a release, or a major version that stands for all of its releases."""
    pattern = _ANY_MINOR.sub("", text)
    if any(cuda_matches(pattern, cuda) for cuda in known.releases):
        return pattern
    return parse_cuda(text, known)


def parse_cuda_selector(text: str) -> str:
    """Parse the value of --cuda. A release that is newer than gpukiln may be one that a matrix describes."""
    if _is_newer(text, CUDAS[-1]):
        return text
    return parse_cuda_pattern(text)


def cuda_matches(pattern: str, cuda: str) -> bool:
    """Whether a pattern is this release or its major version."""
    return cuda_matches_any([pattern], cuda)


def cuda_matches_any(patterns: Collection[str], cuda: str) -> bool:
    major, _, _ = cuda.partition(".")
    return cuda in patterns or major in patterns


def parse_torch(text: str, known: Known = BUILT_IN) -> str:
    if text in known.torches:
        return text
    fix = _fix_for_version(text, known.torch_releases)
    if _is_newer(text, TORCHES[-1]):
        fix = f'upgrade gpukiln, or describe it:  facts: {{torch: {{"{text}": {{pypi: CUDA}}}}}}; or {fix}'
    raise Invalid(f"PyTorch {quoted(text)} is not supported", fix)


def torch_mismatch(torch: str, builds: facts.Torch, cuda: str) -> str | None:
    """Say why there is no build of this PyTorch for this CUDA. None if there is one."""
    on_pypi = facts.major_of(builds.pypi) == facts.major_of(cuda)
    if on_pypi or cuda in builds.conda:
        return None
    conda_cudas = " and ".join(builds.conda)
    available = f"PyPI has it for CUDA {builds.pypi}, conda-forge for {conda_cudas}"
    if any(facts.major_of(other) == facts.major_of(cuda) for other in builds.index):
        available += "; with torch_index: true, the wheel is built against PyTorch's own index"
    return f"there is no PyTorch {torch} for CUDA {cuda}: {available}"


def _cuda_mistake(text: str, cudas: tuple[str, ...]) -> Invalid:
    """Say why some text is not a release that gpukiln can build with."""
    fix = _fix_for_version(text, cudas)
    if text in facts.RELEASES:
        reason = facts.RELEASES[text].unbuildable
        return Invalid(f"gpukiln cannot build with CUDA {text}: {reason}", fix)
    same_major = [cuda for cuda in cudas if cuda_matches(text, cuda)]
    if same_major:
        message = f"CUDA {text} is a major version, and a build needs one release"
        return Invalid(message, f'write "{same_major[-1]}"')
    if not _MAJOR_AND_MINOR.fullmatch(text):
        return Invalid(f"{quoted(text)} is not a CUDA release", fix)
    oldest = cudas[0]
    newest = cudas[-1]
    if _is_newer(text, newest):
        message = f"CUDA {text} is newer than {newest}, the last that gpukiln knows"
        if facts.major_of(text) == facts.major_of(newest):
            fix = f'describe it:  facts: {{cuda: {{"{text}": {{gcc: N, driver: VERSION}}}}}}; or {fix}'
        return Invalid(message, f"upgrade gpukiln, or {fix}")
    if facts.version_key(text) < facts.version_key(oldest):
        return Invalid(f"CUDA {text} is older than {oldest}, the first that gpukiln can build with", fix)
    return Invalid(f"there is no CUDA {text} toolkit", fix)


def _is_newer(text: str, release: str) -> bool:
    return bool(_MAJOR_AND_MINOR.fullmatch(text)) and facts.version_key(text) > facts.version_key(release)


def _fix_for_version(text: str, known: tuple[str, ...]) -> str:
    """A remedy for an unknown version. It may be a patch release, or a 3.10 that some other program has made 3.1."""
    release, _, _ = text.rpartition(".")
    if release in known:
        return f'write "{release}": matrix.lock pins the patch release'
    choices = f"use one of: {', '.join(known)}"
    if f"{text}0" in known:
        return f'write "{text}0", or {choices}'
    return choices

"""PyTorch's wheels: which builds there are, what each pins, and which one to install beside a wheel.

PyPI has one build of each release. PyTorch's own index has several, with versions such as 2.11.0+cu126.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpukiln.core.package_files import DATA
from gpukiln.model import facts

NAME = "torch"
PINS = DATA / "torch-pins.json"  # by release, CUDA and wheel; scripts/update_torch_pins.py writes it


@dataclass(frozen=True)
class Build:
    release: str  # such as 2.11
    patch: int
    cuda: str
    on_pypi: bool

    @property
    def label(self) -> str:
        """Its folder in PyTorch's index, and its local version there, such as cu126."""
        return "cu" + self.cuda.replace(".", "")

    @property
    def version(self) -> str:
        public = f"{self.release}.{self.patch}"
        if self.on_pypi:
            return public
        return f"{public}+{self.label}"

    @property
    def pins(self) -> Mapping[str, str]:
        """The release that it pins, or the newest that it allows, of each of NVIDIA's wheels that this is known for."""
        return _pins().get(self.release, {}).get(self.cuda, {})

    def runs_on(self, sm: int) -> bool:
        oldest, newest = facts.TORCH_SMS.get(self.cuda, (sm, sm))
        return oldest <= sm <= newest

    def clashes(self, needed: Iterable[Requirement]) -> list[Requirement]:
        """Those of `needed` that exclude a release which this build pins."""
        found = []
        for requirement in needed:
            pinned = self.pins.get(canonicalize_name(requirement.name))
            if pinned and pinned not in requirement.specifier:
                found.append(requirement)
        return found


@dataclass(frozen=True)
class Choice:
    """What to add to an install line, so that it takes a PyTorch that goes with the wheel."""

    build: Build
    requirement: str  # such as torch<2.11, or torch==2.11.0+cu128


def choose(
    needed: Iterable[Requirement],
    cuda: str,
    sm: int | None = None,
    *,
    oldest: bool = False,
    platform: str = facts.DEFAULT_PLATFORM,
) -> Choice | None:
    """The PyTorch for a wheel of this CUDA that has the requirements `needed`, on a GPU of this SM if one is named.

    It is PyPI's wherever that will do, and the newest unless the `oldest` is asked for. There is no choice if the
    wheel does not need PyTorch, or allows no known build of its CUDA major.
    """
    requirements = list(needed)
    fitting = [_on_platform(build, platform) for build in claimed(requirements, cuda)]
    if not fitting:
        return None
    # If none passes a test, it is dropped: the installer then says why, and takes no build of another CUDA major.
    fitting = [build for build in fitting if not build.clashes(requirements)] or fitting
    fitting = [build for build in fitting if not sm or build.runs_on(sm)] or fitting
    if on_pypi := [build for build in fitting if build.on_pypi]:
        return Choice(on_pypi[0 if oldest else -1], _pypi_bound(cuda))
    if oldest:
        fitting = [build for build in fitting if build.release == fitting[0].release]
    build = _closest(fitting, cuda)
    return Choice(build, f"{NAME}=={build.version}")


def among(needed: Iterable[Requirement]) -> list[Requirement]:
    """The requirements on PyTorch."""
    return [requirement for requirement in needed if canonicalize_name(requirement.name) == NAME]


def claimed(needed: Iterable[Requirement], cuda: str) -> list[Build]:
    """The builds for this CUDA major that `needed` allows, the oldest first. None if it does not name PyTorch."""
    return [build for build in allowed(needed) if facts.major_of(build.cuda) == facts.major_of(cuda)]


def allowed(needed: Iterable[Requirement]) -> list[Build]:
    """The builds for any CUDA that `needed` allows, each at its newest patch release that is allowed."""
    wanted = among(needed)
    if not wanted:
        return []
    builds = []
    for release in sorted(facts.TORCHES, key=facts.version_key):
        row = facts.TORCHES[release]
        for cuda in sorted({row.pypi, *row.index}, key=facts.version_key):
            patches = [Build(release, patch, cuda, on_pypi=cuda == row.pypi) for patch in range(row.patch + 1)]
            passing = [build for build in patches if all(build.version in each.specifier for each in wanted)]
            builds += passing[-1:]
    return builds


def _on_platform(build: Build, platform: str) -> Build:
    """Where PyPI's wheel of a release is for the CPU alone, every CUDA build comes from PyTorch's own index."""
    known = facts.PLATFORMS.get(platform)
    if known and not known.has_cuda_torch_on_pypi(build.release):
        return replace(build, on_pypi=False)
    return build


def _closest(builds: Sequence[Build], cuda: str) -> Build:
    """The build whose CUDA is nearest to this one and, of those, the newest release."""
    minor = facts.version_key(cuda)[1]

    def nearness(build: Build) -> tuple[int, tuple[int, ...]]:
        distance = abs(facts.version_key(build.cuda)[1] - minor)
        return -distance, facts.version_key(build.release)

    return max(builds, key=nearness)


def _pypi_bound(cuda: str) -> str:
    """A requirement that keeps PyPI's PyTorch to this CUDA major."""
    releases = sorted(facts.TORCHES, key=facts.version_key)
    majors = {release: facts.major_of(facts.TORCHES[release].pypi) for release in releases}
    later = [release for release in releases if majors[release] > facts.major_of(cuda)]
    if later:
        return f"{NAME}<{later[0]}"
    same = [release for release in releases if majors[release] == facts.major_of(cuda)]
    return f"{NAME}>={same[0]}"


@cache
def _pins() -> dict[str, dict[str, dict[str, str]]]:
    pins: dict[str, dict[str, dict[str, str]]] = json.loads(PINS.read_bytes())
    return pins

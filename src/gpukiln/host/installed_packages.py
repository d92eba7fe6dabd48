"""The CUDA packages of a Python environment, judged by their installed binaries. None of them is imported."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import Distribution
from itertools import combinations
from pathlib import Path

from gpukiln.audit import coverage, policy
from gpukiln.audit.contents import Binary
from gpukiln.audit.elf import newest, read_elf
from gpukiln.core.errors import UsageError
from gpukiln.host import interpreters
from gpukiln.model import facts
from gpukiln.model.machine import Gpu, Machine, driver_meets

_SHARED_OBJECT = re.compile(r"\.so(\.\d+)*$")
_MAJOR_IN_NAME = re.compile(r"-cu(?:da)?(1\d)")  # as in cupy-cuda12x. No manifest describes these packages
_CUDA_IN_PATH = re.compile(r"cu(da)?_?1\d\d?")  # as in libbitsandbytes_cuda128.so
_BEST_FIRST = ("sass", "ptx", "no")


@dataclass(frozen=True)
class CudaPackage:
    name: str
    version: str
    site: Path
    cuda_major: int | None
    min_driver: str | None
    libraries: tuple[tuple[str, int | None], ...]  # every shared object that it lists, with the size that it lists
    binaries: tuple[Binary, ...]  # those that hold or use CUDA code
    damaged: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def survey(interpreter: interpreters.Interpreter) -> tuple[CudaPackage, ...]:
    """The interpreter's packages that hold CUDA code or are made for a CUDA major, in order of name."""
    known_majors = {library.wheel: library.major for library in facts.LIBRARIES}
    torch = interpreter.torch()
    if torch and torch.cuda_major:
        known_majors["torch"] = torch.cuda_major
    packages = []
    for name, distribution in sorted(interpreter.distributions().items()):
        package = _examine(name, distribution, known_majors.get(name))
        if package.cuda_major or package.binaries:
            packages.append(package)
    return tuple(packages)


def problems(packages: Sequence[CudaPackage], machine: Machine) -> list[str]:
    """What will go wrong with these packages on `machine`, each with its remedy on a second line."""
    messages: list[str] = []
    for first, second in combinations(packages, 2):
        messages += _overwritten(first, second)
    for package in packages:
        if package.damaged:
            messages.append(f"{package} has a damaged library, {package.damaged[0]}.\nInstall it again.")
        messages += _for_another_cpu(package, machine.platform)
    if machine.driver:
        messages += _too_new(packages, machine.driver)
    one_for_each_sm = {gpu.sm: gpu for gpu in machine.gpus}
    for gpu in one_for_each_sm.values():
        for package in packages:
            messages += _unserved(package, gpu, machine.driver)
    return messages


def _examine(name: str, distribution: Distribution, known_major: int | None) -> CudaPackage:
    site = Path(str(distribution.locate_file("")))
    libraries = _shared_objects(distribution)
    binaries, damaged = _read_libraries(site, libraries)
    oldest_builds = [min(group, key=_major_of) for group in _alternatives(binaries)]
    major = known_major or _guess_major(name, oldest_builds)
    floors = [binary.elf.min_driver for binary in oldest_builds]
    if major and major in facts.MAJORS:
        floors.insert(0, facts.MAJORS[major].driver)
    return CudaPackage(
        name=name,
        version=interpreters.version_of(distribution),
        site=site,
        cuda_major=major,
        min_driver=newest(floors),
        libraries=libraries,
        binaries=tuple(binaries),
        damaged=tuple(damaged),
    )


def _shared_objects(distribution: Distribution) -> tuple[tuple[str, int | None], ...]:
    """The path and the size of each shared object in the distribution's RECORD."""
    record = interpreters.read(distribution, "RECORD")
    likely_lines = [line for line in record.splitlines() if ".so" in line]
    libraries = []
    for row in csv.reader(likely_lines):
        path = row[0]
        if _SHARED_OBJECT.search(path):
            size = int(row[-1]) if row[-1].isdecimal() else None
            libraries.append((path, size))
    return tuple(libraries)


def _read_libraries(site: Path, libraries: Sequence[tuple[str, int | None]]) -> tuple[list[Binary], list[str]]:
    """The libraries that hold or use CUDA code, and the paths of those that cannot be read."""
    binaries = []
    damaged = []
    for path, size in libraries:
        try:
            elf = read_elf(site / path)
        except FileNotFoundError:
            continue
        except (UsageError, OSError):
            damaged.append(path)
            continue
        if elf and (elf.cuda_major or elf.code.own or elf.code.nccl):
            binaries.append(Binary(name=path, place=path, size=size or 0, elf=elf))
    return binaries, damaged


def _major_of(binary: Binary) -> int:
    return binary.elf.cuda_major or 0


def _guess_major(name: str, binaries: Sequence[Binary]) -> int | None:
    """The CUDA major in a package's name, or else the newest that one of its binaries needs."""
    if match := _MAJOR_IN_NAME.search(name):
        return int(match[1])
    majors = [binary.elf.cuda_major for binary in binaries if binary.elf.cuda_major]
    return max(majors, default=None)


def _alternatives(binaries: Sequence[Binary]) -> list[list[Binary]]:
    """Group the libraries whose paths differ only in a CUDA version. A package loads one from each group."""
    groups = defaultdict(list)
    for binary in binaries:
        unversioned = _CUDA_IN_PATH.sub("", binary.name)
        groups[unversioned].append(binary)
    return list(groups.values())


def _claims(package: CudaPackage) -> dict[str, int | None]:
    """The libraries that a package installs, each with its size if that is known."""
    claims: dict[str, int | None] = {}
    for library in facts.LIBRARIES:
        if library.wheel == package.name:
            for soname in library.sonames:
                claims[f"{library.folder}/{soname}"] = None
    claims.update(package.libraries)
    return claims


def _overwritten(first: CudaPackage, second: CudaPackage) -> Iterator[str]:
    shared = _claims(first).keys() & _claims(second).keys()
    if not shared or first.site != second.site:
        return
    path = min(shared)
    message = f"{first} and {second} overwrite each other: both install {path}"
    owners = [package for package in (first, second) if _is_on_disk(package, path)]
    if len(owners) == 1:
        message += f"; the one on disk is {owners[0].name}'s"
    yield f"{message}.\nRun pip uninstall {first.name} {second.name}, then install the one for your CUDA major again."


def _is_on_disk(package: CudaPackage, path: str) -> bool:
    """Whether the installed file has the size that `package` lists for it."""
    file = package.site / path
    return file.is_file() and file.stat().st_size == _claims(package)[path]


def _for_another_cpu(package: CudaPackage, platform: str) -> Iterator[str]:
    """Some packages hold libraries for several CPUs, so one that fits is enough."""
    arches = {number: arch for arch, number in policy.MACHINES.items()}
    built_for = {arches.get(binary.elf.machine) for binary in package.binaries}
    _, _, arch = platform.partition("-")
    if arch in policy.MACHINES and arch not in built_for and (others := sorted(filter(None, built_for))):
        names = " and ".join(others)
        yield f"{package} is built for {names}, and this machine is {arch}.\nInstall a build for {platform}."


def _too_new(packages: Sequence[CudaPackage], driver: str) -> Iterator[str]:
    unmet = []
    for package in packages:
        if package.min_driver and not driver_meets(driver, package.min_driver):
            unmet.append(package)
    if not unmet:
        return
    names = ", ".join(map(str, unmet))
    floor = newest([package.min_driver for package in unmet])
    yield f"Driver {driver} is too old for {names}.\nInstall driver {floor} or later, or builds for an older CUDA."


def _unserved(package: CudaPackage, gpu: Gpu, driver: str | None) -> Iterator[str]:
    """The problems of a package that has no code for `gpu`, or only PTX that `driver` cannot compile."""
    by_way = defaultdict(list)
    for group in _alternatives(coverage.with_code(package.binaries)):
        ways = [coverage.way_of_all([binary], gpu.sm) for binary in group]
        best = min(ways, key=_BEST_FIRST.index)
        by_way[best].append(group[ways.index(best)])
    if by_way["no"]:
        yield _no_code(package, gpu, by_way["no"])
    floor = newest([binary.elf.ptx_driver for binary in by_way["ptx"]])
    if driver and floor and not driver_meets(driver, floor):
        yield (
            f"{package} has only PTX for {_in_words(gpu)}, and driver {driver} is too old to compile it.\n"
            f"Install driver {floor} or later, or a build for SM {gpu.sm}."
        )


def _no_code(package: CudaPackage, gpu: Gpu, binaries: Sequence[Binary]) -> str:
    first, *others = binaries
    targets = first.elf.targets
    built_for = ", ".join(map(str, targets.sass or targets.ptx))
    where = f"{first.name} (built for {built_for})"
    if others:
        where += f" and {len(others)} more"
    return (
        f"{package} has no code for {_in_words(gpu)} in {where}.\n"
        f'A call into it fails with "no kernel image is available". Install a build for SM {gpu.sm}.'
    )


def _in_words(gpu: Gpu) -> str:
    if gpu.name:
        return f"the {gpu.name} (SM {gpu.sm})"
    return f"SM {gpu.sm}"

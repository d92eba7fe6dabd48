"""Look at a machine and a Python environment, and say what will go wrong with CUDA code there."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpukiln import kit
from gpukiln.core.settings import Settings
from gpukiln.host import engines, installed_packages
from gpukiln.host.interpreters import Interpreter
from gpukiln.model import facts
from gpukiln.model.machine import Machine, driver_meets


@dataclass(frozen=True)
class Diagnosis:
    cuda: kit.Cuda | None
    nccl: kit.Nccl | None
    engine: str | None  # None: builds use the embedded Podman
    packages: tuple[installed_packages.CudaPackage, ...]
    problems: tuple[str, ...]  # each with its remedy


def diagnose(machine: Machine, interpreter: Interpreter, settings: Settings) -> Diagnosis:
    problems = []
    if not machine.gpus:
        problems.append(f"No GPU can be used: {machine.why_no_gpu}. Building needs none.")
    cuda = None
    try:
        cuda = kit.find_cuda(settings.environ)
    except kit.KitError as error:
        problems.append(str(error))
    nccl = None
    try:
        nccl = kit.find_nccl(settings.environ, cuda)
    except kit.KitError as error:
        problems.append(str(error))
    if cuda:
        problems += _driver_too_old(cuda, machine.driver)
        problems += _gpus_out_of_range(cuda, machine)
    packages = installed_packages.survey(interpreter)
    problems += installed_packages.problems(packages, machine)
    problems += _torch_without_cuda(interpreter, machine)
    return Diagnosis(
        cuda=cuda,
        nccl=nccl,
        engine=None if facts.host_platform().is_cross_built else engines.first_that_answers(settings),
        packages=packages,
        problems=tuple(problems),
    )


def _torch_without_cuda(interpreter: Interpreter, machine: Machine) -> Iterator[str]:
    """On Arm, a plain install of an older PyTorch gives a build that does not use the GPU."""
    torch = interpreter.torch()
    platform = facts.PLATFORMS.get(machine.platform)
    if not (machine.gpus and torch and platform) or torch.cuda_major or platform.has_cuda_torch_on_pypi(torch.release):
        return
    yield (
        f"PyTorch {torch.release} is built for the CPU alone, as PyPI's wheels for {platform.name} are "
        f"before {platform.first_cuda_torch}.\nInstall a later one, or a CUDA build from PyTorch's own index."
    )


def _driver_too_old(cuda: kit.Cuda, driver: str | None) -> Iterator[str]:
    major = facts.MAJORS.get(cuda.release[0])
    if driver and major and not driver_meets(driver, major.driver):
        yield (
            f"Driver {driver} is too old for what CUDA {cuda.version} at {cuda.home} builds.\n"
            f"Install driver {major.driver} or later, or set CUDA_HOME to an older toolkit."
        )


def _gpus_out_of_range(cuda: kit.Cuda, machine: Machine) -> Iterator[str]:
    for sm in sorted({gpu.sm for gpu in machine.gpus}):
        chip = facts.CHIPS.get(sm)
        if not chip or _compiles_for(cuda, chip):
            continue
        upper_end = f"to {chip.last}" if chip.last else "or later"
        yield (
            f"CUDA {cuda.version} at {cuda.home} cannot compile for SM {sm}.\n"
            f"Set CUDA_HOME to CUDA {chip.first} {upper_end}."
        )


def _compiles_for(cuda: kit.Cuda, chip: facts.Chip) -> bool:
    if cuda.release < facts.version_key(chip.first):
        return False
    return not chip.last or cuda.release <= facts.version_key(chip.last)

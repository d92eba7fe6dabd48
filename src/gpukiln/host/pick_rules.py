"""Which machine a wheel is picked for, and which of a catalogue's wheels may compete."""

from collections.abc import Callable
from dataclasses import replace

from packaging.requirements import Requirement

from gpukiln.core.errors import UsageError
from gpukiln.core.progress import Reporter
from gpukiln.dist import fit
from gpukiln.host.interpreters import Interpreter
from gpukiln.host.pick import Catalogue
from gpukiln.model import facts, gpu_models
from gpukiln.model.machine import Machine
from gpukiln.model.manifest import Artifact


def described_host(
    here: Machine,
    reporter: Reporter,
    *,
    python: str,
    sms: tuple[int, ...] | None,
    driver: str | None,
    glibc: str | None,
    platform: str | None,
) -> fit.Host:
    """The machine to pick for: as the user describes it, and like this one in all that is not described."""
    platform = platform or next(filter(None, map(gpu_models.platform_of, sms or ())), None)
    is_elsewhere = bool(sms or glibc)
    if is_elsewhere and not here.glibc:  # as when a Mac picks for a Linux server
        platform = platform or facts.DEFAULT_PLATFORM
    platform = platform or here.platform
    if not sms:
        sms = tuple(sorted({gpu.sm for gpu in here.gpus}))
    if not sms:
        raise UsageError(
            f"there is no GPU to pick for: {here.why_no_gpu}", "describe one, as in --gpu H100 --driver 580"
        )
    driver = driver or here.driver
    if not driver:
        reporter.warn(
            "the driver is unknown, so the build for the oldest drivers is taken, and PTX does not count; "
            f"give --driver, which this shows: {fit.DESCRIBE_THE_MACHINE}"
        )
    return fit.Host(sms=sms, driver=driver, python=python, glibc=glibc or here.glibc, platform=platform)


def with_torch(host: fit.Host, described: str | None, interpreter: Interpreter) -> fit.Host:
    """Add the PyTorch to keep to: the described one, such as 2.11+cu130 or none, or else the interpreter's."""
    if described == "none":
        return host
    if described is not None:
        release, cuda_major = _parse_torch(described, host.platform)
        return replace(host, torch=release, torch_cuda=cuda_major)
    if torch := interpreter.torch():
        return replace(host, torch=torch.release, torch_cuda=torch.cuda_major)
    return host


def _parse_torch(text: str, platform: str) -> tuple[str, int | None]:
    """The release and the CUDA major of a PyTorch version. With no build after a +, it is the one on PyPI."""
    version, _, build = text.partition("+")
    release = ".".join(version.split(".")[:2])
    if not build:
        if release not in facts.TORCHES:
            raise UsageError(f"the CUDA of PyTorch {release} is not known", f"name its build, as in {release}+cu130")
        if platform in facts.PLATFORMS and not facts.PLATFORMS[platform].has_cuda_torch_on_pypi(release):
            return release, None
        build = f"cu{facts.TORCHES[release].pypi}"
    if not build.startswith("cu"):
        return release, None
    return release, int(build.removeprefix("cu")[:2])


def best_file(
    wanted: Requirement, catalogue: Catalogue, host: fit.Host, needs: Callable[[Artifact], fit.Needs]
) -> fit.Decision:
    """Choose among the artifacts whose file exists and whose version is wanted. The rest are rejected too."""
    candidates = []
    missing = []
    unwanted = []
    for file in catalogue.candidates(wanted, host.installer):
        if catalogue.lacks(file):
            missing.append((file, "the file is missing"))
        elif wanted.specifier.contains(file.version, prereleases=True):
            candidates.append(file)
        else:
            unwanted.append((file, f"it is not {wanted.specifier}"))
    decision = fit.decide(candidates, host, needs)
    return replace(decision, rejected=(*decision.rejected, *missing, *unwanted))

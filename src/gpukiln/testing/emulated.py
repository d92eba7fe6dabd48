"""What a clean environment needs when its artifact is for another CPU than this machine's. No container is used."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from gpukiln.core import holds
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import facts, torch_builds
from gpukiln.testing import installed_files
from gpukiln.testing.work_items import WorkItem
from gpukiln.toolchain import conda_packages, cross_toolkit, emulation, env_setup, envs
from gpukiln.toolchain.emulation import Emulator

_ONLY_IN_CUDA_TORCH = {"libtorch_cuda.so", "libc10_cuda.so"}


@dataclass(frozen=True)
class Emulation:
    platform: facts.Platform
    settings: Settings
    reporter: Reporter

    def emulator(self) -> Emulator:
        """qemu, and a root with the oldest glibc that the platform's wheels claim."""
        platform = self.platform
        qemu = envs.host_env(f"host-emulator{platform.suffix}", emulation.specs(platform), self.settings, self.reporter)

        def make(scratch: Path, _final: Path) -> None:
            with holds.scratch_folder(self.settings.home) as runtime:
                self._install(emulation.RUNTIME_SPECS, runtime, runtime)
                emulation.fill_root(scratch, platform, qemu, runtime)

        content = [emulation.LAYOUT, qemu.name]
        root = envs.ensure(f"host-root{platform.suffix}", content, make, self.settings, self.reporter)
        return Emulator(platform, qemu, root)

    def python_env(self, version: str) -> Path:
        """A prefix whose bin/python starts the platform's Python under the emulator."""
        emulator = self.emulator()
        native = envs.python_env(version, self.settings, self.reporter)

        def make(scratch: Path, final: Path) -> None:
            self._install(envs.python_specs(version), scratch, final)
            env_setup.finish_python(scratch, self.settings, for_builds=False, native=native)
            emulation.take_over_python(scratch, final, emulator)

        content = [emulation.LAYOUT, emulator.command]
        return envs.ensure(f"emulated-python-{version}", content, make, self.settings, self.reporter)

    def gcc(self) -> Path:
        """A C compiler for the platform, which itself runs natively."""
        platform = self.platform
        specs = [f"gcc_impl_{platform.conda_subdir}", f"sysroot_{platform.conda_subdir} {platform.glibc}.*"]
        prefix = envs.host_env(f"host-gcc{platform.suffix}", specs, self.settings, self.reporter)
        return prefix / "bin" / f"{platform.triplet}-gcc"

    def driver_stub(self, native_stub: Path) -> Path:
        """A stub of the driver for the platform, with the functions of NVIDIA's stub for this machine."""

        def make(scratch: Path, _final: Path) -> None:
            cross_toolkit.make_stub(native_stub, scratch / native_stub.name, self.gcc(), self.settings)

        content = [cross_toolkit.LAYOUT, self.platform.name, native_stub]
        folder = envs.ensure("emulated-driver-stub", content, make, self.settings, self.reporter)
        return folder / native_stub.name

    def _install(self, specs: Sequence[str], prefix: Path, seen_at: Path) -> None:
        pins = conda_packages.solve(specs, self.settings, platform=self.platform)
        conda_packages.install(pins, prefix, self.settings, self.reporter, target=seen_at)


def cpu_torch(job: WorkItem, needed: Sequence[Requirement]) -> str | None:
    """A requirement for PyPI's CPU build of PyTorch, if that can stand in for the CUDA build of PyTorch's own index.

    An emulated run never reaches a GPU. So it can, if the wheels allow its release and link none of its CUDA parts.
    """
    cpu_builds = Requirement(f"{torch_builds.NAME}<{job.target.first_cuda_torch}")
    if not any(build.on_pypi for build in torch_builds.allowed([*needed, cpu_builds])):
        return None
    for member in job.members:
        if _ONLY_IN_CUDA_TORCH & installed_files.linked_by(job.dist / member.path):
            return None
    return str(cpu_builds)

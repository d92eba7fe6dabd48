"""A cell's toolchain: its locked environments, installed on this machine for use at fixed paths in the container."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpukiln.core import files
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.guest import container_paths
from gpukiln.guest.network.places import FETCHERS
from gpukiln.model import Cell, facts, squeeze
from gpukiln.toolchain import (
    conda_gaps,
    conda_packages,
    cross_toolkit,
    cuda_home,
    emulation,
    env_setup,
    envs,
    launchers,
    nccl_static,
    nvidia_wheels,
    pypi,
    system_packages,
    tools,
)
from gpukiln.toolchain.lock import Lock
from gpukiln.toolchain.nccl_sources import NcclArchive
from gpukiln.toolchain.requirements import EnvRequest, Role

LICENCES = "licences"  # in an environment whose code may end up in a wheel: a folder of texts for each package
_LAYOUT = 5  # raise when an environment made from the same pins would differ
_PLACES: Mapping[Role, str] = {
    "base": container_paths.BASE,
    "conda-build": container_paths.CONDA_BUILD,
    "cuda": container_paths.TOOLCHAIN,
    "emulator": container_paths.EMULATOR,
    "fetchers": FETCHERS,
    "nccl": container_paths.NCCL,
    "requires": container_paths.REQUIRES,
    "system": container_paths.SYSTEM,
    "tools": container_paths.TOOLS,
    "torch": container_paths.TORCH,
}
_IN_THE_TOOLKIT: tuple[Role, ...] = ("toolkit", "nvidia")  # wheels whose files are moved there
_COMPILER_PLACES = (container_paths.BASE, container_paths.TOOLCHAIN, container_paths.CODE)


@dataclass(frozen=True)
class Toolchain:
    folders: Mapping[Role, Path]
    mounts: Mapping[str, Path]  # by path in the container
    names: Mapping[str, str]  # of the environments behind the mounts. A name stands for its content
    digest: str  # of the compilers and their wrappers


def python_prefix(python: str) -> str:
    """Where cibuildwheel looks for this Python."""
    abi = f"cp{squeeze(python)}"
    interpreter = abi.removesuffix("t")
    return f"{container_paths.PYTHONS}/{interpreter}-{abi}"


@dataclass(frozen=True)
class Provisioner:
    """Installs the environments of a lock, each when it is first asked for."""

    lock: Lock
    settings: Settings
    reporter: Reporter

    def toolchain(
        self, cell: Cell, wants: Mapping[Role, EnvRequest], static_nccl: NcclArchive | None, built: Sequence[Path] = ()
    ) -> Toolchain:
        """Install a cell's environments, and say where the container mounts them.

        `built` has the wheels of those build requirements that are locked as sdists.
        """
        conda_gaps.check_environments(wants.values(), self.lock.gaps)
        places: dict[Role, str] = {**_PLACES, "python": python_prefix(cell.pythons[0])}
        folders = self._install(wants, places, facts.PLATFORMS[cell.platform], built)
        if static_nccl and "nvprune" in folders:
            folders["nccl"] = nccl_static.prepare(
                static_nccl,
                cell,
                toolchain=folders["cuda"],
                nvprune=folders["nvprune"],
                settings=self.settings,
                reporter=self.reporter,
            )

        mounts = {places[role]: folder for role, folder in folders.items() if role in places}
        if "cuda" in folders:
            mounts[container_paths.CUDA_HOME] = folders["cuda"] / cuda_home.CLASSIC
            mounts[container_paths.CODE] = self._wrappers(folders, cell.target)
        home = self.settings.home
        names = {place: folder.relative_to(home).as_posix() for place, folder in mounts.items()}
        compilers = [names.get(place) for place in _COMPILER_PLACES]
        return Toolchain(folders=folders, mounts=mounts, names=names, digest=files.digest(compilers))

    def conda_env(self, want: EnvRequest, place: str | None, platform: facts.Platform) -> Path:
        """The folder of a conda environment. `place` is its path in the container; with none, it is for the host."""
        pins = self.lock.conda[want]
        is_foreign = facts.PLATFORMS[want.platform].is_cross_built

        def make(scratch: Path, final: Path) -> None:
            conda_packages.install(pins, scratch, self.settings, self.reporter, target=Path(place or final))
            if place == container_paths.TOOLS:
                tools.link_programs(scratch, platform)
            if place == container_paths.CONDA_BUILD:
                env_setup.drop_file_lists(scratch)
            if place == container_paths.SYSTEM:
                system_packages.save_run_exports(scratch)
            if place == container_paths.SYSTEM or is_foreign:
                env_setup.copy_licences(scratch, scratch / LICENCES)
            if (scratch / "bin/python").exists() and not is_foreign:
                env_setup.finish_python(scratch, self.settings, for_builds=place not in _PLACES.values())

        content = [_LAYOUT, pins, place or self.settings.home]
        if place == container_paths.SYSTEM:
            content.append(system_packages.LAYOUT)
        if place == container_paths.TOOLS:
            content.append(tools.LAYOUT)
            if platform.is_cross_built:
                content.append(platform.name)
        return envs.ensure(want.label, content, make, self.settings, self.reporter)

    def cuda_env(self, wants: Mapping[Role, EnvRequest], base: Path, platform: facts.Platform) -> Path:
        """The folder of the compilers and the toolkit, which takes in the libraries of NVIDIA's wheels."""
        want = wants["cuda"]
        pins = self.lock.conda[want]
        wheels = tuple(pin for role in _IN_THE_TOOLKIT if role in wants for pin in self.lock.wheels[wants[role]])

        def make(scratch: Path, _final: Path) -> None:
            conda_packages.install(pins, scratch, self.settings, self.reporter, target=Path(container_paths.TOOLCHAIN))
            if platform.is_cross_built:
                cross_toolkit.retarget(scratch, platform, self.settings)
            if wheels:
                site = scratch / nvidia_wheels.SITE
                pypi.install(wheels, site, base / "bin/python", self.settings, platform=platform)
                nvidia_wheels.move_into_toolkit(site, scratch / cuda_home.toolkit_folder(platform))
            env_setup.finish_cuda(scratch, platform, self.settings)
            env_setup.copy_licences(scratch, scratch / LICENCES)
            if platform.is_cross_built:
                cross_toolkit.note_cudart(scratch, wheels, scratch / LICENCES)

        content = [_LAYOUT, env_setup.CUDA_LAYOUT, pins, wheels]
        if platform.is_cross_built:
            content.append(cross_toolkit.LAYOUT)
        return envs.ensure(want.label, content, make, self.settings, self.reporter)

    def _install(
        self,
        wants: Mapping[Role, EnvRequest],
        places: Mapping[Role, str],
        platform: facts.Platform,
        built: Sequence[Path],
    ) -> dict[Role, Path]:
        """The folder of each environment. The conda ones come first, as their Pythons install the wheels."""
        folders: dict[Role, Path] = {}
        for role, want in wants.items():
            if role == "cuda":
                folders[role] = self.cuda_env(wants, folders["base"], platform)
            elif role == "native-python":  # as a native cell has it, though no container mounts it
                folders[role] = self.conda_env(want, places["python"], platform)
            elif role == "python" and platform.is_cross_built:
                folders[role] = self._emulated_python(want, places[role], folders["native-python"], platform)
            elif not want.python:
                folders[role] = self.conda_env(want, places.get(role), platform)
        python = folders.get("native-python") or folders.get("python", folders["base"])
        for role, want in wants.items():
            if role == "nccl":
                folders[role] = self._wheels(want, folders["base"]) / "nvidia/nccl"
            elif role == "requires":
                folders[role] = self._wheels(want, python, built)
            elif want.python and role not in _IN_THE_TOOLKIT:
                folders[role] = self._wheels(want, python)
        return folders

    def _emulated_python(self, want: EnvRequest, place: str, native: Path, platform: facts.Platform) -> Path:
        pins = self.lock.conda[want]
        emulator = emulation.in_container(platform)

        def make(scratch: Path, _final: Path) -> None:
            conda_packages.install(pins, scratch, self.settings, self.reporter, target=Path(place))
            env_setup.finish_python(scratch, self.settings, for_builds=True, native=native)
            emulation.take_over_python(scratch, PurePosixPath(place), emulator)

        content = [_LAYOUT, emulation.LAYOUT, pins, place, emulator.command]
        return envs.ensure(want.label, content, make, self.settings, self.reporter)

    def _wheels(self, want: EnvRequest, python: Path, built: Sequence[Path] = ()) -> Path:
        """A folder of unpacked wheels, for the interpreter in the environment `python`."""
        pins = self.lock.wheels[want]
        for_emulation = want.deps and facts.PLATFORMS[want.platform].is_cross_built  # the others are only linked

        def make(scratch: Path, _final: Path) -> None:
            pypi.install(pins, scratch, python / "bin/python", self.settings, built, facts.PLATFORMS[want.platform])
            env_setup.finish_wheels(scratch, python, self.settings, for_emulation=for_emulation)

        content = [_LAYOUT, pins, want.python, *map(files.sha256_file, built)]
        if for_emulation:
            content.append(emulation.LAYOUT)
        return envs.ensure(want.label, content, make, self.settings, self.reporter)

    def _wrappers(self, folders: Mapping[Role, Path], platform: facts.Platform) -> Path:
        """A folder with the programs that stand for the compilers, which run on the base environment's Python."""
        base, cuda = folders["base"], folders["cuda"]
        texts = launchers.contents()
        gcc = cuda / "bin" / f"{facts.BUILD_PLATFORM.triplet}-gcc"

        def make(scratch: Path, _final: Path) -> None:
            for name, text in texts.items():
                launchers.write(scratch / name, text)
            launchers.compile_tracer(scratch, gcc, self.settings)
            env_setup.compile_modules(base, scratch.glob("guest/**/*.py"), self.settings)
            if platform.is_cross_built:
                qemu, runtime = folders["emulator"], folders["runtime"]
                emulation.add_to_wrappers(
                    scratch, platform, compilers=cuda, qemu=qemu, runtime=runtime, settings=self.settings
                )

        content = [_LAYOUT, base.name, cuda.name, texts]
        if platform.is_cross_built:
            content += [emulation.LAYOUT, emulation.PRELOAD_SOURCE.read_text("utf-8")]
            content += [emulation.in_container(platform).command, folders["emulator"].name, folders["runtime"].name]
        return envs.ensure("wrappers", content, make, self.settings, self.reporter)

"""GPUKILN_ENGINE=none: a program that takes an engine's command line, and starts plain processes. See guest/pathmap."""

from collections.abc import Callable
from pathlib import Path

from gpukiln.build import shell_scripts
from gpukiln.build.container import image
from gpukiln.core import files, process
from gpukiln.core.package_files import GUEST
from gpukiln.core.settings import Settings
from gpukiln.guest.pathmap import run
from gpukiln.model import facts
from gpukiln.toolchain import envs
from gpukiln.toolchain.provision import Provisioner

PROGRAM = "no-container"
ALIAS = "podman"  # the program's other name, as cibuildwheel knows only docker and podman
NOT_SHUT_OUT = ("network", "host files")


def set_up(provisioner: Provisioner, base: Path, platform: facts.Platform, compilers: Callable[[], Path]) -> Path:
    """The folder with the program. `compilers` installs a toolchain, which is needed only the first time."""
    settings = provisioner.settings
    sources = {path.name: path.read_text("utf-8") for path in sorted(GUEST.glob("pathmap/*.*"))}

    def make(scratch: Path, _final: Path) -> None:
        for name, text in sources.items():
            files.write(scratch / name, text)
        gcc = compilers() / "bin" / f"{platform.triplet}-gcc"
        command = [str(gcc), "-O2", "-Wall", "-Werror", "-static", "-o", run.PROGRAM]
        process.run(
            [*command, *(name for name in sources if name.endswith(".c"))], env=settings.host_env(), cwd=scratch
        )
        _unpack_image(base, platform, scratch / run.IMAGE)
        start = (
            f'"${{0%/*}}/../../{base.name}/bin/python" -IS "${{0%/*}}/../run.py"'  # the environments lie side by side
        )
        for name in (PROGRAM, ALIAS):
            shell_scripts.write_program(scratch / "bin" / name, f'#!/bin/sh\nexec {start} "$@"\n')

    content = [sources, image.name(base)]
    return envs.ensure(PROGRAM, content, make, settings, provisioner.reporter)


def environment(folder: Path, roots: Path, settings: Settings) -> dict[str, str]:
    """The variables to start the program with. Each build's own files, such as its /tmp, will lie in `roots`."""
    env = settings.host_env()
    return {**env, "PATH": f"{folder}/bin:{env['PATH']}", run.ROOTS: str(roots)}


def _unpack_image(base: Path, platform: facts.Platform, target: Path) -> None:
    packed = target.with_suffix(".tar")
    image.write_tar(base, platform, packed)
    target.mkdir()
    process.run([base / "bin/tar", "--extract", "--same-permissions", f"--file=../{packed.name}"], env={}, cwd=target)
    packed.unlink()

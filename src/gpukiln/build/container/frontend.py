"""The program that runs a build backend in a container, and hearing from it that the backend lacks something."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement

from gpukiln.core import files
from gpukiln.core.errors import KilnError, UnlockedError
from gpukiln.guest import ask_and_build, container_paths
from gpukiln.model import Cell

_SOURCE = Path(ask_and_build.__file__)
COMMAND = ["sh", container_paths.FRONTEND]  # takes the arguments of python -m build
NO_INSTALLING = ["--no-isolation", "--skip-dependency-check"]


def install(cell: Cell, folder: Path, known: Iterable[str]) -> None:
    """Put it into the folder that is mounted at container_paths.RUN. `known` has the requirements that were locked."""
    files.write(folder / _SOURCE.name, _SOURCE.read_bytes())
    files.write(folder / PurePosixPath(container_paths.FRONTEND).name, f'exec {shlex.join(_start(cell))} "$@"\n')
    files.write(folder / ask_and_build.KNOWN, "\n".join(str(Requirement(line)) for line in known))


def _start(cell: Cell) -> list[str]:
    """Only the backend needs the cell's own Python. Where that is emulated, a native one loads the frontend."""
    script = f"{container_paths.RUN}/{_SOURCE.name}"
    if cell.target.is_cross_built:
        return [f"{container_paths.BASE}/bin/python", "-IS", script, ask_and_build.BORROW, container_paths.REQUIRES]
    return ["python", script]


@contextmanager
def listening(cell: Cell, folder: Path) -> Iterator[None]:
    """Raise UnlockedError if the block fails because the cell's backend has asked for what the lock lacks."""
    try:
        yield
    except KilnError as error:
        answer = folder / ask_and_build.LACKING
        if not answer.is_file():
            raise
        raise _unlocked(cell, answer.read_text("utf-8").splitlines()) from error


def _unlocked(cell: Cell, lines: list[str]) -> KilnError:
    requirements = [Requirement(line) for line in lines]
    for requirement in requirements:
        if requirement.url:
            return KilnError(
                f"the build backend of {cell.id} asks for {requirement.name} by its address, which a lock cannot hold",
                f"under {cell.package.name}, name a release of it:  build_requires: [{requirement.name}]",
            )
    return UnlockedError(cell.id, tuple(map(str, requirements)))

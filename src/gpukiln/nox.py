"""nox sessions made from a matrix. Each one only calls the command of the same name.

from gpukiln.nox import register

register()
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import nox

from gpukiln.cli import COMMANDS
from gpukiln.core.errors import KilnError
from gpukiln.matrix import load
from gpukiln.model import Cell, facts

__all__ = ["register"]

_CLEAN_UP_SECONDS = 120  # after Ctrl-C; nox would kill the command in half a second, and leave its containers
_READ_THE_MATRIX = ("plan", "lock", "render", "build", "test", "ci")
_OTHERS = ("audit", "pick", "doctor", "merge", "publish", "report", "cache")


def register(matrix: str | Path = "matrix.yaml") -> None:
    """Add build-cudaN and test-cudaN for each CUDA major, and a session for each command. Options go after --.

    The sessions of a CUDA major take this machine's platform, unless --platform names another.
    """
    file_option = ["-f", str(matrix)]
    cells = _cells(Path(matrix))
    here = facts.host_platform().name
    has_other_platform = any(cell.platform != here for cell in cells)
    for major in sorted({cell.cuda_major for cell in cells}):
        for command in ("build", "test"):
            _add_session(
                name=f"{command}-cuda{major}",
                summary=f"CUDA {major}: {COMMANDS[command]}",
                arguments=[command, *file_option, "--cuda", str(major)],
                platform=here if has_other_platform else None,
            )
    for command in _READ_THE_MATRIX:
        _add_session(command, COMMANDS[command], [command, *file_option])
    for command in _OTHERS:
        _add_session(command, COMMANDS[command], [command])


def _cells(file: Path) -> Sequence[Cell]:
    """The cells of the matrix. A bad matrix ends nox with its message, and no traceback."""
    try:
        matrix = load(file)
    except KilnError as error:
        print(error.message, error.fix, sep="\n", file=sys.stderr)
        raise SystemExit(error.exit_status) from None
    return matrix.cells


def _add_session(name: str, summary: str, arguments: list[str], platform: str | None = None) -> None:
    def run(session: nox.Session) -> None:
        options = list(session.posargs)
        if platform and not any(word.partition("=")[0] == "--platform" for word in options):
            options += ["--platform", platform]
        session.run(
            sys.executable,
            "-m",
            "gpukiln",
            *arguments,
            *options,
            log=False,
            interrupt_timeout=_CLEAN_UP_SECONDS,
        )

    run.__doc__ = summary
    nox.session(name=name, python=False, default=False)(run)

"""Write matrix.lock: every toolchain, Python and build requirement of the whole matrix, by hash.

examples:
  gpukiln lock              add what the matrix newly needs, and keep the rest
  gpukiln lock --upgrade    take the newest of everything, and say what changed
  gpukiln lock --no-ask     start no container; a build adds what a backend asks for
  gpukiln lock --check      fail if it is stale, and write nothing
"""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from gpukiln.cli import options
from gpukiln.cli.terminal import Terminal
from gpukiln.core.errors import KilnError, UsageError
from gpukiln.core.settings import Settings
from gpukiln.model import Matrix
from gpukiln.toolchain import lock, lock_changes, lock_file
from gpukiln.toolchain.lock import Lock
from gpukiln.toolchain.lock_changes import Change

_ENVIRONMENTS_NAMED = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_matrix_arguments(parser, "They narrow nothing here: the lock always covers the whole matrix.")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--upgrade", action="store_true", help="resolve everything again")
    mode.add_argument("--check", action="store_true", help="only check that the lock fits the matrix; needs no network")
    parser.add_argument(
        "--ask",
        action=argparse.BooleanOptionalAction,
        help="ask every cell's build backend, in a container, what more it needs (default: those that may answer)",
    )


def run(args: argparse.Namespace, settings: Settings, terminal: Terminal) -> int:
    matrix, _ = options.load_matrix(args)
    if selection := options.selection(args):
        terminal.warn(f"{selection} is ignored: the lock always covers the whole matrix")
    if args.check and args.ask:
        raise UsageError("--check runs no build backend", "leave out --ask or --check")
    if args.check:
        _show(_checked_lock(matrix, settings), [], matrix.lock_file, terminal)
        return 0

    if args.upgrade:
        old = _readable_lock(matrix)
        locked = lock.upgrade(matrix, old, settings, terminal)
    else:
        old = lock_file.read(matrix.lock_file) or Lock()
        locked = lock.update(matrix, old, settings, terminal)
    if args.ask is not False:
        _ask_backends(matrix, locked, set(old.asked), settings, terminal, insist=bool(args.ask))
        locked = lock_file.read(matrix.lock_file) or locked

    changes = lock_changes.between(old, locked)
    if args.upgrade:
        _show_changes(changes, terminal)
    _show(locked, changes, matrix.lock_file, terminal)
    return 0


def _readable_lock(matrix: Matrix) -> Lock:
    """The lock, or an empty one: --upgrade also replaces a file that cannot be read."""
    with suppress(UsageError):
        return lock_file.read(matrix.lock_file) or Lock()
    return Lock()


def _ask_backends(
    matrix: Matrix, locked: Lock, have_asked: set[str], settings: Settings, terminal: Terminal, *, insist: bool
) -> None:
    """Add what the backends ask for. Unless the user insists, one that cannot be asked is left to the build."""
    from gpukiln.build import asking  # most of the tool, which --check need not load

    failures = asking.complete(matrix, locked, have_asked, settings, terminal, every_cell=insist)
    if not failures:
        return
    error = next(iter(failures.values()))
    message = f"cannot ask the build backend of {', '.join(sorted(failures))} what more it needs: {error.message}"
    if insist:
        raise KilnError(message, error.fix)
    terminal.warn(f"{message}\nA build asks again, and outside CI adds the answer to {matrix.lock_file.name}")


def _checked_lock(matrix: Matrix, settings: Settings) -> Lock:
    """Read the lock, and raise if there is none or it is stale."""
    locked = lock_file.read(matrix.lock_file)
    if not locked:
        raise UsageError(f"{matrix.lock_file} does not exist", "run gpukiln lock and commit the result")
    if differences := lock.differences(matrix, locked, settings):
        raise lock.stale_error(matrix, differences)
    return locked


def _show_changes(changes: Sequence[Change], terminal: Terminal) -> None:
    if not changes:
        terminal.say("Nothing is newer.")
        return
    rows = []
    for change in changes:
        places = ", ".join(change.environments[:_ENVIRONMENTS_NAMED])
        if len(change.environments) > _ENVIRONMENTS_NAMED:
            places += f" and {len(change.environments) - _ENVIRONMENTS_NAMED} more"
        rows.append((change.kind, change.name, change.old or "(added)", change.new or "(removed)", places))
    terminal.table(rows, header=("kind", "name", "was", "is", "in"))
    terminal.say()


def _show(locked: Lock, changes: Sequence[Change], file: Path, terminal: Terminal) -> None:
    environments = [*locked.conda, *locked.wheels]
    pins: set[object] = set()
    for environment in environments:
        pins.update(locked.pins(environment))
    terminal.say(f"{file.name} holds {len(pins)} files in {len(environments)} environments")
    terminal.document(
        {
            "path": str(file),
            "environments": len(environments),
            "files": len(pins),
            "changes": [asdict(change) for change in changes],
        }
    )

"""`python -m build`, which first asks the backend what more it needs (PEP 517), and stops if any of that is lacking.

usage: ask_and_build.py [--borrow SITE] [--only-ask] ARGUMENTS_OF_BUILD...

A build that lacks nothing must not be slower for it, so the question is put in the process that goes on to build.
This runs on the build's own Python, where gpukiln is not installed. With --borrow, the frontend runs on another one,
takes `build` from the folder SITE, and starts the backend on the `python` that PATH has.
"""

import gc
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, NoReturn

KNOWN = "requirements.known"  # beside this file: those that the environment was locked for, one on each line
LACKING = "requirements.lacking"  # is written beside this file, in the same form
ONLY_ASK = "--only-ask"
BORROW = "--borrow"
# The answer of these is the script's `setup_requires`, and nothing else.
PLAIN_SETUPTOOLS = ("setuptools.build_meta", "cudakit.backend")

_SCRIPT = Path(__file__)
# What a backend imports only inside its hooks. Loaded before the fork, it serves both the question and the build.
_LOADED_LATE = {"scikit_build_core": ("scikit_build_core.settings.skbuild_read_settings",)}


def _frontend(arguments: list[str]) -> None:
    """Run build's own command line, with this script in front of the one that calls a hook."""
    gc.disable()  # it only loads modules and waits
    import pyproject_hooks

    only_ask = ONLY_ASK in arguments[:1]
    run = pyproject_hooks.default_subprocess_runner

    def run_hook(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        python, *hook_command = cmd
        run([python, str(_SCRIPT), "--ask-hook" if only_ask else "--build-hook", *hook_command], cwd, extra_environ)
        if only_ask:
            sys.exit(0)

    pyproject_hooks.default_subprocess_runner = run_hook
    from build.__main__ import main as build

    build(arguments[1:] if only_ask else arguments)
    _end(0)


def _borrowing_frontend(site: str, *arguments: str) -> None:
    import shutil

    sys.path.append(site)
    sys.executable = shutil.which("python") or "python"
    _frontend(list(arguments))


def _hook(command: list[str], *, only_ask: bool) -> None:
    """Run pyproject_hooks' script for build_sdist or build_wheel, and ask once it has loaded the backend."""
    gc.disable()  # until the backend is loaded
    script, hook_name = command[:2]
    spec = importlib.util.spec_from_file_location("_in_process", script)
    assert spec and spec.loader
    hooks = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(hooks)
    build = getattr(hooks, hook_name)

    def ask_and_build(**arguments: Any) -> Any:
        backend = hooks._build_backend()
        gc.freeze()
        gc.enable()
        question = getattr(backend, f"get_requires_for_{hook_name}", None)
        is_watched = _can_be_watched(backend)
        if is_watched:
            _watch_setup_requires()
        if question and (only_ask or not is_watched):
            _ask_in_a_fork(question, arguments["config_settings"])
        if only_ask:
            sys.exit(0)
        return build(**arguments)

    setattr(hooks, hook_name, ask_and_build)
    sys.argv = command
    hooks.main()


def _can_be_watched(backend: object) -> bool:
    name = getattr(backend, "__name__", type(backend).__module__)  # a module, or setuptools' __legacy__ object
    if name not in PLAIN_SETUPTOOLS or not hasattr(sys.modules["setuptools.build_meta"], "no_install_setup_requires"):
        return False
    return importlib.util.find_spec("setuptools.command.bdist_wheel") is not None  # else it also asks for wheel


def _watch_setup_requires() -> None:
    """To answer, setuptools would run the whole script one more time. So take the answer as the build runs it."""

    def fetch_build_eggs(_distribution: object, requires: str | Iterable[object]) -> list[object]:
        text = requires if isinstance(requires, str) else "\n".join(map(str, requires))
        _stop_if_lacking(text.splitlines())
        return []

    vars(sys.modules["setuptools.build_meta"])["no_install_setup_requires"] = nullcontext
    sys.modules["setuptools.dist"].Distribution.fetch_build_eggs = fetch_build_eggs


def _ask_in_a_fork(question: Callable[[object], Iterable[str]], config_settings: object) -> None:
    """A hook is free to change its process, so the build cannot follow it in the same one."""
    for package in _LOADED_LATE.keys() & sys.modules.keys():
        for module in _LOADED_LATE[package]:
            with suppress(ImportError):
                importlib.import_module(module)
    sys.stdout.flush()
    child = os.fork()
    if not child:
        gc.disable()  # it would have every page copied
        _stop_if_lacking(list(question(config_settings)))  # an exception ends the child, as it would a hook's process
        _end(0)
    _, status = os.waitpid(child, 0)
    if status:
        _end(1)


def _stop_if_lacking(answer: list[str]) -> None:
    if set(answer) <= _known():
        return
    import subprocess

    # In another process, as the project may have a module `build` or `packaging` of its own.
    check = subprocess.run([sys.executable, str(_SCRIPT), "--check", *answer], check=False)
    if check.returncode:
        _end(1)  # not by an exception, which the script might take for a reason to build without CUDA


def _check(answer: list[str]) -> None:
    """If something is lacking, write down all that the answer says of that project, and fail."""
    from build import check_dependency
    from packaging.requirements import Requirement

    lines = [line.partition(" #")[0].strip() for line in answer]
    requirements = [Requirement(line) for line in lines if line and not line.startswith("#")]
    unknown = [requirement for requirement in requirements if str(requirement) not in _known()]
    names = {requirement.name for requirement in unknown if any(check_dependency(str(requirement)))}
    if names:
        lacking = sorted({str(requirement) for requirement in requirements if requirement.name in names})
        _SCRIPT.with_name(LACKING).write_text("\n".join(lacking), "utf-8")
        sys.exit(f"error: the build backend asks for {', '.join(lacking)}; gpukiln lock --ask adds that to the lock")


def _known() -> set[str]:
    return set(_SCRIPT.with_name(KNOWN).read_text("utf-8").splitlines())


def _end(status: int) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def main() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != str(_SCRIPT.parent)]
    mode, *rest = sys.argv[1:]
    if mode == "--check":
        _check(rest)
    elif mode in ("--ask-hook", "--build-hook"):
        _hook(rest, only_ask=mode == "--ask-hook")
    elif mode == BORROW:
        _borrowing_frontend(*rest)
    else:
        _frontend(sys.argv[1:])


if __name__ == "__main__":
    main()

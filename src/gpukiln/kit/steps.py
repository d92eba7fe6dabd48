"""Run build steps side by side, skipping each one whose inputs are as they were."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .commands import depfile_of
from .environment import Env, text, which
from .errors import KitError

_STAMP_FORMAT = 1
# Variables that change what a compiler does without showing on its command line.
_SILENT_OPTIONS = (
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
)
# A larger input is a prebuilt library, for which size and time stand in for the content.
_HASH_LIMIT = 16 << 20


@dataclass(frozen=True)
class Step:
    """One command that makes one file. A compiler adds to `inputs` through its depfile."""

    label: str
    command: Sequence[str]
    inputs: Sequence[Path]
    output: Path


def job_count(env: Env) -> int:
    """``MAX_JOBS``, else the cores that this process may use."""
    if not (value := text(env, "MAX_JOBS")):
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not value.isdecimal() or int(value) < 1:
        raise KitError(f"MAX_JOBS={value!r} is not a number of jobs. Set it to 1 or more, or unset it.")
    return int(value)


def run_steps(steps: Sequence[Step], env: Env, *, force: bool = False) -> None:
    """Run the stale steps. After a failure none starts, and those that are running finish and are kept."""
    stop = threading.Event()

    def attempt(step: Step) -> None:
        try:
            if not stop.is_set() and (force or not _is_current(step, env)):
                _run(step, env)
        except BaseException:
            stop.set()
            raise

    with ThreadPoolExecutor(job_count(env)) as pool:
        try:
            list(pool.map(attempt, steps))
        finally:
            stop.set()


def read_depfile(depfile: Path) -> list[Path]:
    """The prerequisites in a Makefile rule, as GCC and nvcc write it."""
    rule = re.sub(r"\\\r?\n", " ", os.fsdecode(depfile.read_bytes()))
    names = re.findall(r"(?:\\ |\S)+", re.split(r":\s", rule, maxsplit=1)[-1])
    return [Path(re.sub(r"\\([ #])", r"\1", name).replace("$$", "$")) for name in names]


def _run(step: Step, env: Env) -> None:
    depfile = depfile_of(step.output)
    step.output.parent.mkdir(parents=True, exist_ok=True)
    for stale in (_stamp_of(step), depfile, step.output):
        stale.unlink(missing_ok=True)
    print(f"cudakit: {step.label}\n", end="", flush=True)
    started = time.time()
    _execute(step, env)
    if str(depfile) in step.command and not depfile.is_file():
        return  # With its headers unknown, the object can never be called current.
    inputs = sorted({*step.inputs, *(read_depfile(depfile) if depfile.is_file() else ())})
    stamp = {"inputs": list(map(str, inputs)), "digest": _digest(step, inputs, env)}
    # A file saved while the compiler ran may or may not be in the object.
    if all(file.exists() and not started < file.stat().st_mtime <= time.time() for file in inputs):
        _stamp_of(step).write_text(json.dumps(stamp), encoding="utf-8")


def _execute(step: Step, env: Env) -> None:
    try:
        done = subprocess.run(
            step.command, env=dict(env), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", check=False
        )
    except OSError as error:
        raise KitError(
            f"Cannot run {step.command[0]}: {error.strerror}. Install a C++ compiler, or name one with CC and CXX."
        ) from None
    if done.returncode:
        raise KitError(f"{step.label} failed with status {done.returncode}:\n{shlex.join(step.command)}\n{done.stdout}")
    print(done.stdout, end="", flush=True)


def _is_current(step: Step, env: Env) -> bool:
    try:
        stamp = json.loads(_stamp_of(step).read_text(encoding="utf-8"))
        inputs = sorted({*step.inputs, *map(Path, stamp["inputs"])})
        return bool(stamp["digest"] == _digest(step, inputs, env))
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _digest(step: Step, inputs: Iterable[Path], env: Env) -> str:
    """Covers all that decides the output, and the output itself."""
    program = which(env, step.command[0])
    state = [
        _STAMP_FORMAT,
        list(step.command),
        _identity(program) if program else None,
        [text(env, name) for name in _SILENT_OPTIONS],
        [(str(file), _content(file)) for file in (*inputs, step.output)],
    ]
    return hashlib.sha256(json.dumps(state).encode()).hexdigest()


def _content(file: Path) -> str | None:
    if not file.is_file():
        return None
    return _identity(file) if file.stat().st_size > _HASH_LIMIT else hashlib.sha256(file.read_bytes()).hexdigest()


def _identity(file: Path) -> str:
    status = file.stat()
    return f"{file.resolve()} {status.st_size} {status.st_mtime_ns}"


def _stamp_of(step: Step) -> Path:
    return Path(f"{step.output}.stamp")

"""Starting a real program under the tracer. Loaded only when one has to run."""

import _thread
import hashlib
import os
import time

from ..container_paths import CODE, LOCKED, PYTHONS, TOOLCHAIN, TRACER
from .call import Call
from .cell import report_activity, report_start
from .scratch import Scratch
from .trace import READ, Trace

TYPE_CHECKING = False  # as in typing, which is slow to import
if TYPE_CHECKING:
    import resource
    from collections.abc import Callable

_FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE, by which the kernel stamps files
_NO_REAL_PID = 1 << 30  # far above any real one, so that tmpxft_40000000 in a binary is known for a constant
_RANDOM_BYTES = 4096
_LOOK_SECONDS = 0.2
_IGNORED_BY_PYTHON = (13, 25)  # SIGPIPE and SIGXFSZ; the module that names them is slow to import


class Run:
    """A finished call. Its two streams are in files of the scratch folder."""

    def __init__(
        self, status: int, trace: Trace, started: int, streams: list[str], usage: "resource.struct_rusage"
    ) -> None:
        self.status = status
        self.trace = trace
        self.started = started
        self.streams = streams
        self.seconds = usage.ru_utime + usage.ru_stime
        self.peak = usage.ru_maxrss * 1024


def run(call: Call, scratch: Scratch, slot_count: int, on_python: "Callable[[], None]") -> Run:
    """Run it with up to `slot_count` threads. `on_python` is called once it is seen to read Python's headers."""
    command = [call.program, *call.words]
    if call.is_nvcc and slot_count > 1:
        command += ["--threads", str(slot_count)]
    if "GPUKILN_TRACE" not in call.env:  # else it is a step of a call that has been counted
        report_start(command)
        report_activity("running")
    notes = f"{scratch.path}/trace"
    streams = [f"{scratch.path}/stdout", f"{scratch.path}/stderr"]
    open(notes, "wb").close()
    with open(f"{scratch.path}/random", "wb") as file:
        file.write(hashlib.shake_128(str(call.seed).encode()).digest(_RANDOM_BYTES))
    redirections = []
    for descriptor, path in enumerate(streams, start=1):
        redirections.append((os.POSIX_SPAWN_OPEN, descriptor, path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666))

    started = time.clock_gettime_ns(_FILE_CLOCK)
    env = _environment(call, scratch.path, notes)
    child = os.posix_spawn(call.program, command, env, file_actions=redirections, setsigdef=_IGNORED_BY_PYTHON)
    _thread.start_new_thread(_watch, (notes, on_python))
    _, ending, usage = os.wait4(child, 0)
    status = os.waitstatus_to_exitcode(ending)
    if status < 0:
        status = 128 - status  # as a shell reports a signal
    return Run(status, Trace(_read(notes), scratch.path), started, streams, usage)


def _environment(call: Call, scratch: str, notes: str) -> dict[str, str]:
    env = dict(call.env)
    env["PATH"] = f"{TOOLCHAIN}/plain:{env.get('PATH', '')}"  # nvcc's own calls to GCC must not come back here
    env["TMPDIR"] = scratch
    env["LD_PRELOAD"] = f"{TRACER} {env.get('LD_PRELOAD', '')}"
    env["GPUKILN_TRACE"] = notes
    env["GPUKILN_LOCKED"] = ":".join(LOCKED)
    env["GPUKILN_PID"] = str(_NO_REAL_PID + call.seed)
    env["GPUKILN_RANDOM"] = f"{scratch}/random"
    env.pop("GPUKILN_STEP", None)
    if call.is_nvcc:
        env["GPUKILN_PID"] = str(_NO_REAL_PID)  # it is in the steps' commands, which other calls are to share
        env["GPUKILN_STEP"] = f"{CODE}/lib/nvcc-step"
    return env


def _watch(notes: str, on_python: "Callable[[], None]") -> None:
    sign = f"\0{READ}{PYTHONS}/".encode()
    while sign not in (_read(notes) or b""):
        time.sleep(_LOOK_SECONDS)
    on_python()


def _read(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None

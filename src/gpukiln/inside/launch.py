"""Starting the real compilers, directly or through sccache. Loaded only when one has to run."""

import os
import re
import subprocess
import tempfile

from . import BASE, OBJECTS, RUN, TOOLCHAIN, replay, slots

_SCCACHE = f"{BASE}/bin/sccache"
_SCRATCH = "/tmp/sccache"
_SCCACHE_ENV = {
    "SCCACHE_DIR": f"{OBJECTS}/sccache",
    "SCCACHE_SERVER_UDS": f"{_SCRATCH}/socket",
    "SCCACHE_DIRECT": "false",  # the preprocessor must run, for it tells which headers were read
    "SCCACHE_IDLE_TIMEOUT": "0",
    "TMPDIR": _SCRATCH,
}


class Outcome:
    def __init__(self, status: int, messages: list[str], inputs: list[str]) -> None:
        self.status, self.messages, self.inputs = status, messages, inputs


def real_environment() -> dict[str, str]:
    """The caller's, with the real GCC first on PATH: nvcc's own calls to it must not come back here."""
    return {**os.environ, "PATH": f"{TOOLCHAIN}/plain:{os.environ.get('PATH', '')}"}


def run(command: list[str], *, cached: bool) -> Outcome:
    """Compile, and learn from GCC's preprocessor what every pass read. nvcc's own -MD reports only one pass."""
    with tempfile.NamedTemporaryFile("r", errors="surrogateescape") as rules:
        env = real_environment() | {"SUNPRO_DEPENDENCIES": f"{rules.name} rule"}
        if cached:
            _start_server()
            command, env = [_SCCACHE, *command], env | _SCCACHE_ENV
        done = subprocess.run(command, env=env, capture_output=True, text=True, errors="surrogateescape", check=False)
        words = re.findall(r"(?:\\[ #]|[^\s\\])+", rules.read())
    if cached:
        replay.write(f"{RUN}/sccache.json", _sccache("--show-stats", "--stats-format=json").stdout)
    paths = {re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words if word != "rule:"}
    own = (f"{_SCRATCH}/", f"{tempfile.gettempdir()}/tmpxft_")
    return Outcome(
        done.returncode, [done.stdout, done.stderr], sorted(each for each in paths if not each.startswith(own))
    )


def _start_server() -> None:
    os.makedirs(_SCRATCH, exist_ok=True)
    lock = slots.hold(f"{_SCRATCH}/starting")
    if not os.path.exists(_SCCACHE_ENV["SCCACHE_SERVER_UDS"]):
        _sccache("--start-server")
    os.close(lock)


def _sccache(*arguments: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run([_SCCACHE, *arguments], env=_SCCACHE_ENV, cwd="/", capture_output=True, check=False)

"""Starting the real compilers, directly or through sccache. Loaded only when one has to run."""

import os
import re
import subprocess
import tempfile

from . import BASE, OBJECTS, RUN, replay, slots
from .compiler import note_start, real_environment

_SCCACHE = f"{BASE}/bin/sccache"
_SCRATCH = "/tmp/sccache"
_NVCCS_OWN = re.compile(rf"^{_SCRATCH}/|tmpxft_|\.(stub|fatbin|reg)\.c$")
_SCCACHE_ENV = {
    "SCCACHE_SERVER_UDS": f"{_SCRATCH}/socket",
    "SCCACHE_DIRECT": "false",  # the preprocessor must run, for it tells which headers were read
    "SCCACHE_IDLE_TIMEOUT": "0",
    "TMPDIR": _SCRATCH,
}


class Outcome:
    def __init__(self, status: int, messages: list[str], inputs: list[str]) -> None:
        self.status, self.messages, self.inputs = status, messages, inputs

    def is_complete(self) -> bool:
        """Whether the list of what was read can be trusted."""
        return bool(self.inputs) and all(map(os.path.isfile, self.inputs))


def run(command: list[str], *, cached: bool, toolchain: str = "") -> Outcome:
    """Compile, and learn from GCC's preprocessor what every pass read. nvcc's own -MD reports only one pass."""
    with tempfile.NamedTemporaryFile("r", errors="surrogateescape") as rules:
        env = real_environment() | {"SUNPRO_DEPENDENCIES": f"{rules.name} rule"}
        if cached:
            _start_server(toolchain)
            command, env = [_SCCACHE, *command], env | _SCCACHE_ENV
        done = _run(command, env)
        words = re.findall(r"(?:\\[ #]|[^\s\\])+", rules.read())
    if cached:
        replay.write(f"{RUN}/sccache.json", _sccache("--show-stats", "--stats-format=json").stdout)
    paths = {re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words if word != "rule:"}
    inputs = sorted(path for path in paths if not _NVCCS_OWN.search(path))
    return Outcome(done.returncode, [done.stdout, done.stderr], inputs)


def link(command: list[str]) -> Outcome:
    """Link, and learn from the linker what it read, less the driver's own temporary files."""
    with tempfile.TemporaryDirectory() as scratch:
        listing = ["-Xlinker", f"--dependency-file={scratch}/read"]
        done = _run([*command, *listing], real_environment() | {"TMPDIR": scratch})
        rule = os.fsdecode(replay.read(f"{scratch}/read") or b"").partition("\n\n")[0]
    paths = {line.removesuffix("\\").strip() for line in rule.splitlines()[1:]}
    inputs = sorted(path for path in paths if not path.startswith(f"{scratch}/"))
    return Outcome(done.returncode, [done.stdout, done.stderr], inputs)


def _run(command: list[str], env: dict[str, str]) -> subprocess.CompletedProcess[str]:
    note_start(command)
    return subprocess.run(command, env=env, capture_output=True, text=True, errors="surrogateescape", check=False)


def _start_server(toolchain: str) -> None:
    """Each toolchain has a folder of its own, as sccache knows the compiler but not its assembler or libdevice."""
    os.makedirs(_SCRATCH, exist_ok=True)
    lock = slots.hold(f"{_SCRATCH}/starting")
    if not os.path.exists(_SCCACHE_ENV["SCCACHE_SERVER_UDS"]):
        _sccache("--start-server", SCCACHE_DIR=f"{OBJECTS}/sccache/{toolchain[:16]}")
    os.close(lock)


def _sccache(*arguments: str, **env: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run([_SCCACHE, *arguments], env=_SCCACHE_ENV | env, cwd="/", capture_output=True, check=False)

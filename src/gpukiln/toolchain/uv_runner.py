"""Running uv against the indexes that the user's pip or uv is set to."""

import re
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from gpukiln.core import certificates, download, holds, pip_config, process, retries, torch_index
from gpukiln.core.errors import NETWORK_FIX, KilnError, NetworkError, UsageError, disk_full
from gpukiln.core.settings import Settings
from gpukiln.toolchain import uv_logins

sysconfig.get_config_vars()  # Python 3.11 fills this without a lock, and uv reads it from our threads

_DEFAULTS = {
    "UV_INDEX_STRATEGY": "unsafe-best-match",  # pip's way with several indexes
    "UV_HTTP_TIMEOUT": "180",
}
# For each of pip's settings: uv's variable, and what separates the values in it.
_FROM_PIP = {
    "index-url": ("UV_DEFAULT_INDEX", " "),
    "extra-index-url": ("UV_INDEX", " "),
    "find-links": ("UV_FIND_LINKS", ","),
}
_INDEX_OPTION = re.compile(r"^--(?:extra-)?index-url (\S+)", re.MULTILINE)
_OFFLINE_SIGNS = ("error sending request", "Failed to fetch", "dns error", "Request failed after")
_NO_WHEEL = re.compile(r"Wheels\s+are\s+required\s+for\s+`([\w.-]+)")
_FIX = "correct the build requirements; each must have a wheel or an sdist for this Python"


class NoWheelError(UsageError):
    """Requirements cannot be met, and might be if these projects had wheels."""

    def __init__(self, message: str, projects: Sequence[str]) -> None:
        super().__init__(message, _FIX)
        self.projects = projects


def uv_env(settings: Settings) -> dict[str, str]:
    """An environment for uv, with pip's index settings carried over wherever uv has none of its own."""
    env = dict(_DEFAULTS)
    pip = pip_config.read(settings.environ)
    for key, (variable, separator) in _FROM_PIP.items():
        if pip.get(key):
            env[variable] = separator.join(pip[key].split())
    env |= certificates.client_env(settings, "UV_")
    env["UV_CACHE_DIR"] = str(holds.hold(settings.home / "uv", settings.home))
    env["UV_PYTHON_DOWNLOADS"] = "never"
    env["UV_NO_PROGRESS"] = "1"
    return env


def run(arguments: Sequence[str], requirements: Sequence[str], task: str, settings: Settings) -> str:
    """Run uv with `requirements` as its input, and return its output. If it fails, the message says "cannot TASK"."""
    settings.home.mkdir(parents=True, exist_ok=True)
    result = attempt(arguments, requirements, settings, env=uv_env(settings), cwd=settings.home)
    if result.returncode:
        raise _failure(task, result.stderr, settings)
    return result.stdout


def attempt(
    arguments: process.Args,
    requirements: Sequence[str],
    settings: Settings,
    *,
    env: Mapping[str, str],
    cwd: Path,
    log: Path | None = None,
) -> process.Completed:
    """Run uv. PyTorch's own index is asked only if a build of its own is required, and the user's indexes fail."""
    from uv import find_uv_bin

    def run_with(lines: Sequence[str]) -> process.Completed:
        command = [find_uv_bin(), *arguments]
        once = partial(process.run, command, env=env, cwd=cwd, log=log, stdin="\n".join(lines), check=False)
        return retries.repeat(once, retries.complaint_of, partial(download.pause_asked_in, settings=settings))

    result = run_with(requirements)
    may_ask = result.returncode and "--offline" not in arguments
    if may_ask and (pages := torch_index.links(requirements, settings.environ)):
        return run_with([*requirements, *(f"--find-links {page}" for page in pages)])
    return result


def index_urls(settings: Settings) -> list[str]:
    """The indexes that uv asks, the default one first."""
    arguments = ["pip", "compile", "-", "--python", sys.executable, "--emit-index-url"]
    output = run(arguments, [], "find the index", settings)
    return [uv_logins.with_login(index, settings.environ) for index in _INDEX_OPTION.findall(output)]


def _failure(task: str, stderr: str, settings: Settings) -> KilnError:
    """The error for a failed run. uv tells the causes apart only in words."""
    detail = f"cannot {task}:\n{stderr.strip()}"
    if "No space left" in detail:
        return disk_full(settings.home)
    if "Hash mismatch" in detail:
        fix = "if you trust the new file, run gpukiln lock --upgrade"
        return KilnError(f"a wheel has the wrong hash; {detail}", fix)
    if certificates.is_distrust(stderr):
        return NetworkError(f"the index's certificate is not trusted; {detail}", certificates.remedy(settings.environ))
    if any(sign in detail for sign in _OFFLINE_SIGNS):
        return NetworkError(f"no network, or the index cannot be reached; {detail}", NETWORK_FIX)
    if projects := _NO_WHEEL.findall(stderr):
        return NoWheelError(detail, projects)
    return UsageError(detail, _FIX)

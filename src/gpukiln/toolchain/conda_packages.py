"""Solving for conda packages and installing them, with no conda on the machine."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from gpukiln.core import certificates, download, files, holds, process, retries
from gpukiln.core.errors import NETWORK_FIX, KilnError, NetworkError, UsageError, disk_full
from gpukiln.core.package_files import GUEST
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import facts
from gpukiln.toolchain.channels import LOGIN_FIX, Channel, locate
from gpukiln.toolchain.pins import CondaPin

CHANNEL = "conda-forge"
_PLATFORM = facts.host_platform()
_LINUX_VERSION = "4.18"  # what the solver is told of the kernel
_DOWNLOADS_AT_ONCE = 6
_NOT_LET_IN = re.compile(r"\b(401 Unauthorized|403 Forbidden)")


@dataclass(frozen=True)
class Conflict:
    """Specs that the channels cannot satisfy together, none of which is beside the point."""

    specs: tuple[str, ...]
    explanation: str  # the solver's

    def error(self) -> UsageError:
        return UsageError(
            f"no set of conda packages satisfies {', '.join(self.specs)}:\n{self.explanation}",
            "correct the name, choose versions that the channel has, or exclude the cells that need these",
        )


def solve(
    specs: Sequence[str],
    settings: Settings,
    *,
    channels: Sequence[str] = (CHANNEL,),
    cuda: str | None = None,
    glibc: str = _PLATFORM.glibc,
    platform: facts.Platform = _PLATFORM,
) -> tuple[CondaPin, ...]:
    """The packages that satisfy `specs` on a machine with this glibc and, if given, a driver for this CUDA."""
    (outcome,) = try_each([specs], settings, channels=channels, cuda=cuda, glibc=glibc, platform=platform)
    if isinstance(outcome, Conflict):
        raise outcome.error()
    return outcome


def try_each(
    problems: Sequence[Sequence[str]],
    settings: Settings,
    *,
    channels: Sequence[str] = (CHANNEL,),
    cuda: str | None = None,
    glibc: str = _PLATFORM.glibc,
    platform: facts.Platform = _PLATFORM,
) -> list[tuple[CondaPin, ...] | Conflict]:
    """Solve several environments over one reading of the channels. A spec that ends in ? is optional."""
    located = {name: locate(name, settings) for name in channels}
    channel_names = {channel.alias: name for name, channel in located.items()}
    virtual_packages = {"__unix": "0", "__linux": _LINUX_VERSION, "__glibc": glibc}
    if cuda:
        virtual_packages["__cuda"] = cuda
    request = {"do": "solve", "problems": problems, "virtual": virtual_packages}

    outcomes: list[tuple[CondaPin, ...] | Conflict] = []
    for answer in _ask_about(list(located.values()), request, settings, platform):
        if isinstance(answer, dict):
            outcomes.append(Conflict(tuple(answer["conflict"]), answer["message"].strip()))
            continue
        pins = []
        for url, subdir, file, sha256 in answer:
            channel = _channel_of(url, channel_names) or channels[-1]
            pins.append(CondaPin(channel=channel, subdir=subdir, file=file, sha256=sha256))
        outcomes.append(tuple(sorted(pins)))
    return outcomes


def _channel_of(package_url: str, channel_names: Mapping[str, str]) -> str | None:
    """The name of the channel that a package lies under. `channel_names` is keyed by URL."""
    for url, name in channel_names.items():
        if unquote(package_url).startswith(unquote(url)):
            return name
    return None


def first_known(choices: Sequence[Sequence[str]], settings: Settings) -> list[str]:
    """For each list of names, the first that conda-forge has, or "". What it has is remembered, for offline builds."""
    remembered = _repodata_folder(settings) / "names"

    def first_remembered(names: Sequence[str]) -> str:
        for name in names:
            if (remembered / name).exists():
                return name
        return ""

    unknown: list[str] = []
    for names in choices:
        if not first_remembered(names):
            unknown += names
    if unknown:
        for name in _ask_about([locate(CHANNEL, settings)], {"do": "find", "names": unknown}, settings):
            files.write(remembered / name, "")
    return [first_remembered(names) for names in choices]


def _ask_about(
    channels: Sequence[Channel], request: Mapping[str, Any], settings: Settings, platform: facts.Platform = _PLATFORM
) -> Any:
    """Have the solver carry out a request that reads these channels."""
    reading = {
        "channels": [{"alias": each.alias, "url": each.url, "headers": dict(each.headers)} for each in channels],
        "subdirs": [platform.conda_subdir, "noarch"],
        "cache": str(_repodata_folder(settings)),
    }
    return _ask_solver({**request, **reading}, settings, channels)


def _repodata_folder(settings: Settings) -> Path:
    return holds.hold(settings.home / "repodata", settings.home)


def fetch(pins: Sequence[CondaPin], settings: Settings, reporter: Reporter) -> list[Path]:
    """Download what is not yet in the home, and return every archive."""
    jobs = [partial(_fetch_one, pin, settings, reporter) for pin in pins]
    return process.in_parallel(jobs, _DOWNLOADS_AT_ONCE)


def _fetch_one(pin: CondaPin, settings: Settings, reporter: Reporter) -> Path:
    def find_source() -> download.Source:
        channel = locate(pin.channel, settings)
        return download.Source(f"{channel.url}/{pin.subdir}/{pin.file}", channel.headers)

    try:
        return download.fetch(pin.file, pin.sha256, find_source, settings, reporter)
    except NetworkError as error:
        error.message = locate(pin.channel, settings).masked(error.message)
        error.args = (error.message,)
        if _NOT_LET_IN.search(error.message):
            error.fix = LOGIN_FIX
        raise error from None


def install(
    pins: Sequence[CondaPin],
    prefix: Path,
    settings: Settings,
    reporter: Reporter,
    *,
    target: Path | None = None,
    unpacked: Sequence[CondaPin] = (),
) -> None:
    """Install into `prefix`. `target` is the path at which the environment will be used, if that differs.

    `unpacked` has more .conda packages, which need no archive because they were installed from this home before.
    """
    request = {
        "do": "install",
        "archives": [str(path) for path in fetch(pins, settings, reporter)],
        "unpacked": [(pin.file, pin.sha256) for pin in unpacked],
        "prefix": str(prefix),
        "target": str(target or prefix),
        "cache": str(holds.hold(settings.home / "packages", settings.home)),
    }
    with files.locked(settings.home / "locks" / "packages"):
        _ask_solver(request, settings)


def _ask_solver(request: Mapping[str, Any], settings: Settings, channels: Sequence[Channel] = ()) -> Any:
    """Have conda_solver.py carry out a request, in a process of its own, and return its result."""
    command = [sys.executable, "-P", str(GUEST / "conda_solver.py")]
    env = certificates.client_env(settings, "RATTLER_", "PYTHONPATH")

    def ask() -> Any:
        return json.loads(process.run(command, env=env, stdin=json.dumps(request)).stdout)

    def pause_asked(_complaint: str) -> float:
        sources = [download.Source(f"{each.url}/noarch/repodata.json", each.headers) for each in channels]
        return max((download.pause_asked(source, settings) for source in sources), default=0)

    answer = retries.repeat(ask, lambda answer: answer.get("message", ""), pause_asked)
    if "result" not in answer:
        for channel in channels:
            answer["message"] = channel.masked(answer["message"])
        raise _failure(request, answer, settings)
    return answer["result"]


def _failure(request: Mapping[str, Any], answer: Mapping[str, Any], settings: Settings) -> KilnError:
    """The error for a failed request, from the class and the words of py-rattler's."""
    message = answer["message"].strip()
    if "No space left" in message or "quota exceeded" in message:
        return disk_full(settings.home)
    if certificates.is_distrust(message):
        fix = certificates.remedy(settings.environ)
        return NetworkError(f"the conda channel's certificate is not trusted ({message})", fix)
    if _NOT_LET_IN.search(message):
        return NetworkError(f"the conda channel does not let you in ({message})", LOGIN_FIX)
    if answer["error"] == "GatewayError" or "error sending request" in message:
        return NetworkError(f"cannot read the conda channel: no network, or no such server ({message})", NETWORK_FIX)
    if unreadable := answer["doing"]:  # a spec that cannot be read is a mistake, and never a gap
        return Conflict(tuple(unreadable), message).error()
    return KilnError(f"cannot {request['do']} conda packages: {message}", f"delete {request['cache']} and try again")

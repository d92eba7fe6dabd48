"""Resolving and installing wheels through uv, from the indexes that the user's pip or uv is set to."""

import sys
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging import tags
from packaging.utils import parse_wheel_filename

from gpukiln.core import files
from gpukiln.core.errors import UsageError
from gpukiln.core.settings import Settings
from gpukiln.model import facts
from gpukiln.toolchain import uv_runner
from gpukiln.toolchain.pins import WheelPin

_OLDEST_GLIBC_MINOR = 5  # manylinux_2_5
_LEGACY_MANYLINUX = ("manylinux2014", "manylinux2010", "manylinux1")


def resolve(
    requirements: Sequence[str],
    python: str,
    settings: Settings,
    *,
    deps: bool = True,
    stand_ins: Path | None = None,
    platform: facts.Platform = facts.BUILD_PLATFORM,
) -> tuple[WheelPin, ...]:
    """The wheels that satisfy `requirements` in the build image, for this Python. `stand_ins` has more of them."""
    arguments = ["pip", "compile", "-", "--format", "pylock.toml", *_only_wheels_for(platform)]
    arguments += ["--python", sys.executable, "--python-version", python.removesuffix("t")]
    if not deps:
        arguments.append("--no-deps")
    task = f"resolve {', '.join(requirements)} for Python {python}"
    if platform.is_cross_built:
        task += f" on {platform.name}"
    lines = list(requirements)
    if stand_ins:  # as an option, it would replace the user's own
        lines.append(f"--find-links {stand_ins.as_uri()}")
    pylock = tomllib.loads(uv_runner.run(arguments, lines, task, settings))

    tag_ranks = {tag: rank for rank, tag in enumerate(_supported_tags(python, platform))}
    pins = [_best_wheel(package, tag_ranks, python, stand_ins) for package in pylock.get("packages", ())]
    return tuple(sorted(pins))


def install(
    pins: Sequence[WheelPin],
    site: Path,
    python: Path,
    settings: Settings,
    built: Sequence[Path] = (),
    platform: facts.Platform = facts.BUILD_PLATFORM,
) -> None:
    """Unpack exactly these wheels into the folder `site`. `built` has the wheels of the sdists among the pins."""
    requirements = [f"{pin.name}=={pin.version} --hash=sha256:{pin.sha256}" for pin in pins if not pin.is_sdist]
    requirements += [f"{wheel.as_uri()} --hash=sha256:{files.sha256_file(wheel)}" for wheel in built]
    arguments = ["pip", "install", "-r", "-", "--no-deps", "--require-hashes", *_only_wheels_for(platform)]
    arguments += ["--target", str(site), "--python", str(python)]
    names = ", ".join(pin.name for pin in pins)
    uv_runner.run(arguments, requirements, f"install {names}", settings)


def _only_wheels_for(platform: facts.Platform) -> list[str]:
    return ["--only-binary", ":all:", f"--python-platform={platform.arch}-manylinux_{platform.glibc.replace('.', '_')}"]


def _supported_tags(python: str, platform: facts.Platform) -> list[tags.Tag]:
    """The wheel tags that this Python takes in the build image, the best first."""
    version = facts.version_key(python.removesuffix("t"))
    abi = "cp" + python.replace(".", "")
    interpreter = abi.removesuffix("t")
    platforms = _platform_tags(platform)
    return [
        *tags.cpython_tags(version, [abi], platforms),
        *tags.compatible_tags(version, interpreter, platforms),
    ]


def _platform_tags(platform: facts.Platform) -> list[str]:
    newest_minor = facts.version_key(platform.glibc)[1]
    minors = reversed(range(_OLDEST_GLIBC_MINOR, newest_minor + 1))
    names = [f"manylinux_2_{minor}" for minor in minors]
    names += _LEGACY_MANYLINUX
    return [f"{name}_{platform.arch}" for name in names]


def _best_wheel(
    package: Mapping[str, Any], tag_ranks: Mapping[tags.Tag, int], python: str, stand_ins: Path | None
) -> WheelPin:
    """Of a pylock.toml package's wheels that have a sha256, the one with the best tag."""
    candidates = []
    for wheel in package.get("wheels", ()):
        file = _file_name(wheel)
        sha256 = wheel.get("hashes", {}).get("sha256")
        if stand_ins and (stand_ins / file).is_file():
            sha256 = files.sha256_file(stand_ins / file)
        *_, wheel_tags = parse_wheel_filename(file)
        ranks = [tag_ranks[tag] for tag in wheel_tags if tag in tag_ranks]
        if ranks and sha256:
            candidates.append((min(ranks), WheelPin(file, sha256)))
    if not candidates:
        raise UsageError(
            f"{package['name']} {package.get('version', '')} has no wheel with a sha256 for Python {python}",
            "require a release that has one, from an index that gives hashes",
        )
    _rank, pin = min(candidates)
    return pin


def _file_name(wheel: Mapping[str, Any]) -> str:
    if name := wheel.get("name"):
        return str(name)
    location = wheel.get("url") or wheel["path"]
    return unquote(location.rpartition("/")[2])

"""What the compilers did in one container, from the files that their wrappers leave in its folder."""

from collections import Counter
from pathlib import Path

from gpukiln.core import files

NAMES = (
    "replayed",
    "compiled",
    "uncached",
    "device_compiles",
    "device_hits",
    "links",
    "links_replayed",
    "started",
    "verified",
)
_STEP_EVENTS = ("device_compiles", "device_hits", "verified")  # too many to list in a log


def calls(folder: Path) -> list[str]:
    """A line for each compile and link. Its first word is what became of it, such as `replayed`."""
    return [line for line in _lines(folder / "compiles") if not line.startswith(_STEP_EVENTS)]


def count(folder: Path) -> Counter[str]:
    counts = Counter(line.partition(" ")[0] for line in _lines(folder / "compiles"))
    del counts["note:"]
    counts["started"] = len(_lines(folder / "started"))
    return counts


def differences(folder: Path) -> list[str]:
    """Under --verify, the files that the cache would have given otherwise than the compiler did."""
    return [line.removeprefix("differs ") for line in calls(folder) if line.startswith("differs ")]


def take(folder: Path) -> list[str]:
    """The lines so far, which then count no more."""
    lines = _lines(folder / "compiles")
    files.remove(folder / "compiles")
    return lines


def credit(folder: Path, earlier: list[str]) -> None:
    """Count what was compiled just before a build as that build's own work, and not as what it replayed."""
    lines = take(folder)
    for line in earlier:
        event, _, subject = line.partition(" ")
        if event == "compiled" and f"replayed {subject}" in lines:
            lines.remove(f"replayed {subject}")
        if event != "replayed":
            lines.append(line)
    files.write(folder / "compiles", "".join(f"{line}\n" for line in lines))


def _lines(path: Path) -> list[str]:
    if not path.exists():
        return []
    return path.read_text(errors="replace").splitlines()

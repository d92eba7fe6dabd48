"""GPUs by name, from data/gpus.toml, and which of them a person means. The report's web/gpus.js does the same."""

import re
import tomllib
from dataclasses import dataclass

from gpukiln.core.errors import UsageError
from gpukiln.core.package_files import DATA

BRANDS = ("nvidia", "geforce", "tesla", "grid")  # words that are in no name of the table
OPTIONAL_PREFIXES = ("rtx", "gtx", "jetson")  # words that a name may be given without
_WORD = re.compile(r"[a-z]+|[0-9]+")
_TERM = re.compile(r"[a-z0-9]+")
_SUGGESTIONS = 8


@dataclass(frozen=True)
class GpuModel:
    name: str
    sm: int
    platform: str | None = None  # if the name decides it


def _read() -> tuple[GpuModel, ...]:
    table = tomllib.loads((DATA / "gpus.toml").read_text(encoding="utf-8"))
    models = []
    for group in table["groups"]:
        models += [GpuModel(name, group["sm"], group.get("platform")) for name in group["names"]]
    return tuple(models)


MODELS = _read()


def platform_of(sm: int) -> str | None:
    """The platform, if every GPU with this SM comes with one kind of CPU."""
    platforms = {model.platform for model in MODELS if model.sm == sm}
    return platforms.pop() if len(platforms) == 1 else None


def comes_with(sm: int, platform: str) -> bool:
    """Whether a machine of this platform can have a GPU with this SM. A card may be put into any."""
    return platform_of(sm) in (None, platform)


def find(text: str) -> GpuModel:
    """The GPU that `text` means. Raises UsageError if there is none, or if it could be several."""
    if model := named(text):
        return model
    if matches := search(text):
        names = ", ".join(model.name for model in matches[:_SUGGESTIONS])
        raise UsageError(f"{text!r} is only part of a GPU's name", f"give the whole name, such as {names}")
    fix = "give its SM instead, which `nvidia-smi --query-gpu=compute_cap --format=csv` shows"
    raise UsageError(f"no GPU named {text!r} is known", fix)


def named(text: str) -> GpuModel | None:
    """The GPU that `text` surely means, as a person types it ("4090") or the driver does ("NVIDIA A100-SXM4-80GB").

    That is the longest name that the text starts with, or else the only name that has all of its words.
    """
    key = _key(text)
    starts = [model for model in MODELS if _starts_with(key, _key(model.name))]
    if starts:
        return max(starts, key=lambda model: len(_key(model.name)))
    words = set(_words(text))
    holders = [model for model in MODELS if words.issubset(_words(model.name))]
    return holders[0] if len(holders) == 1 else None


def search(text: str) -> list[GpuModel]:
    """The GPUs that `text` may be the start of: each of its terms begins at a word of the name."""
    terms = [term for term in _TERM.findall(text.lower()) if term not in BRANDS]
    return [model for model in MODELS if all(_has_term(model, term) for term in terms)]


def _has_term(model: GpuModel, term: str) -> bool:
    words = _words(model.name)
    tails = ["".join(words[start:]) for start in range(len(words))]
    return any(tail.startswith(term) for tail in tails)


def _words(text: str) -> list[str]:
    """Each run of letters or of digits, so that spaces and hyphens do not matter."""
    return [word for word in _WORD.findall(text.lower()) if word not in BRANDS]


def _key(text: str) -> list[str]:
    words = _words(text)
    if words and words[0] in OPTIONAL_PREFIXES:
        return words[1:]
    return words


def _starts_with(words: list[str], start: list[str]) -> bool:
    return words[: len(start)] == start

"""Exact files, as matrix.lock names them: by channel or package name and by hash, never by address.

A pin's repr goes into the name of the environment that is made from it, so keep these classes' names and fields.
"""

from dataclasses import dataclass

from packaging.utils import parse_sdist_filename


@dataclass(frozen=True, order=True)
class CondaPin:
    channel: str
    subdir: str
    file: str
    sha256: str

    @property
    def name(self) -> str:
        return self.file.rsplit("-", 2)[0]

    @property
    def version(self) -> str:
        return self.file.rsplit("-", 2)[1]


@dataclass(frozen=True, order=True)
class WheelPin:
    """A wheel or, of a build requirement that has none, the sdist from which one is built."""

    file: str
    sha256: str

    @property
    def is_sdist(self) -> bool:
        return not self.file.endswith(".whl")

    @property
    def name(self) -> str:
        if self.is_sdist:
            return parse_sdist_filename(self.file)[0]
        return self.file.split("-")[0].lower().replace("_", "-").replace(".", "-")

    @property
    def version(self) -> str:
        if self.is_sdist:
            return str(parse_sdist_filename(self.file)[1])
        return self.file.split("-")[1]


@dataclass(frozen=True)
class SdistPin:
    """A downloaded sdist, with what its pyproject.toml declares, so that planning a build needs no download."""

    request: str
    file: str
    sha256: str
    name: str
    build_requires: tuple[str, ...]
    requires: tuple[str, ...]


@dataclass(frozen=True)
class NcclPin:
    """The source that gave the static NCCL archive for one CUDA version and platform."""

    cuda: str  # as in Cell.cuda_key
    source: str
    sha256: str

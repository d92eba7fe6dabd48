"""Exact files, as matrix.lock names them: by channel or package name and by hash, never by address."""

from dataclasses import dataclass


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
    file: str
    sha256: str

    @property
    def name(self) -> str:
        return self.file.split("-")[0].lower().replace("_", "-").replace(".", "-")

    @property
    def version(self) -> str:
        return self.file.split("-")[1]

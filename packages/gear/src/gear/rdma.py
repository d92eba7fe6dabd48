"""This host's RDMA devices. Only this module needs libibverbs, and only once `devices` is called."""

import ctypes
import errno
import os
from dataclasses import dataclass

from gear._native import library_path

__all__ = ["Device", "Port", "devices"]

_OnDevice = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int)
_OnPort = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_int, ctypes.c_int)


@dataclass(frozen=True)
class Port:
    """A physical port. `link` is "InfiniBand" or "Ethernet", and `mtu` is in bytes."""

    number: int
    state: str
    link: str
    mtu: int


@dataclass(frozen=True)
class Device:
    """An adapter. `error` says why its ports could not be read, such as a lack of permission."""

    name: str
    guid: str
    ports: tuple[Port, ...]
    error: str | None


def devices() -> list[Device]:
    """Every RDMA device that the host's libibverbs has a provider for; none if the kernel has no RDMA support."""
    found: list[Device] = []
    ports: list[Port] = []

    def on_port(number: int, state: bytes, ethernet: int, mtu: int) -> None:
        ports.append(Port(number, state.decode(), "Ethernet" if ethernet else "InfiniBand", mtu))

    def on_device(name: bytes, guid: int, error: int) -> None:
        reason = os.strerror(error) if error else None
        found.append(Device(os.fsdecode(name), ctypes.string_at(guid, 8).hex(":", 2), tuple(ports), reason))
        ports.clear()

    error = _library().gear_list_rdma(_OnDevice(on_device), _OnPort(on_port))
    if error not in (0, errno.ENOSYS):
        raise OSError(error, f"cannot list RDMA devices: {os.strerror(error)}")
    return found


def _library() -> ctypes.CDLL:
    path = library_path("rdma")
    if not path.exists():
        raise RuntimeError("this gear was built with GEAR_USE_RDMA=0: install a build with RDMA to list devices")
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise RuntimeError(
            f"gear.rdma needs the host's libibverbs ({error}): install rdma-core, or on Debian and Ubuntu "
            "libibverbs1 and ibverbs-providers"
        ) from error

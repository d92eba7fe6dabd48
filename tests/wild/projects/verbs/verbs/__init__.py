import ctypes
from pathlib import Path


def load():
    """This needs the host's libibverbs."""
    return ctypes.CDLL(str(Path(__file__).with_name("libverbs.so")))

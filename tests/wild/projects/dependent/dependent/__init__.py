import ctypes
from pathlib import Path

library = ctypes.CDLL(str(Path(__file__).with_name("libdependent.so")))  # probing is not imported: the RPATH finds it

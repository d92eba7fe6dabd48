import ctypes
from pathlib import Path

library = ctypes.CDLL(str(Path(__file__).with_name("libmade.so")))
assert library.nccl_version() > 22000

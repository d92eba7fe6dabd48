import ctypes
from pathlib import Path

library = ctypes.CDLL(str(Path(__file__).with_name("libscale.so")))
assert library.compressed_bound(255) == 272

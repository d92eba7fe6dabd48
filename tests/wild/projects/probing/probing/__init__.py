import ctypes
from pathlib import Path

import platformdirs

CACHE = platformdirs.user_cache_path("probing")
FOLDER = Path(__file__).parent
library = ctypes.CDLL(str(FOLDER / "libprobing.so"))

import ctypes
from pathlib import Path

import torch

torch.ops.load_library(Path(__file__).with_name("liboperators.so"))
scale_ = torch.ops.triple.scale_
collective = ctypes.CDLL(str(Path(__file__).with_name("libcollective.so")))

"""Dense float32 matrices on the GPU, with fused losses and log-domain Sinkhorn optimal transport."""

from ._losses import sigmoid_cross_entropy, softmax_cross_entropy
from ._matrix import Matrix, dot, full, maximum, minimum
from ._native import CudaError, build_info
from ._random import Generator
from ._runtime import device, device_count, stream, synchronize
from ._sinkhorn import Transport, sinkhorn, squared_distances

__all__ = [
    "CudaError",
    "Generator",
    "Matrix",
    "Transport",
    "build_info",
    "device",
    "device_count",
    "dot",
    "full",
    "maximum",
    "minimum",
    "sigmoid_cross_entropy",
    "sinkhorn",
    "softmax_cross_entropy",
    "squared_distances",
    "stream",
    "synchronize",
]

"""The GPU back end: a thin layer over the compiled module."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sok._arrays import Array, DeviceArray, Stream, borrow, stream_handle, upload
from sok._backend import Batch
from sok._config import Adagrad, Config, Optimizer, Rows
from sok._extension import native


class CudaStore:
    """A `Store` on one GPU."""

    def __init__(self, config: Config, capacity: int, gpu: int) -> None:
        self._config = config
        self._gpu = gpu
        self._store = native.Store(
            config.dim, capacity, config.stateful, config.seed, config.init_scale, config.initial_state, gpu
        )

    @property
    def size(self) -> int:
        return self._store.size

    @property
    def capacity(self) -> int:
        return self._store.capacity

    def lookup(self, batch: Batch, insert: bool, out: native.Array, stream: int) -> None:
        self._store.lookup(native.Batch(*batch), insert, out, stream)

    def update(self, batch: Batch, grad: native.Array, optimizer: Optimizer, stream: int) -> None:
        epsilon = optimizer.epsilon if isinstance(optimizer, Adagrad) else 0.0
        self._store.update(native.Batch(*batch), grad, optimizer.learning_rate, epsilon, stream)

    def assign(self, rows: Rows) -> None:
        state = None if rows.state is None else upload(rows.state, self._gpu)
        self._store.assign(upload(rows.ids, self._gpu), upload(rows.weights, self._gpu), state)

    def export(self) -> Rows:
        count = self.size
        ids, weights = np.empty(count, np.int64), np.empty((count, self._config.dim), np.float32)
        state = np.empty_like(weights) if self._config.stateful else None
        self._store.download(count, ids.ctypes.data, weights.ctypes.data, 0 if state is None else state.ctypes.data)
        return Rows(ids, weights, state)


class CudaBackend:
    """The `Backend` for one GPU."""

    def __init__(self, gpu: int) -> None:
        self._gpu = gpu
        self.device = f"cuda:{gpu}"

    def store(self, config: Config, capacity: int) -> CudaStore:
        return CudaStore(config, capacity, self._gpu)

    def stream(self, stream: Stream, like: Array) -> int:
        return stream_handle(stream, like)

    def accept(self, array: Array, name: str, stream: int) -> native.Array:
        return borrow(array, name, self._gpu, stream)

    def publish(self, handle: native.Array) -> DeviceArray:
        return DeviceArray(handle)

    def empty(self, shape: Sequence[int], stream: int) -> native.Array:
        return native.empty(shape, self._gpu, stream)

    def upload(self, host: NDArray[Any], stream: int) -> native.Array:
        return upload(host, self._gpu, stream)

    def route(self, batch: Batch, ranks: int, stream: int) -> tuple[native.Array, native.Array, list[int]]:
        return native.route(native.Batch(*batch), ranks, stream)

    def pool(self, vectors: native.Array, positions: Batch, out: native.Array, stream: int) -> None:
        native.pool(vectors, native.Batch(*positions), out, stream)

    def spread(self, grad: native.Array, positions: Batch, stream: int) -> native.Array:
        return native.spread(grad, native.Batch(*positions), stream)

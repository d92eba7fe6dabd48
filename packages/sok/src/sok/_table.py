"""An embedding table on one device."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from os import PathLike

import numpy as np

from sok import _files
from sok._arrays import Array, Stream, gpu_number, to_numpy
from sok._backend import Backend, Combiner, accept_batch, accept_matrix, output, require
from sok._config import SGD, Config, Optimizer, Rows, select, whole
from sok._cuda import CudaBackend
from sok._extension import COMPILED
from sok._files import StrPath
from sok._numpy import NumpyBackend

_ASSIGN_BYTES = 256 << 20  # rows reach the GPU in pieces, so that loading needs little more room than the table


def _backend(device: object) -> Backend:
    if device is None:
        device = "cuda" if COMPILED else "cpu"
    return NumpyBackend() if str(device) == "cpu" else CudaBackend(gpu_number(device))


class Table:
    """A map from any int64 id to a trainable row of `dim` float32 values.

    A row is made when its id is first seen, uniform within `init_scale` of zero, from `seed` and the id alone.
    `capacity` is the number of rows to make room for at first. `device` is "cuda", "cuda:N" or "cpu"; the default is
    the current GPU, or the host in an install with SOK_NO_COMPILE.
    """

    def __init__(
        self,
        dim: int,
        optimizer: Optimizer | None = None,
        *,
        seed: int = 0,
        init_scale: float = 0.05,
        capacity: int = 1024,
        device: object = None,
    ) -> None:
        self._config = Config(dim, SGD() if optimizer is None else optimizer, seed, init_scale)
        capacity = max(whole("capacity", capacity, 0, 2**40), 1)
        self._backend = _backend(device)
        self._store = self._backend.store(self._config, capacity)

    def __len__(self) -> int:
        return self._store.size

    def __repr__(self) -> str:
        return f"<sok.Table of {len(self)} x {self.dim} on {self.device}, {self.optimizer}>"

    @property
    def dim(self) -> int:
        return self._config.dim

    @property
    def device(self) -> str:
        return self._backend.device

    @property
    def capacity(self) -> int:
        """The number of rows that there is room for now."""
        return self._store.capacity

    @property
    def optimizer(self) -> Optimizer:
        return self._config.optimizer

    @property
    def learning_rate(self) -> float:
        """The optimizer's learning rate. Set it to follow a schedule."""
        return self.optimizer.learning_rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self._config = replace(self._config, optimizer=replace(self.optimizer, learning_rate=value))

    def lookup(
        self,
        ids: Array,
        offsets: Array | None = None,
        *,
        combiner: Combiner = "sum",
        insert: bool = True,
        out: Array | None = None,
        stream: Stream = None,
    ) -> Array:
        """Give one row for each bag: the sum or mean of the rows of `ids[offsets[b]:offsets[b + 1]]`.

        With no offsets, every id is a bag. An empty bag gives zeros. With `insert=False` the table stays as it is
        and an unknown id reads as zeros. The result is `out` if given, else a `DeviceArray` or a NumPy array.
        """
        stream = self._backend.stream(stream, ids)
        batch = accept_batch(self._backend, ids, offsets, combiner, stream)
        target, result = output(self._backend, out, (batch.bags, self.dim), stream)
        self._store.lookup(batch, bool(insert), target, stream)
        return result

    def backward(
        self, ids: Array, offsets: Array | None, grad: Array, *, combiner: Combiner = "sum", stream: Stream = None
    ) -> None:
        """Take one optimizer step, given the gradient of the loss with respect to `lookup`'s result.

        The gradients of a repeated id are summed first, so each row takes one step. Unknown ids are inserted.
        """
        stream = self._backend.stream(stream, ids)
        batch = accept_batch(self._backend, ids, offsets, combiner, stream)
        grad = accept_matrix(self._backend, grad, "grad", (batch.bags, self.dim), stream)
        self._store.update(batch, grad, self.optimizer, stream)

    def export(self) -> Rows:
        """Copy all rows to the host, in the order of their ids."""
        rows = self._store.export()
        return select(rows, np.argsort(rows.ids))

    def assign(self, ids: Array, weights: Array, state: Array | None = None) -> None:
        """Set the rows of distinct ids, from arrays on any device. With no `state`, their accumulators start afresh."""
        ids = require(to_numpy(ids), "ids", "int64")
        weights = require(to_numpy(weights), "weights", "float32", (len(ids), self.dim))
        if len(np.unique(ids)) != len(ids):
            raise ValueError("ids must be distinct: a row cannot be given two values")
        if state is not None:
            if not self._config.stateful:
                raise ValueError("a table trained by SGD has no state: leave it out")
            state = require(to_numpy(state), "state", "float32", weights.shape)
        elif self._config.stateful:
            state = np.broadcast_to(np.float32(self._config.initial_state), weights.shape)
        step = _ASSIGN_BYTES // (4 * self.dim)
        for begin in range(0, len(ids), step):
            self._store.assign(select(Rows(ids, weights, state), slice(begin, begin + step)))

    def save(self, path: StrPath) -> None:
        """Write the rows, the optimizer and its state to one file, atomically."""
        _files.write(path, _files.Saved(self._config, self.export()))

    @staticmethod
    def load(path: StrPath | Iterable[StrPath], *, device: object = None) -> "Table":
        """Read a saved table, or all the files of a sharded one, onto any device."""
        return load_table(path, device, lambda rows: rows)


def load_table(paths: StrPath | Iterable[StrPath], device: object, keep: Callable[[Rows], Rows]) -> Table:
    """Join the rows that `keep` selects from the files of one table, reading one file at a time."""
    files = [paths] if isinstance(paths, str | PathLike) else list(paths)
    table: Table | None = None
    seen: set[int] = set()
    for path in files:
        saved = _files.read(path)
        if saved.ranks != len(files) or saved.rank in seen:
            raise ValueError(
                f"{path} is rank {saved.rank}'s part of a table saved by {saved.ranks} rank(s): "
                f"pass each rank's file exactly once (got {len(files)} file(s))"
            )
        seen.add(saved.rank)
        rows = keep(saved.rows)
        if table is None:
            table = Table(**vars(saved.config), capacity=len(rows.ids) * len(files), device=device)
        elif saved.config != table._config:
            raise ValueError(f"{path} and {files[0]} are not parts of one table: their settings differ")
        table.assign(*rows)
    if table is None:
        raise ValueError("there is no file to load: pass a path, or the paths of all shards")
    return table

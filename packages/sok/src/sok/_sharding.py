"""A table whose rows are spread over ranks by a hash of their ids."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum

import numpy as np

from sok import _files
from sok._arrays import Array, Stream, to_numpy
from sok._backend import Batch, Combiner, Handle, accept_batch, accept_matrix, output
from sok._config import Rows, select
from sok._files import StrPath
from sok._hashing import owners
from sok._table import Table, load_table
from sok._transport import Transport


class _Call(IntEnum):
    """What a rank tells the others that it is about to do."""

    REFUSE = 0
    LOOKUP = 1
    LOOKUP_WITHOUT_INSERT = 2
    BACKWARD = 3


class ShardedTable:
    """One rank's view of a table that all ranks share. `local` holds the rows that this rank owns.

    `lookup` and `backward` are collective: every rank calls them in the same order, each with a batch of its own,
    which may be empty. If one rank's batch is bad, all ranks raise and no row changes.
    """

    def __init__(self, local: Table, transport: Transport) -> None:
        if (device := getattr(transport, "device", local.device)) != local.device:
            raise ValueError(f"the table is on {local.device} and the transport on {device}: give both one device")
        if len(local) and (owners(local.export().ids, transport.size) != transport.rank).any():
            raise ValueError("the table has rows that other ranks own: start with an empty one, or use load()")
        self.local = local
        self.transport = transport
        self._backend = local._backend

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
        """Do as `Table.lookup`, fetching each row from its owner."""
        stream = self._backend.stream(stream, ids)
        with self._refusing_together(stream):
            batch = accept_batch(self._backend, ids, offsets, combiner, stream)
            target, result = output(self._backend, out, (batch.bags, self.local.dim), stream)
            grouped, positions, send = self._backend.route(batch, self.transport.size, stream)
        receive = self._agree(_Call.LOOKUP if insert else _Call.LOOKUP_WITHOUT_INSERT, send, stream)
        wanted = self._exchange(grouped, send, receive, stream)
        rows = self.local.lookup(wanted, insert=insert, stream=stream)
        fetched = self.transport.all_to_all(rows, receive, send, stream=stream)
        vectors = accept_matrix(self._backend, fetched, "the transport's result", (sum(send), self.local.dim), stream)
        self._backend.pool(vectors, Batch(positions, batch.offsets, batch.mean), target, stream)
        return result

    def backward(
        self, ids: Array, offsets: Array | None, grad: Array, *, combiner: Combiner = "sum", stream: Stream = None
    ) -> None:
        """Do as `Table.backward`. Each row takes one step, with the sum of its gradients from all ranks."""
        stream = self._backend.stream(stream, ids)
        with self._refusing_together(stream):
            batch = accept_batch(self._backend, ids, offsets, combiner, stream)
            grad = accept_matrix(self._backend, grad, "grad", (batch.bags, self.local.dim), stream)
            grouped, positions, send = self._backend.route(batch, self.transport.size, stream)
            shares = self._backend.spread(grad, Batch(positions, batch.offsets, batch.mean), stream)
        receive = self._agree(_Call.BACKWARD, send, stream)
        touched = self._exchange(grouped, send, receive, stream)
        self.local.backward(touched, None, self._exchange(shares, send, receive, stream), stream=stream)

    def save(self, path: StrPath) -> None:
        """Write this rank's rows, atomically. Each rank needs a path of its own."""
        rank, ranks = self.transport.rank, self.transport.size
        _files.write(path, _files.Saved(self.local._config, self.local.export(), rank, ranks))

    @staticmethod
    def load(paths: StrPath | Iterable[StrPath], transport: Transport, *, device: object = None) -> "ShardedTable":
        """Take this rank's rows from all the files of a table, however many ranks saved it."""

        def owned(rows: Rows) -> Rows:
            return select(rows, owners(rows.ids, transport.size) == transport.rank)

        device = getattr(transport, "device", None) if device is None else device
        return ShardedTable(load_table(paths, device, owned), transport)

    def _exchange(self, handle: Handle, send: Sequence[int], receive: Sequence[int], stream: int) -> Array:
        return self.transport.all_to_all(self._backend.publish(handle), send, receive, stream=stream)

    def _announce(self, call: _Call, send: Sequence[int], stream: int) -> list[list[int]]:
        """Tell each rank this call, the width of a row and how many ids it will get; give what they tell us."""
        notes = self._backend.upload(np.array([(call, self.local.dim, count) for count in send], np.int64), stream)
        one_each = [1] * self.transport.size
        return list(to_numpy(self._exchange(notes, one_each, one_each, stream)).tolist())

    def _agree(self, call: _Call, send: Sequence[int], stream: int) -> list[int]:
        """Give how many ids each rank will send. Ranks that disagree would hang or corrupt rows, so all raise."""
        notes = self._announce(call, send, stream)
        for rank, (their_call, their_dim, _) in enumerate(notes):
            if their_call == _Call.REFUSE:
                raise RuntimeError(f"rank {rank} refused its batch, so no rank did anything: see that rank's error")
            if (their_call, their_dim) != (call, self.local.dim):
                raise RuntimeError(
                    f"rank {rank} called {_Call(their_call).name.lower()} with dim {their_dim}, and this rank "
                    f"{call.name.lower()} with dim {self.local.dim}: all ranks must make the same calls in one order"
                )
        return [count for _, _, count in notes]

    @contextmanager
    def _refusing_together(self, stream: int) -> Iterator[None]:
        """Let the other ranks know of a failure here, so that they do not wait for ids that never come."""
        try:
            yield
        except Exception:
            self._announce(_Call.REFUSE, [0] * self.transport.size, stream)
            raise

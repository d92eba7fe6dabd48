"""Sampling over the buffers of many ranks, as if they were one."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from gear._buffer import Batch, ReplayBuffer


class Transport(Protocol):
    """What shards need of a network. `Communicator` is one."""

    @property
    def rank(self) -> int: ...

    @property
    def world_size(self) -> int: ...

    def all_to_all(self, rows: Tensor, send_counts: Sequence[int], receive_counts: Sequence[int]) -> Tensor: ...


class ShardedReplay:
    """One buffer per rank, all with the same fields and alpha. Each rank adds to its own `buffer`.

    `sample` and `update` are collective: every rank calls them, in the same order.
    An item's global index is `its index in its buffer * world_size + its rank`.
    """

    def __init__(self, buffer: ReplayBuffer, transport: Transport) -> None:
        self.buffer = buffer
        self._transport = transport

    def sample(self, batch_size: int) -> Batch:
        """Draws from all shards in proportion to priority. The batch is grouped by the rank that holds each item."""
        if batch_size < 0:
            raise ValueError(f"batch_size must not be negative, but is {batch_size}")
        rank, world_size = self._transport.rank, self._transport.world_size
        shares = self._shares()
        owners = torch.multinomial(shares, batch_size, replacement=True) if batch_size else shares.new_empty(0).long()
        wanted = owners.bincount(minlength=world_size).tolist()
        owed = self._swap_counts(wanted)
        drawn = self.buffer.sample(sum(owed))

        def deliver(rows: Tensor) -> Tensor:
            return self._transport.all_to_all(rows, owed, wanted)

        # Sorted, because ranks may list the same fields in different orders.
        data = {name: deliver(drawn.data[name]) for name in sorted(drawn.data)}
        return Batch(
            data, deliver(drawn.indices * world_size + rank), deliver(drawn.probabilities * float(shares[rank]))
        )

    def update(self, indices: Tensor, priorities: Tensor) -> None:
        """Sets priorities by global index. A bad index or value raises on the rank that would hold it."""
        if (indices.dtype, priorities.dtype, indices.dim()) != (torch.int64, torch.float32, 1):
            raise ValueError("indices must be an int64 vector, and priorities float32")
        if priorities.shape != indices.shape:
            raise ValueError(f"priorities must have shape {tuple(indices.shape)}, not {tuple(priorities.shape)}")
        world_size = self._transport.world_size
        indices, priorities = indices.to(self.buffer.device), priorities.detach().to(self.buffer.device)
        owners, order = (indices % world_size).sort()
        outgoing = owners.bincount(minlength=world_size).tolist()
        incoming = self._swap_counts(outgoing)
        self.buffer.update(
            self._transport.all_to_all(indices[order] // world_size, outgoing, incoming),
            self._transport.all_to_all(priorities[order], outgoing, incoming),
        )

    def _shares(self) -> Tensor:
        """Each shard's chance of holding a draw: by weight, or by size if no item has any."""
        own = [self.buffer.total_weight, len(self.buffer)]
        weights, sizes = self._swap(torch.tensor([own] * self._transport.world_size, dtype=torch.float64)).unbind(1)
        if not sizes.any():
            raise ValueError("cannot sample while every shard is empty: add items first")
        mass = weights if weights.any() else sizes
        return mass / mass.sum()

    def _swap_counts(self, counts: list[int]) -> list[int]:
        return self._swap(torch.tensor(counts)).tolist()

    def _swap(self, row_for_each_rank: Tensor) -> Tensor:
        one_each = [1] * self._transport.world_size
        return self._transport.all_to_all(row_for_each_rank.to(self.buffer.device), one_each, one_each).cpu()

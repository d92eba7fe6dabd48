"""Moves routed tokens between ranks without their padding. Everything here has gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from brt._native import operators, require_gpu, stream_for
from brt._runs import Regrouping, packing, transposition

__all__ = ["Communicator", "Exchange", "plan_exchange", "reorder"]


class Communicator:
    """Ranks joined by NCCL, on the current GPU of each. It shares nothing with PyTorch's process groups.

    All ranks pass the same `unique_id()`, which one of them makes, and call the same methods in the same order.
    """

    def __init__(self, unique_id: bytes, rank: int, world_size: int) -> None:
        nccl = _nccl()
        self.rank = rank
        self.world_size = world_size
        self.device = torch.device("cuda", torch.cuda.current_device())
        self._handle: int = nccl.nccl_connect(list(unique_id), rank, world_size, self.device.index)

    @staticmethod
    def unique_id() -> bytes:
        """The 128 bytes by which the ranks of one communicator find each other."""
        return bytes(_nccl().nccl_unique_id())

    def all_to_all(self, rows: Tensor, send_counts: Sequence[int], receive_counts: Sequence[int]) -> Tensor:
        """Sends the next `send_counts[r]` rows to each rank r, and returns the rows received, in rank order."""
        there = partial(self._transfer, list(send_counts), list(receive_counts))
        back = partial(self._transfer, list(receive_counts), list(send_counts))
        return _move(rows, there, back)

    def close(self) -> None:
        """Frees NCCL's resources. Call it on every rank, after the last backward pass."""
        handle, self._handle = self._handle, 0
        if handle:
            operators("distributed").nccl_disconnect(handle)

    def _transfer(self, outgoing: list[int], incoming: list[int], rows: Tensor) -> Tensor:
        if not self._handle:
            raise ValueError("this Communicator is closed")
        stream = stream_for(rows.device, "rows")
        target = rows.new_empty((max(0, sum(incoming)), *rows.shape[1:]))
        operators("distributed").nccl_all_to_all(self._handle, rows.contiguous(), outgoing, target, incoming, stream)
        return target


@dataclass(frozen=True)
class Exchange:
    """One routing's trip to the ranks that hold its experts, and back. Made by `plan_exchange`."""

    communicator: Communicator
    capacity: int
    sent: tuple[tuple[int, ...], ...]
    """`sent[r][e]` rows go to expert e of rank r."""
    received: tuple[tuple[int, ...], ...]
    """`received[r][e]` rows come from rank r to expert e of this rank."""

    @property
    def expert_sizes(self) -> list[int]:
        """The rows that each expert of this rank gets: split the result of `send` by these."""
        return [sum(column) for column in zip(*self.received, strict=True)]

    def send(self, buffers: Tensor) -> Tensor:
        """From [experts, capacity, ...] to the filled rows of all ranks for this rank's experts, grouped by expert."""
        if buffers.shape[:2] != self._slots:
            raise ValueError(f"buffers must have a shape that starts with {self._slots}, not {tuple(buffers.shape)}")
        packed = _regroup(buffers.flatten(0, 1), self._packing)
        arrived = self.communicator.all_to_all(packed, _per_rank(self.sent), _per_rank(self.received))
        return reorder(arrived, self.received)

    def send_back(self, rows: Tensor) -> Tensor:
        """The way back, for the experts' results: to [experts, capacity, ...], with zeros in the empty slots."""
        by_rank = _regroup(rows, transposition(self.received).inverse())
        packed = self.communicator.all_to_all(by_rank, _per_rank(self.received), _per_rank(self.sent))
        return _regroup(packed, self._packing.inverse()).view(*self._slots, *rows.shape[1:])

    @property
    def _slots(self) -> tuple[int, int]:
        return sum(map(len, self.sent)), self.capacity

    @property
    def _packing(self) -> Regrouping:
        return packing([load for rank in self.sent for load in rank], self.capacity)


def plan_exchange(communicator: Communicator, loads: Tensor, capacity: int) -> Exchange:
    """Tells each rank how many rows its experts will get, given `Routing.loads`. Waits for the stream.

    The ranks hold equal shares of the experts, in order.
    """
    ranks = communicator.world_size
    if loads.dtype != torch.int64 or loads.dim() != 1 or len(loads) % ranks:
        raise ValueError(
            f"loads must be an int64 vector whose length divides among {ranks} ranks, "
            f"not {list(loads.shape)} of {loads.dtype}"
        )
    outgoing = loads.reshape(ranks, len(loads) // ranks)
    incoming = communicator.all_to_all(outgoing, [1] * ranks, [1] * ranks)
    sent, received = (tuple(map(tuple, table)) for table in torch.stack([outgoing, incoming]).tolist())
    return Exchange(communicator, capacity, sent, received)


def reorder(rows: Tensor, counts: Sequence[Sequence[int]]) -> Tensor:
    """Regroups rows from rank-then-expert order to expert-then-rank, where `counts[rank][expert]` sizes each block.

    The transposed counts undo it.
    """
    return _regroup(rows, transposition(counts))


def _nccl() -> Any:
    if operators("distributed").nccl_linkage() == "none":
        raise RuntimeError("this brt was built with USE_NCCL=0: a Communicator needs a build with NCCL")
    require_gpu()
    return operators("distributed")


def _per_rank(table: Sequence[Sequence[int]]) -> list[int]:
    return [sum(row) for row in table]


def _regroup(rows: Tensor, plan: Regrouping) -> Tensor:
    if rows.shape[:1] != (plan.source_rows,):
        raise ValueError(f"the counts add up to {plan.source_rows} rows, but the shape is {tuple(rows.shape)}")
    return _move(rows, partial(_copy_runs, plan), partial(_copy_runs, plan.inverse()))


def _copy_runs(plan: Regrouping, rows: Tensor) -> Tensor:
    stream = stream_for(rows.device, "rows")
    runs = torch.tensor(plan.runs, dtype=torch.int64, device="cpu").view(-1, 3).to(rows.device, non_blocking=True)
    target = rows.new_empty((plan.target_rows, *rows.shape[1:]))
    operators("distributed").copy_runs(rows.contiguous(), runs, target, stream)
    return target


_Mover = Callable[[Tensor], Tensor]


class _Move(torch.autograd.Function):
    """A movement of rows, whose gradient is the movement back."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, there: _Mover, back: _Mover) -> Tensor:
        ctx.reverse = back, there
        return there(rows)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _move(gradients[0], *ctx.reverse), None, None


def _move(rows: Tensor, there: _Mover, back: _Mover) -> Tensor:
    moved: Tensor = _Move.apply(rows, there, back)  # type: ignore[no-untyped-call]
    return moved

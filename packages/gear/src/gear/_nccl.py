"""The NCCL transport between shards."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gear._native import load, ops, resolve_gpu, stream_of


class Communicator:
    """A NCCL communicator of gear's own, apart from any of PyTorch's. Every rank must make it, and close it.

    One rank calls `unique_id` and hands the result to the others, by `torch.distributed` or any other means.
    """

    def __init__(self, unique_id: bytes, rank: int, world_size: int, device: torch.device | str | int = "cuda") -> None:
        self.rank, self.world_size, self.device = rank, world_size, _gpu_for_nccl(device)
        self._handle: int | None = ops.nccl_connect(list(unique_id), rank, world_size, self.device.index)

    @staticmethod
    def unique_id() -> bytes:
        """A new meeting point, good for one communicator."""
        _gpu_for_nccl("cuda")
        return bytes(ops.nccl_unique_id())

    def all_to_all(self, rows: Tensor, send_counts: Sequence[int], receive_counts: Sequence[int]) -> Tensor:
        """Sends each rank its run of `rows`, and returns what arrives, in rank order."""
        if self._handle is None:
            raise ValueError("this Communicator is closed")
        received = rows.new_empty((max(sum(receive_counts), 0), *rows.shape[1:]))
        stream = stream_of(self.device)
        ops.nccl_all_to_all(self._handle, rows, list(send_counts), received, list(receive_counts), stream)
        return received

    def close(self) -> None:
        """Frees the communicator; a second call does nothing."""
        if self._handle is not None:
            ops.nccl_disconnect(self._handle)
            self._handle = None


def _gpu_for_nccl(device: torch.device | str | int) -> torch.device:
    if load("shards").nccl_linkage() == "none":
        raise RuntimeError("this gear was built with USE_NCCL=0: install a build with NCCL to connect shards")
    return resolve_gpu(device)

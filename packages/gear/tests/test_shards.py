import threading
from concurrent.futures import ThreadPoolExecutor

import gear
import pytest
import torch
from gear._native import ops
from torch.testing import assert_close

needs_nccl = pytest.mark.skipif(gear.build_info()["nccl"] == "none", reason="built with USE_NCCL=0")


class HostBuffer:
    """The part of ReplayBuffer that shards use, in plain PyTorch."""

    device = torch.device("cpu")

    def __init__(self, ids, priorities):
        self.ids, self.priorities, self.total_weight = ids, priorities, priorities.sum().item()

    def __len__(self):
        return len(self.ids)

    def sample(self, count):
        weights = self.priorities if self.total_weight else torch.ones(len(self))
        indices = torch.multinomial(weights, count, replacement=True) if count else torch.arange(0)
        return gear.Batch({"id": self.ids[indices]}, indices, weights[indices] / weights.sum())

    def update(self, indices, priorities):
        self.priorities[indices] = priorities


def gpu_buffer(ids, priorities):
    buffer = gear.ReplayBuffer(8, {"id": torch.tensor(0)})
    buffer.add({"id": ids}, priorities)
    return buffer


class Mailbox:
    """A transport between threads."""

    def __init__(self, rank, posted, barrier):
        self.rank, self.world_size, self.posted, self.barrier = rank, len(posted), posted, barrier

    def all_to_all(self, rows, send_counts, receive_counts):
        self.posted[self.rank] = rows.split(list(send_counts))
        self.barrier.wait()
        parts = [sent[self.rank] for sent in self.posted]
        self.barrier.wait()
        assert [len(part) for part in parts] == list(receive_counts)
        return torch.cat(parts)


@pytest.fixture(params=[HostBuffer, pytest.param(gpu_buffer, marks=pytest.mark.gpu)])
def on_every_rank(request):
    """Runs `work(shard, rank)` on one thread per list of priorities. Each item's id is its global index."""

    def run(priorities, work):
        ranks = len(priorities)
        posted, barrier = [None] * ranks, threading.Barrier(ranks, timeout=60)

        def one(rank):
            own = torch.tensor(priorities[rank], dtype=torch.float32)
            buffer = request.param(torch.arange(len(own)) * ranks + rank, own)
            return work(gear.ShardedReplay(buffer, Mailbox(rank, posted, barrier)), rank)

        with ThreadPoolExecutor(ranks) as pool:
            return list(pool.map(one, range(ranks)))

    return run


@pytest.mark.parametrize(
    ("priorities", "chances"),
    [
        ([[1, 3], [], [0, 0], [4, 2]], [0.1, 0, 0, 0.4, 0.3, 0, 0, 0.2]),
        ([[0], [0, 0], [], [0]], [0.25, 0.25, 0, 0.25, 0, 0.25, 0, 0]),
    ],
)
def test_shards_sample_as_one_buffer(on_every_rank, priorities, chances):
    sizes, chances = [30_000, 40_000, 0, 30_000], torch.tensor(chances)
    for size, batch in zip(
        sizes, on_every_rank(priorities, lambda shard, rank: shard.sample(sizes[rank])), strict=True
    ):
        indices = batch.indices.cpu()
        assert batch.data["id"].tolist() == indices.tolist()
        assert_close(batch.probabilities.cpu(), chances[indices])
        assert_close(indices.bincount(minlength=8).float(), chances * size, rtol=0.1, atol=0)


def test_updates_reach_the_rank_that_holds_the_item(on_every_rank):
    def update(shard, rank):
        indices = torch.tensor([[5, 1, 0], [], [3]][rank], dtype=torch.int64)
        shard.update(indices, indices + 10.0)
        return shard.buffer.priorities.tolist()

    assert on_every_rank([[1, 1]] * 3, update) == [[10, 13], [11, 1], [1, 15]]


def test_every_rank_hears_that_all_are_empty(on_every_rank):
    def sample(shard, rank):
        with pytest.raises(ValueError, match="every shard is empty"):
            shard.sample(1)

    on_every_rank([[], []], sample)


@pytest.mark.gpu
@needs_nccl
def test_one_rank_over_nccl():
    communicator = gear.Communicator(gear.Communicator.unique_id(), 0, 1)
    shard = gear.ShardedReplay(gpu_buffer(torch.arange(3) * 10, torch.ones(3)), communicator)
    shard.update(torch.tensor([2, 0]), torch.zeros(2))
    batch = shard.sample(5)
    assert (batch.data["id"].tolist(), batch.probabilities.tolist()) == ([10] * 5, [1] * 5)
    assert shard.sample(0).indices.shape == (0,)
    with pytest.raises(ValueError, match="send_counts adds up to 4 but there are 5 rows"):
        communicator.all_to_all(batch.indices, [4], [4])
    communicator.close()
    with pytest.raises(ValueError, match="closed"):
        shard.sample(1)


@needs_nccl
def test_an_exception_crosses_from_the_nccl_library():
    with pytest.raises(ValueError, match="unique_id must hold 128 bytes, not 3"):
        ops.nccl_connect([1, 2, 3], 0, 1, 0)


BESIDE_PYTORCH = """
import sys

def ours():
    import gear
    communicator = gear.Communicator(gear.Communicator.unique_id(), 0, 1)
    return lambda x: communicator.all_to_all(x, [3], [3]), communicator.close

def theirs():
    import torch, torch.distributed as dist
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=torch.device("cuda", 0))
    def exchange(x):
        received = torch.empty_like(x)
        dist.all_to_all_single(received, x)
        return received
    return exchange, dist.destroy_process_group

both = [globals()[name]() for name in sys.argv[1:]]
import torch
x = torch.arange(3, device="cuda")
for exchange, _ in both * 2:
    x = exchange(x + 1)
result = x.tolist()
for _, close in both:
    close()
print(result)
"""


@pytest.mark.gpu
@needs_nccl
@pytest.mark.parametrize("order", [("ours", "theirs"), ("theirs", "ours")], ids="-".join)
def test_nccl_works_beside_pytorchs(python, order):
    assert python(BESIDE_PYTORCH, *order) == "[4, 5, 6]"


ONE_OF_TWO = """
import sys, torch, gear
rank = int(sys.argv[2])
torch.cuda.set_device(rank)
buffer = gear.ReplayBuffer(1, {"id": torch.tensor(0)})
buffer.add({"id": torch.tensor([10 + rank])}, torch.tensor([float(rank)]))
communicator = gear.Communicator(bytes.fromhex(sys.argv[1]), rank, 2)
drawn = gear.ShardedReplay(buffer, communicator).sample(3).data["id"].tolist()
communicator.close()
print(drawn)
"""


@pytest.mark.multi_gpu
@needs_nccl
def test_two_ranks_over_nccl(python):
    unique_id = gear.Communicator.unique_id().hex()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda rank: python(ONE_OF_TWO, unique_id, rank), range(2))) == ["[11, 11, 11]"] * 2

import queue
from concurrent.futures import ThreadPoolExecutor

import brt
import pytest
import torch
from brt import distributed
from brt.distributed import Communicator, plan_exchange, reorder
from brt.router import combine, dispatch, route

with_nccl = pytest.mark.skipif(brt.build_info()["nccl"] == "none", reason="built with USE_NCCL=0")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """The GPU, or the CPU with slicing in place of the kernel, to test the arithmetic anywhere."""

    def copy_runs(plan, rows):
        assert list(plan.runs) == sorted(plan.runs)
        target = rows.new_zeros((plan.target_rows, *rows.shape[1:]))
        for to, start, length in plan.runs:
            target[to : to + length] = rows[start : start + length]
        return target

    if request.param == "cpu":
        monkeypatch.setattr(distributed, "_copy_runs", copy_runs)
    return request.param


class Wires:
    """A communicator between threads: one queue from each rank to each rank."""

    def __init__(self, rank, queues):
        self.rank, self.world_size, self.queues = rank, len(queues), queues

    def all_to_all(self, rows, send_counts, receive_counts):
        for wire, part in zip(self.queues[self.rank], rows.split(send_counts), strict=True):
            wire.put(part)
        parts = [wires[self.rank].get(timeout=60) for wires in self.queues]
        assert list(map(len, parts)) == receive_counts
        return torch.cat(parts)


@pytest.mark.parametrize("counts", [[[2, 0, 3], [1, 4, 0]], [[0, 0]], [[5]], [[1], [2]], [[7, 1] * 20] * 9])
@pytest.mark.parametrize("row_shape", [(), (3,), (2, 1030)])
def test_reorder_and_its_gradient(device, counts, row_shape):
    table = torch.tensor(counts)
    expert_of_row = torch.arange(table.shape[1]).repeat(len(table)).repeat_interleave(table.flatten())
    order = expert_of_row.argsort(stable=True).to(device)
    rows = torch.randn(len(order), *row_shape, device=device).half().requires_grad_()
    grouped, gradient = reorder(rows, counts), torch.randn_like(rows)
    grouped.backward(gradient)
    assert torch.equal(grouped, rows[order])
    assert torch.equal(rows.grad[order], gradient)
    assert torch.equal(reorder(grouped, table.T.tolist()), rows)


@pytest.mark.parametrize(
    ("counts", "message"), [([[2]], "add up to 2"), ([[4, -1]], "negative"), ([[1], [1, 1]], "rect")]
)
def test_bad_counts(counts, message):
    with pytest.raises(ValueError, match=message):
        reorder(torch.zeros(3), counts)


@pytest.mark.parametrize(("ranks", "experts_each"), [(1, 3), (4, 1), (5, 3)])
def test_every_row_reaches_its_expert_and_returns(device, ranks, experts_each):
    experts, capacity = ranks * experts_each, 4
    loads = torch.randint(capacity + 1, (ranks, experts), device=device)
    loads[1:2] = 0
    buffers = torch.randn(ranks, experts, capacity, 6, device=device)
    filled = torch.arange(capacity, device=device) < loads[..., None]
    queues = [[queue.Queue() for _ in range(ranks)] for _ in range(ranks)]

    def one_rank(rank):
        exchange = plan_exchange(Wires(rank, queues), loads[rank], capacity)
        arrived = exchange.send(buffers[rank])
        return arrived.split(exchange.expert_sizes), exchange.send_back(arrived[:, :2])

    with ThreadPoolExecutor(ranks) as pool:
        held, returned = zip(*pool.map(one_rank, range(ranks)), strict=True)
    for expert in range(experts):
        assert torch.equal(held[expert // experts_each][expert % experts_each], buffers[:, expert][filled[:, expert]])
    assert torch.equal(torch.stack(returned), buffers[..., :2] * filled[..., None])


@pytest.fixture
def alone():
    communicator = Communicator(Communicator.unique_id(), 0, 1)
    yield communicator
    communicator.close()


@pytest.mark.gpu
@with_nccl
@pytest.mark.parametrize("count", [0, 90])
def test_a_layer_over_nccl_equals_the_local_one(alone, count):
    routing = route(torch.rand(count, 4, device="cuda"), 2, 45)
    tokens = torch.randn(count, 16, device="cuda", requires_grad=True)
    exchange = plan_exchange(alone, routing.loads, 45)
    remote = combine(exchange.send_back(exchange.send(dispatch(tokens, routing)).sin()), routing)
    local = combine(dispatch(tokens, routing).sin(), routing)
    assert torch.equal(remote, local)
    assert torch.equal(*(torch.autograd.grad(out.sum(), tokens)[0] for out in (remote, local)))


@pytest.mark.gpu
@with_nccl
def test_bad_transfers_are_refused_before_they_can_hang(alone):
    rows = torch.ones(3, device="cuda")
    for sent, received, message in [([3], [2], "sends itself 3"), ([1, 2], [3], "each of 1 ranks"), ([3], [-1], "-1")]:
        with pytest.raises(ValueError, match=message):
            alone.all_to_all(rows, sent, received)
    with pytest.raises(ValueError, match="rank 1 is not one of 1"):
        Communicator(bytes(128), 1, 1)
    with pytest.raises(ValueError, match="between 0 and the capacity"):
        plan_exchange(alone, torch.tensor([4], device="cuda"), 3).send(rows[None])
    alone.close()
    with pytest.raises(ValueError, match="closed"):
        alone.all_to_all(rows, [3], [3])


TWO_NCCLS = """
import sys
for name in sys.argv[1:]:
    if name == "brt":
        from brt.distributed import Communicator
        ours = Communicator(Communicator.unique_id(), 0, 1)
    else:
        import torch, torch.distributed as theirs
        theirs.init_process_group("nccl", store=theirs.HashStore(), rank=0, world_size=1)
        theirs.all_reduce(torch.ones(1, device="cuda"))
rows, out = torch.arange(4, device="cuda"), torch.arange(4, device="cuda")
for _ in range(3):
    theirs.all_to_all_single(out, ours.all_to_all(2 * rows, [4], [4]))
    rows = out.clone()
answer = rows.tolist()
ours.close()
theirs.destroy_process_group()
print(answer)
"""


@pytest.mark.gpu
@with_nccl
@pytest.mark.parametrize("order", ["brt torch", "torch brt"])
def test_nccl_works_beside_pytorchs(run_script, order):
    assert run_script(TWO_NCCLS, *order.split()) == "[0, 8, 16, 24]"


UNEVEN = """
import sys, torch
from brt.distributed import Communicator
rank = int(sys.argv[1])
torch.cuda.set_device(rank)
communicator = Communicator(bytes.fromhex(sys.argv[2]), rank, 2)
rows = torch.tensor([10.0, 11.0, 12.0] if rank else [0.0], device="cuda", requires_grad=True)
received = communicator.all_to_all(rows, [2, 1] if rank else [0, 1], [1, 1] if rank else [0, 2])
(received * (rank + 1)).sum().backward()
answer = received.tolist(), rows.grad.tolist()
communicator.close()
print(*answer)
"""


@pytest.mark.multi_gpu
@with_nccl
def test_an_uneven_exchange_between_two_gpus(run_script):
    meeting = Communicator.unique_id().hex()
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(run_script, [UNEVEN] * 2, "01", [meeting] * 2))
    assert answers == ["[10.0, 11.0] [2.0]", "[0.0, 12.0] [1.0, 1.0, 2.0]"]

import gc
import threading

import gear
import pytest
import torch
from gear._native import ops
from torch.testing import assert_close

pytestmark = pytest.mark.gpu


def make_items(count):
    """Rows that are copied in words of 16, 4 and 1 bytes, by several warps, and not at all."""
    return {
        "frames": torch.randn(count, 5, 260),
        "reward": torch.randn(count),
        "done": torch.rand(count, 7) < 0.5,
        "logits": torch.randn(count, 3).bfloat16(),
        "nothing": torch.empty(count, 0),
    }


def make_buffer(capacity, **settings):
    return gear.ReplayBuffer(capacity, {name: rows[0] for name, rows in make_items(1).items()}, **settings)


def numbered(priorities, capacity=None, **settings):
    """A buffer in which each item is its own index."""
    buffer = gear.ReplayBuffer(capacity or len(priorities), {"id": torch.tensor(0)}, **settings)
    buffer.add({"id": torch.arange(len(priorities))}, priorities)
    return buffer


def same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize("storage", ["pinned", "device"])
@pytest.mark.parametrize("source", ["cpu", "cuda"])
def test_the_ring_overwrites_its_oldest_items(storage, source):
    buffer, expected, added = make_buffer(50, storage=storage), make_items(50), 0
    for count in (20, 0, 25, 17, 50, 1):
        items, slots = make_items(count), torch.arange(added, added + count) % 50
        same(buffer.add({name: rows.to(source) for name, rows in items.items()}), slots)
        added += count
        assert len(buffer) == min(added, 50)
        for name, rows in items.items():
            expected[name][slots] = rows
        picks = torch.randint(len(buffer), (70,))
        same(buffer.gather(picks), {name: rows[picks] for name, rows in expected.items()})


@pytest.mark.parametrize(("size", "capacity"), [(1, 1), (32, 32), (33, 33), (700, 5000), (40_000, 40_000)])
@pytest.mark.parametrize("alpha", [1.0, 0.0])
def test_each_draw_lands_where_a_cumulative_sum_puts_it(size, capacity, alpha):
    priorities = torch.randint(4, (size,)).float()
    priorities[size // 2] = 5
    weights = (priorities if alpha else priorities > 0).double()
    generator = torch.Generator("cuda")
    batch = numbered(priorities, capacity, alpha=alpha).sample(2000, generator=generator.manual_seed(3))
    draws = torch.rand(2000, dtype=torch.float64, device="cuda", generator=generator.manual_seed(3)).cpu()
    expected = torch.searchsorted(weights.cumsum(0), draws * weights.sum(), right=True)
    same(batch.indices, expected)
    same(batch.data["id"], expected)
    assert_close(batch.probabilities.cpu(), (weights / weights.sum())[expected].float(), rtol=1e-6, atol=0)


def test_frequencies_follow_priority_to_the_alpha():
    torch.manual_seed(0)
    priorities = torch.tensor([1.0, 0.0, 4.0, 100.0, 0.01])
    chances = priorities**0.6 / (priorities**0.6).sum()
    batch = numbered(priorities, alpha=0.6).sample(200_000)
    assert_close(batch.indices.bincount().cpu() / 200_000, chances, rtol=0, atol=0.004)
    assert_close(batch.probabilities, chances.cuda()[batch.indices], rtol=1e-5, atol=0)


def test_a_draw_at_either_end_lands_on_an_item_with_weight():
    buffer = numbered(torch.tensor([0.0, 0.1, 0.7, 0.0] + [0.0] * 60))
    draws = torch.tensor([0, 1 - 2**-53, 1], dtype=torch.float64, device="cuda")
    indices, chances = torch.empty(3, dtype=torch.int64, device="cuda"), torch.empty(3, device="cuda")
    ops.sample(buffer._priorities, buffer._sums, 1.0, 64, draws, indices, chances, 0)
    assert indices.tolist() == [1, 2, 2]


def test_with_no_weight_all_items_are_equally_likely():
    batch = numbered(torch.tensor([0.0, -0.0, 0.0, 0.0]), capacity=100).sample(1000)
    assert batch.indices.unique().tolist() == [0, 1, 2, 3]
    assert batch.probabilities.unique().tolist() == [0.25]


@pytest.mark.parametrize("count", [3, 256, 257, 20_000])
def test_update_keeps_the_largest_of_repeats_and_does_not_drift(count):
    expected = torch.rand(9000)
    buffer = numbered(expected)
    indices = torch.randint(9000, (count,))
    for scale in (1e30, 1):
        priorities = torch.rand(count) * scale
        buffer.update(indices.cuda(), priorities.cuda().requires_grad_())
        expected.scatter_reduce_(0, indices, priorities, "amax", include_self=False)
        same(buffer.priorities, expected)
        assert buffer.total_weight == pytest.approx(expected.double().sum().item(), rel=1e-12)


def test_new_items_get_the_highest_priority_so_far():
    buffer = gear.ReplayBuffer(4, {"id": torch.tensor(0)})
    buffer.add({"id": torch.arange(2)})
    buffer.update(torch.tensor([0]), torch.tensor([7.0]))
    buffer.update(torch.tensor([0]), torch.tensor([2.0]))
    buffer.add({"id": torch.arange(1)})
    assert buffer.priorities.tolist() == [2, 1, 7]


@pytest.mark.parametrize(
    "make",
    [torch.rand, torch.ones, torch.zeros, lambda n: torch.randint(3, (n,)).float(), lambda n: torch.rand(n) ** 40],
)
@pytest.mark.parametrize("size", [1, 100, 70_000])
def test_top_k_equals_a_stable_sort(make, size):
    priorities = make(size)
    buffer, order = numbered(priorities, size + 5), priorities.argsort(descending=True, stable=True)
    for k in {min(k, size) for k in (0, 1, 37, 3000, size)}:
        same(buffer.top_k(k), order[:k])


@pytest.mark.parametrize(
    ("indices", "priorities", "error", "message"),
    [
        ([0, 3], [5.0, 5.0], IndexError, r"indices\[1\] is 3 but the buffer holds 3"),
        ([0] * 300 + [2**40, -1], [5.0] * 302, IndexError, r"indices\[300\] is 1099511627776"),
        ([-1], [5.0], IndexError, r"indices\[0\] is -1"),
        ([0, 1], [5.0, -1.0], ValueError, r"priorities\[1\] is -1"),
        ([0], [float("nan")], ValueError, "finite"),
        ([0], [float("inf")], ValueError, "finite"),
        ([0.0], [5.0], ValueError, "indices must have dtype Long"),
        ([0], [5], ValueError, "priorities must have dtype Float"),
        ([0, 1], [5.0], ValueError, r"priorities must have shape \[2\], not \[1\]"),
        ([[0]], [5.0], ValueError, "indices must have shape"),
    ],
)
def test_a_bad_update_changes_nothing(indices, priorities, error, message):
    buffer = numbered(torch.ones(3), capacity=8)
    with pytest.raises(error, match=message):
        buffer.update(torch.tensor(indices), torch.tensor(priorities))
    assert (buffer.priorities.tolist(), buffer.total_weight) == ([1, 1, 1], 3)


@pytest.mark.parametrize(
    ("items", "priorities", "message"),
    [
        ({"other": torch.tensor([9])}, None, "must have the fields"),
        ({"id": torch.tensor([9.0])}, None, "field 'id' must be a batch of torch.int64"),
        ({"id": torch.tensor(9)}, None, "field 'id' must be a batch"),
        ({"id": torch.arange(4)}, None, "add fewer"),
        ({"id": torch.tensor([9])}, torch.tensor([-1.0]), "not negative"),
    ],
)
def test_a_bad_add_loses_nothing(items, priorities, message):
    buffer = numbered(torch.ones(3))
    with pytest.raises(ValueError, match=message):
        buffer.add(items, priorities)
    assert buffer.gather(torch.arange(3))["id"].tolist() == [0, 1, 2]


def test_an_empty_buffer():
    buffer = make_buffer(4)
    buffer.update(torch.arange(0), torch.empty(0))
    assert buffer.sample(0).data["frames"].shape == (0, 5, 260)
    with pytest.raises(ValueError, match="empty buffer"):
        buffer.sample(1)
    with pytest.raises(ValueError, match="k must be between"):
        buffer.top_k(1)
    with pytest.raises(IndexError):
        buffer.gather(torch.tensor([0]))


def test_strided_and_unaligned_input():
    buffer, flat = gear.ReplayBuffer(8, {"x": torch.zeros(4)}), torch.arange(17.0, device="cuda")
    batches = [flat[1:].view(4, 4), flat[:16].view(4, 4).T]
    for batch in batches:
        buffer.add({"x": batch})
    same(buffer.gather(torch.arange(8, device="cuda")[::2])["x"], torch.cat(batches)[::2])


def test_pageable_storage_is_refused():
    indices, rows = torch.zeros(1, dtype=torch.int64, device="cuda"), torch.zeros(1, device="cuda")
    with pytest.raises(ValueError, match="must be pinned"):
        ops.gather([torch.zeros(2)], indices, [rows], 0)


def test_offsets_past_four_gibibytes():
    buffer = gear.ReplayBuffer(4100, {"x": torch.empty(2**20 + 1, dtype=torch.uint8)}, storage="device")
    buffer._cursor = buffer._size = 4098
    rows = torch.randint(256, (2, 2**20 + 1), dtype=torch.uint8, device="cuda")
    same(buffer.gather(buffer.add({"x": rows}))["x"], rows)
    same(buffer._fields["x"][4098:], rows)


def test_work_follows_the_callers_stream_and_outlives_the_buffer():
    buffer, ids = numbered(torch.ones(64)), torch.zeros(64, dtype=torch.int64, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        buffer.add({"id": ids.fill_(7)})
        batch = buffer.sample(10)
        del buffer
        gc.collect()
        assert batch.data["id"].tolist() == [7] * 10


def test_a_new_thread_can_use_the_buffer():
    buffer, found = numbered(torch.tensor([0.0, 1.0])), []
    thread = threading.Thread(target=lambda: found.extend(buffer.sample(2).data["id"].tolist()))
    thread.start()
    thread.join()
    assert found == [1, 1]

"""Real NCCL calls: at world size 1, beside PyTorch's NCCL, and on two GPUs where there are two."""

import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
import sok
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.usefixtures("nccl")

BESIDE_TORCH = """
import {first}
import {second}
import torch.distributed as dist

dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
with sok.Communicator(sok.Communicator.unique_id(), 0, 1) as communicator:
    values = torch.arange(6.0, device="cuda")
    for _ in range(2):
        theirs = torch.empty_like(values)
        dist.all_to_all_single(theirs, values + 1)
        values = torch.from_dlpack(communicator.all_to_all(theirs, [6], [6]))
    print("result", values.tolist())
dist.destroy_process_group()
"""

ONE_OF_TWO = """
import pathlib, sys, time
import numpy as np
import sok

rank, meeting = int(sys.argv[1]), pathlib.Path(sys.argv[2])
if rank == 0:
    meeting.with_suffix(".draft").write_bytes(sok.Communicator.unique_id())
    meeting.with_suffix(".draft").replace(meeting)
while not meeting.exists():
    time.sleep(0.05)
device = f"cuda:{rank}"
with sok.Communicator(meeting.read_bytes(), rank, 2, device=device) as communicator:
    table = sok.ShardedTable(sok.Table(4, sok.SGD(1), init_scale=0, device=device), communicator)
    ids = sok.to_device(np.arange(100), device)
    table.backward(ids, None, sok.to_device(np.full((100, 4), rank + 1, np.float32), device))
    assert (sok.to_numpy(table.lookup(ids)) == -3).all()
    assert len(table.local) == (sok.owners(np.arange(100), 2) == rank).sum()
"""


@pytest.fixture
def communicator():
    with sok.Communicator(sok.Communicator.unique_id(), 0, 1) as communicator:
        yield communicator


@pytest.mark.gpu
def test_all_to_all(gpu, communicator):
    for rows in (0, 1, 100_000):
        values = np.arange(3 * rows).reshape(rows, 3)
        assert_array_equal(sok.to_numpy(communicator.all_to_all(gpu.put(values), [rows], [rows])), values)
    for send, receive, message in [([1], [1], "adds up"), ([2], [3], "from itself"), ([1, 1], [2], "one count")]:
        with pytest.raises(ValueError, match=message):
            communicator.all_to_all(gpu.put([1, 2]), send, receive)
    communicator.close()
    with pytest.raises(ValueError, match="closed"):
        communicator.all_to_all(gpu.put([1]), [1], [1])


@pytest.mark.gpu
def test_a_sharded_table_at_world_size_1(gpu, host, random_batch, communicator):
    sharded, plain = sok.ShardedTable(gpu.table(16), communicator), host.table(16)
    for seed in range(3):
        ids, offsets = random_batch(seed)
        pooled = host.lookup(plain, ids, offsets, combiner="mean")
        assert_allclose(gpu.lookup(sharded, ids, offsets, combiner="mean"), pooled, atol=1e-5)
        gpu.backward(sharded, ids, offsets, pooled, combiner="mean")
        host.backward(plain, ids, offsets, pooled, combiner="mean")
    assert_allclose(sharded.local.export().weights, plain.export().weights, atol=1e-5)
    with pytest.raises(ValueError, match="give both one device"):
        sok.ShardedTable(plain, communicator)


@pytest.mark.gpu
def test_bad_arguments_to_join():
    with pytest.raises(ValueError, match="128 bytes"):
        sok.Communicator(b"short", 0, 1)
    with pytest.raises(ValueError, match="rank must be from 0 to 1"):
        sok.Communicator(bytes(128), 2, 2)


@pytest.mark.gpu
@pytest.mark.usefixtures("torch_installed")
@pytest.mark.parametrize(("first", "second"), [("sok", "torch"), ("torch", "sok")])
def test_beside_pytorchs_nccl(first, second):
    script = BESIDE_TORCH.format(first=first, second=second)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "result [2.0, 3.0, 4.0, 5.0, 6.0, 7.0]" in done.stdout


@pytest.mark.multi_gpu
def test_two_ranks_on_two_gpus(tmp_path):
    with ExitStack() as stack:
        ranks = []
        for rank in "01":
            ranks.append(
                stack.enter_context(subprocess.Popen([sys.executable, "-c", ONE_OF_TWO, rank, tmp_path / "id"]))
            )
            stack.callback(ranks[-1].kill)
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]

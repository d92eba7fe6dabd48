"""One training step (lookup, backward, optimizer) in sok and in PyTorch's EmbeddingBag with sparse gradients.

Both start from the same rows, see the same batches, and must end with the same rows. Needs PyTorch and a GPU.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import sok
import torch
from torch.utils.dlpack import from_dlpack

LEARNING_RATE = 0.01
ACCUMULATOR = 0.1
BATCHES = 8  # steps cycle through these, so that no step finds its rows in the cache by repetition alone


class Case(NamedTuple):
    bags: int
    ids_per_bag: int
    dim: int


class Batch(NamedTuple):
    ids: torch.Tensor
    offsets: torch.Tensor
    grad: torch.Tensor


Step = Callable[[Batch], None]

CASES = [Case(256, 4, 16), Case(8192, 20, 64), Case(65536, 1, 128), Case(65536, 20, 128)]


def make_batch(case: Case, rows: int, skewed: bool, seed: int) -> Batch:
    """Draw bags whose lengths average `ids_per_bag`, with uniform or Zipf ids."""
    rng = np.random.default_rng(seed)
    offsets = np.concatenate([[0], rng.integers(1, 2 * case.ids_per_bag, case.bags).cumsum()])
    ids = rng.zipf(1.1, offsets[-1]) % rows * 7919 % rows if skewed else rng.integers(0, rows, offsets[-1])
    grad = rng.standard_normal((case.bags, case.dim), np.float32) / 100
    return Batch(*(torch.from_numpy(array).cuda() for array in (ids, offsets, grad)))


def pytorch_step(bag: torch.nn.EmbeddingBag, adagrad: bool) -> Step:
    optimizer = (
        torch.optim.Adagrad(bag.parameters(), LEARNING_RATE, initial_accumulator_value=ACCUMULATOR)
        if adagrad
        else torch.optim.SGD(bag.parameters(), LEARNING_RATE)
    )

    def step(batch: Batch) -> None:
        optimizer.zero_grad()
        bag(batch.ids, batch.offsets).backward(batch.grad)
        optimizer.step()

    return step


def sok_step(table: sok.Table) -> Step:
    def step(batch: Batch) -> None:
        from_dlpack(table.lookup(batch.ids, batch.offsets))
        table.backward(batch.ids, batch.offsets, batch.grad)

    return step


def milliseconds(step: Step, batches: list[Batch]) -> float:
    """Give the wall-clock time of a step, averaged over one pass."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for batch in batches:
        step(batch)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000 / len(batches)


def measure(batches: list[Batch], rows: int, adagrad: bool, rounds: int) -> tuple[float, float]:
    """Give the median times of PyTorch and sok, which take turns. The first round is a warm-up."""
    dim = batches[0].grad.shape[1]
    table = sok.Table(dim, sok.Adagrad(LEARNING_RATE, ACCUMULATOR) if adagrad else sok.SGD(LEARNING_RATE))
    every_id = torch.arange(rows, device="cuda")
    start = from_dlpack(table.lookup(every_id))
    bag = torch.nn.EmbeddingBag(rows, dim, mode="sum", sparse=True, include_last_offset=True, _weight=start.clone())
    steps = (pytorch_step(bag, adagrad), sok_step(table))
    times = [[milliseconds(step, batches) for step in steps] for _ in range(rounds + 1)]
    if (from_dlpack(table.lookup(every_id)) - bag.weight).norm() > 0.01 * (start - bag.weight).norm():
        raise SystemExit("sok and PyTorch trained to different rows, so their times cannot be compared")
    theirs, ours = zip(*times[1:], strict=True)
    return statistics.median(theirs), statistics.median(ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000, help="rows in the table (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=7, help="timed passes over the batches (default: %(default)s)")
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, sok {sok.build_info()}\n")
    print("| bags | ids per bag | dim | ids | optimizer | PyTorch, ms | sok, ms | ratio |\n" + "|---" * 8 + "|")
    for case, skewed in itertools.product(CASES, (False, True)):
        batches = [make_batch(case, options.rows, skewed, seed) for seed in range(BATCHES)]
        for adagrad in (False, True):
            theirs, ours = measure(batches, options.rows, adagrad, options.rounds)
            labels = [*map(str, case), "Zipf" if skewed else "uniform", "Adagrad" if adagrad else "SGD"]
            print(f"| {' | '.join(labels)} | {theirs:.3f} | {ours:.3f} | {theirs / ours:.1f} |", flush=True)


if __name__ == "__main__":
    main()

"""gear against torch.multinomial, host indexing and a copy. Prints a Markdown table; needs a GPU and 9 GB of memory."""

import statistics
import time
from collections.abc import Callable, Iterator

import gear
import torch

Work = Callable[[], object]
# Items held, floats in an item, items in a batch.
SHAPES = [(10_000, 64, 32), (1_000_000, 256, 256), (1_000_000, 256, 4096), (16_000, 65_536, 64), (16_000_000, 8, 1024)]


def microseconds(work: Work) -> float:
    """The median of 50 calls after 10 to warm up, each timed until the GPU is idle."""
    times = []
    for _ in range(60):
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[10:]) * 1e6


def cases(size: int, width: int, batch: int) -> Iterator[tuple[str, Work, Work]]:
    rows = torch.ones(size, width)
    priorities, errors = torch.rand(size, device="cuda"), torch.rand(batch, device="cuda")
    buffer = gear.ReplayBuffer(size, {"x": rows[0]})
    buffer.add({"x": rows}, priorities)
    staging = torch.empty(batch, width, pin_memory=True)

    def torch_sample() -> torch.Tensor:
        indices = torch.multinomial(priorities, batch, replacement=True)
        torch.index_select(rows, 0, indices.cpu(), out=staging).to("cuda", non_blocking=True)
        return indices

    def torch_update(indices: torch.Tensor) -> None:
        priorities[indices] = errors

    drawn = torch_sample()
    yield "sample", torch_sample, lambda: buffer.sample(batch)
    yield "update", lambda: torch_update(drawn), lambda: buffer.update(drawn, errors)
    yield "both", lambda: torch_update(torch_sample()), lambda: buffer.update(buffer.sample(batch).indices, errors)
    yield "top-k", lambda: priorities.topk(batch), lambda: buffer.top_k(batch)


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, CUDA {gear.build_info()['cuda']}\n")
    print("| items | bytes each | batch | operation | PyTorch µs | gear µs | speed-up |\n" + "|---" * 7 + "|")
    for size, width, batch in SHAPES:
        for name, baseline, ours in cases(size, width, batch):
            before, after = microseconds(baseline), microseconds(ours)
            print(
                f"| {size:,} | {4 * width:,} | {batch} | {name} | {before:.0f} | {after:.0f} | {before / after:.2f} |"
            )


if __name__ == "__main__":
    main()

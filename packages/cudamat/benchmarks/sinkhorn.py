"""Time cudamat's Sinkhorn against the same iteration in PyTorch, and print a Markdown table. Needs a GPU and torch."""

import statistics
import time
from collections.abc import Callable

import cudamat
import numpy as np
import torch

SHAPES = [(32, 32), (256, 256), (1024, 1024), (4096, 4096), (16384, 16384), (65536, 64), (262144, 16), (16, 262144)]
ITERATIONS, REG, REPEATS = 100, 0.01, 5


def torch_sinkhorn(cost: torch.Tensor, log_a: torch.Tensor, log_b: torch.Tensor) -> torch.Tensor:
    """The plan after ITERATIONS log-domain iterations."""
    kernel, u = cost / -REG, torch.zeros_like(log_a)
    for _ in range(ITERATIONS):
        v = log_b - torch.logsumexp(kernel + u, 0, keepdim=True)
        u = log_a - torch.logsumexp(kernel + v, 1, keepdim=True)
    return torch.exp(kernel + u + v)


def milliseconds(work: Callable[[], object]) -> float:
    """The median wall time, with the GPU idle before and after."""
    times = []
    for _ in range(REPEATS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def compare(rows: int, cols: int) -> str:
    """One row of the table. Checking that the plans agree also warms both up."""
    cost = torch.cdist(torch.rand(rows, 2, device="cuda"), torch.rand(cols, 2, device="cuda")).square().contiguous()
    a, b = np.full(rows, 1 / rows), np.full(cols, 1 / cols)
    logs = [torch.tensor(weights, dtype=torch.float32, device="cuda").log() for weights in (a[:, None], b[None])]

    def ours() -> cudamat.Transport:
        return cudamat.sinkhorn(a, b, cudamat.Matrix.view(cost), REG, max_iterations=ITERATIONS, tolerance=0)

    difference = (torch.as_tensor(ours().plan, device="cuda") - torch_sinkhorn(cost, *logs)).abs().sum().item()
    if not difference < 1e-3:
        raise SystemExit(f"{rows} x {cols}: the plans differ by {difference}")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch_sinkhorn(cost, *logs)
    own, eager, replayed = map(milliseconds, (ours, lambda: torch_sinkhorn(cost, *logs), graph.replay))
    baselines = " | ".join(f"{other:.2f} ms ({other / own:.1f}x)" for other in (eager, replayed))
    return f"| {rows} x {cols} | {own:.2f} ms | {baselines} |"


def main() -> None:
    """Print the table."""
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, CUDA {cudamat.build_info()['cuda']}\n")
    print("| cost matrix | cudamat | PyTorch | PyTorch as a CUDA graph |\n|---|---|---|---|")
    for shape in SHAPES:
        print(compare(*shape), flush=True)


if __name__ == "__main__":
    main()

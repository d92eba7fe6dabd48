"""brt.router against the same routing in PyTorch indexing, in bfloat16. Prints a Markdown table; needs a GPU."""

import math
from collections.abc import Callable

import torch
from brt import build_info
from brt.router import combine, dispatch, route
from torch import Tensor
from torch.utils.benchmark import Timer

Layer = Callable[[Tensor, Tensor, int, int], Tensor]
# Tokens, width, experts, k.
SHAPES = [(64, 1024, 8, 2), (4096, 1024, 8, 2), (16384, 4096, 8, 2), (16384, 2048, 256, 8), (262144, 64, 4, 1)]


def with_brt(scores: Tensor, tokens: Tensor, k: int, capacity: int) -> Tensor:
    routing = route(scores, k, capacity)
    return combine(dispatch(tokens, routing), routing)


def with_indexing(scores: Tensor, tokens: Tensor, k: int, capacity: int) -> Tensor:
    """Never waits for the GPU and builds no one-hot mask: a sort numbers the choices, and dropped ones weigh 0."""
    (count, width), experts = tokens.shape, scores.shape[1]
    weights, chosen = scores.topk(k)
    queued, order = chosen.T.flatten().sort(stable=True)
    place = torch.arange(count * k, device="cuda") - torch.searchsorted(queued, queued)
    spare = experts * capacity
    slots = torch.empty_like(order).scatter_(0, order, torch.where(place < capacity, queued * capacity + place, spare))
    buffers = tokens.new_zeros(spare + 1, width)
    buffers[slots.view(k, count)] = tokens
    weights = (weights.T * (slots.view(k, count) < spare)).to(tokens.dtype)
    return (buffers.index_select(0, slots).view(k, count, width) * weights[..., None]).sum(0)


def measure(layer: Layer, scores: Tensor, tokens: Tensor, k: int, capacity: int) -> list[float]:
    """The median microseconds of a forward pass, and of a forward and a backward pass."""
    gradient = torch.randn_like(tokens)

    def forward() -> Tensor:
        return layer(scores, tokens, k, capacity)

    def train() -> object:
        return torch.autograd.grad(forward(), (scores, tokens), gradient)

    timers = [Timer("work()", globals={"work": work}) for work in (forward, train)]
    for timer in timers:
        timer.timeit(3)
    return [timer.blocked_autorange(min_run_time=0.2).median * 1e6 for timer in timers]


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, CUDA {build_info()['cuda']}\n")
    print("| tokens | width | experts | k | pass | PyTorch µs | brt µs | speed-up |\n" + "|---" * 8 + "|")
    torch.manual_seed(0)
    for count, width, experts, k in SHAPES:
        scores = torch.randn(count, experts, device="cuda").softmax(1).requires_grad_()
        tokens = torch.randn(count, width, device="cuda", dtype=torch.bfloat16, requires_grad=True)
        problem = scores, tokens, k, math.ceil(1.25 * count * k / experts)
        torch.testing.assert_close(with_brt(*problem), with_indexing(*problem), rtol=0.03, atol=0.01)
        passes = "forward", "with backward"
        for name, theirs, ours in zip(
            passes, measure(with_indexing, *problem), measure(with_brt, *problem), strict=True
        ):
            print(
                f"| {count:,} | {width} | {experts} | {k} | {name} | {theirs:.0f} | {ours:.0f} | {theirs / ours:.2f} |"
            )


if __name__ == "__main__":
    main()

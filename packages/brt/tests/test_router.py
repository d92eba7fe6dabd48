import dataclasses

import pytest
import torch
from brt.router import combine, dispatch, route
from torch.testing import assert_close

pytestmark = pytest.mark.gpu


def reference_routing(scores, k, capacity):
    experts = scores.cpu().argsort(dim=1, descending=True, stable=True)[:, :k].tolist()
    slots, queues = [[-1] * k for _ in experts], [[] for _ in range(scores.shape[1])]
    for j in range(k):
        for token, chosen in enumerate(experts):
            queue = queues[chosen[j]]
            if len(queue) < capacity:
                slots[token][j] = chosen[j] * capacity + len(queue)
            queue.append(token * k + j)
    return experts, slots, [(queue + [-1] * capacity)[:capacity] for queue in queues], list(map(len, queues))


def reference_dispatch(tokens, routing):
    return tokens[routing.choices // routing.slots.shape[1]] * (routing.choices >= 0)[..., None]


def reference_combine(buffers, routing):
    weights = routing.weights * (routing.slots >= 0)
    return (buffers.flatten(0, 1)[routing.slots] * weights[..., None]).sum(1).to(buffers.dtype)


def assert_routes_as_the_reference(scores, k, capacity):
    routing = route(scores, k, capacity)
    actual = tuple(table.tolist() for table in (routing.experts, routing.slots, routing.choices, routing.demand))
    assert actual == reference_routing(scores, k, capacity)
    assert routing.loads.tolist() == (routing.choices >= 0).sum(1).tolist()


@pytest.mark.parametrize(
    ("tokens", "experts", "k", "capacity"),
    [(0, 4, 2, 3), (1, 1, 1, 1), (50, 5, 5, 0), (333, 8, 2, 70), (3000, 67, 3, 130), (5000, 2, 1, 4000)],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_routing(tokens, experts, k, capacity, dtype):
    assert_routes_as_the_reference(torch.randn(experts, tokens, device="cuda").to(dtype).T, k, capacity)


def test_ties_and_special_values():
    values = torch.tensor([0.0, -0.0, 1.0, -1.0, float("inf"), -float("inf"), float("nan"), -float("nan")])
    assert_routes_as_the_reference(values[torch.randint(8, (200, 6))].cuda(), 6, 150)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("width", "offset"), [(1, 0), (37, 0), (520, 0), (64, 1)])
def test_dispatch_and_combine(dtype, width, offset):
    routing = route(torch.rand(100, 7, device="cuda"), 3, 43)
    assert (routing.slots < 0).any() and (routing.choices < 0).any()
    tokens = torch.randn(100 * width + offset, device="cuda", dtype=dtype)[offset:].view(100, width)
    buffers = torch.randn(7, 43, width, device="cuda", dtype=dtype)
    assert torch.equal(dispatch(tokens, routing), reference_dispatch(tokens, routing))
    assert_close(combine(buffers, routing), reference_combine(buffers, routing))


@pytest.mark.parametrize("trained", [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize("width", [5, 256])
def test_first_and_second_gradients(trained, width):
    scores = torch.rand(60, 4, device="cuda", requires_grad=trained[0])
    tokens = torch.randn(60, width, device="cuda", requires_grad=trained[1])
    inputs, gains = [x for x in (scores, tokens) if x.requires_grad], torch.randn(4, 1, width, device="cuda")

    def gradients(dispatch, combine):
        routing = route(scores, 2, 29, normalize=True)
        loss = combine((dispatch(tokens, routing) * gains).sin(), routing).square().mean()
        first = torch.autograd.grad(loss, inputs, create_graph=True)
        return *first, *torch.autograd.grad(sum(g.square().sum() for g in first), inputs)

    for ours, expected in zip(
        gradients(dispatch, combine), gradients(reference_dispatch, reference_combine), strict=True
    ):
        assert_close(ours, expected, rtol=1e-4, atol=1e-5 * expected.abs().max().item())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_gradients_in_half_precision(dtype):
    routing = route(torch.rand(40, 4, device="cuda", requires_grad=True), 2, 19)
    buffers = torch.randn(4, 19, 72, device="cuda", dtype=dtype, requires_grad=True)
    ours, expected = (
        torch.autograd.grad(mix(buffers, routing).sum(), (buffers, routing.weights))
        for mix in (combine, reference_combine)
    )
    assert_close(ours, expected)


def test_normalized_and_replaced_weights():
    routing = route(torch.tensor([[1.0, 0.5, 3.0]], device="cuda"), 2, 1, normalize=True)
    buffers = torch.tensor([10.0, 20.0, 30.0], device="cuda").view(3, 1, 1)
    assert routing.weights.tolist() == [[0.75, 0.25]]
    assert combine(buffers, routing).item() == 25
    assert combine(buffers, routing, torch.ones(1, 2, device="cuda")).item() == 40


@pytest.mark.parametrize(("count", "capacity", "width"), [(0, 2, 4), (3, 0, 4), (3, 2, 0)])
def test_empty_inputs(count, capacity, width):
    routing = route(torch.rand(count, 2, device="cuda", requires_grad=True), 1, capacity)
    tokens = torch.ones(count, width, device="cuda", requires_grad=True)
    mixed = combine(dispatch(tokens, routing), routing)
    mixed.sum().backward()
    assert torch.equal(mixed, torch.zeros_like(tokens))
    assert torch.equal(tokens.grad, torch.zeros_like(tokens))


def test_offsets_past_two_to_the_31():
    routing = route(torch.tensor([[0.0, 1.0]], device="cuda"), 1, 2**15 + 1)
    tokens = torch.randn(1, 2**16 + 1, device="cuda", dtype=torch.float16)
    buffers = torch.empty(2, 2**15 + 1, 2**16 + 1, device="cuda", dtype=torch.float16)
    buffers[1, 0] = tokens[0]
    assert torch.equal(combine(buffers, routing), tokens)


def test_a_foreign_slot_is_never_followed():
    routing = route(torch.ones(2, 1, device="cuda"), 1, 2)
    broken = dataclasses.replace(routing, slots=routing.slots + 2, choices=routing.choices + 2)
    assert not dispatch(torch.ones(2, 4, device="cuda"), broken).any()
    assert not combine(torch.ones(1, 2, 4, device="cuda"), broken).any()


def test_a_whole_layer_runs_on_the_callers_stream_inside_a_cuda_graph():
    scores, tokens = torch.rand(64, 4, device="cuda"), torch.randn(64, 32, device="cuda")

    def layer():
        routing = route(scores, 2, 30)
        return combine(dispatch(tokens, routing), routing)

    layer()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = layer()
    scores.uniform_()
    graph.replay()
    assert torch.equal(replayed, layer())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, r: route(x, 5, 1), "k must be between 1 and the 4 experts"),
        (lambda x, r: route(x, 1, -1), "capacity must not be negative"),
        (lambda x, r: route(x.double(), 1, 1), "not .6, 4. of torch.float64"),
        (lambda x, r: route(x.cpu(), 1, 1), "scores must be on a CUDA device"),
        (lambda x, r: dispatch(x[:5], r), r"tokens must have shape \[6, 4\], not \[5, 4\]"),
        (lambda x, r: dispatch(x[0], r), "tokens must be .tokens, width."),
        (lambda x, r: dispatch(x.cpu(), r), "tokens must be on a CUDA device"),
        (lambda x, r: dispatch(x.long(), r), "float32, float16 or bfloat16, not Long"),
        (lambda x, r: combine(x.view(3, 2, 4), r), r"buffers must have shape \[4, 2, 4\]"),
        (lambda x, r: combine(x.view(4, 2, 3), r, r.weights.half()), "weights must have dtype Float"),
    ],
)
def test_bad_arguments(call, message):
    x = torch.rand(6, 4, device="cuda")
    with pytest.raises(ValueError, match=message):
        call(x, route(x, 2, 2))

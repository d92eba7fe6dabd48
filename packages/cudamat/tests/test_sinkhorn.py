import cudamat
import numpy as np
import ot
import pytest
from cudamat import Matrix
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:divide by zero encountered in log")]


def problem(rows, cols):
    generator = np.random.default_rng(rows)
    a, b = generator.uniform(0.1, 1, rows), generator.uniform(0.1, 1, cols)
    cost = ot.dist(generator.random((rows, 2)), generator.random((cols, 2)))
    return a / a.sum(), b / b.sum(), cost.astype(np.float32)


def pot_plan(a, b, cost, reg, **options):
    return ot.sinkhorn(a, b, cost.astype(np.float64), reg, method="sinkhorn_log", warn=False, **options)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (50, 70), (300, 1100), (5000, 11), (11, 5000)])
@pytest.mark.parametrize("reg", [1, 0.001])  # At 0.001, exp(-cost / reg) underflows even in float64.
def test_the_iterates_are_those_of_pot(shape, reg):
    a, b, cost = problem(*shape)
    result = cudamat.sinkhorn(a, b, Matrix(cost), reg, max_iterations=13, tolerance=0)
    expected = pot_plan(a, b, cost, reg, numItermax=13, stopThr=0)
    assert result.iterations == 13
    assert_allclose(result.plan.numpy(), expected, rtol=2e-3, atol=1e-12)
    assert result.cost == pytest.approx((expected * cost).sum(), rel=2e-4)
    assert result.error == pytest.approx(abs(expected.sum(0) - b).sum(), abs=2e-4)


def test_it_stops_at_the_plan_that_pot_converges_to():
    a, b, cost = problem(60, 80)
    result = cudamat.sinkhorn(a, b, Matrix(cost), 0.02, tolerance=1e-5)
    assert result.converged
    assert result.iterations < 1000
    assert abs(result.plan.numpy() - pot_plan(a, b, cost, 0.02)).sum() < 1e-4
    assert_allclose(result.plan.sum(1).numpy()[:, 0], a, rtol=1e-5)


def test_it_says_when_it_has_not_converged():
    a, b, cost = problem(60, 80)
    result = cudamat.sinkhorn(a, b, Matrix(cost), 0.001, max_iterations=3)
    assert (result.converged, result.iterations) == (False, 3)


def test_zero_weights_forbidden_pairs_and_any_mass():
    a, b, cost = problem(20, 30)
    a[3] = b[5] = 0
    a, b = 7 * a / a.sum(), 7 * b / b.sum()
    cost[::2, ::3] = np.inf
    result = cudamat.sinkhorn(a, b, Matrix(cost), 0.1, tolerance=1e-5)
    expected = pot_plan(a, b, cost, 0.1)
    assert_allclose(result.plan.numpy(), expected, rtol=1e-3)
    assert result.cost == pytest.approx((expected[expected > 0] * cost[expected > 0]).sum(), rel=1e-4)


def test_equal_inputs_give_equal_bits():
    a, b, cost = problem(700, 2100)
    first, second = (cudamat.sinkhorn(a, b, Matrix(cost), 0.05, max_iterations=10).plan.numpy() for _ in range(2))
    assert_array_equal(first, second)


def test_nothing_to_move():
    result = cudamat.sinkhorn([], [], cudamat.full((0, 0), 0), 1)
    assert (result.plan.shape, result.cost, result.converged) == ((0, 0), 0, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": [1.0]}, "shape"),
        ({"a": [1.5, -0.5]}, "negative"),
        ({"b": [np.nan, 1]}, "finite"),
        ({"b": [1, 1]}, "same mass"),
        ({"reg": 0}, "positive"),
        ({"max_iterations": 0}, "max_iterations"),
        ({"cost": [[0, np.nan], [0, 0]]}, "NaN"),
        ({"cost": [[np.inf, np.inf], [0, 0]]}, "no finite cost"),
    ],
)
def test_a_bad_problem_is_refused(change, message):
    arguments = {"a": [0.5, 0.5], "b": [0.5, 0.5], "cost": [[0, 1], [1, 0]], "reg": 1} | change
    arguments["cost"] = Matrix(np.array(arguments["cost"], np.float32))
    with pytest.raises(ValueError, match=message):
        cudamat.sinkhorn(**arguments)


@pytest.mark.parametrize("distance_from_origin", [0, 1e4])
def test_squared_distances(values, distance_from_origin):
    x, y = (values(count, 3) + np.float32(distance_from_origin) for count in (17, 40))
    expected = ((x[:, None].astype(np.float64) - y) ** 2).sum(2)
    assert_allclose(cudamat.squared_distances(Matrix(x), Matrix(y)).numpy(), expected, atol=1e-4)

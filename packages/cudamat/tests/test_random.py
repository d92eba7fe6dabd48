import math
import pickle

import cudamat
import numpy as np
import pytest
from cudamat._random import multipliers
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.gpu


def reference_uniform(seed, index):
    """One value of a generator's first matrix, in Python's exact integers."""
    tile, within = divmod(index, 512)
    generator = tile * 32 + within % 32
    state = (int(np.random.PCG64(seed).random_raw()) + generator * 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ state >> shift) * factor % 2**64
    state = state >> 1 | 1
    for _ in range(within // 32 + 1):
        state = int(multipliers()[generator % 256]) * (state % 2**32) + (state >> 32)
    return ((state ^ state >> 32) % 2**32 >> 8) / 2**24


def test_uniform_values_are_those_of_the_definition():
    drawn = cudamat.Generator(7).uniform((3, 1667)).numpy().ravel()
    assert drawn.tolist() == [reference_uniform(7, index) for index in range(drawn.size)]


@pytest.mark.parametrize(
    ("kind", "cdf"), [("uniform", lambda x: x), ("normal", np.vectorize(lambda x: math.erfc(-x / math.sqrt(2)) / 2))]
)
def test_distribution_and_independence(kind, cdf):
    generator = cudamat.Generator(1)
    first, second = (getattr(generator, kind)((500, 400)).numpy().ravel().astype(np.float64) for _ in range(2))
    noise = 1 / math.sqrt(first.size)
    assert abs(cdf(np.sort(first)) - np.linspace(0, 1, first.size)).max() < 2 * noise  # Kolmogorov-Smirnov.
    for other in (second, *(np.roll(first, lag) for lag in (1, 32, 512, 4096))):
        assert abs(np.corrcoef(first, other)[0, 1]) < 4.5 * noise


def test_a_pickled_generator_goes_on_where_it_was():
    generator = cudamat.Generator(3)
    assert generator.normal((0, 4)).shape == (0, 4)
    restored = pickle.loads(pickle.dumps(generator))
    assert_array_equal(restored.normal((4, 4)).numpy(), generator.normal((4, 4)).numpy())

import copy
import operator
import pickle

import cudamat
import numpy as np
import pytest
from cudamat import Matrix
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.gpu

# Off the edges of warps, batches and blocks; tall and wide enough to be split into parts; many short lines.
SHAPES = [(1, 1), (3, 5), (33, 257), (1025, 70), (70001, 3), (2, 70001), (4099, 45), (45, 4099), (3000, 1), (1, 3000)]
REDUCTIONS = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min, "logsumexp": np.logaddexp.reduce}


def test_round_trip_of_a_strided_array(values):
    array = values(6, 10)[::2, ::-3]
    assert_array_equal(Matrix(array).numpy(), array)


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow])
@pytest.mark.parametrize("left", [(37, 53), (37, 1), (1, 53), (1, 1)])
def test_arithmetic_broadcasts(values, operation, left):
    for right in [(37, 53), (37, 1), (1, 53), (1, 1)]:
        a, b = abs(values(*left)), values(*right)
        assert_allclose(operation(Matrix(a), Matrix(b)).numpy(), operation(a, b), rtol=1e-6)


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul, operator.truediv])
@pytest.mark.parametrize("number", [3, 0.5, np.float32(1.5)])
def test_numbers_on_either_side(values, operation, number):
    a = values(5, 7)
    assert_allclose(operation(Matrix(a), number).numpy(), operation(a, number), rtol=1e-6)
    assert_allclose(operation(number, Matrix(a)).numpy(), operation(number, a), rtol=1e-6)


@pytest.mark.parametrize("operation", [operator.iadd, operator.isub, operator.imul, operator.itruediv])
def test_in_place_arithmetic_writes_to_the_same_matrix(values, operation):
    a, row = values(5, 7), values(1, 7)
    matrix = Matrix(a)
    operation(matrix, Matrix(row))
    assert_allclose(matrix.numpy(), operation(a, row), rtol=1e-6)


@pytest.mark.parametrize(
    ("ours", "reference"),
    [
        (Matrix.exp, np.exp),
        (Matrix.log, np.log),
        (Matrix.sqrt, np.sqrt),
        (Matrix.tanh, np.tanh),
        (Matrix.sigmoid, lambda a: 1 / (1 + np.exp(-a))),
        (Matrix.copy, np.copy),
        (abs, abs),
        (operator.neg, operator.neg),
        (lambda a: cudamat.maximum(a, 0), lambda a: np.maximum(a, 0)),
        (lambda a: cudamat.minimum(0.5, a), lambda a: np.minimum(0.5, a)),
    ],
)
def test_functions(values, ours, reference):
    a = values(19, 23)
    a[0, :4] = np.nan, np.inf, -np.inf, 0
    with np.errstate(all="ignore"):
        assert_allclose(ours(Matrix(a)).numpy(), reference(a), rtol=2e-6)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("shape", SHAPES)
def test_reductions(values, name, shape):
    a = values(*shape) + 5
    for axis in (None, 0, 1, -1):
        expected = REDUCTIONS[name](a.astype(np.float64), axis=axis, keepdims=True)
        assert_allclose(getattr(Matrix(a), name)(axis).numpy(), expected, rtol=1e-5)


def test_reduction_of_more_columns_than_the_grid_covers(values):
    row = values(1, 270001)
    assert_array_equal((cudamat.full((129, 1), 0) + Matrix(row)).max(0).numpy(), row)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_of_special_values(name):
    a = np.array([[-np.inf, -np.inf], [np.inf, 1], [1, np.nan], [np.nan, 1], [1e4, 1e4], [-1e30, -np.inf]], np.float32)
    with np.errstate(all="ignore"):
        expected = REDUCTIONS[name](a, axis=1, keepdims=True)
    assert_allclose(getattr(Matrix(a), name)(1).numpy(), expected, rtol=1e-6)
    assert_allclose(getattr(Matrix(a.T), name)(0).numpy(), expected.T, rtol=1e-6)


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_product(values, transpose_a, transpose_b):
    a, b = values(13, 29), values(29, 7)
    stored = Matrix(a.T if transpose_a else a), Matrix(b.T if transpose_b else b)
    product = cudamat.dot(*stored, transpose_a=transpose_a, transpose_b=transpose_b)
    assert_allclose(product.numpy(), a.astype(np.float64) @ b, atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES[:4])
def test_transpose(values, shape):
    a = values(*shape)
    assert_array_equal(Matrix(a).T.numpy(), a.T)


def test_empty_matrices():
    wide, tall = cudamat.full((0, 3), 1), cudamat.full((2, 0), 1)
    assert (wide + 1).exp().T.numpy().shape == (3, 0)
    assert_array_equal((tall @ wide).numpy(), np.zeros((2, 3)))
    assert (wide @ cudamat.full((3, 4), 1)).shape == (0, 4)
    assert_array_equal(wide.sum(0).numpy(), np.zeros((1, 3)))
    assert wide.max(1).shape == (0, 1)
    assert wide.logsumexp().item() == -np.inf
    with pytest.raises(ValueError, match="no elements"):
        wide.max(0)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda a: a + a.T, ValueError, "do not broadcast"),
        (lambda a: a @ a, ValueError, "inner sizes"),
        (lambda a: operator.iadd(a.sum(0), a), ValueError, "in place"),
        (lambda a: a.sum(2), ValueError, "axis"),
        (lambda a: a.item(), ValueError, "shape"),
        (lambda a: a + np.ones((2, 3), np.float32), TypeError, "real number"),
    ],
)
def test_mistakes_are_refused(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(cudamat.full((2, 3), 1))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))])
def test_a_duplicate_has_memory_of_its_own(duplicate):
    original = cudamat.full((1, 1), 1)
    other = duplicate(original)
    other += 1
    assert (original.item(), other.item()) == (1, 2)


def test_offsets_beyond_32_bits(values):
    rows, cols = 2**16 + 1, 2**15
    try:
        matrix = cudamat.full((rows, cols), 0)
    except MemoryError:
        pytest.skip("needs 9 GB of free GPU memory")
    column = values(rows, 1)
    matrix += Matrix(column)
    assert_array_equal(matrix.max(1).numpy(), column)
    matrix += Matrix(np.arange(rows, dtype=np.float32)[:, None] * 100)
    assert_allclose(matrix.max(0).numpy(), 100 * (rows - 1), atol=10)

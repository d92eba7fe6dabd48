import cudamat
import numpy as np
import pytest
from cudamat import Matrix
from numpy.testing import assert_allclose

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("shape", [(1, 1), (9, 10), (70001, 3), (5, 4099), (0, 4)])
@pytest.mark.parametrize("spread", [1, 500])
def test_softmax_cross_entropy(values, shape, spread):
    logits, labels = values(*shape) * spread, np.arange(shape[0], dtype=np.int32) * 7 % shape[1]
    log_p = logits - np.logaddexp.reduce(logits.astype(np.float64), axis=1, keepdims=True)
    chosen = np.arange(shape[1]) == labels[:, None]
    loss, gradient = cudamat.softmax_cross_entropy(Matrix(logits), labels)
    assert_allclose(loss.numpy(), -log_p[chosen][:, None], rtol=1e-5, atol=1e-6)
    assert_allclose(gradient.numpy(), np.exp(log_p) - chosen, atol=1e-6)


@pytest.mark.parametrize(
    ("labels", "error"), [([0, 3], IndexError), ([-1, 0], IndexError), ([0], ValueError), ([0.0, 1.0], TypeError)]
)
def test_wrong_labels_are_refused(labels, error):
    with pytest.raises(error, match="label"):
        cudamat.softmax_cross_entropy(cudamat.full((2, 3), 0), labels)


@pytest.mark.parametrize("shape", [(31, 45), (0, 2)])
@pytest.mark.parametrize("spread", [1, 500])
def test_sigmoid_cross_entropy(values, shape, spread):
    logits, targets = values(*shape) * spread, values(*shape).clip(0, 1)
    exact = logits.astype(np.float64)
    loss, gradient = cudamat.sigmoid_cross_entropy(Matrix(logits), Matrix(targets))
    assert_allclose(loss.numpy(), np.logaddexp(0, exact) - exact * targets, rtol=1e-5, atol=1e-6 * spread)
    assert_allclose(gradient.numpy(), np.exp(-np.logaddexp(0, -exact)) - targets, atol=1e-6)


def test_targets_of_another_shape_are_refused():
    with pytest.raises(ValueError, match="shape"):
        cudamat.sigmoid_cross_entropy(cudamat.full((2, 3), 0), cudamat.full((3, 2), 0))

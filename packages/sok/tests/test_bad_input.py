"""Bad input raises an error that names it, and changes nothing."""

import numpy as np
import pytest
import sok


@pytest.mark.parametrize(
    "offsets", [[1, 3], [0, 2], [0, 4], [0, 2, 1, 3], [0, -1, 3], [0, 2**62, 3], [0, 2**63 - 1, -9, 3], [0]]
)
def test_bad_offsets(place, offsets):
    table = place.table(2)
    with pytest.raises(ValueError, match="offsets must start at 0"):
        place.lookup(table, [1, 2, 3], offsets)
    with pytest.raises(ValueError, match="offsets must start at 0"):
        place.backward(table, [1, 2, 3], offsets, np.ones((len(offsets) - 1, 2)))
    assert len(table) == 0
    assert place.lookup(table, [1, 2, 3], [0, 3]).shape == (1, 2)


def test_bad_arrays(place):
    table, ids = place.table(2), place.put([1, 2])
    with pytest.raises(TypeError, match="ids must be an array that supports DLPack, not list"):
        table.lookup([1, 2])
    with pytest.raises(TypeError, match="ids must be int64, not float32"):
        table.lookup(place.put([1], np.float32))
    with pytest.raises(ValueError, match=r"ids must have one dimension, not shape \(1, 1\)"):
        table.lookup(place.put([[1]]))
    with pytest.raises(ValueError, match="offsets must have one entry more"):
        table.lookup(ids, place.put([]))
    with pytest.raises(ValueError, match="combiner must be"):
        table.lookup(ids, combiner="max")
    with pytest.raises(ValueError, match=r"out must have shape \(2, 2\)"):
        table.lookup(ids, out=place.put([[0, 0]], np.float32))
    with pytest.raises(TypeError, match="grad must be float32, not int64"):
        table.backward(ids, None, place.put([[1, 1], [1, 1]]))
    with pytest.raises(ValueError, match=r"grad must have shape \(2, 2\), not shape \(2, 1\)"):
        table.backward(ids, None, place.put([[1], [1]], np.float32))
    assert len(table) == 0


def test_strided_host_arrays(host):
    with pytest.raises(ValueError, match="ids must be contiguous"):
        host.table(2).lookup(np.arange(6)[::2])


def test_bad_rows(place):
    table, weights = place.table(1), np.ones((2, 1), np.float32)
    with pytest.raises(ValueError, match="distinct"):
        table.assign(np.array([4, 4]), weights)
    with pytest.raises(ValueError, match="SGD has no state"):
        table.assign(np.array([4, 5]), weights, weights)
    with pytest.raises(ValueError, match="weights must have shape"):
        table.assign(np.array([4]), weights)
    assert len(table) == 0


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"dim": 0}, ValueError),
        ({"dim": 2.5}, TypeError),
        ({"seed": -1}, ValueError),
        ({"capacity": 2**62}, ValueError),
        ({"init_scale": float("nan")}, ValueError),
        ({"optimizer": "adam"}, TypeError),
    ],
)
def test_bad_settings(host, settings, error):
    with pytest.raises(error, match=next(iter(settings))):
        host.table(**{"dim": 1, **settings})


@pytest.mark.parametrize("settings", [{"learning_rate": -1}, {"learning_rate": 1e39}, {"epsilon": 0}])
def test_bad_optimizers(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        sok.Adagrad(**settings)


def test_bad_device_names_and_dtypes():
    with pytest.raises(ValueError, match="cuda:N"):
        sok.Table(1, device="gpu")
    with pytest.raises(TypeError, match="int64 or float32, not float64"):
        sok.to_device(np.zeros(1))


@pytest.mark.gpu
def test_wrong_devices(gpu, host):
    with pytest.raises(ValueError, match="ids must be on cuda:0"):
        gpu.table(1).lookup(np.array([1]))
    with pytest.raises(ValueError, match="ids must be on the host"):
        host.table(1).lookup(gpu.put([1]))
    with pytest.raises(ValueError, match="there is no cuda:99"):
        sok.Table(1, device="cuda:99")


@pytest.mark.gpu
def test_a_table_that_cannot_grow_stays_usable(gpu):
    table = gpu.table(65536, capacity=1)
    before = gpu.lookup(table, [1])
    count = 2**24  # 4 TiB of rows
    with pytest.raises(MemoryError, match="out of memory"):
        gpu.lookup(table, np.arange(count), [0, count])
    assert len(table) == 1
    np.testing.assert_array_equal(gpu.lookup(table, [1]), before)

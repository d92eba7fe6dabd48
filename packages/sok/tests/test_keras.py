"""The Keras layer, on the back end that KERAS_BACKEND names."""

import numpy as np
import pytest
import sok
from numpy.testing import assert_allclose, assert_array_equal

keras = pytest.importorskip("keras")

from sok.keras import Embedding  # noqa: E402

BIG = 2**53 + 1  # neither int32 nor a float can hold it
IDS = np.array([[BIG, 5, 0], [5, 0, 0]])
TARGETS = np.float32([[1], [3]])


@pytest.fixture(autouse=True)
def whole_ids():
    if hasattr(keras.config, "set_x64_mode"):
        keras.config.set_x64_mode("explicit_x64")


def model_with(place, optimizer=None, **options):
    layer = Embedding(1, optimizer or sok.SGD(0.5), padding_id=0, init_scale=0, device=place.device, **options)
    model = keras.Sequential([keras.Input((3,), dtype="int64"), layer])
    model.compile(keras.optimizers.SGD(), "mse")
    return model, layer


@pytest.mark.parametrize(("combiner", "expected"), [("sum", [[2], [0.5]]), ("mean", [[1.75], [0.25]])])
def test_one_step(place, combiner, expected):
    model, layer = model_with(place, combiner=combiner)
    model.train_on_batch(IDS, TARGETS)
    rows = layer.table.export()
    assert rows.ids.tolist() == [5, BIG]
    assert_allclose(rows.weights, expected)


def test_fit_converges_and_predict_adds_no_rows(place):
    model, layer = model_with(place)
    model.fit(IDS, TARGETS, epochs=80, verbose=0)
    assert_allclose(model.predict(np.vstack([IDS, [[8, 9, 0]]]), verbose=0), [[1], [3], [0]], atol=1e-3)
    assert len(layer.table) == 2


def test_a_frozen_layer_stays_as_it_is(place):
    layer = Embedding(2, device=place.device, trainable=False)
    model = keras.Sequential([keras.Input((3,), dtype="int64"), layer, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.train_on_batch(IDS, TARGETS)
    assert len(layer.table) == 0


def test_a_saved_model_holds_the_table(place, tmp_path):
    model, layer = model_with(place, sok.Adagrad(0.5), combiner="mean")
    model.train_on_batch(IDS, TARGETS)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.layers[0].table.optimizer == sok.Adagrad(0.5)
    np.testing.assert_equal(loaded.layers[0].table.export(), layer.table.export())
    assert_array_equal(loaded.predict(IDS, verbose=0), model.predict(IDS, verbose=0))


def test_float_ids_are_refused():
    with pytest.raises(TypeError, match="ids must be integers"):
        Embedding(1, device="cpu")(keras.Input((3,)))


def test_a_keras_that_truncates_ids_is_refused(monkeypatch):
    monkeypatch.setattr(keras.config, "x64_mode", lambda: "off", raising=False)
    with pytest.raises(RuntimeError, match="set_x64_mode"):
        Embedding(1, device="cpu")

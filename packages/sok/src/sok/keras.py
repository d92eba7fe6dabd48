"""A Keras 3 layer over a sok table, for the TensorFlow and PyTorch back ends."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sok._arrays import Array, to_device, to_numpy
from sok._backend import Combiner
from sok._config import Config, Optimizer
from sok._table import Table

try:
    keras: Any = import_module("keras")  # by name, so that type checks give one result with or without it
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"sok.keras needs Keras 3 and a back end ({error}): pip install 'gpukiln-sok[tensorflow]'"
    ) from error

__all__ = ["Embedding"]


class Embedding(keras.layers.Layer):  # type: ignore[misc]
    """Map integer ids of shape (batch, width) to (batch, dim): the sum or mean of each line's rows.

    Entries equal to `padding_id` are left out. The table is not a Keras weight: its own `optimizer` steps it during
    each backward pass. Only a trainable layer called with `training=True` adds rows; otherwise an unknown id is zeros.
    The other arguments are those of `sok.Table`.
    """

    def __init__(
        self,
        dim: int,
        optimizer: Optimizer | None = None,
        *,
        combiner: Combiner = "sum",
        padding_id: int | None = None,
        seed: int = 0,
        init_scale: float = 0.05,
        device: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        _check_keras()
        if combiner not in ("sum", "mean"):
            raise ValueError(f'combiner must be "sum" or "mean", not {combiner!r}')
        self.table = Table(dim, optimizer, seed=seed, init_scale=init_scale, device=device)
        self.combiner = combiner
        self.padding_id = padding_id
        self.input_spec = keras.InputSpec(ndim=2)
        self.supports_jit = False
        self._table_device = device
        # Autodiff visits only what leads to a weight, and ids do not. This one stays zero.
        self.anchor = self.add_weight(shape=(), initializer="zeros", dtype="float32", autocast=False, name="anchor")

    def compute_output_spec(self, ids: Any, training: bool = False) -> Any:
        self._require_integers(ids)
        return keras.KerasTensor((ids.shape[0], self.table.dim), self.compute_dtype)

    def call(self, ids: Any, training: bool = False) -> Any:
        self._require_integers(ids)
        ids = keras.ops.cast(ids, "int64")
        learning = bool(training) and self.trainable

        def pooled(anchor: Any) -> tuple[Any, Callable[..., Any]]:
            def step(*args: Any, upstream: Any = None) -> Any:
                grad = args[0] if upstream is None else upstream  # TensorFlow passes it by position
                return _on_host(self._backward, (), ids, grad) if learning else keras.ops.zeros(())

            return _on_host(lambda ids: self._lookup(ids, learning), (ids.shape[0], self.table.dim), ids), step

        result = keras.ops.custom_gradient(pooled)(keras.ops.convert_to_tensor(self.anchor))
        return keras.ops.cast(result, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        own = {"combiner": self.combiner, "padding_id": self.padding_id, "device": self._table_device}
        return {**super().get_config(), **own, "table": self.table._config.to_json()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Embedding":
        config = dict(config)
        table = Config.from_json(config.pop("table"))
        return cls(**vars(table), **config)

    def save_own_variables(self, store: Any) -> None:
        for name, array in self.table.export()._asdict().items():
            if array is not None:
                store[name] = array

    def load_own_variables(self, store: Any) -> None:
        ids, config = np.asarray(store["ids"]), self.table._config
        state = np.asarray(store["state"]) if config.stateful and "state" in set(store.keys()) else None
        table = Table(**vars(config), capacity=len(ids), device=self.table.device)
        table.assign(ids, np.asarray(store["weights"]), state)
        self.table = table

    @staticmethod
    def _require_integers(ids: Any) -> None:
        if "int" not in (dtype := keras.backend.standardize_dtype(ids.dtype)):
            raise TypeError(f'ids must be integers, not {dtype}, which rounds large ones: use Input(dtype="int64")')

    def _place(self, host: NDArray[Any]) -> Array:
        return np.ascontiguousarray(host) if self.table.device == "cpu" else to_device(host, self.table.device)

    def _ragged(self, ids: NDArray[np.int64]) -> tuple[Array, Array]:
        present = np.ones(ids.shape, bool) if self.padding_id is None else ids != self.padding_id
        offsets = np.concatenate([[0], present.sum(axis=1).cumsum()], dtype=np.int64)
        return self._place(ids[present]), self._place(offsets)

    def _lookup(self, ids: NDArray[np.int64], insert: bool) -> NDArray[np.float32]:
        return to_numpy(self.table.lookup(*self._ragged(ids), combiner=self.combiner, insert=insert))

    def _backward(self, ids: NDArray[np.int64], grad: NDArray[np.float32]) -> NDArray[np.float32]:
        self.table.backward(*self._ragged(ids), self._place(grad), combiner=self.combiner)
        return np.zeros((), np.float32)


def _check_keras() -> None:
    if keras.backend.backend() not in ("tensorflow", "torch"):
        raise RuntimeError(f"sok.keras cannot run on {keras.backend.backend()}: set KERAS_BACKEND to tensorflow")
    if hasattr(keras.config, "x64_mode") and keras.config.x64_mode() == "off":
        raise RuntimeError(
            "Keras would cut ids to 32 bits before this layer sees them, and distinct ids would share a row: "
            'call keras.config.set_x64_mode("explicit_x64") first'
        )


def _on_host(function: Callable[..., NDArray[np.float32]], shape: tuple[int | None, ...], *tensors: Any) -> Any:
    """Call a NumPy function on tensors, also from inside a TensorFlow graph."""
    if keras.backend.backend() == "torch":
        return keras.ops.convert_to_tensor(function(*(tensor.detach().cpu().numpy() for tensor in tensors)))
    tf = import_module("tensorflow")
    return tf.ensure_shape(tf.numpy_function(function, tensors, tf.float32), shape)


keras.saving.register_keras_serializable(package="sok")(Embedding)

"""The values that describe a table, each checked as it is made."""

import operator
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_FLOAT32 = np.finfo(np.float32)


def whole(name: str, value: int, low: int, high: int) -> int:
    """Give `value` as a plain int, or say what is wrong with it."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not low <= value <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {value}")
    return operator.index(value)


def _normalize_float(owner: object, name: str, low: float = 0.0) -> None:
    value: Any = getattr(owner, name)
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not low <= float(value) <= float(_FLOAT32.max):
        raise ValueError(f"{name} must be a finite float32 of at least {low:.3g}, not {value}")
    object.__setattr__(owner, name, float(value))


@dataclass(frozen=True)
class SGD:
    """`weights -= learning_rate * grad`."""

    learning_rate: float = 0.01

    def __post_init__(self) -> None:
        _normalize_float(self, "learning_rate")


@dataclass(frozen=True)
class Adagrad:
    """`state += grad**2; weights -= learning_rate * grad / (sqrt(state) + epsilon)`, as in PyTorch."""

    learning_rate: float = 0.01
    initial_accumulator: float = 0.0
    epsilon: float = 1e-10

    def __post_init__(self) -> None:
        _normalize_float(self, "learning_rate")
        _normalize_float(self, "initial_accumulator")
        _normalize_float(self, "epsilon", low=float(_FLOAT32.tiny))


Optimizer = SGD | Adagrad


@dataclass(frozen=True)
class Config:
    """Everything about a table but its rows and its device."""

    dim: int
    optimizer: Optimizer
    seed: int
    init_scale: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "dim", whole("dim", self.dim, 1, 65536))
        object.__setattr__(self, "seed", whole("seed", self.seed, 0, 2**64 - 1))
        _normalize_float(self, "init_scale")
        if not isinstance(self.optimizer, SGD | Adagrad):
            raise TypeError(f"optimizer must be a sok.SGD or a sok.Adagrad, not {self.optimizer!r}")

    @property
    def stateful(self) -> bool:
        return isinstance(self.optimizer, Adagrad)

    @property
    def initial_state(self) -> float:
        return self.optimizer.initial_accumulator if isinstance(self.optimizer, Adagrad) else 0.0

    def to_json(self) -> dict[str, Any]:
        """Give the settings as JSON values. Saved tables and Keras models hold them."""
        optimizer = {"name": "adagrad" if self.stateful else "sgd", **vars(self.optimizer)}
        return {**vars(self), "optimizer": optimizer}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Config":
        settings = dict(values["optimizer"])
        optimizer = {"sgd": SGD, "adagrad": Adagrad}[settings.pop("name")](**settings)
        return cls(values["dim"], optimizer, values["seed"], values["init_scale"])


class Rows(NamedTuple):
    """Rows of a table, on the host. `state` is Adagrad's accumulator, and None for SGD."""

    ids: NDArray[np.int64]
    weights: NDArray[np.float32]
    state: NDArray[np.float32] | None = None


def select(rows: Rows, which: NDArray[Any] | slice) -> Rows:
    """Index all of the arrays alike."""
    return Rows(rows.ids[which], rows.weights[which], None if rows.state is None else rows.state[which])

"""Fused losses: one kernel gives a loss and its gradient."""

import numpy as np
from numpy.typing import ArrayLike

from ._matrix import Matrix, empty, require_matrices
from ._runtime import Memory, launch


def softmax_cross_entropy(logits: Matrix, labels: ArrayLike) -> tuple[Matrix, Matrix]:
    """The loss of each row, as a column, and the gradient of their sum. `labels` is a host array of classes."""
    require_matrices(logits=logits)
    rows, classes = logits.shape
    indices = np.asarray(labels)
    if indices.size and indices.dtype.kind not in "iu":
        raise TypeError(f"labels must be integers, not {indices.dtype}.")
    if indices.shape != (rows,):
        raise ValueError(f"labels must have the shape {(rows,)}, one for each row, not {indices.shape}.")
    if (outside := indices[(indices < 0) | (indices >= classes)]).size:
        raise IndexError(f"The label {outside[0]} is not one of the {classes} classes.")
    on_device = Memory.upload(np.ascontiguousarray(indices, np.int64))
    loss, gradient = empty((rows, 1)), empty(logits.shape)
    launch("cl_softmax_cross_entropy", logits._memory, on_device, rows, classes, loss._memory, gradient._memory)
    return loss, gradient


def sigmoid_cross_entropy(logits: Matrix, targets: Matrix) -> tuple[Matrix, Matrix]:
    """The loss of each element against its target probability, and the gradient of their sum."""
    require_matrices(logits=logits, targets=targets)
    if logits.shape != targets.shape:
        raise ValueError(f"targets must have the logits' shape {logits.shape}, not {targets.shape}.")
    loss, gradient = empty(logits.shape), empty(logits.shape)
    size = logits.shape[0] * logits.shape[1]
    launch("cl_sigmoid_cross_entropy", logits._memory, targets._memory, size, loss._memory, gradient._memory)
    return loss, gradient

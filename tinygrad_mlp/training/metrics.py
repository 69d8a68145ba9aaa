"""Metrics: functions of (prediction, target) arrays, taken over a whole data set at once."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tinygrad_mlp import nn
from tinygrad_mlp.autograd.arrays import Array

Metric: TypeAlias = Callable[[Array, Array], Any]

_CUT_AT_ZERO = (nn.BCEWithLogitsLoss, nn.HingeLoss, nn.LogisticLoss)
_CUT_AT_ZERO_FUNCTIONS = (
    nn.functional.binary_cross_entropy_with_logits,
    nn.functional.hinge_loss,
    nn.functional.logistic_loss,
)


def _accuracy(loss_fn: Any, prediction: Array, target: Array) -> float:
    """The largest of several outputs wins. A yes-or-no output is cut where its loss cuts it."""
    if isinstance(loss_fn, _CUT_AT_ZERO) or loss_fn in _CUT_AT_ZERO_FUNCTIONS:
        return float(np.mean((prediction > 0) == (target.reshape(prediction.shape) > 0.5)))
    if isinstance(loss_fn, nn.BCELoss) or loss_fn is nn.functional.binary_cross_entropy:
        return float(np.mean((prediction > 0.5) == (target.reshape(prediction.shape) > 0.5)))
    if prediction.ndim < 2 or prediction.shape[1] < 2:
        raise ValueError(
            "accuracy cannot tell where this loss cuts a single output into two classes. Pass "
            'your own: metrics={"accuracy": lambda p, y: np.mean((p > 0.5) == y)}.'
        )
    classes = prediction.argmax(1)
    labels = target.argmax(1) if target.shape == prediction.shape else target.reshape(classes.shape)
    ignored = getattr(loss_fn, "ignore_index", None)
    return float(np.mean(classes == labels, where=True if ignored is None else labels != ignored))


def _errors(prediction: Array, target: Array) -> Array:
    if prediction.size != target.size:
        raise ValueError(
            f"an error metric needs one target for each output, but the shapes are "
            f"{prediction.shape} and {target.shape}"
        )
    return prediction.astype(float) - target.reshape(prediction.shape)


def resolve(metrics: Any, loss_fn: Any) -> dict[str, Metric]:
    """By name, from a name, a function, a list of them, or a dict of functions."""
    known: dict[str, Metric] = {
        "accuracy": partial(_accuracy, loss_fn),
        "mae": lambda prediction, target: np.abs(_errors(prediction, target)).mean(),
        "mse": lambda prediction, target: np.square(_errors(prediction, target)).mean(),
    }
    if not isinstance(metrics, Mapping):
        listed = [metrics] if isinstance(metrics, str) or callable(metrics) else list(metrics or ())
        metrics = {getattr(metric, "__name__", str(metric)): metric for metric in listed}
        if len(metrics) < len(listed):
            raise ValueError('two metrics have one name. Pass a dict: {"name": function, ...}.')
    for metric in metrics.values():
        if not callable(metric) and not (isinstance(metric, str) and metric in known):
            raise ValueError(
                f"unknown metric {metric!r}. Use one of {', '.join(known)}, or a function of "
                "(prediction, target) arrays."
            )
    return {name: metric if callable(metric) else known[metric] for name, metric in metrics.items()}

"""The ops behind layers and losses. Each is one node, so that pictures speak in these terms."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tinygrad_mlp.autograd.op import Op, Rule, Value, masked
from tinygrad_mlp.autograd.ops.elementwise import cast
from tinygrad_mlp.autograd.ops.logic import require
from tinygrad_mlp.autograd.ops.products import as_rows
from tinygrad_mlp.autograd.ops.reductions import largest, log_softmax, softmax, total


def _linear(x: Value, weight: Value, bias: Value = None) -> Value:
    product = as_rows(x) @ weight.T
    if bias is not None:
        product += bias
    return product if x.ndim == 2 else product.reshape((*x.shape[:-1], len(weight)))


def _linear_input_rule(g: Value, out: Value, x: Value, weight: Value, *bias: Value) -> Value:
    return g @ weight if g.ndim <= 2 else (as_rows(g) @ weight).reshape(x.shape)


linear = Op(
    "linear",
    _linear,
    _linear_input_rule,
    lambda g, out, x, weight, *bias: as_rows(g).T @ as_rows(x),
    lambda g, out, x, weight, bias: g,
)


class Loss(Op):
    """`losses(prediction, target, **params)` for each sample or entry, and then a `reduction`.

    Each rule is the slope of those losses, `rule(prediction, target, **params)`. With
    `over_classes`, one loss stands for a whole last axis of the prediction.
    """

    def __init__(
        self, name: str, losses: Rule, *slopes: Rule | None, over_classes: bool = False
    ) -> None:
        super().__init__(name, self._reduced, *slopes)
        self.losses = losses
        self.over_classes = over_classes

    def _reduced(self, prediction: Value, target: Value, reduction: str, **params: Any) -> Value:
        losses = self.losses(prediction, target, **params)
        if reduction == "none":
            return losses
        summed = total(losses, axis=tuple(range(losses.ndim)), keepdims=False)
        return summed / losses.size if reduction == "mean" else summed

    def pullback(
        self, position: int, g: Value, out: Value, inputs: Sequence[Value], params: dict[str, Any]
    ) -> Value:
        params = dict(params)
        reduction, prediction = params.pop("reduction"), inputs[0]
        if reduction == "mean":
            g = g / (prediction.size // (prediction.shape[-1] if self.over_classes else 1))
        elif reduction == "none" and self.over_classes:
            g = g[..., None]
        return g * self.rules[position](*inputs, **params)  # type: ignore[misc]


mse = Loss(
    "mse_loss", lambda y, t: (y - t) ** 2, lambda y, t: 2 * (y - t), lambda y, t: 2 * (t - y)
)


def _bad_label(classes: int, label: float) -> Exception:
    return ValueError(
        f"cross_entropy: label {label} is not one of the {classes} classes, 0 to {classes - 1}. "
        "Number the classes from 0, and give the model one output for each."
    )


def _cross_entropy(logits: Value, labels: Value) -> Value:
    classes, last = logits.shape[-1], (logits.ndim - 1,)
    valid = (labels >= 0) & (labels < classes)
    if labels.dtype.kind == "f":
        valid = valid & (labels == np.floor(labels))
    require(valid, labels, error=partial(_bad_label, classes))
    peak = largest(logits, axis=last, keepdims=True)
    normaliser = np.log(total(np.exp(logits - peak), axis=last, keepdims=False))
    rows = (np.arange(labels.size),) if labels.ndim == 1 else np.indices(labels.shape, sparse=True)
    return normaliser + (peak[..., 0] - logits[(*rows, labels.astype(np.intp))])


def _cross_entropy_slope(logits: Value, labels: Value) -> Value:
    one_hot = cast(labels[..., None] == np.arange(logits.shape[-1]), dtype=logits.dtype)
    return softmax(logits, axis=(logits.ndim - 1,)) - one_hot


cross_entropy = Loss("cross_entropy", _cross_entropy, _cross_entropy_slope, None, over_classes=True)


def _soft_cross_entropy(logits: Value, target: Value) -> Value:
    last = (logits.ndim - 1,)
    log_p = masked(log_softmax(logits, axis=last), (target != 0) | (logits != -np.inf))
    return -total(target * log_p, axis=last, keepdims=False)


def _soft_cross_entropy_slope(logits: Value, target: Value) -> Value:
    last = (logits.ndim - 1,)
    return softmax(logits, axis=last) * total(target, axis=last, keepdims=True) - target


soft_cross_entropy = Loss(
    "soft_cross_entropy",
    _soft_cross_entropy,
    _soft_cross_entropy_slope,
    lambda logits, target: -log_softmax(logits, axis=(logits.ndim - 1,)),
    over_classes=True,
)

"""Layers and losses as functions, under PyTorch's names."""

from typing import Any

import numpy as np

from tinygrad_mlp.autograd import Tensor, random
from tinygrad_mlp.autograd.dispatch import apply, as_operand, as_tensor
from tinygrad_mlp.autograd.functions.elementwise import relu, sigmoid, tanh
from tinygrad_mlp.autograd.op import masked
from tinygrad_mlp.autograd.ops.elementwise import as_float
from tinygrad_mlp.nn import ops

__all__ = ["cross_entropy", "dropout", "linear", "mse_loss", "relu", "sigmoid", "tanh"]


def _in_dtype(data: Any, dtype: np.dtype[Any]) -> Any:
    operand = as_operand(data)
    return operand if operand.dtype == dtype else operand.astype(dtype)


def linear(input: Any, weight: Any, bias: Any = None) -> Tensor:
    """input @ weight.T + bias, in the weight's dtype. The weight's shape is (out, in)."""
    weight = as_float(as_operand(weight))
    input = _in_dtype(input, weight.dtype)
    if weight.ndim != 2 or input.shape[-1:] != weight.shape[1:]:
        raise ValueError(
            f"linear: an input of shape {input.shape} does not fit a weight of shape "
            f"{weight.shape}, which is (out_features, in_features). Put the features in the "
            "input's last axis, as x.reshape(len(x), -1) does, or change in_features."
        )
    if bias is None:
        return apply(ops.linear, input, weight)
    bias = _in_dtype(bias, weight.dtype)
    if bias.shape != weight.shape[:1]:
        raise ValueError(f"linear: the bias has shape {bias.shape}; it needs {weight.shape[:1]}")
    return apply(ops.linear, input, weight, bias)


def check_dropout_probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: p is the probability of dropping, from 0 to 1, not {p}")
    return float(p)


def dropout(input: Any, p: float = 0.5, training: bool = True) -> Tensor:
    """Zero each entry with probability `p`, and scale the rest by 1 / (1 - p)."""
    input, p = as_tensor(input), check_dropout_probability(p)
    if not training or p == 0:
        return input
    keep = random.uniform(input.shape, np.float32) >= p
    return apply(masked, input, keep) * (1 / (1 - p) if p < 1 else 0.0)


def check_reduction(reduction: str) -> str:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction is "mean", "sum" or "none", not {reduction!r}')
    return reduction


def mse_loss(input: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """The squared error, (input - target)². The two shapes must be equal."""
    input = as_float(as_operand(input))
    target = _in_dtype(target, input.dtype)
    if input.shape != target.shape:
        raise ValueError(
            f"mse_loss: the prediction has shape {input.shape} and the target {target.shape}; "
            "broadcasting would compare the wrong pairs. Give both one shape, as with "
            f"target.reshape{input.shape}."
        )
    return apply(ops.mse, input, target, reduction=check_reduction(reduction))


def cross_entropy(input: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """-log softmax(input)[target], from logits of shape (N, C), (C,) or (N, C, ...).

    The target holds class numbers, or probabilities in the logits' own shape.
    """
    input, target = as_float(as_tensor(input)), as_operand(target)
    labels_shape = input.shape[:1] + input.shape[2:] if input.ndim > 1 else ()
    if input.ndim == 0 or target.shape not in (input.shape, labels_shape):
        raise ValueError(
            f"cross_entropy: logits of shape {input.shape} need labels of shape {labels_shape}, "
            f"or probabilities of their own shape, but the target has shape {target.shape}. "
            "Put the classes in axis 1, and flatten a column of labels with .ravel()."
        )
    if input.shape[min(1, input.ndim - 1)] < 2:
        raise ValueError(
            f"cross_entropy: logits of shape {input.shape} have fewer than two classes, so the "
            "loss would always be 0. Give the model one output for each class."
        )
    soft = target.shape == input.shape
    if soft:
        target = _in_dtype(target, input.dtype)
    if input.ndim > 2:
        classes_last = (0, *range(2, input.ndim), 1)
        input = input.transpose(classes_last)
        target = target.transpose(classes_last) if soft else target
    op = ops.soft_cross_entropy if soft else ops.cross_entropy
    return apply(op, input, target, reduction=check_reduction(reduction))

"""Any loss function, as one number for a batch and one for an epoch."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_mlp.autograd import Tensor
from tinygrad_mlp.autograd.arrays import Array
from tinygrad_mlp.autograd.dispatch import as_tensor
from tinygrad_mlp.autograd.graph import walk
from tinygrad_mlp.autograd.op import Elementwise
from tinygrad_mlp.nn.losses import BCELoss, Loss
from tinygrad_mlp.nn.ops.losses import saturated


def takes(function: Callable[..., Any], *args: Any, **kwargs: Any) -> bool:
    """Whether `function` can be called with such arguments."""
    try:
        inspect.signature(getattr(function, "forward", function)).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _refuse_all_pairs(losses: Tensor, prediction: Any, y: Tensor) -> None:
    """In a loss written by hand, a column minus a flat array pairs each row with all rows."""
    shape, rows = getattr(prediction, "shape", None), len(y)
    if rows == 1 or {shape, y.shape} != {(rows,), (rows, 1)} or not losses.requires_grad:
        return
    for node in walk(losses):
        meets_y = isinstance(node.op, Elementwise) and any(p is y for p in node.parents)
        if meets_y and any(p.requires_grad and p.shape == shape for p in node.parents):
            raise ValueError(
                f"the loss broadcasts a prediction of shape {shape} against a target of shape "
                f"{y.shape}, which compares the wrong pairs. Give both one shape, as with "
                f"y.reshape{(-1, *prediction.shape[1:])}."
            )


class BatchLoss:
    """A loss function with optional sample weights, and what each batch counts for in an epoch."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if isinstance(function, type) or not callable(function):
            raise TypeError(
                f"the loss is an object such as nn.MSELoss(), or a function of (prediction, "
                f"target), not {function!r:.60}"
            )
        self.function = function
        self.takes_weights = takes(function, None, None, sample_weight=None)

    def __call__(self, prediction: Any, y: Tensor, weight: Tensor | None = None) -> Tensor:
        passed = {"sample_weight": weight} if weight is not None and self.takes_weights else {}
        losses = as_tensor(self.function(prediction, y, **passed))
        _refuse_all_pairs(losses, prediction, y)
        if weight is None or (passed and not losses.ndim):
            return losses.mean() if losses.ndim else losses
        if losses.shape[:1] != weight.shape:
            raise ValueError(
                "sample_weight needs a loss that takes sample_weight=, or that returns one value "
                f"for each sample, but this one returns shape {losses.shape}"
            )
        each, weight = losses.reshape(len(y), -1).mean(1), weight.astype(losses.dtype)
        total = weight.sum()
        return (each if passed else each * weight).sum() / np.where(total == 0, 1, total)

    def needs_logits(self, prediction: Any, y: Array) -> bool:
        """Whether this may be a cross-entropy of probabilities that have rounded to 0 or 1."""
        if isinstance(self.function, Loss) and not isinstance(self.function, BCELoss):
            return False
        if type(prediction) is tuple or prediction.dtype.kind != "f" or prediction.size != y.size:
            return False
        p, t = prediction.ravel(), y.ravel().astype(prediction.dtype)
        return bool(((p >= 0) & (p <= 1)).all() and saturated(p, t).any())

    def share(self, prediction: Any, y: Tensor, weight: Tensor | None = None) -> Any:
        """This batch's weight in the epoch's average."""
        if self.is_summed:
            return 1.0
        if isinstance(self.function, Loss) and self.function.reduction == "mean":
            return self.function.divisor(prediction, y, weight)
        return float(len(y)) if weight is None else weight.astype(float).sum()

    @property
    def is_summed(self) -> bool:
        return isinstance(self.function, Loss) and self.function.reduction == "sum"

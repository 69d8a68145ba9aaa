"""Losses as modules. `reduction` is "mean", "sum" or "none"."""

from typing import Any

from tinygrad_mlp.autograd import Tensor
from tinygrad_mlp.nn import functional as F
from tinygrad_mlp.nn.module import Module


class _Loss(Module):
    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = F.check_reduction(reduction)


class MSELoss(_Loss):
    """The squared error, (input - target)². The two shapes must be equal."""

    def forward(self, input: Any, target: Any) -> Tensor:
        return F.mse_loss(input, target, reduction=self.reduction)


class CrossEntropyLoss(_Loss):
    """-log softmax(input)[target], from logits and class numbers or probabilities."""

    def forward(self, input: Any, target: Any) -> Tensor:
        return F.cross_entropy(input, target, reduction=self.reduction)

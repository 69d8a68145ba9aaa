"""Activations as layers."""

from typing import Any

from tinygrad_mlp.autograd import Tensor
from tinygrad_mlp.nn import functional as F
from tinygrad_mlp.nn.module import Module


class ReLU(Module):
    """max(x, 0)."""

    def forward(self, x: Any) -> Tensor:
        return F.relu(x)


class Tanh(Module):
    """tanh(x), between -1 and 1."""

    def forward(self, x: Any) -> Tensor:
        return F.tanh(x)


class Sigmoid(Module):
    """1 / (1 + exp(-x)), between 0 and 1."""

    def forward(self, x: Any) -> Tensor:
        return F.sigmoid(x)


BY_NAME: dict[str, type[Module]] = {"relu": ReLU, "tanh": Tanh, "sigmoid": Sigmoid}

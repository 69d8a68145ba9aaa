"""Layers with weights or randomness."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_mlp.autograd import Tensor, random
from tinygrad_mlp.nn import functional as F
from tinygrad_mlp.nn.module import Module, Parameter


def check_size(name: str, size: Any) -> int:
    if not isinstance(size, int | np.integer) or isinstance(size, bool) or size < 1:
        raise ValueError(f"{name} is a whole number of 1 or more, not {size!r}")
    return int(size)


class Linear(Module):
    """x @ weight.T + bias. Both start uniform within ±1/√in_features, as in PyTorch."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, dtype: DTypeLike = np.float32
    ) -> None:
        shape = check_size("out_features", out_features), check_size("in_features", in_features)
        bound = 1 / math.sqrt(in_features)

        def initial(shape: tuple[int, ...]) -> Parameter:
            return Parameter((2 * random.uniform(shape, np.float64) - 1) * bound, dtype=dtype)

        self.weight = initial(shape)
        self.bias = initial(shape[:1]) if bias else None

    @property
    def in_features(self) -> int:
        return self.weight.shape[1]

    @property
    def out_features(self) -> int:
        return self.weight.shape[0]

    def forward(self, x: Any) -> Tensor:
        return F.linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}" + ", bias=False" * (self.bias is None)


class Dropout(Module):
    """In training, zero each entry with probability `p` and scale the rest to keep the mean."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = F.check_dropout_probability(p)

    def forward(self, x: Any) -> Tensor:
        return F.dropout(x, self.p, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}"

"""The update rules. In the equations, g is the gradient plus weight_decay · p."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tinygrad_mlp.autograd.op import Value
from tinygrad_mlp.optim.optimizer import Optimizer


class SGD(Optimizer):
    """Gradient descent, with momentum μ if asked for.

    v ← μ·v + g
    p ← p − lr·v            or, with nesterov,  p ← p − lr·(g + μ·v)
    """

    buffer_names = ("momentum_buffer",)

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        if nesterov and not momentum:
            raise ValueError("nesterov=True needs a momentum above 0, such as momentum=0.9")
        super().__init__(
            params, lr=lr, momentum=momentum, weight_decay=weight_decay, nesterov=nesterov
        )

    def update(  # type: ignore[override]
        self,
        p: Value,
        g: Value,
        v: Value,
        *,
        t: Any,
        lr: Any,
        momentum: float,
        weight_decay: float,
        nesterov: bool,
    ) -> None:
        if weight_decay:
            g = g + weight_decay * p
        if momentum:
            v *= momentum
            v += g
            g = g + momentum * v if nesterov else v
        p -= lr * g


class Adam(Optimizer):
    """Steps scaled by running averages of the gradient and its square, with bias correction.

    m ← β₁·m + (1 − β₁)·g
    v ← β₂·v + (1 − β₂)·g²
    p ← p − lr · m/(1 − β₁ᵗ) / (√(v/(1 − β₂ᵗ)) + eps)
    """

    buffer_names = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def update(  # type: ignore[override]
        self,
        p: Value,
        g: Value,
        m: Value,
        v: Value,
        *,
        t: Any,
        lr: Any,
        betas: tuple[float, float],
        eps: float,
        weight_decay: float,
    ) -> None:
        beta1, beta2 = betas
        if weight_decay:
            g = g + weight_decay * p
        m *= beta1
        m += (1 - beta1) * g
        v *= beta2
        v += (1 - beta2) * (g * g)
        # Both corrections move into two numbers, which leaves one division for each entry.
        root = (1 - beta2**t) ** 0.5
        p -= (lr * root / (1 - beta1**t)) * (m / (np.sqrt(v) + eps * root))

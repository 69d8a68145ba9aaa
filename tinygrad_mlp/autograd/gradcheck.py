"""Autodiff held against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_mlp.autograd import random
from tinygrad_mlp.autograd.arrays import Array, as_array
from tinygrad_mlp.autograd.derivatives import grad
from tinygrad_mlp.autograd.dispatch import as_tensor
from tinygrad_mlp.autograd.functions.shapes import concatenate
from tinygrad_mlp.autograd.inplace import assign
from tinygrad_mlp.autograd.mode import switched
from tinygrad_mlp.autograd.tensor import Tensor

_Function = Callable[[Sequence[Any]], Tensor]
_STEPS = (1e-5, 1e-7, 1e-3, 1e-9)  # tried in turn: no one step suits every scale
_ROUNDING = 8 * float(np.finfo(np.float64).eps)


def gradcheck(fn: Callable[..., Any], *inputs: Any, order: int = 1, rtol: float = 1e-5) -> bool:
    """Check `fn`'s derivatives up to `order`, or raise AssertionError with the place that differs.

    It runs in float64, with a random incoming gradient, at every entry of every float input.
    Integer and boolean arrays are passed through. The inputs are not changed.

    >>> gradcheck(lambda x: np.tanh(x) * x, np.array([0.5, -1.0]), order=2)
    True
    """
    if order < 1:
        raise ValueError(f"gradcheck: order is 1 or more, not {order}")
    points = [_as_point(x) for x in inputs]
    if not any(map(_varies, points)):
        raise ValueError(
            "gradcheck needs at least one float input. Convert one with astype(float)."
        )
    draws = random.state.numpy()

    def function(arguments: Sequence[Any]) -> Tensor:
        assign(random.state, draws)  # so that dropout is the same function in every call
        result = fn(*arguments)
        parts = result if isinstance(result, tuple | list) else None
        return as_tensor(result) if parts is None else concatenate(parts, axis=None)

    generator = np.random.default_rng(0)
    current: _Function = function
    with switched(recording=True):
        for level in range(1, order + 1):
            weights = generator.uniform(0.5, 1.5, current(_variables(points)).shape)
            weights *= generator.choice([-1, 1], weights.shape)
            _compare(current, points, weights, level, rtol)
            current = _derivative(current, weights)
    return True


def _as_point(x: Any) -> Array:
    array = x.numpy() if isinstance(x, Tensor) else as_array(x)
    return array.astype(np.float64 if array.dtype.kind == "f" or type(x) is int else array.dtype)


def _varies(point: Any) -> bool:
    return bool(point.dtype.kind == "f")


def _variables(points: Sequence[Array]) -> list[Tensor]:
    return [Tensor(point, requires_grad=_varies(point)) for point in points]


def _derivative(function: _Function, weights: Array) -> _Function:
    def gradients(arguments: Sequence[Tensor]) -> Tensor:
        varied = [x for x in arguments if _varies(x)]
        found = grad(function(arguments), varied, weights, create_graph=True, allow_unused=True)
        return concatenate(found, axis=None)

    return gradients


def _compare(
    function: _Function, points: list[Array], weights: Array, level: int, rtol: float
) -> None:
    variables = _variables(points)
    output = function(variables)
    for position, (point, variable) in enumerate(zip(points, variables, strict=True)):
        if not _varies(point):
            continue
        exact = grad(output, variable, weights, allow_unused=True).numpy()
        for place in np.ndindex(point.shape):
            estimates, floor = [], np.inf
            for step in _STEPS:
                estimate, noise = _difference(function, points, position, place, step, weights)
                estimates.append(estimate)
                floor = min(floor, noise)  # a noisier step must not excuse a mismatch
                if abs(exact[place] - estimate) <= rtol * abs(estimate) + floor < np.inf:
                    break
            else:
                raise AssertionError(
                    f"gradcheck: derivative of order {level} differs at input {position}, index "
                    f"{place}, value {point[place]:.6g}: autodiff gives {exact[place]:.8g} and "
                    f"finite differences give {estimates[0]:.8g}. Either a rule is wrong, or the "
                    "function is not smooth at this point."
                )


def _difference(
    function: _Function,
    points: list[Array],
    position: int,
    place: tuple[int, ...],
    step: float,
    weights: Array,
) -> tuple[float, float]:
    """A central difference of the weighted output, and a bound on its rounding error."""
    moved = [point.copy() for point in points]
    centre = points[position][place]
    step *= max(1, abs(centre))
    outputs = []
    for shifted in (centre + step, centre - step):
        moved[position][place] = shifted
        outputs.append(function(_variables(moved)).numpy().astype(np.float64))
    above, below = outputs
    changed = above != below
    rounding = _ROUNDING * np.abs(above[np.isfinite(above)]).sum() / step
    return float(((above - below)[changed] * weights[changed]).sum() / (2 * step)), float(rounding)

"""Functions that work entry by entry, with broadcasting."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_mlp.autograd.arrays import numeric_dtype
from tinygrad_mlp.autograd.dispatch import apply, as_operand
from tinygrad_mlp.autograd.op import Op
from tinygrad_mlp.autograd.ops import elementwise as ops

if TYPE_CHECKING:
    from tinygrad_mlp.autograd.tensor import Tensor


_Unary: TypeAlias = Callable[[Any], "Tensor"]


def _unary(op: Op, doc: str) -> _Unary:
    def function(x: Any, /) -> Tensor:
        return apply(op, x)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = doc
    return function


exp: _Unary = _unary(ops.exp, "e to the power x.")
expm1: _Unary = _unary(ops.expm1, "exp(x) - 1, accurate near 0.")
log: _Unary = _unary(ops.log, "The natural logarithm.")
log1p: _Unary = _unary(ops.log1p, "log(1 + x), accurate near 0.")
sqrt: _Unary = _unary(ops.sqrt, "The square root.")
square: _Unary = _unary(ops.square, "x times x.")
abs: _Unary = _unary(ops.absolute, "The absolute value. Its slope at 0 is 0.")
sign: _Unary = _unary(ops.sign, "-1, 0 or 1. Its slope is 0.")
sin: _Unary = _unary(ops.sin, "The sine of an angle in radians.")
cos: _Unary = _unary(ops.cos, "The cosine of an angle in radians.")
tanh: _Unary = _unary(ops.tanh, "The hyperbolic tangent.")
sigmoid: _Unary = _unary(ops.sigmoid, "1 / (1 + exp(-x)).")
relu: _Unary = _unary(ops.relu, "max(x, 0). Its slope at 0 is 0.")
copy: _Unary = _unary(ops.copy, "A copy that gradients flow through.")


def astype(x: Any, dtype: DTypeLike) -> Tensor:
    """A copy in another dtype. Gradients flow through it between float dtypes."""
    return apply(ops.cast, x, dtype=numeric_dtype(dtype))


def power(x: Any, exponent: Any) -> Tensor:
    """x to the power `exponent`."""
    if type(exponent) in (int, float):
        return apply(ops.power_by, x, exponent=exponent)
    return apply(ops.power, x, exponent)


def logaddexp(a: Any, b: Any) -> Tensor:
    """log(exp(a) + exp(b)), without overflow."""
    return apply(ops.logaddexp, a, b)


def maximum(a: Any, b: Any) -> Tensor:
    """The larger of each pair. A tie shares the gradient evenly."""
    return apply(ops.maximum, a, b)


def minimum(a: Any, b: Any) -> Tensor:
    """The smaller of each pair. A tie shares the gradient evenly."""
    return apply(ops.minimum, a, b)


def clip(x: Any, min: Any = None, max: Any = None) -> Tensor:
    """x held between `min` and `max`, either of which may be None. On a bound, the slope is 1."""
    x = as_operand(x)
    if x.dtype.kind == "f":
        return apply(ops.clip, x, -np.inf if min is None else min, np.inf if max is None else max)
    x = copy(x) if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def round(x: Any, decimals: int = 0) -> Tensor:
    """The nearest number with that many decimals; halves go to the even one. Its slope is 0."""
    x = as_operand(x)
    if x.dtype.kind != "f" and decimals >= 0:
        return copy(x)
    if decimals == 0:
        return apply(ops.rint, x)
    scale = 10.0 ** operator.index(decimals if decimals > 0 else -decimals)
    rounded = round(x * scale) / scale if decimals > 0 else round(x / scale) * scale
    return rounded if rounded.dtype == x.dtype else rounded.astype(x.dtype)


def where_method(x: Tensor, condition: Any, other: Any) -> Tensor:
    """`tm.where(condition, x, other)`."""
    return where(condition, x, other)


def where(condition: Any, a: Any, b: Any) -> Tensor:
    """`a` where the condition holds and `b` elsewhere. The unused side's gradient is exactly 0."""
    condition = as_operand(condition)
    return apply(ops.where, condition if condition.dtype == bool else condition != 0, a, b)

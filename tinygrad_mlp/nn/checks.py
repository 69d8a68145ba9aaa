"""Checks on the settings and the data that layers and losses are given."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_mlp.autograd import Tensor
from tinygrad_mlp.autograd.dispatch import as_operand
from tinygrad_mlp.autograd.inplace import readable
from tinygrad_mlp.autograd.op import Value
from tinygrad_mlp.autograd.ops.logic import require

_UNSIGNED = np.dtype(np.uint64)


def check_size(name: str, size: Any) -> int:
    if not isinstance(size, int | np.integer) or isinstance(size, bool) or size < 1:
        raise ValueError(f"{name} is a whole number of 1 or more, not {size!r}")
    return int(size)


def check_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """`value` as a Python float, which never widens a dtype."""
    if not isinstance(value, float | numbers.Real | Tensor) or isinstance(value, bool):
        raise TypeError(f"{name} is a number, not {value!r}")
    number = float(value)
    if not low <= number <= high:
        raise ValueError(f"{name} is a number from {low} to {high}, not {value!r}")
    return number


def check_positive(name: str, value: Any) -> float:
    number = check_number(name, value)
    if not 0 < number < math.inf:
        raise ValueError(f"{name} is a finite number above 0, not {value!r}")
    return number


def check_choice(name: str, value: Any, *choices: str) -> str:
    if value not in choices:
        raise ValueError(f"{name} is one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def in_dtype(data: Any, dtype: np.dtype[Any]) -> Value:
    """A Tensor or an array of `dtype`, copied only if it had another."""
    operand = as_operand(data)
    return operand if operand.dtype == dtype else operand.astype(dtype)


def require_all(operand: Value, test: Callable[[Value], Value], message: str, **terms: Any) -> None:
    """Raise ValueError for the first entry that fails `test`, in compiled code too.

    The entry takes the place of `{}` in the message, and `terms` that of their names.
    """
    values = readable(operand) if isinstance(operand, Tensor) else operand
    require(test(values), values, error=lambda value: ValueError(message.format(value, **terms)))


def as_indices(operand: Value, count: int, message: str, name: str) -> Value:
    """Whole numbers from 0 to below `count`, held in any dtype, as integers."""

    def valid(values: Value) -> Value:
        if values.dtype.kind != "f":
            return values.astype(_UNSIGNED) < count  # under which a negative number is huge
        return (values >= 0) & (values < count) & (values == np.floor(values))

    require_all(operand, valid, message, name=name, count=count, last=count - 1)
    return operand if operand.dtype.kind == "i" else operand.astype(np.intp)

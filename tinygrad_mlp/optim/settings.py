"""Checks on the hyperparameters of optimizers and schedulers, and on their saved states."""

import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tinygrad_mlp.autograd import Tensor


def number(name: str, value: Any, below: float = math.inf) -> float:
    """`value` as a Python float, which never widens a float32 update."""
    if isinstance(value, Tensor | np.ndarray) and value.size == 1:
        value = value.item()
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < below:
        bounds = "a finite number of 0 or more" if below == math.inf else f"from 0 to below {below}"
        raise ValueError(f"{name} is {bounds}, not {value!r}")
    return float(value)


def whole(name: str, value: Any, least: int = 0) -> int:
    if not isinstance(value, numbers.Real) or float(value) % 1 or value < least:
        raise ValueError(f"{name} is a whole number of {least} or more, not {value!r}")
    return int(float(value))


def like_default(name: str, value: Any, default: Any) -> Any:
    """A hyperparameter, checked to be of the same kind as its default."""
    if name == "betas":
        return tuple(number("each of betas", beta, 1) for beta in listed(name, value, 2))
    if name in ("nesterov", "centered", "amsgrad", "maximize") or isinstance(default, bool):
        if not isinstance(value, bool | np.bool_):
            raise ValueError(f"{name} is True or False, not {value!r}")
        return bool(value)
    return number(name, value, 1 if name == "alpha" else math.inf)


def listed(name: str, values: Any, length: int) -> list[Any]:
    if not isinstance(values, list | tuple) or len(values) != length:
        found = len(values) if isinstance(values, list | tuple) else repr(values)[:60]
        raise ValueError(f"{name}: expected a list of {length}, but found {found}")
    return list(values)


def check_keys(name: str, saved: Any, keys: Collection[str]) -> None:
    if not isinstance(saved, Mapping) or set(saved) != set(keys):
        found = list(saved) if isinstance(saved, Mapping) else type(saved).__name__
        raise ValueError(f"{name}: expected a dict of {list(keys)}, but found {found}")


def check_kind(owner: object, saved: Any) -> None:
    """Refuse a state that an object of another class saved."""
    own, kind = type(owner).__name__, saved.get("kind") if isinstance(saved, Mapping) else None
    if kind != own:
        raise ValueError(
            f"the state was saved by {kind or 'something else'}, not by {own}. "
            "Load it into an object of the class that saved it."
        )

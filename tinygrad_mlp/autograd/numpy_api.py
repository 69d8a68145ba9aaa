"""NumPy's own functions on Tensors: `np.exp(x)` is `tm.exp(x)`, and any other raises."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_mlp.autograd.dispatch import apply, as_tensor, holds_tensor
from tinygrad_mlp.autograd.errors import GraphError, TraceError
from tinygrad_mlp.autograd.functions import (
    composites,
    creation,
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
)
from tinygrad_mlp.autograd.mode import mode
from tinygrad_mlp.autograd.op import OPS, Operand

if TYPE_CHECKING:
    from tinygrad_mlp.autograd.tensor import Tensor

_UFUNCS: dict[Any, Callable[..., Any]] = {
    getattr(np, name): partial(apply, op)
    for name, op in OPS.items()
    if isinstance(getattr(np, name, None), np.ufunc)
} | {np.power: elementwise.power, np.positive: elementwise.copy, **composites.UFUNCS}


def _clip(x: Any, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Tensor:
    given = {name: bound for name, bound in [("min", a_min), ("max", a_max)] if bound is not None}
    return elementwise.clip(x, **given, **bounds)


def _on_values(function: Callable[..., Any]) -> Callable[..., Any]:
    """For functions whose result has no gradient to lose."""

    def read(x: Any) -> Any:
        return as_tensor(x)._read(f"np.{function.__name__}") if holds_tensor(x) else x

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*map(read, args), **{key: read(x) for key, x in kwargs.items()})

    return call


_NAMESAKES = {
    composites: "tile repeat roll moveaxis atleast_1d atleast_2d column_stack append tril triu "
    "diff average tensordot inner",
    creation: "zeros_like ones_like full_like",
    elementwise: "where copy astype round",
    indexing: "take take_along_axis",
    products: "dot outer einsum trace diag",
    reductions: "sum mean prod max min any all var std cumsum argmax argmin",
    shapes: "reshape ravel transpose swapaxes squeeze expand_dims broadcast_to flip "
    "concatenate stack hstack vstack split pad",
}
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{
        getattr(np, name): getattr(module, name)
        for module, names in _NAMESAKES.items()
        for name in names.split()
    },
    **{
        function: _on_values(function)
        for function in (np.allclose, np.array_equal, np.isclose, np.argsort, np.nonzero)
    },
    np.around: elementwise.round,
    np.count_nonzero: lambda x, axis=None, *, keepdims=False: (x != 0).sum(axis, keepdims=keepdims),
    np.amax: reductions.max,
    np.amin: reductions.min,
    np.linalg.norm: reductions.norm,
    np.clip: _clip,
    np.iscomplexobj: lambda x: False,  # np.testing asks
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.size: lambda x, axis=None: x.size if axis is None else x.shape[axis],
    np.result_type: lambda *xs: np.result_type(*[getattr(x, "dtype", x) for x in xs]),
}


def _unsupported(name: str) -> Exception:
    if mode.tracer is not None:
        return TraceError(
            f"np.{name} does not work on Tensors, so it cannot be compiled. "
            "Build it from supported functions, or call it outside the compiled function."
        )
    return TypeError(
        f"np.{name} does not work on Tensors. Build it from supported functions, give it a "
        "derivative with tm.custom_op, or call it on x.numpy() if no gradient is needed."
    )


def call_ufunc(self: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if method != "__call__" or ufunc not in _UFUNCS:
        raise _unsupported(ufunc.__name__ + ("" if method == "__call__" else f".{method}"))
    (target,) = kwargs.pop("out", (None,))
    if kwargs or isinstance(target, Operand):
        raise TypeError(
            f"np.{ufunc.__name__} on Tensors does not take {', '.join(kwargs) or 'out'}=. "
            "Assign the result, and use .astype() or tm.where on it."
        )
    result = _UFUNCS[ufunc](*inputs)
    if target is None:
        return result
    if result.requires_grad:
        raise GraphError(
            f"np.{ufunc.__name__} into an array (as in `array += tensor`) would lose the gradient. "
            "Write array = array + tensor, or start from tm.zeros."
        )
    np.copyto(target, result._read("writing a Tensor into an array"))
    return target


def call_function(
    self: Tensor, function: Callable[..., Any], types: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    if function not in _FUNCTIONS:
        module = function.__module__.removeprefix("numpy").lstrip(".")
        raise _unsupported(f"{module}.{function.__name__}".lstrip("."))
    if function is np.where and len(args) == 1:
        return np.nonzero(self._read("np.where(condition)"))
    return _FUNCTIONS[function](*args, **kwargs)

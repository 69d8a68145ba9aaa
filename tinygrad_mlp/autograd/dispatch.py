"""The one place where an op meets Tensors: compute the value, and record the node."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy import float64, generic, ndarray

from tinygrad_mlp.autograd import tensor as tensors  # still loading: Tensor's methods come here
from tinygrad_mlp.autograd.arrays import as_array
from tinygrad_mlp.autograd.mode import mode
from tinygrad_mlp.autograd.op import Elementwise, Op, Operand
from tinygrad_mlp.autograd.ops import shapes
from tinygrad_mlp.autograd.storage import COMPILED, tick

if TYPE_CHECKING:
    from tinygrad_mlp.autograd.tensor import Tensor

# The bits of Tensor._needs.
GRADIENT = 1
SEVERED = 2  # it would need a gradient, but its graph stayed inside a compiled function

NO_PARAMS: dict[str, Any] = {}
TWO_SCALARS: dict[str, Any] = {}  # no params either, on a node that `arithmetic` made
NUMBERS = frozenset([float, int, bool])  # these exact types never widen a dtype

Operator: TypeAlias = Callable[["Tensor", Any], "Tensor"]

_allocate = object.__new__


def wrap(
    value: Any,
    needs: int = 0,
    op: Op | None = None,
    parents: tuple[Any, ...] = (),
    params: dict[str, Any] = NO_PARAMS,
) -> Tensor:
    """A Tensor around `value`, with no copy and no check. Given nothing else, it is a constant."""
    tensor = _allocate(tensors.Tensor)
    tensor._value = value
    tensor._needs = needs
    tensor._born = tick()
    tensor._keeps_grad = False
    tensor.name = tensor._grad = tensor._storage = None
    tensor.op = op
    tensor.parents = parents
    tensor.params = params
    return tensor


def as_tensor(data: Any) -> Tensor:
    """`data` itself if it is a Tensor, or else a Tensor with a copy of it."""
    operand = as_operand(data)
    return operand if isinstance(operand, tensors.Tensor) else wrap(operand.copy())


def as_operand(data: Any) -> Any:
    """A Tensor or an array, with no copy. A list that holds Tensors is stacked, graph and all."""
    if isinstance(data, Operand):
        return data
    if isinstance(data, (list, tuple)) and holds_tensor(data):
        return apply(shapes.stack, *data, axis=0)
    return as_array(data)


def holds_tensor(data: Any) -> bool:
    if isinstance(data, (list, tuple)):
        return any(issubclass(kind, Operand) for kind in set(map(type, data))) or (
            bool(data) and isinstance(data[0], list | tuple) and any(map(holds_tensor, data))
        )
    return isinstance(data, Operand)


def apply(op: Op, /, *inputs: Any, **params: Any) -> Tensor:
    """Run `op` on Tensors, arrays or numbers, and record it if an input needs a gradient."""
    values = []
    needs = 0
    for x in inputs:
        if not isinstance(x, Operand):
            return _apply_to_mixed(op, inputs, params)
        values.append(x._value)
        needs |= x._needs
    return _run(op, inputs, values, params, needs)


def arithmetic(op: Op) -> tuple[Operator, Operator]:
    """`x + y` and `y + x`, or - * /: `apply`, with short paths for numbers and float64 scalars."""

    def run(a: Tensor, b: Any) -> Tensor:
        if not isinstance(b, Operand):
            if not _is_number_for(a, b):
                return apply(op, a, b)
            b = wrap(a._value.dtype.type(b))
        x, y, needs = a._value, b._value, a._needs | b._needs
        # A leaf holds a 0-d array, whose arithmetic is ten times as slow as a NumPy scalar's.
        if type(x) is ndarray and not x.ndim:
            x = x[()]
        if type(y) is ndarray and not y.ndim:
            y = y[()]
        if type(x) is type(y) is float64 and needs <= GRADIENT and mode.tracer is None:
            if needs and mode.recording:
                return wrap(op.forward(x, y), GRADIENT, op, (a, b), TWO_SCALARS)
            return wrap(op.forward(x, y))
        return _run(op, (a, b), [x, y], NO_PARAMS, needs)

    def reflected(b: Tensor, a: Any) -> Tensor:
        return run(wrap(b._value.dtype.type(a)), b) if _is_number_for(b, a) else apply(op, a, b)

    return run, reflected


def _is_number_for(tensor: Tensor, other: Any) -> bool:
    """Whether `other` is a Python number that takes the dtype of `tensor`."""
    return type(other) in NUMBERS and tensor._value.dtype.kind == "f" and mode.tracer is None


def _apply_to_mixed(op: Op, inputs: tuple[Any, ...], params: dict[str, Any]) -> Tensor:
    numbers_stay = isinstance(op, Elementwise) and not NUMBERS.issuperset(map(type, inputs))
    operands = [x if numbers_stay and type(x) in NUMBERS else as_operand(x) for x in inputs]
    if op.views:
        operands[0] = as_tensor(operands[0])
    values = []
    needs = 0
    for x in operands:
        if isinstance(x, Operand):
            needs |= x._needs
            x = x._value
        values.append(x)
    out = _run(op, tuple(operands), values, params, needs)
    if out.parents:
        out.parents = tuple([_as_parent(x, out) for x in operands])
        out._born = tick()
    return out


def _as_parent(x: Any, out: Tensor) -> Tensor:
    if isinstance(x, tensors.Tensor):
        return x
    # An outside array is copied, because its owner may change it before backward.
    return wrap(out._value.dtype.type(x) if type(x) in NUMBERS else x.copy())


def _run(
    op: Op, inputs: tuple[Any, ...], values: list[Any], params: dict[str, Any], needs: int
) -> Tensor:
    if op.views and isinstance(values[0], generic):  # a NumPy scalar has no memory to share
        inputs[0]._shared_storage()
        values[0] = inputs[0]._value
    tracer = mode.tracer
    try:
        if tracer is None:
            value = op.forward(*values, **params)
        else:
            value = tracer.evaluate(op, inputs, params)
    except (ValueError, IndexError, TypeError) as error:
        if op.hint is None:
            raise
        cause = error.__cause__ or error  # a forward that calls other ops restates only once
        raise op.refusal(values, cause) from cause
    if not (needs and op.differentiable and mode.recording and value.dtype.kind == "f"):
        out = wrap(value)
    elif needs & GRADIENT:
        out = wrap(value, needs, op, inputs, params)
    else:
        out = wrap(value, needs, COMPILED)
    if op.views and not isinstance(value, generic):
        out._storage = inputs[0]._shared_storage()
    return out

"""Tensor: a scalar or an array that remembers how it was computed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Never

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_mlp.autograd import backward, conversions, dispatch, habits, inplace, numpy_api
from tinygrad_mlp.autograd.arrays import numeric_dtype
from tinygrad_mlp.autograd.dispatch import (
    GRADIENT,
    NO_PARAMS,
    Operator,
    apply,
    as_operand,
    holds_tensor,
    wrap,
)
from tinygrad_mlp.autograd.errors import GraphError
from tinygrad_mlp.autograd.functions import elementwise, indexing, products, reductions, shapes
from tinygrad_mlp.autograd.graph import describe
from tinygrad_mlp.autograd.mode import mode, no_grad
from tinygrad_mlp.autograd.op import Op, Operand, Shape
from tinygrad_mlp.autograd.ops import elementwise as arithmetic
from tinygrad_mlp.autograd.ops import logic
from tinygrad_mlp.autograd.ops.products import matmul
from tinygrad_mlp.autograd.storage import COMPILED, RELEASED, Storage, redefinitions, tick


def _operators(op: Op, short_path: bool = False) -> tuple[Operator, Operator, Operator]:
    """The methods for `x + y`, `y + x` and `x += y`."""
    plain = (lambda self, other: apply(op, self, other), lambda self, other: apply(op, other, self))
    run, reflected = dispatch.arithmetic(op) if short_path else plain
    return run, reflected, lambda self, other: inplace.update(self, op, other, run)


def _equality(op: Op) -> Callable[[Tensor, Any], Any]:
    def compare(self: Tensor, other: Any) -> Any:
        numeric = isinstance(other, int | float | list | tuple | range) or hasattr(
            other, "__array__"
        )
        return apply(op, self, other) if numeric else NotImplemented

    return compare


def _of_the_value(name: str) -> property:
    return property(attrgetter(f"_value.{name}"), doc=f"The {name} of the values, as in NumPy.")


class Tensor(Operand):
    """A scalar or an n-d array, with a gradient. The data is copied.

    A result that needs a gradient records its `op`, the `parents` that it was computed from, and
    the op's `params`. A leaf has no op.

    Examples:
        >>> x = Tensor(2.0, requires_grad=True)
        >>> (x * x + 3).backward()
        >>> x.grad.item()
        4.0
    """

    __slots__ = (
        "__weakref__",
        "_born",
        "_grad",
        "_keeps_grad",
        "_needs",
        "_storage",
        "_value",
        "name",
        "op",
        "params",
        "parents",
    )

    def __init__(
        self,
        data: Any,
        requires_grad: bool = False,
        dtype: DTypeLike | None = None,
        name: str | None = None,
        **refused: Never,
    ) -> None:
        if refused:
            habits.refuse_keywords("Tensor", refused)
        if requires_grad not in (False, True):
            raise TypeError(
                f"Tensor's second argument is requires_grad, True or False, not {requires_grad!r}. "
                "Put the values in one list, and pass a dtype as dtype=."
            )
        self._value: Any = _own_value(data, requires_grad, dtype)
        self._needs = 0
        self._born = tick()
        self._storage: Storage | None = None
        self._grad: Tensor | Callable[[], Tensor] | None = None  # compiled code defers the copy
        self._keeps_grad = False
        self.op: Op | None = None
        self.parents: tuple[Tensor, ...] = ()
        self.params = NO_PARAMS
        self.name: str | None = None
        if name is not None:
            self.named(name)
        if requires_grad:
            self.requires_grad = True

    _apply = staticmethod(apply)

    if TYPE_CHECKING:
        shape: Shape
        ndim: int
        size: int
        dtype: np.dtype[Any]
    else:
        shape, ndim, size, dtype = map(_of_the_value, ("shape", "ndim", "size", "dtype"))

    def named(self, name: str) -> Tensor:
        """Name this Tensor, which also keeps its gradient, and return it."""
        if not isinstance(name, str):
            raise TypeError(f"a Tensor's name is a string, not {name!r}")
        self.name = name
        return self

    # Gradients

    backward = backward.backward

    @property
    def requires_grad(self) -> bool:
        return bool(self._needs & GRADIENT)

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted and self.dtype.kind != "f":
            raise TypeError(
                f"only floats can have a gradient, not {self.dtype}. "
                "Pass dtype=float, or convert with .astype(float)."
            )
        if self.op is not None and self.requires_grad:
            if not wanted:
                raise GraphError(f"{describe(self)} is not a leaf. Use .detach() to cut it off.")
            return
        may_be_captured = self._storage is not None
        if wanted and not self.requires_grad and mode.tracer is None:
            self._begin_anew()
        self._needs, self.op = GRADIENT if wanted else 0, None
        if may_be_captured:
            redefinitions.note()

    def _begin_anew(self) -> None:
        """Count as born now, so that `walk` refuses the graphs that took this for a constant."""
        storage, born = self._shared_storage(), tick()
        if storage.owner_born == self._born:
            storage.owner_born = born
        self._born = born

    @property
    def grad(self) -> Tensor | None:
        """The gradient that `backward` has accumulated here, or None."""
        if self.op is not None and self.requires_grad and not (self._keeps_grad or self.name):
            raise GraphError(
                f"{describe(self)} is an intermediate, whose gradient is not kept. Call "
                ".retain_grad() or .named(...) on it before backward(), or use tm.grad(loss, it)."
            )
        if mode.tracer is not None:
            return mode.tracer.get_grad(self)
        return self._stored_grad() if callable(self._grad) else self._grad

    @grad.setter
    def grad(self, grad: Any) -> None:
        is_own = grad is self._grad if mode.tracer is None else mode.tracer.is_grad_of(self, grad)
        if grad is not None and not is_own:  # `p.grad *= 0.5` needs no copy
            with no_grad():
                grad = Tensor(grad, dtype=self.dtype)
            if grad.shape != self.shape:
                raise ValueError(
                    f"a gradient of shape {grad.shape} does not fit {describe(self)}. "
                    f"Give it shape {self.shape}, or set .grad = None to clear it."
                )
        self._set_grad(grad)

    def _stored_grad(self) -> Tensor | None:
        if callable(self._grad):
            self._grad = self._grad()
        return self._grad

    def _set_grad(self, grad: Tensor | None) -> None:
        if mode.tracer is None:
            self._grad = grad
        else:
            mode.tracer.set_grad(self, grad)

    def retain_grad(self) -> Tensor:
        """Keep this intermediate's gradient in `.grad`, and return the Tensor."""
        self._keeps_grad = True
        return self

    def detach(self) -> Tensor:
        """A copy with no graph."""
        with no_grad():
            return self.copy()

    # Memory

    @property
    def data(self) -> Tensor:
        """The same memory with no gradient. Assigning to it overwrites this Tensor's values."""
        storage = self._shared_storage()
        alias = wrap(self._value)
        alias._storage = storage
        return alias

    @data.setter
    def data(self, values: Any) -> None:
        values = as_operand(values)
        if values.shape != self.shape:
            raise ValueError(
                f".data of shape {self.shape} cannot take values of shape {values.shape}. "
                "Use .data[...] = values to broadcast, or make a new Tensor."
            )
        if not np.can_cast(values.dtype, self.dtype, "same_kind"):
            raise TypeError(
                f".data of dtype {self.dtype} cannot hold {values.dtype} values. "
                "Make the Tensor from floats."
            )
        if getattr(values, "_value", None) is not self._value:  # `p.data -= x` has already written
            inplace.assign(self, values)

    def _shared_storage(self) -> Storage:
        """The version of this Tensor's memory. Most intermediates never need one."""
        if self._storage is None:
            if isinstance(self._value, np.generic):
                self._value = np.array(self._value)
            self._storage = Storage(self._born)
        return self._storage

    def _become(self, other: Tensor) -> None:
        """Take over the value and the place in the graph of `other`."""
        for slot in ("_value", "_needs", "_born", "_storage", "op", "parents", "params"):
            setattr(self, slot, getattr(other, slot))
        redefinitions.note()

    def __getstate__(self) -> tuple[Any, dict[str, Any]]:
        """Copies and pickles own their values and have no graph, so an intermediate's raises."""
        state: dict[str, Any] = {"values": self.numpy(), "grad": self._stored_grad()}
        state |= {"name": self.name, "needs": self._needs, "leaf": self.op is None}
        return getattr(self, "__dict__", None), state

    def __setstate__(self, saved: tuple[Any, dict[str, Any]]) -> None:
        attributes, state = saved
        Tensor.__init__(self, state["values"], bool(state["needs"]), name=state["name"])
        self.grad = state["grad"]
        if not state["leaf"]:
            self._needs = state["needs"]
            self.op = RELEASED if self.requires_grad else COMPILED
        if attributes:
            vars(self).update(attributes)

    # Leaving the library

    def _read(self, action: str) -> Any:
        return self._value if mode.tracer is None else mode.tracer.read(self, action)

    numpy, item, tolist = conversions.numpy, conversions.item, conversions.tolist
    __array__, __bool__ = conversions.to_array, conversions.to_bool
    __float__, __int__, __index__ = conversions.to_float, conversions.to_int, conversions.to_index
    __round__ = conversions.rounded
    __repr__, __format__ = conversions.to_text, conversions.formatted
    __pandas_priority__ = 5000  # so that `frame * x` is a Tensor, as `array * x` is
    __array_ufunc__ = numpy_api.call_ufunc
    __array_function__ = numpy_api.call_function

    # Operators

    __add__, __radd__, __iadd__ = _operators(arithmetic.add, short_path=True)
    __sub__, __rsub__, __isub__ = _operators(arithmetic.subtract, short_path=True)
    __mul__, __rmul__, __imul__ = _operators(arithmetic.multiply, short_path=True)
    __truediv__, __rtruediv__, __itruediv__ = _operators(arithmetic.divide, short_path=True)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(arithmetic.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(arithmetic.remainder)
    __matmul__, __rmatmul__, __imatmul__ = _operators(matmul)
    __and__, __rand__, __iand__ = _operators(logic.bitwise_and)
    __or__, __ror__, __ior__ = _operators(logic.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(logic.bitwise_xor)
    __rshift__, __rrshift__, __irshift__ = _operators(logic.right_shift)
    __pow__ = elementwise.power
    _, __rpow__, __ipow__ = _operators(arithmetic.power)
    __lt__ = _operators(logic.less)[0]
    __le__ = _operators(logic.less_equal)[0]
    __gt__ = _operators(logic.greater)[0]
    __ge__ = _operators(logic.greater_equal)[0]
    __eq__ = _equality(logic.equal)
    __ne__ = _equality(logic.not_equal)
    __hash__ = object.__hash__
    __abs__ = elementwise.abs
    __pos__ = elementwise.copy
    __getitem__ = indexing.get_item
    __setitem__ = inplace.set_item
    del _

    def __neg__(self) -> Tensor:
        return apply(arithmetic.negative, self)

    def __invert__(self) -> Tensor:
        return apply(logic.invert, self)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a scalar Tensor has no length and no items. Use .item().")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    # Methods: `x.sum()` is `tm.sum(x)`

    astype, copy = elementwise.astype, elementwise.copy
    exp, expm1, log, log1p = elementwise.exp, elementwise.expm1, elementwise.log, elementwise.log1p
    sqrt, square, power = elementwise.sqrt, elementwise.square, elementwise.power
    abs, sign, sin, cos = elementwise.abs, elementwise.sign, elementwise.sin, elementwise.cos
    tanh, sigmoid, relu = elementwise.tanh, elementwise.sigmoid, elementwise.relu
    maximum, minimum, clip = elementwise.maximum, elementwise.minimum, elementwise.clip
    logaddexp, round, where = elementwise.logaddexp, elementwise.round, elementwise.where_method
    sum, mean, prod, cumsum = reductions.sum, reductions.mean, reductions.prod, reductions.cumsum
    max, min, argmax, argmin = reductions.max, reductions.min, reductions.argmax, reductions.argmin
    var, std, norm = reductions.var, reductions.std, reductions.norm
    any, all, logsumexp = reductions.any, reductions.all, reductions.logsumexp
    softmax, log_softmax = reductions.softmax, reductions.log_softmax
    matmul, dot, outer = products.matmul, products.dot, products.outer
    trace, diag = products.trace, products.diag
    reshape, transpose = shapes.reshape_method, shapes.transpose_method
    swapaxes, squeeze, expand_dims = shapes.swapaxes, shapes.squeeze, shapes.expand_dims
    flatten, ravel, broadcast_to = shapes.flatten, shapes.ravel, shapes.broadcast_to
    flip, split = shapes.flip, shapes.split
    take, take_along_axis = indexing.take, indexing.take_along_axis

    @property
    def T(self) -> Tensor:
        """The axes in reverse order."""
        return shapes.transpose(self)

    @property
    def mT(self) -> Tensor:
        """The last two axes swapped: each matrix of a batch, transposed."""
        return self.T if self.ndim == 2 else shapes.swapaxes(self, -1, -2)


habits.explain_missing_attributes(Tensor, habits.OF_TENSORS)


def _own_value(data: Any, requires_grad: bool, dtype: DTypeLike | None) -> Any:
    """A fresh, contiguous copy of `data` for a new Tensor."""
    source = as_operand(data)
    if dtype is None:
        from_python = isinstance(data, int | list | tuple | range) and not holds_tensor(data)
        dtype = (
            np.float64
            if requires_grad and from_python and source.dtype.kind != "f"
            else source.dtype
        )
    if not isinstance(source, Tensor):
        return np.array(source, numeric_dtype(dtype), order="C")
    if source.requires_grad and mode.recording and not requires_grad:
        raise GraphError(
            f"Tensor(...) would lose the gradient of {describe(source)}. Keep it with .copy() or "
            "tm.stack([a, b]), or drop it with .detach()."
        )
    value = source.astype(dtype)._value
    return np.array(value) if isinstance(value, np.generic) else value

"""How an op is declared: a NumPy forward and one derivative per input, side by side.

Forwards and rules use only what arrays and Tensors share (operators, methods, NumPy's functions
and other ops). An ordinary backward pass runs them on raw arrays. Run on Tensors, the same rules
give higher derivatives, formulas and compiled code.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeAlias

import numpy as np

Value: TypeAlias = Any  # an array, a NumPy scalar or a Tensor
Rule: TypeAlias = Callable[..., Value]
Shape: TypeAlias = tuple[int, ...]

OPS: dict[str, Op] = {}  # every built-in op; the test battery refuses one that it has no case for


class Operand:
    """The base of Tensor, so that ops can recognise one without importing it."""

    __slots__ = ()
    _value: Any
    _needs: int

    @staticmethod
    def _apply(op: Op, /, *inputs: Any, **params: Any) -> Any:
        raise NotImplementedError


class Op:
    """An op with one vector-Jacobian product, `rule(g, out, *inputs, **params)`, per input.

    A rule of None marks an input without a derivative, such as an index. A rule may return the
    broadcast shape: the backward pass sums it down.

    `selects`: some entries of an input do not reach the output at all.
    `views`: the result may share the first input's memory.
    `hint`: the fix to suggest when the forward refuses its inputs.
    """

    def __init__(
        self,
        name: str,
        forward: Rule,
        *rules: Rule | None,
        selects: bool = False,
        views: bool = False,
        hint: str | None = None,
        builtin: bool = True,
    ) -> None:
        self.name = name
        self.forward = forward
        self.rules = rules
        # The positions of the inputs that have a derivative.
        self.differentiates: Container[int] = {i for i, rule in enumerate(rules) if rule}
        self.selects = selects
        self.views = views
        self.hint = hint
        self.builtin = builtin
        if builtin:
            if name in OPS:
                raise ValueError(f"an op named {name!r} already exists; choose another name")
            OPS[name] = self

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __call__(self, *inputs: Value, **params: Any) -> Value:
        """Arrays give an array; with a Tensor among the inputs, the result is a Tensor."""
        for operand in inputs:
            if isinstance(operand, Operand):
                return operand._apply(self, *inputs, **params)
        return self.forward(*inputs, **params)

    def pullback(
        self, position: int, g: Value, out: Value, inputs: Sequence[Value], params: dict[str, Any]
    ) -> Value:
        """What the output's gradient `g` contributes to the input at `position`."""
        return self.rules[position](g, out, *inputs, **params)  # type: ignore[misc]

    def refusal(self, inputs: Sequence[Value], error: BaseException) -> Exception:
        """`error` from the forward, restated with the op, the shapes and the fix."""
        shapes = " and ".join(str(getattr(x, "shape", ())) for x in inputs[:6])
        kind = next((k for k in (IndexError, TypeError) if isinstance(error, k)), ValueError)
        reason = str(error).strip().rstrip(".").removeprefix(f"{self.name}: ")
        fix = "Convert the input with .astype()." if kind is TypeError else self.hint
        plural = "s" if len(inputs) > 1 else ""
        return kind(f"{self.name} of shape{plural} {shapes}: {reason}. {fix}")


class Elementwise(Op):
    """An op that declares only its local derivatives, `rule(out, *inputs, **params)`."""

    def __init__(self, name: str, forward: Rule, *rules: Rule | None, **options: Any) -> None:
        options.setdefault(
            "hint",
            "Counting from the last axis, sizes must be equal or 1: "
            "add an axis with x[:, None], or reshape.",
        )
        super().__init__(name, forward, *rules, **options)

    def slope(
        self, position: int, out: Value, inputs: Sequence[Value], params: dict[str, Any]
    ) -> Value:
        """The local derivative: a Python int where it is constant, boolean where it is a gate."""
        return self.rules[position](out, *inputs, **params)  # type: ignore[misc]

    def pullback(
        self, position: int, g: Value, out: Value, inputs: Sequence[Value], params: dict[str, Any]
    ) -> Value:
        slope = self.rules[position](out, *inputs, **params)  # type: ignore[misc]
        if type(slope) is int:
            return g if slope == 1 else -g if slope == -1 else g * slope
        if not self.selects:
            return g * slope
        return masked(g, slope) if slope.dtype == bool else masked(g * slope, slope != 0)


class Movement(Op):
    """An op that only moves, copies, drops or adds up entries."""


class AlongAxes(Op):
    """An op of one input whose entries mix only along `axis`: a reduction, or softmax."""


class Variadic(Op):
    """An op of any number of inputs, with one `rule(position, g, out, inputs, **params)`."""

    def __init__(self, name: str, forward: Rule, rule: Rule, **options: Any) -> None:
        super().__init__(name, forward, rule, **options)
        self.differentiates = range(sys.maxsize)

    def pullback(
        self, position: int, g: Value, out: Value, inputs: Sequence[Value], params: dict[str, Any]
    ) -> Value:
        return self.rules[0](position, g, out, inputs, **params)  # type: ignore[misc]


class Join(Variadic, Movement):
    """A movement of any number of inputs into one array."""


_SAME_SIZE_INTEGER = {size: np.dtype(f"i{size}") for size in (2, 4, 8)}


def _zero_unless(x: Any, keep: Any) -> Any:
    if x.ndim == 0 and keep.ndim == 0:
        return x.dtype.type(x if keep else 0)
    if x.dtype.kind != "f":
        return x * keep
    # Multiplying the bits clears inf and NaN too, several times faster than np.where.
    bits = _SAME_SIZE_INTEGER[x.itemsize]
    return (x.view(bits) * keep.astype(bits)).view(x.dtype)


masked = Elementwise("masked", _zero_unless, lambda out, x, keep: keep, None, selects=True)

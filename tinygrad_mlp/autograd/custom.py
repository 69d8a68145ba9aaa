"""Ops that users define: a NumPy forward with hand-written derivatives."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_mlp.autograd.arrays import as_array
from tinygrad_mlp.autograd.dispatch import NUMBERS, apply, as_tensor, holds_tensor
from tinygrad_mlp.autograd.errors import GraphError, TraceError
from tinygrad_mlp.autograd.mode import mode, switched
from tinygrad_mlp.autograd.op import Op, Rule, Value
from tinygrad_mlp.autograd.tensor import Tensor


class CustomOp(Op):
    """An op whose functions come from outside, so their inputs and results are checked."""

    def __init__(self, name: str, function: Rule, rules: Sequence[Rule | None]) -> None:
        super().__init__(name, self._forward, *rules, builtin=False)
        self.function = function

    def __call__(self, *inputs: Any, **params: Any) -> Tensor:
        if len(inputs) != len(self.rules):
            raise TypeError(
                f"{self.name} has {len(self.rules)} derivative rules but got {len(inputs)} inputs. "
                "Give custom_op one rule for each input, or None for one that has no gradient."
            )
        tensors = self._as_tensors(inputs)
        for position, x in enumerate(tensors):
            if x.requires_grad and mode.recording and self.rules[position] is None:
                raise GraphError(
                    f"input {position} of {self.name} needs a gradient, but its rule is None. "
                    "Give it a rule, or pass it with .detach()."
                )
        # An array is copied, because its owner may change it before backward.
        params = {key: x.copy() if isinstance(x, np.ndarray) else x for key, x in params.items()}
        return apply(self, *tensors, **params)

    def _as_tensors(self, inputs: Sequence[Any]) -> list[Tensor]:
        """A Python number takes the others' float dtype. An int without a rule stays an int."""
        tensors = [as_tensor(x) for x in inputs]
        floats = [
            tensor.dtype
            for x, tensor in zip(inputs, tensors, strict=True)
            if type(x) not in NUMBERS and tensor.dtype.kind == "f"
        ]
        for position, x in enumerate(inputs):
            if floats and (type(x) is float or (type(x) is int and self.rules[position])):
                tensors[position] = Tensor(x, dtype=np.result_type(*floats))
        return tensors

    def _forward(self, *inputs: Value, **params: Any) -> Value:
        return self._call("the forward", self.function, inputs, params)

    def pullback(
        self, position: int, g: Value, out: Value, inputs: Sequence[Value], params: dict[str, Any]
    ) -> Value:
        rule: Any = self.rules[position]
        part = self._call(f"the rule for input {position}", rule, (g, out, *inputs), params)
        if isinstance(out, Tensor) and mode.recording and mode.tracer is None:
            self._refuse_saved_values(
                position, [as_tensor(x)._value for x in (g, out, *inputs)], params
            )
        shape = inputs[position].shape
        # The backward pass sums a broadcast result down, as it does for the built-in ops.
        if part.shape != shape and not (part.shape == out.shape and _repeats(shape, out.shape)):
            raise ValueError(
                f"{self.name}: the rule for input {position} returned shape {part.shape}. "
                f"Return the input's shape, {shape}."
            )
        return part

    def _refuse_saved_values(self, position: int, arrays: list[Value], params: Any) -> None:
        """What the forward left in a variable would pass for a constant at the next order.

        A rule that reads such a value changes its answer after a forward at another point.
        """
        g, out, *inputs = arrays
        rule: Any = self.rules[position]
        moved = [x * 0.99 + 0.003 if x.dtype.kind == "f" else x for x in inputs]
        answers = []
        for point in (moved, inputs):
            with contextlib.suppress(ArithmeticError, ValueError, AssertionError):  # off its domain
                self._forward(*point, **params)
            answers.append(self._call("the rule", rule, (np.ones_like(g), out, *inputs), params))
        if not np.allclose(answers[0], answers[1], rtol=1e-9, atol=0, equal_nan=True):
            raise GraphError(
                f"{self.name}: the rule for input {position} cannot be differentiated, because it "
                "reads a value that the forward saved. Compute it from `out` and the inputs."
            )

    def _call(self, role: str, function: Rule, inputs: Sequence[Value], params: Any) -> Value:
        if holds_tensor(list(inputs)):
            result = self._call_on_tensors(role, function, inputs, params)
        else:
            result = function(*map(_read_only, inputs), **params)
        if result is None:
            raise TypeError(f"{self.name}: {role} returned None. Return its result.")
        if holds_tensor(list(inputs)):
            return as_tensor(result)
        if isinstance(result, Tensor) and result.requires_grad:
            raise GraphError(
                f"{self.name}: {role} uses a Tensor that needs a gradient and is not one of its "
                "inputs. Pass that Tensor as an input, with a rule."
            )
        return as_array(result).copy()

    def _call_on_tensors(
        self, role: str, function: Rule, inputs: Sequence[Value], params: Any
    ) -> Value:
        try:
            with switched(inside_rule=True):
                return function(*map(as_tensor, inputs), **params)
        except (TypeError, AttributeError, GraphError, TraceError) as error:
            kind, purpose = (
                (TraceError, "compiled") if mode.tracer else (GraphError, "differentiated")
            )
            raise kind(
                f"{self.name}: {role} cannot be {purpose}, because it does not run on Tensors "
                f"({error}) Write it with the NumPy functions that Tensors support."
            ) from error


def _read_only(value: Any) -> Any:
    view = np.asarray(value).view()
    view.flags.writeable = False
    return view


def _repeats(shape: Sequence[int], wide: Sequence[int]) -> bool:
    pairs = zip(reversed(shape), reversed(wide), strict=False)
    return len(shape) <= len(wide) and all(n in (1, m) for n, m in pairs)


def custom_op(forward: Rule, *vjps: Rule | None, name: str | None = None) -> Callable[..., Tensor]:
    """A new op from a NumPy `forward(*inputs)` and one `vjp(g, out, *inputs)` per input.

    Keyword arguments of a call go to the forward and to every rule. If the functions use only
    NumPy calls that Tensors support, the op has higher derivatives and compiles; otherwise
    asking for either raises.

    Examples:
        >>> cube = custom_op(lambda x: x**3, lambda g, out, x: g * 3 * x**2, name="cube")
        >>> x = Tensor(2.0, requires_grad=True)
        >>> cube(x).backward()
        >>> x.grad.item()
        12.0
    """
    if not callable(forward) or not vjps or not all(v is None or callable(v) for v in vjps):
        raise TypeError("custom_op takes a forward function, then one vjp function for each input")
    return CustomOp(name or getattr(forward, "__name__", "custom_op"), forward, vjps)

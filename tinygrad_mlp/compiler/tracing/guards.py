"""Conditions on Python state, compiled into one straight-line function."""

import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_mlp.compiler.tracing.state.origins import module_of

MISS: Any = object()  # what a call returns when a guard fails

_BY_VALUE = (numbers.Number, str, bytes, range, slice, np.generic, np.dtype)
_GONE = (AttributeError, LookupError, TypeError, ValueError)  # from reading a removed value


def same(now: Any, before: Any) -> bool:
    """Numbers, text and tuples compare by type and value, and all else by identity."""
    if now is before:
        return True
    if type(now) is not type(before):
        return False
    if isinstance(now, tuple):
        return same_items(now, before)
    if isinstance(now, float | np.floating):
        return float(now).hex() == float(before).hex()  # NaN is itself, and -0.0 is not 0.0
    return isinstance(now, _BY_VALUE) and bool(now == before)


def same_items(now: Any, before: Sequence[Any]) -> bool:
    return len(now) == len(before) and (
        all(map(operator.is_, now, before)) or all(map(same, now, before))
    )


def compares_by_value(value: Any) -> bool:
    return isinstance(value, (tuple, *_BY_VALUE)) and not isinstance(value, bool)


def is_whole_object(value: Any) -> bool:
    """Whether it is something like a model or an optimizer, as against data or a function."""
    return hasattr(value, "__dict__") and module_of(type(value)) != "builtins"


class Inlined:
    """A wrapper of which only `function` matters while tracing."""

    function: Callable[..., Any]


class Guard(NamedTuple):
    path: str  # how the user would name the value
    condition: str  # Python source, true while the value is unchanged
    undo: Callable[[], object] | None = None  # puts back what the traced function changed
    routine: bool = False  # ordinary programs change it now and then: a shape, or a whole model


class Namespace:
    """The globals of generated code."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {"same": same, "same_items": same_items, "GONE": _GONE}
        self._names: dict[int, str] = {}

    def __call__(self, value: Any) -> str:
        """Source text that gives `value`."""
        if value is None or type(value) is bool:
            return repr(value)
        if id(value) not in self._names:
            self._names[id(value)] = f"c{len(self._names)}"
            self.values[self._names[id(value)]] = value
        return self._names[id(value)]

    def item(self, container: Any, key: Any) -> str:
        return f"{self(container)}[{repr(key) if type(key) is str else self(key)}]"

    def is_still(self, expression: str, value: Any) -> str:
        identical = f"{expression} is {self(value)}"
        if compares_by_value(value):
            return f"({identical} or same({expression}, {self(value)}))"
        return identical

    def has_layout(self, expression: str, array: Any) -> str:
        dtype = self.is_still(f"{expression}.dtype", array.dtype)
        return f"{expression}.shape == {array.shape} and {dtype}"

    def define(self, signature: str, lines: Iterable[str]) -> Callable[..., Any]:
        source = "\n    ".join([f"def generated({signature}):", *lines])
        scope: dict[str, Any] = {}
        exec(compile(source, "<tm.jit>", "exec"), self.values, scope)
        return scope["generated"]

    def failures(self, signature: str, guards: Sequence[Guard]) -> Callable[..., Iterable[Guard]]:
        """A generator function that yields each guard that no longer holds."""
        lines = [line for g in guards for line in unless_all_hold([g], f"yield {self(g)}")]
        return self.define(signature, [*lines, "yield from ()"])


def unless_all_hold(guards: Sequence[Guard], statement: str) -> list[str]:
    """Source that runs `statement` if any guard fails."""
    tests = [f"    if not ({guard.condition}): {statement}" for guard in guards]
    return ["try:", *tests, "    pass", f"except GONE: {statement}"]

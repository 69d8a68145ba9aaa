"""Conditions on Python state, compiled into one straight-line function."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

MISS: Any = object()  # what a call returns when a guard fails
LAYOUT = "the shape or dtype of "  # how the path of a guard on either begins

_BY_VALUE = (int, float, complex, str, bytes, range, slice, np.generic, np.dtype)


def same(now: Any, before: Any) -> bool:
    """Numbers, text and tuples compare by type and value, and all else by identity."""
    if now is before:
        return True
    if type(now) is not type(before):
        return False
    if isinstance(now, tuple):
        return same_items(now, before)
    if isinstance(now, float):
        return now.hex() == before.hex()  # NaN is itself, and -0.0 is not 0.0
    return isinstance(now, _BY_VALUE) and bool(now == before)


def same_items(now: Any, before: Sequence[Any]) -> bool:
    return len(now) == len(before) and all(map(same, now, before))


def compares_by_value(value: Any) -> bool:
    return isinstance(value, (tuple, *_BY_VALUE)) and not isinstance(value, bool)


class Inlined:
    """A wrapper of which only `function` matters while tracing."""

    function: Callable[..., Any]


class Guard(NamedTuple):
    path: str  # how the user would name the value
    condition: str  # Python source, true while the value is unchanged
    undo: Callable[[], object] | None = None


class Namespace:
    """The globals of generated code."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {"same": same, "same_items": same_items}
        self._names: dict[int, str] = {}

    def __call__(self, value: Any) -> str:
        """Source text that gives `value`."""
        if value is None or type(value) is bool:
            return repr(value)
        if id(value) not in self._names:
            self._names[id(value)] = f"c{len(self._names)}"
            self.values[self._names[id(value)]] = value
        return self._names[id(value)]

    def is_still(self, expression: str, value: Any) -> str:
        identical = f"{expression} is {self(value)}"
        if compares_by_value(value):
            return f"({identical} or same({expression}, {self(value)}))"
        return identical

    def define(self, signature: str, lines: Iterable[str]) -> Callable[..., Any]:
        source = "\n    ".join([f"def generated({signature}):", *lines])
        scope: dict[str, Any] = {}
        exec(compile(source, "<tm.jit>", "exec"), self.values, scope)
        return scope["generated"]

    def failing(self, guards: Iterable[Guard], **local: Any) -> Iterable[Guard]:
        """The guards that no longer hold, found one by one."""
        for guard in guards:
            try:
                holds = eval(guard.condition, self.values, local)
            except MISSING:
                holds = False
            if not holds:
                yield guard


MISSING = (
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
)  # what reading a removed value raises


def unless_all_hold(guards: Sequence[Guard], statement: str) -> list[str]:
    """Source that runs `statement` if any guard fails."""
    condition = " and ".join(guard.condition for guard in guards) or "True"
    errors = ", ".join(error.__name__ for error in MISSING)
    return ["try:", f"    if not ({condition}): {statement}", f"except ({errors}): {statement}"]

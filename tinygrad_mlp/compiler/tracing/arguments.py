"""A call's arguments: which vary from call to call, and which are part of the trace."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_mlp.autograd import Tensor
from tinygrad_mlp.autograd.arrays import Array, as_array
from tinygrad_mlp.autograd.dispatch import holds_tensor, wrap
from tinygrad_mlp.autograd.errors import TraceError
from tinygrad_mlp.compiler.tracing.guards import Guard, Namespace


@dataclass
class Leaf:
    source: str  # the expression that gives it in generated code
    path: str
    value: Any


class ListArgument(Tensor):
    """A list of numbers, which may be used as an array but means something else to `+` or `*`."""

    __slots__ = ()

    def _as_list(self, *args: Any, **kwargs: Any) -> Any:
        raise TraceError("a list is used as a list")  # the caller then traces it as one

    __add__ = __radd__ = __iadd__ = __mul__ = __rmul__ = __imul__ = _as_list
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __getitem__ = __iter__ = _as_list
    __hash__ = Tensor.__hash__


def numbers_in(items: Any) -> Array | None:
    """A list of numbers, or of such lists, as an array."""
    first = items
    while type(first) is list and first:
        first = first[0]
    if not isinstance(first, int | float | np.number | np.bool_) or holds_tensor(items):
        return None
    try:
        return as_array(items)
    except (TypeError, ValueError):
        return None


def is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__") and not isinstance(value, Tensor | np.generic)


def is_flexible(value: Any) -> bool:
    """Whether it is tried as a run-time input first, and as a part of the trace if that fails."""
    if type(value) is list:
        return numbers_in(value) is not None
    return type(value) is float or isinstance(value, np.number)


def items_of(container: Any) -> list[tuple[Any, Any]] | None:
    """The keys and items of a plain container or a named tuple."""
    if type(container) is dict:
        return list(container.items())
    if type(container) in (tuple, list) or (
        isinstance(container, tuple) and hasattr(container, "_make")
    ):
        return list(enumerate(container))
    return None


def rebuilt(container: Any, items: list[Any]) -> Any:
    if type(container) is dict:
        return dict(zip(container, items, strict=True))
    return getattr(container, "_make", type(container))(items)


def with_tensors(value: Any) -> Any:
    """Arguments as a compiled function receives them, for running it without compiling."""
    if is_array(value):
        return wrap(as_array(value).copy())
    items = None if is_flexible(value) else items_of(value)
    if items is None:
        return value
    converted = [with_tensors(item) for _, item in items]
    changed = any(new is not old for new, (_, old) in zip(converted, items, strict=True))
    return rebuilt(value, converted) if changed else value


class Arguments:
    """The leaves of `args` and `kwargs`, and guards on the containers around them."""

    def __init__(
        self, name: Namespace, args: tuple[Any, ...], kwargs: dict[str, Any], flexible: bool
    ) -> None:
        self.guards: list[Guard] = []
        self._name, self._given, self._flexible = name, (args, kwargs), flexible
        self._copies: list[tuple[str, Any, list[tuple[Any, Any]]]] = []
        self.guards.append(Guard("the number of arguments", f"len(args) == {len(args)}"))
        names = f"list(kwargs) == {name(list(kwargs))}" if kwargs else "not kwargs"
        self.guards.append(Guard("the keyword arguments", names))
        self.leaves = [
            *(
                leaf
                for i, x in enumerate(args)
                for leaf in self._leaves(f"args[{i}]", f"argument {i}", x)
            ),
            *(
                leaf
                for k, x in kwargs.items()
                for leaf in self._leaves(f"kwargs[{k!r}]", f"argument {k}", x)
            ),
        ]

    def varies(self, value: Any) -> bool:
        return (
            isinstance(value, Tensor) or is_array(value) or (self._flexible and is_flexible(value))
        )

    def _leaves(self, source: str, path: str, value: Any) -> Iterator[Leaf]:
        items = None if self.varies(value) else items_of(value)
        if items is None:
            yield Leaf(source, path, value)
            return
        keys = f"list({source}) == {self._name(list(value))}" if type(value) is dict else None
        condition = f"type({source}) is {self._name(type(value))}"
        self.guards.append(
            Guard(path, f"{condition} and {keys or f'len({source}) == {len(items)}'}")
        )
        for key, item in items:
            yield from self._leaves(f"{source}[{self._name(key)}]", f"{path}[{key!r}]", item)

    def replaced(self, stand_in: Callable[[Leaf], Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments in copies of their containers, with a stand-in for each leaf."""
        leaves = iter(self.leaves)

        def copy(path: str, value: Any) -> Any:
            items = None if self.varies(value) else items_of(value)
            if items is None:
                return stand_in(next(leaves))
            container = rebuilt(value, [copy(f"{path}[{key!r}]", item) for key, item in items])
            self._copies.append((path, container, items_of(container) or []))
            return container

        args, kwargs = self._given
        return (
            [copy(f"argument {i}", x) for i, x in enumerate(args)],
            {key: copy(f"argument {key}", x) for key, x in kwargs.items()},
        )

    def changed(self) -> list[str]:
        """The containers that the function changed, believing them to be the caller's."""
        return [
            path
            for path, container, before in self._copies
            if [(key, id(x)) for key, x in items_of(container) or []]
            != [(key, id(x)) for key, x in before]
        ]

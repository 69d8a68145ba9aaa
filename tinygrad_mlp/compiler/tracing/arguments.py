"""A call's arguments as a tree: its leaves, and guards on the containers around them."""

from __future__ import annotations

import copy
import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from tinygrad_mlp.autograd import Tensor
from tinygrad_mlp.autograd.arrays import Array, as_array
from tinygrad_mlp.autograd.dispatch import holds_tensor, wrap
from tinygrad_mlp.compiler.tracing.guards import Guard, Namespace, same

_DICTS = (dict, OrderedDict)


class Leaf(NamedTuple):
    source: str  # the expression that gives it in generated code
    path: str
    value: Any
    varies: bool  # whether it is a run-time input, or else a part of the trace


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
    return type(value) is float or isinstance(value, np.integer | np.floating)


def _is_record(value: Any) -> bool:
    """A dataclass that only carries arrays about, such as a batch. A model has methods."""
    if not dataclasses.is_dataclass(type(value)) or callable(value):
        return False
    members = (x for base in type(value).__mro__ for x in vars(base).items())
    if any(callable(member) and not name.startswith("__") for name, member in members):
        return False
    fields = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    return getattr(value, "__dict__", fields).keys() == fields.keys() and any(
        isinstance(x, Tensor) or is_array(x) for x in fields.values()
    )


def items_of(container: Any) -> list[tuple[Any, Any]] | None:
    """The keys and items of a plain container, a named tuple or a record."""
    if type(container) in _DICTS:
        return list(container.items())
    if type(container) in (tuple, list) or (
        isinstance(container, tuple) and hasattr(container, "_make")
    ):
        return list(enumerate(container))
    if _is_record(container):
        return [(f.name, getattr(container, f.name)) for f in dataclasses.fields(container)]
    return None


def rebuilt(container: Any, items: list[Any]) -> Any:
    if type(container) in _DICTS:
        return type(container)(zip(container, items, strict=True))
    if isinstance(container, tuple | list):
        return getattr(container, "_make", type(container))(items)
    record = copy.copy(container)
    for field, item in zip(dataclasses.fields(record), items, strict=True):
        object.__setattr__(record, field.name, item)
    return record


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
    """`flexible` has the paths of the floats and lists to treat as inputs. None is all of them."""

    def __init__(
        self,
        name: Namespace,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        flexible: Collection[str] | None,
    ) -> None:
        self._name, self._flexible = name, flexible
        self._args = [(f"args[{i}]", f"argument {i}", x) for i, x in enumerate(args)]
        self._kwargs = {k: (f"kwargs[{k!r}]", f"argument {k}", x) for k, x in kwargs.items()}
        self._copies: list[tuple[str, Any, Any]] = []
        self.classes: dict[type, str] = {}  # of the containers, which may have methods
        keywords = f"[*kwargs] == {name(list(kwargs))}" if kwargs else "not kwargs"
        self.guards = [
            Guard("the number of arguments", f"len(args) == {len(args)}"),
            Guard("the keyword arguments", keywords),
        ]
        roots = [*self._args, *self._kwargs.values()]
        self.leaves = [leaf for root in roots for leaf in self._leaves(*root)]

    def _varies(self, path: str, value: Any) -> bool:
        if isinstance(value, Tensor) or is_array(value):
            return True
        return (self._flexible is None or path in self._flexible) and is_flexible(value)

    def _leaves(self, source: str, path: str, value: Any) -> Iterator[Leaf]:
        varies, name = self._varies(path, value), self._name
        items = None if varies else items_of(value)
        if items is None:
            yield Leaf(source, path, value, varies)
            return
        self.classes[type(value)] = path
        self.guards.append(Guard(path, f"type({source}) is {name(type(value))}"))
        is_record = not isinstance(value, tuple | list | dict)
        if isinstance(value, dict):
            self.guards.append(Guard(path, f"same_items({source}, {name(list(value))})"))
        elif not is_record:
            self.guards.append(Guard(path, f"len({source}) == {len(items)}", routine=True))
        for key, item in items:
            step = f".{key}" if is_record else f"[{name(key)}]"
            yield from self._leaves(source + step, f"{path}[{key!r}]", item)

    def replaced(self, stand_in: Callable[[Leaf], Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments in copies of their containers, with a stand-in for each leaf."""
        leaves = iter(self.leaves)

        def copied(path: str, value: Any) -> Any:
            items = None if self._varies(path, value) else items_of(value)
            if items is None:
                return stand_in(next(leaves))
            container = rebuilt(value, [copied(f"{path}[{key!r}]", item) for key, item in items])
            self._copies.append((path, container, _contents(container)))
            return container

        return (
            [copied(path, x) for _, path, x in self._args],
            {key: copied(path, x) for key, (_, path, x) in self._kwargs.items()},
        )

    def changed(self) -> list[str]:
        """The containers that the function changed, believing them to be the caller's."""
        return [path for path, now, before in self._copies if not same(_contents(now), before)]


def _contents(container: Any) -> tuple[Any, ...]:
    return tuple(items_of(container) or ())

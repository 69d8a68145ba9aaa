"""Guards on what arrays, containers and random generators hold."""

import collections
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tinygrad_mlp.compiler.tracing.guards import Guard, Namespace
from tinygrad_mlp.compiler.tracing.state.origins import unwatchable

MAX_CAPTURED_BYTES = 2**20  # a captured array is compared in every call
PASS_THE_DATA = "Pass the data as an argument, or keep it in a Tensor."
_SPELLED_OUT = 256  # a longer container is compared in a loop, which is slower but compiles at once

CONTAINERS = (tuple, frozenset, dict, list, set, collections.deque, bytearray)
GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, np.random.BitGenerator)


def array_guard(name: Namespace, path: str, array: Any) -> Guard:
    if array.nbytes > MAX_CAPTURED_BYTES or array.dtype == object:
        raise unwatchable(path, f"a {array.dtype} array of shape {array.shape}", PASS_THE_DATA)
    source = name(array)
    condition = (
        f"{name.has_layout(source, array)} and {source}.tobytes() == {name(array.tobytes())}"
    )
    return Guard(path, condition, partial(np.copyto, array, array.copy()))


def items_in(path: str, container: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(container, dict):
        yield from ((f"{path}[{i}]", item) for i, item in enumerate(container))
        return
    for key, item in container.items():
        yield f"a key of {path}", key
        yield f"{path}[{repr(key) if isinstance(key, str | int) else '...'}]", item


def container_guards(name: Namespace, path: str, container: Any) -> Iterator[Guard]:
    if isinstance(container, tuple | frozenset):
        return
    source, is_dict = name(container), isinstance(container, dict)
    items = list(container.items() if is_dict else container)
    guard = partial(Guard, undo=partial(_refill, container, items))
    if len(items) > _SPELLED_OUT or type(container) not in (list, dict):
        yield guard(path, f"same_items({source}{'.items()' * is_dict}, {name(items)})")
    elif is_dict:
        plain = all(type(key) is str for key in container)
        keys = f"[*{source}] == {{}}" if plain else f"same_items({source}, {{}})"
        yield guard(path, keys.format(name(list(container))))
        for key, item in items:
            where = f"{path}[{key!r}]" if plain else path
            yield guard(where, name.is_still(name.item(container, key), item))
    elif all(map(_equals_only_itself, items)):  # layers, say
        yield guard(path, f"{source} == {name(items)}", routine=bool(items))
    else:
        yield guard(path, f"len({source}) == {len(items)}")
        for i, item in enumerate(items):
            yield guard(f"{path}[{i}]", name.is_still(f"{source}[{i}]", item))


def _equals_only_itself(item: Any) -> bool:
    return not any("__eq__" in vars(base) for base in type(item).__mro__[:-1])


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, item in items:  # a Counter's update would count the pairs
            container[key] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


def generator_guard(name: Namespace, path: str, generator: Any) -> Guard:
    """It holds until the generator is drawn from."""
    put: Callable[[Any], object]
    if isinstance(generator, random.SystemRandom):
        raise unwatchable(path, "a SystemRandom", "Draw with tm.rand and tm.randn.")
    if isinstance(generator, random.Random):
        get, put = generator.getstate, generator.setstate
    elif isinstance(generator, np.random.RandomState):
        get, put = partial(generator.get_state, legacy=False), generator.set_state  # type: ignore[assignment]
    else:
        bits = getattr(generator, "bit_generator", generator)
        get, put = partial(getattr, bits, "state"), partial(setattr, bits, "state")

    def state() -> Any:
        spawned = getattr(getattr(generator, "bit_generator", None), "seed_seq", None)
        return _comparable(get()), getattr(spawned, "n_children_spawned", 0)

    return Guard(f"the state of {path}", f"{name(state)}() == {name(state())}", partial(put, get()))


def _comparable(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _comparable(value) for key, value in state.items()}
    return state.tobytes() if isinstance(state, np.ndarray) else state

"""The Python state that a function can reach: guard what is understood, and refuse the rest.

The walk follows closures, the globals that code names, containers, and those attributes whose
names appear in any code met so far. Code that picks attributes by computed names (`getattr`,
`vars`) makes it follow them all.
"""

from __future__ import annotations

import builtins
import collections
import enum
import functools
import numbers
import operator
import pathlib
import random
import re
import sys
import threading
import types
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from tinygrad_mlp.autograd import Tensor
from tinygrad_mlp.autograd.errors import TraceError
from tinygrad_mlp.autograd.op import Op
from tinygrad_mlp.autograd.storage import Storage
from tinygrad_mlp.compiler.tracing.guards import Guard, Inlined, Namespace, unless_all_hold
from tinygrad_mlp.compiler.tracing.origins import Origin, names_in, origin_of

MAX_CAPTURED_BYTES = 2**20  # a captured array is compared in every call
MAX_OBJECTS = 500_000
_SPELLED_OUT = 16  # a longer container is compared in a loop

_IMMUTABLE = (
    *(type(None), type(...), type(NotImplemented), numbers.Number, str, bytes, range, slice),
    *(np.generic, np.dtype, np.ufunc, np.finfo, np.iinfo, enum.Enum, re.Pattern, pathlib.PurePath),
    *(types.CodeType, types.GenericAlias, types.UnionType, type(threading.Lock())),
    *(types.MemberDescriptorType, types.GetSetDescriptorType),
)
_REFLECTION = {"getattr", "hasattr", "setattr", "vars", "dir", "__dict__", "__getattribute__"}
_REFLECTION |= {"attrgetter", "methodcaller", "asdict", "astuple", "getmembers"}
_CONSTRUCTION = {"__init__", "__new__", "__post_init__"}
_NEVER_CALLED = {"__repr__", "__getstate__", "__setstate__", "__init_subclass__", "__reduce__"}

# What gives another answer each time, with nothing in memory to show for it.
_OUTER_WORLD = {"time", "datetime", "os", "posix", "nt", "secrets", "uuid", "io", "_io"}
_UNREPEATABLE = {"input", "eval", "exec", "globals", "__import__", "default_rng", "RandomState"}
_UNREPEATABLE |= {"Random", "SystemRandom", "SeedSequence", "loadtxt", "fromfile"}


class Snapshot:
    def __init__(self, namespace: Namespace, roots: Iterable[tuple[str, Any]]) -> None:
        self.guards: list[Guard] = []
        self.tensors: dict[Tensor, str] = {}
        self.storages: set[Storage] = set()
        self.user_names: set[str] = set()
        self._name = namespace
        self._names: set[str] = set()
        self._follows_all = False
        self._seen: dict[int, Any] = {}
        self._queue = collections.deque(roots)
        self._waiting: dict[str, list[Callable[[], None]]] = collections.defaultdict(list)
        self._generators: list[Guard] = []  # these may change between calls, but not within one
        self._queue.append(("random's global generator", random.random))
        if "numpy.random" in sys.modules:
            self._queue.append(("np.random's global generator", np.random.random))
        self._drain()

    def reaches(self, value: Any) -> bool:
        return id(value) in self._seen

    def include(self, path: str, value: Any) -> None:
        self._queue.append((path, value))
        self._drain()

    def include_members(self, holder: Any, kinds: tuple[type, ...]) -> None:
        """Follow the attributes that hold such objects, and guard that the others hold none."""
        for name, value in vars(holder).items():
            for follow in self._waiting.pop(f"{id(holder)}.{name}", ()):
                if _holds(value, kinds):
                    follow()
                elif name not in self._names:
                    now = f"{self._name(vars(holder))}[{name!r}]"
                    condition = f"not {self._name(_holds)}({now}, {self._name(kinds)})"
                    if not isinstance(value, list | dict):
                        condition = f"({now} is {self._name(value)} or {condition})"
                    self._guard(f"{type(holder).__name__}.{name}", condition)
        self._drain()

    def undo_changes(self) -> list[str]:
        """Put back whatever has changed since the snapshot, and return the paths."""
        guards = self.guards + self._generators
        if self._name.define("", [*unless_all_hold(guards, "return False"), "return True"])():
            return []
        changed = list(self._name.failing(guards))
        for guard in changed:
            if guard.undo is not None:
                guard.undo()
        return [guard.path for guard in changed]

    # The walk

    def _drain(self) -> None:
        while self._queue:
            path, value = self._queue.popleft()
            if isinstance(value, _IMMUTABLE) or id(value) in self._seen:
                continue
            self._seen[id(value)] = value
            if len(self._seen) > MAX_OBJECTS:
                raise _unwatchable(path, f"one of over {MAX_OBJECTS:,} objects in reach")
            self._visit(path, value)

    def _visit(self, path: str, value: Any) -> None:
        if isinstance(value, Tensor):
            self.tensors[value] = path
            self.storages.add(value._shared_storage())
            self._attribute(path + ".requires_grad", value, "_needs")
            if hasattr(value, "__dict__"):
                self._instance(path, value)
        elif isinstance(value, Inlined):
            self._queue.append((path, value.function))
        elif isinstance(value, Op):
            if not value.builtin:
                self._queue += [(f"{path}.{name}", part) for name, part in vars(value).items()]
        elif isinstance(value, np.ndarray):
            self._array(path, value)
        elif isinstance(value, types.ModuleType):
            self._module(path, value)
        elif isinstance(value, type):
            _refuse_unrepeatable(path, value)
            self._learn(_CONSTRUCTION)
            self._class(value)
        elif isinstance(value, types.FunctionType):
            self._function(path, value)
        elif not (self._generator(path, value) or self._wrapper(path, value)):
            self._container_or_instance(path, value)

    def _learn(self, names: Iterable[str]) -> None:
        for name in set(names) - self._names:
            self._names.add(name)
            for follow in self._waiting.pop(name, ()):
                follow()

    def _when_named(self, name: str, follow: Callable[[], None], holder: Any = None) -> None:
        if name in self._names or (self._follows_all and holder is not None):
            follow()
            return
        once = functools.cache(follow)
        self._waiting[name].append(once)
        if holder is not None:
            self._waiting["*"].append(once)
            self._waiting[f"{id(holder)}.{name}"].append(once)

    # Guards

    def _guard(self, path: str, condition: str, undo: Callable[[], object] | None = None) -> None:
        self.guards.append(Guard(path, condition, undo))

    def _place(self, path: str, source: str, value: Any, put: Callable[[Any], object]) -> None:
        self._guard(path, self._name.is_still(source, value), partial(put, value))
        self._queue.append((path, value))

    def _attribute(self, path: str, holder: Any, name: str) -> None:
        value = object.__getattribute__(holder, name)
        source = f"{self._name(holder)}.{name}"
        self._place(path, source, value, partial(object.__setattr__, holder, name))

    def _item(self, path: str, holder: Any, key: Any) -> None:
        source = f"{self._name(holder)}[{self._name(key)}]"
        self._place(path, source, holder[key], partial(operator.setitem, holder, key))

    def _array(self, path: str, array: Any) -> None:
        if array.nbytes > MAX_CAPTURED_BYTES or array.dtype == object:
            raise _unwatchable(path, f"a {array.dtype} array of shape {array.shape}")
        name, copy = self._name(array), array.copy()
        same_kind = f"{name}.shape == {array.shape} and {name}.dtype == {self._name(array.dtype)}"
        condition = f"{same_kind} and {name}.tobytes() == {self._name(array.tobytes())}"
        self._guard(path, condition, partial(np.copyto, array, copy))

    def _generator(self, path: str, value: Any) -> bool:
        numpy_random = sys.modules.get("numpy.random")
        put: Callable[[Any], object]
        if type(value) is random.Random:
            get, put = value.getstate, value.setstate
        elif numpy_random and isinstance(value, numpy_random.RandomState):
            get, put = partial(value.get_state, legacy=False), value.set_state
        elif numpy_random and isinstance(value, numpy_random.Generator | numpy_random.BitGenerator):
            bits = getattr(value, "bit_generator", value)
            get, put = partial(getattr, bits, "state"), partial(setattr, bits, "state")
        else:
            return False
        condition = f"{self._name(_plain)}({self._name(get)}()) == {self._name(_plain(get()))}"
        self._generators.append(Guard(f"the state of {path}", condition, partial(put, get())))
        return True

    # Code

    def _function(self, path: str, function: types.FunctionType) -> None:
        _refuse_unrepeatable(path, function)
        code, scope = function.__code__, function.__globals__
        origin = origin_of(scope.get("__name__"))
        if code.co_filename == "<string>" and "_tuple_new" in scope:  # a named tuple's __new__
            return
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name == "__class__":
                continue
            try:
                self._attribute(name, cell, "cell_contents")
            except ValueError:  # not assigned yet, so not read either
                self._guard(name, f"{self._name(cell)} == {self._name(types.CellType())}")
        if origin is Origin.FOREIGN:
            return
        names = names_in(code)
        self._learn(names.attributes)
        if origin is Origin.LIBRARY:
            self._queue += [
                (name, scope[name]) for name in names.globals if _is_ours(scope.get(name))
            ]
            return
        self.user_names |= names.globals | names.attributes
        if self.user_names & _REFLECTION and not self._follows_all:
            self._follows_all = True
            self._learn("*")
        for part in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, part) is not None:
                self._attribute(f"{path}.{part}", function, part)
        self._attributes(path, function)
        self._queue += [(name, sys.modules.get(name)) for name in names.imports]
        self._queue += [(name, sys.modules.get(name.partition(".")[0])) for name in names.imports]
        for name in sorted(names.globals):
            self._global(name, scope, name)

    def _global(self, path: str, scope: dict[str, Any], name: str) -> None:
        key = id(scope) ^ hash(name)
        if key in self._seen:
            return
        self._seen[key] = None
        if name in scope:
            self._item(path, scope, name)
        else:
            self._guard(path, f"{name!r} not in {self._name(scope)}", partial(scope.pop, name))
            self._queue.append((path, getattr(builtins, name, None)))

    def _module(self, path: str, module: types.ModuleType) -> None:
        scope = vars(module)
        for name, value in list(scope.items()):
            if origin_of(module.__name__) is Origin.USER:
                follow = partial(self._global, f"{path}.{name}", scope, name)
                self._when_named(name, follow, None if name.startswith("__") else module)
            elif callable(value) or isinstance(value, types.ModuleType) or name == "environ":
                self._when_named(name, partial(self._queue.append, (f"{path}.{name}", value)))

    def _class(self, kind: type) -> None:
        for base in kind.__mro__:
            origin = origin_of(base.__module__)
            if origin is Origin.FOREIGN or id(base) + 1 in self._seen:
                continue
            self._seen[id(base) + 1] = base
            members = vars(base)
            if origin is Origin.USER:
                self._guard(base.__name__, f"len({self._name(members)}) == {len(members)}")
            for name, value in members.items():
                follow = partial(self._member, base, name, origin)
                if not (name.startswith("__") and name.endswith("__")):
                    self._when_named(name, follow, None if hasattr(value, "__get__") else base)
                elif name in _CONSTRUCTION:
                    self._when_named(name, follow)
                elif isinstance(value, types.FunctionType) and name not in _NEVER_CALLED:
                    follow()

    def _member(self, base: type, name: str, origin: Origin) -> None:
        path, value = f"{base.__name__}.{name}", vars(base)[name]
        if origin is Origin.LIBRARY and name != "forward" and hasattr(value, "__get__"):
            self._queue.append((path, value))
        else:
            source = f"{self._name(vars(base))}[{name!r}]"
            self._place(path, source, value, partial(setattr, base, name))

    def _wrapper(self, path: str, value: Any) -> bool:
        """Follow a method, a property, a partial or a compiled callable to what it wraps."""
        if isinstance(value, partial):
            parts = [value.func, value.args, value.keywords]
        elif isinstance(value, property):
            parts = [value.fget, value.fset]
        elif isinstance(value, functools.cached_property):
            parts = [value.func]
        elif isinstance(value, operator.attrgetter | operator.itemgetter | operator.methodcaller):
            self._follows_all = True
            self._learn("*")
            parts = []
        elif hasattr(type(value), "__get__") or isinstance(value, _BOUND):
            _refuse_unrepeatable(path, value)
            parts = [getattr(value, name, None) for name in ("__func__", "__wrapped__", "__self__")]
            parts = [part for part in parts if not isinstance(part, types.ModuleType)]
            if origin_of(type(value).__module__) is Origin.USER:
                return False
        else:
            return False
        self._queue += [(path, part) for part in parts]
        return True

    # Data

    def _container_or_instance(self, path: str, value: Any) -> None:
        if isinstance(value, tuple | frozenset):
            self._queue += [(f"{path}[{i}]", item) for i, item in enumerate(value)]
        elif isinstance(value, dict):
            self._dict(path, value)
        elif isinstance(value, list | set | collections.deque | bytearray):
            self._collection(path, value)
        elif not isinstance(value, types.SimpleNamespace) and _has_hidden_state(type(value)):
            raise _unwatchable(path, f"a {type(value).__name__}")
        if type(value).__module__ != "builtins":
            self._instance(path, value)

    def _dict(self, path: str, value: dict[Any, Any]) -> None:
        name, items = self._name(value), list(value.items())
        undo = partial(_refill, value, value.update, items)
        if type(value) is dict and len(items) <= _SPELLED_OUT:
            self._guard(path, f"len({name}) == {len(items)}", undo)
            for key in value:
                self._item(f"{path}[{_key_text(key)}]", value, key)
        else:
            self._guard(path, f"same_items({name}.items(), {self._name(items)})", undo)
            self._queue += [(f"{path}[{_key_text(key)}]", item) for key, item in items]
        self._queue += [(f"a key of {path}", key) for key in value]

    def _collection(self, path: str, value: Any) -> None:
        name, items = self._name(value), list(value)
        undo = partial(
            _refill, value, value.update if isinstance(value, set) else value.extend, items
        )
        if type(value) is list and len(items) <= _SPELLED_OUT:
            self._guard(path, f"len({name}) == {len(items)}", undo)
            for i, item in enumerate(items):
                self._guard(f"{path}[{i}]", self._name.is_still(f"{name}[{i}]", item), undo)
        else:
            self._guard(path, f"same_items({name}, {self._name(items)})", undo)
        self._queue += [(f"{path}[{i}]", item) for i, item in enumerate(items)]

    def _instance(self, path: str, value: Any) -> None:
        kind = type(value)
        if origin_of(kind.__module__) is Origin.USER:
            self._guard(f"the class of {path}", f"type({self._name(value)}) is {self._name(kind)}")
        self._class(kind)
        self._attributes(path, value)
        for base in kind.__mro__ if not isinstance(value, Tensor) else ():
            for name, slot in vars(base).items():
                if isinstance(slot, types.MemberDescriptorType) and name != "__dict__":
                    self._when_read(value, name, partial(self._slot, f"{path}.{name}", value, name))

    def _slot(self, path: str, holder: Any, name: str) -> None:
        if hasattr(holder, name):
            self._attribute(path, holder, name)
        else:
            condition = f"not hasattr({self._name(holder)}, {name!r})"
            self._guard(path, condition, partial(delattr, holder, name))

    def _attributes(self, path: str, holder: Any) -> None:
        own = getattr(holder, "__dict__", None)
        if own is None:
            return
        undo = partial(_refill, own, own.update, list(own.items()))
        self._guard(f"the attributes of {path}", f"len({self._name(own)}) == {len(own)}", undo)
        for name in own:
            plain = str(name).isidentifier() and not hasattr(
                getattr(type(holder), name, 0), "__set__"
            )
            follow = self._attribute if plain else self._item
            where = holder if plain else own
            self._when_read(holder, name, partial(follow, f"{path}.{name}", where, name))

    def _when_read(self, holder: Any, name: str, follow: Callable[[], None]) -> None:
        kind = type(holder)
        unread_code = origin_of(kind.__module__) is Origin.FOREIGN or isinstance(holder, dict)
        if unread_code and kind is not types.FunctionType and kind.__name__ not in _RECORDS:
            follow()
        else:
            self._when_named(name, follow, holder)


_RECORDS = ("SimpleNamespace", "Namespace")  # they have no code that reads their attributes
_BOUND = (types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType)


def _is_ours(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return origin_of(value.__name__) is Origin.LIBRARY
    return isinstance(value, types.FunctionType) and origin_of(value.__module__) is Origin.LIBRARY


def _holds(value: Any, kinds: tuple[type, ...], depth: int = 8) -> bool:
    if not isinstance(value, list | tuple | dict):
        return isinstance(value, kinds)
    items = list(value.values()) if isinstance(value, dict) else value
    if not items or not depth or (isinstance(items[0], float) and isinstance(items[-1], float)):
        return bool(items) and not depth  # a record of losses may be long, and keeps growing
    return any(_holds(item, kinds, depth - 1) for item in items)


def _has_hidden_state(kind: type) -> bool:
    """Whether instances keep state in C, as an iterator or a file does."""
    if kind is object:
        return False
    made_by = next(vars(base)["__new__"] for base in kind.__mro__ if "__new__" in vars(base))
    native = isinstance(made_by, types.BuiltinFunctionType) and made_by is not object.__new__
    return native or kind.__module__ == "builtins"


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _plain(value) for key, value in state.items()}
    return state.tobytes() if isinstance(state, np.ndarray) else state


def _refill(container: Any, fill: Callable[[Any], object], items: list[Any]) -> None:
    container.clear()
    fill(items)


def _key_text(key: Any) -> str:
    return repr(key) if isinstance(key, str | int) else "..."


def _unwatchable(path: str, what: str) -> TraceError:
    return TraceError(
        f"the function uses {path}, {what}, which cannot be watched for changes between calls. "
        "Pass the data as an argument, or keep it in a Tensor."
    )


def _refuse_unrepeatable(path: str, value: Any) -> None:
    module = getattr(value, "__module__", None)
    if not isinstance(module, str) or origin_of(module) is not Origin.FOREIGN:
        return
    if module in _OUTER_WORLD or getattr(value, "__name__", "") in _UNREPEATABLE:
        raise TraceError(
            f"the function uses {path}, which may give something new in each call, but would run "
            "only once. Call it outside and pass the result in, or draw with tm.rand and tm.randn."
        )

"""Compiled functions that stay with their model, and run eagerly if they cannot be traced."""

import contextlib
import functools
import inspect
import threading
import warnings
from collections.abc import Callable
from typing import Any

from tinygrad_mlp.autograd.errors import TraceError
from tinygrad_mlp.compiler.jit import Compiled
from tinygrad_mlp.compiler.tracing.guards import Inlined
from tinygrad_mlp.nn import Module


class EagerWarning(RuntimeWarning):
    """`fit` or `predict` could not compile a model. The results are the same, but slower."""


class Kept(Inlined):
    """What `fit` and `predict` keep on a model between calls. No trace looks inside it."""

    def __init__(self) -> None:
        self.function = id
        self.trainer: Any = None
        self.predictor: Any = None
        self.warned = False


_first_use = threading.Lock()  # threads that meet a new model together must get one Kept


def kept_on(model: Module) -> Kept:
    if not hasattr(model, "_kept"):
        with _first_use:
            if not hasattr(model, "_kept"):
                model._kept = Kept()
    return model._kept


class _Function(Module):
    """A plain function as a model. The modules that it names follow it into eval mode."""

    def __init__(self, function: Callable[..., Any], *modules: Module) -> None:
        self.function, self.named = function, modules

    def forward(self, x: Any) -> Any:
        return self.function(x)


_recent_function = functools.lru_cache(maxsize=4)(_Function)  # so that a loop compiles it once


def as_module(model: Any) -> Module:
    if isinstance(model, Module):
        return model
    if isinstance(model, type) or not callable(model):
        raise TypeError(f"the model is a Module or a function, not {model!r:.60}")
    wrapper = _recent_function if inspect.isroutine(model) else _Function
    return wrapper(model, *_modules_named_by(model, set()))


def _modules_named_by(value: Any, seen: set[int]) -> list[Module]:
    if isinstance(value, Module):
        return [value]
    if id(value) in seen:
        return []
    seen.add(id(value))
    named: list[Any] = []
    if isinstance(value, Inlined):
        named = [value.function]
    elif isinstance(value, functools.partial):
        named = [value.func, *value.args, *value.keywords.values()]
    elif inspect.ismethod(value):
        named = [value.__self__, value.__func__]
    elif inspect.isfunction(value):
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # a variable that is not yet assigned
                named.append(cell.cell_contents)
        named += value.__defaults__ or ()
    elif isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        named = [item for item in items if callable(item)]
    return [module for each in named for module in _modules_named_by(each, seen)]


class CompiledIfPossible:
    def __init__(self, function: Callable[..., Any], kept: Kept) -> None:
        self.function = function
        self.compiled: Compiled | None = Compiled(function)
        self._kept = kept

    def repeat(self, times: int, *args: Any, jit: bool) -> Any:
        if jit and (compiled := self.compiled) is not None:
            try:
                return compiled(*args) if times == 1 else compiled.repeat(times, *args)
            except TraceError as error:  # which has changed nothing
                self._give_up(error)
        for _ in range(times):
            result = self.function(*args)
        return result

    def _give_up(self, error: TraceError) -> None:
        self.compiled = None
        if not self._kept.warned:
            message = f"the model runs eagerly, and so more slowly, because {error}"
            warnings.warn(f"{message} (jit=False hides this.)", EagerWarning, stacklevel=3)
            self._kept.warned = True

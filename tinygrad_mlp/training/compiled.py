"""Compiled functions that stay with their model, and run eagerly if they cannot be traced."""

import warnings
from collections.abc import Callable
from typing import Any

from tinygrad_mlp.autograd.errors import TraceError
from tinygrad_mlp.compiler.jit import Compiled
from tinygrad_mlp.compiler.tracing.guards import Inlined
from tinygrad_mlp.nn import Module, Sequential


class EagerWarning(RuntimeWarning):
    """`fit` or `predict` could not compile a model. The results are the same, but slower."""


class Kept(Inlined):
    """What `fit` and `predict` keep on a model between calls. No trace looks inside it."""

    def __init__(self) -> None:
        self.function = id
        self.trainer: Any = None
        self.predictor: Any = None
        self.warned = False


def kept_on(model: Module) -> Kept:
    if not hasattr(model, "_kept"):
        model._kept = Kept()
    return model._kept


def as_module(model: Any) -> Module:
    if isinstance(model, type) or not callable(model):
        raise TypeError(f"the model is a Module or a function, not {model!r:.60}")
    return model if isinstance(model, Module) else Sequential(model)


class CompiledIfPossible:
    def __init__(self, function: Callable[..., Any], kept: Kept) -> None:
        self.function = function
        self.compiled: Compiled | None = Compiled(function)
        self._kept = kept

    def repeat(self, times: int, *args: Any, jit: bool) -> Any:
        if jit and self.compiled is not None:
            try:
                return self.compiled.repeat(times, *args)
            except TraceError as error:  # which has changed nothing
                self.compiled = None
                if not self._kept.warned:
                    self._kept.warned = True
                    message = f"the model runs eagerly, and so more slowly, because {error}"
                    warnings.warn(f"{message} (jit=False hides this.)", EagerWarning, stacklevel=2)
        for _ in range(times):
            result = self.function(*args)
        return result

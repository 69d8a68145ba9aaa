"""A function under `functools.cache`, whose stored results are state like any other."""

import functools
import gc
from typing import Any

import numpy as np

from tinygrad_mlp.autograd import Tensor
from tinygrad_mlp.compiler.tracing.state.origins import unwatchable
from tinygrad_mlp.compiler.tracing.symbols import Symbol

CACHED = type(functools.cache(id))


class Cache:
    def __init__(self, path: str, function: Any) -> None:
        self._path, self._function, self._misses = path, function, function.cache_info().misses

    def results(self) -> list[Any]:
        """The Tensors and arrays in it. Only the garbage collector can list them."""
        held = gc.get_referents(self._function)
        held += [item for each in held if type(each) is dict for item in each.values()]
        held += [item for each in held if type(each) in (tuple, list) for item in each]
        return [each for each in held if isinstance(each, Tensor | np.ndarray)]

    def has_grown(self) -> bool:
        return self._function.cache_info().misses != self._misses

    def drop_placeholders(self) -> None:
        if any(type(getattr(each, "_value", None)) is Symbol for each in self.results()):
            self._function.cache_clear()
            fix = "Call it once before the compiled function, or remove its cache."
            raise unwatchable(self._path, "a cache that it fills with Tensors", fix)

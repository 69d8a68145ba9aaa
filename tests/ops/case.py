"""What the battery needs to know about an op. The cases themselves are in cases/."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tinygrad_mlp import Tensor


class Pick:
    """Random arguments. `kind` asks for the "scalar" or "empty" shapes, where a case has them."""

    def __init__(self, seed, kind="any"):
        self.seed, self.kind = seed, kind
        self.choices = random.Random(seed)
        self.generator = np.random.default_rng(seed)

    def one_of(self, *options):
        return self.choices.choice(options)

    def integer(self, low, high):
        """From `low` to `high`, both included."""
        return self.choices.randint(low, high)

    def shape(self, min_ndim=0, max_ndim=3, min_size=0):
        if self.kind == "scalar":
            return (max(1, min_size),) * min_ndim
        ndim = self.integer(min(max(min_ndim, 1), max_ndim), max_ndim)
        sizes = [self.integer(max(1, min_size), 4) for _ in range(ndim)]
        if self.kind == "empty" and sizes:
            sizes[self.integer(0, ndim - 1)] = min_size
        return tuple(sizes)

    def narrowed(self, shape):
        """A shape that broadcasts to `shape`."""
        kept = shape[self.one_of(0, self.integer(0, len(shape))) :]
        return tuple(self.one_of(n, n, 1) for n in kept)

    def shapes(self, count):
        """Shapes that broadcast together."""
        shape = self.shape()
        shapes = [shape] + [self.narrowed(shape) for _ in range(count - 1)]
        return self.choices.sample(shapes, count)

    def axis(self, shape):
        return self.integer(-len(shape), len(shape) - 1)

    def axes(self, shape):
        """None, one axis, or a tuple of them in any order."""
        several = tuple(self.choices.sample(range(len(shape)), self.integer(0, len(shape))))
        return self.one_of(None, several, self.axis(shape) if shape else None)

    def floats(self, shape, low=-2.0, high=2.0):
        """Values that float32 holds exactly. Being random, they miss every kink and tie."""
        return np.array(self.generator.uniform(low, high, shape), np.float32).astype(np.float64)

    def integers(self, shape, low, high):
        return np.array(self.generator.integers(low, high, shape, endpoint=True))

    def booleans(self, shape):
        return np.array(self.integers(shape, 0, 1), bool)


@dataclass(frozen=True)
class Case:
    """`function` on Tensors runs the op named `op`, and `reference` gives the same on arrays.

    `arguments(pick)` returns a list of arrays, or that and a dict of keywords for both functions.
    Every float array gets a gradient. `dtype` is the result's, if the inputs do not decide it.
    """

    op: str
    function: Callable
    reference: Callable
    arguments: Callable
    label: str = ""
    dtype: type | None = None

    def __str__(self):
        return f"{self.op}-{self.label}" if self.label else self.op

    def example(self, seed=0, kind="any"):
        """Arrays and keywords to call `function` or `reference` with."""
        drawn = self.arguments(Pick(seed, kind))
        return drawn if isinstance(drawn, tuple) else (drawn, {})


def in_dtype(arrays, dtype):
    return [x.astype(dtype) if x.dtype.kind == "f" else x for x in arrays]


def leaves(arrays):
    """Tensors of `arrays`. The floats need a gradient."""
    return [Tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]


def floats(count=1, low=-2.0, high=2.0):
    """The arguments of an elementwise op: float arrays that broadcast together."""
    return lambda pick: [pick.floats(shape, low, high) for shape in pick.shapes(count)]


def numpy_case(op, function, arguments, label=""):
    """A case for code that runs on both: on arrays, NumPy does all of the work."""
    return Case(op, function, function, arguments, label)

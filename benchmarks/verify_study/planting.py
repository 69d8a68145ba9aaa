"""Making a case: a model, random inputs, and one edit to the text of its backward pass."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace

import numpy as np

UNLISTED = "unlisted"


@dataclass(frozen=True)
class Edit:
    """Replace `old` with `new` in the backward pass, which first changes the gradient of `step`."""

    kind: str
    step: str
    old: str
    new: str


@dataclass
class Model:
    """`inputs(rng, n, a, b, c)` gives `at` and `given` for a batch of n and three widths."""

    inputs: Callable
    loss: Callable
    backward: Callable
    specific: list = field(default_factory=list)

    @property
    def name(self):
        return self.loss.__name__

    def edits(self, wrappers):
        """The model's own edits, and each of the `wrappers` around each line `dx = ...`."""
        lines = re.findall(r"^ +(d(\w+)(?:\[t\])? = )(.+)$", source_of(self.backward), re.M)
        wrapped = [
            Edit(kind, step, f" {left}{right}\n", f" {left}{wrapper.format(right)}\n")
            for left, step, right in lines
            for kind, wrapper in wrappers
            if "zeros_like" not in right and right != "{}"
        ]
        return [Edit(*edit) for edit in self.specific], wrapped

    def edited(self, edit):
        source = source_of(self.backward)
        assert source.count(edit.old) == 1, (self.name, edit)
        scope = self.backward.__globals__ | {"one_entry_off": one_entry_off}
        exec(source.replace(edit.old, edit.new), scope)
        return scope[self.backward.__name__]


source_of = cache(inspect.getsource)

WRAPPERS = [
    ("sign", "-({})"),
    ("constant_factor", "2 * ({})"),
    ("constant_factor", "0.3 * ({})"),
    (UNLISTED, "0.01 + ({})"),
    (UNLISTED, "np.roll({}, 1)"),
    (UNLISTED, "one_entry_off({})"),
]


def one_entry_off(gradient):
    changed = np.array(gradient)
    changed.flat[changed.size // 2] += 0.05 * np.abs(changed).max() * np.cos(changed.sum())
    return changed


def steps_of(loss, *inputs):
    """The forward pass on plain arrays, for a backward pass to read."""
    return SimpleNamespace(**loss(*inputs)[1])


def gradients(variables):
    """Each local variable `dx`, under the name `x`."""
    return {name[1:]: value for name, value in variables.items() if name.startswith("d")}


def normal(rng, **shapes):
    return {name: 0.7 * rng.normal(size=shape) for name, shape in shapes.items()}


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def softmax(z):
    e = np.exp(z - z.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)

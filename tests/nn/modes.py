"""Running one test both eagerly and compiled."""

import numpy as np
import pytest

import tinygrad_mlp as tm

# Gives the test `run`, which wraps a function.
both_modes = pytest.mark.parametrize("run", [lambda f: f, tm.jit], ids=["eager", "compiled"])


def value_and_gradient(run, function, x, *constants):
    """`function(x, *constants)` and the gradient of its sum at x, as arrays."""

    def both(x, *constants):
        x = tm.Tensor(x, requires_grad=True)
        out = function(x, *constants)
        return out, tm.grad(out.sum(), x)

    return [result.numpy() for result in run(both)(np.asarray(x), *map(np.asarray, constants))]

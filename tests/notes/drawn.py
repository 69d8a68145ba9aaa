"""What the property tests share. The formulas in this package are plain NumPy, derived by hand."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tinygrad_mlp as tm

generators = st.integers(0, 2**32).map(np.random.default_rng)
sizes = st.integers(1, 5)
widths = st.lists(sizes, min_size=2, max_size=8)  # of a network's layers, the input included
shapes = arrays.array_shapes(min_dims=0, max_dims=3, max_side=4)
points = arrays.arrays(np.float64, shapes, elements=st.floats(-30, 30))


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def softmax(z):
    return np.exp(z) / np.exp(z).sum(-1, keepdims=True)


def variable(values):
    return tm.Tensor(values, requires_grad=True)


def slope(function, z):
    """By autodiff, the derivative of an elementwise function at each of z."""
    z = variable(z)
    incoming = np.random.default_rng(0).uniform(0.5, 2, z.shape)
    return tm.grad(function(z), z, incoming).numpy() / incoming


def agree(found, expected):
    found = found.numpy() if isinstance(found, tm.Tensor) else found
    return np.shape(found) == np.shape(expected) and np.allclose(found, expected, 1e-9, 1e-12)

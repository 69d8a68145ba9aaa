import numpy as np

import tinygrad_mlp as tm


def leaf(values, dtype=None):
    return tm.Tensor(values, requires_grad=True, dtype=dtype)


def assert_close(actual, expected, rtol=1e-9, atol=1e-12):
    actual = actual.numpy() if isinstance(actual, tm.Tensor) else actual
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol, atol)


def gradient(function, values):
    """Of the summed output."""
    x = leaf(values)
    function(x).sum().backward()
    return x.grad

"""Programs that are longer, or more particular, than the random ones."""

import numpy as np
import pytest

import tinygrad_mlp as tm
from tests.compiler.engines import Native, Traced
from tinygrad_mlp.autograd.ops.indexing import ARRAY, scatter_add
from tinygrad_mlp.compiler.runtime import executable

COUNT = np.arange(12)
START = np.random.default_rng(0).integers(-3, 4, (12, 12)).astype(float)


def long_chain(x):
    for turn in range(120):
        x = abs(x - turn % 5) * -1
    return x


def many_kernels(x):
    for turn in range(80):
        x = np.maximum(x.T, x[::-1] - turn % 3) - x.max(0) % 2
    return x


def written_at_counts(x):
    x = x.copy()
    x[COUNT, COUNT[::-1].copy()] = x[COUNT, COUNT]
    x[tm.arange(12)[::-2]] = x[tm.arange(6)]
    x[np.broadcast_to(tm.arange(3), (2, 3))] = x[:6].reshape(2, 3, 12)
    return x


FUNCTIONS = {
    "long chain": long_chain,
    "many kernels": many_kernels,
    "many parts": lambda x: np.stack([x[i] * x[:, -i] for i in range(12)] * 6, 1),
    "written at counts": written_at_counts,
    "read at counts": lambda x: x[tm.arange(12)[3::2, None], tm.arange(12).reshape(3, 4).T[1]],
    "counts as values": lambda x: x * tm.arange(144).reshape(12, 12).T[::-1] + tm.arange(12).sum(),
    "narrow counts": lambda x: x.ravel()[:100] + tm.Tensor(np.arange(200, dtype="u1"))[::-2],
    "counts gathered": lambda x: tm.arange(24)[::2][x.astype(int)],
    "indices of indices": lambda x: x[x.argmax(0)[x.argmin(1)], abs(x).astype(int)],
    "booleans added up": lambda x: scatter_add(x > 0, COUNT // 3, key=(ARRAY,), shape=(4, 12)),
    "products of counts": lambda x: x.astype(int) @ tm.arange(12) + tm.ones((12, 12)) @ x,
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("threads", [1, 3])
def test_equals_eager(name, threads):
    function = FUNCTIONS[name]
    actual = Traced(function).on(Native(threads=threads), START)
    np.testing.assert_array_equal(actual.numpy(), function(tm.Tensor(START)).numpy(), strict=True)


def test_unoptimised_code_gives_the_same(monkeypatch):
    """Long scalar graphs turn LLVM's optimisations off, for the arrays beside them too."""
    monkeypatch.setattr(executable, "_MAX_OPTIMISED_SCALARS", 0)

    def function(x):
        y = np.where(x > 0, np.exp(x @ x.T / 50), np.sin(x)).astype("f4")
        return y.max(0) * sum(x[i, i] * x[0, i] for i in range(12)) + y[x.argmax(1)]

    actual = Traced(function).on(Native(), START)
    np.testing.assert_allclose(actual.numpy(), function(START), 1e-6)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_cycle_of_updates_reads_the_old_values(threads):
    def rotate(a, b, c):
        new = [b @ c, c.T + a, a[::-1] - b.sum(0)]
        for target, value in zip((a, b, c), new, strict=True):
            target -= value

    expected = [START + shift for shift in range(3)]
    tensors = [tm.Tensor(x) for x in expected]
    rotate(*expected)
    Traced(rotate).on(Native(threads=threads), *tensors)
    np.testing.assert_array_equal([x.numpy() for x in tensors], expected)

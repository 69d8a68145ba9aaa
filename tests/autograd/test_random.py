import numpy as np
import pytest
from scipy import stats

import tinygrad_mlp as tm

N = 100_000
LIMIT = 5 / np.sqrt(N)  # five standard errors of a correlation


def draws(seed):
    tm.manual_seed(seed)
    return tm.rand(N).numpy()


def test_a_seed_repeats_the_draws():
    assert np.array_equal(draws(1), draws(1))
    with pytest.raises(TypeError, match="integer"):
        tm.manual_seed(0.5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("draw", "law"), [(tm.rand, "uniform"), (tm.randn, "norm")])
def test_distribution(draw, law, dtype):
    many = draw(N, dtype=dtype)
    one_by_one = [draw(dtype=dtype).item() for _ in range(300)]
    assert many.dtype == dtype
    assert stats.kstest(many.numpy(), law).pvalue > 1e-3
    assert stats.kstest(one_by_one, law).pvalue > 1e-3


def test_neighbours_calls_and_seeds_are_independent():
    first, next_call, next_seed = draws(0), tm.rand(N).numpy(), draws(1)
    for other in [next_call, next_seed, *(np.roll(first, lag) for lag in (1, 2, 16, 256, 65536))]:
        assert abs(np.corrcoef(first, other)[0, 1]) < LIMIT
        cells = np.histogram2d(first, other, 16, [(0, 1), (0, 1)])[0]
        assert stats.chisquare(cells.ravel()).pvalue > 1e-4


def test_every_bit_of_a_float64_is_random():
    bits = (draws(0) * 2**53).astype(np.int64)
    assert max(abs(((bits >> k) & 1).mean() - 0.5) for k in range(53)) < LIMIT / 2


def test_shapes_and_options():
    assert tm.rand(2, 3).shape == tm.randn((2, 3)).shape == (2, 3)
    assert tm.randn(0, requires_grad=True).requires_grad
    with pytest.raises(ValueError, match="cannot draw"):
        tm.rand(-1)
    with pytest.raises(TypeError, match="float32 or float64"):
        tm.rand(2, dtype=int)

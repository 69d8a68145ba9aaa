import numpy as np
import pytest

import tinygrad_mlp as tm
from tests.nn.modes import both_modes
from tinygrad_mlp import nn

pytestmark = pytest.mark.filterwarnings("error")


def clipped(run, grads, dtype=np.float64, **options):
    """The norm, and the gradients of a vector and a scalar after clipping them to 1."""
    params = [nn.Parameter([1.0], dtype=dtype), nn.Parameter(1.0, dtype=dtype)]

    def step(grads):
        (params[0] * grads[0] + params[1] * grads[1]).backward()
        return nn.clip_grad_norm_([*params, params[0], unused], 1, **options)

    unused = nn.Parameter(0.0)
    return [run(step)(np.array(grads, dtype)).item(), *(p.grad.item() for p in params)]


@both_modes
@pytest.mark.parametrize(
    ("size", "dtype"), [(1, np.float64), (1e30, np.float32), (1e200, np.float64)]
)
def test_clipping_keeps_the_direction_of_even_an_exploded_gradient(run, size, dtype):
    assert clipped(run, [3 * size, -4 * size], dtype) == pytest.approx([5 * size, 0.6, -0.8])


@both_modes
def test_a_small_gradient_is_left_as_it_is(run):
    assert clipped(run, [0.0, 0.5]) == [0.5, 0, 0.5]
    assert clipped(run, [0.0, 0.0]) == [0, 0, 0]


@both_modes
def test_a_norm_that_is_not_finite_is_returned_or_refused(run):
    assert np.isnan(clipped(run, [np.nan, 1])[0])
    with pytest.raises(ValueError, match="norm is inf"):
        clipped(run, [np.inf, 1], error_if_nonfinite=True)


def test_a_shared_parameter_is_penalised_once():
    w = tm.Tensor([[3.0, -4.0]], requires_grad=True)
    assert (nn.l1_penalty([w, w]).item(), nn.l2_penalty(w).item()) == (7, 25)


@pytest.mark.parametrize(
    "function", [nn.l1_penalty, nn.l2_penalty, lambda ps: nn.clip_grad_norm_(ps, 1)]
)
def test_a_spent_generator_or_a_model_is_refused(function):
    model = nn.MLP([2, 2])
    params = model.parameters()
    function(params)
    with pytest.raises(ValueError, match="used up"):
        function(params)
    with pytest.raises(TypeError, match=r"model.parameters\(\)"):
        function(model)

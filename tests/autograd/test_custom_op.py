import math

import numpy as np
import pytest
from scipy import special

import tinygrad_mlp as tm
from tests.autograd.support import assert_close, gradient, leaf
from tinygrad_mlp import GraphError

hypot = tm.custom_op(
    lambda a, b: np.sqrt(a * a + b * b),
    lambda g, out, a, b: g * a / out,
    lambda g, out, a, b: g * b / out,
    name="hypot",
)


def test_it_broadcasts_and_has_higher_derivatives():
    assert tm.gradcheck(hypot, np.array([[1.0], [2.0]]), np.array([3.0, -1.0]), order=3)
    assert hypot(leaf(3.0), 4).op.name == "hypot"


def test_a_python_number_does_not_widen():
    x = leaf([3], np.float32)
    assert hypot(x, 4).dtype == hypot(4.0, x).dtype == np.float32


def through_an_array(g, out, x):
    slope = np.zeros(x.shape)
    slope[...] = np.cos(x)
    return g * slope


@pytest.mark.parametrize(
    "rule",
    [
        lambda g, out, x: g * special.cosdg(np.degrees(x)),
        lambda g, out, x: g * np.cos(np.asarray(x)),
        lambda g, out, x: g * math.cos(x),
        lambda g, out, x: g * math.cos(x.item()),
        lambda g, out, x: g * np.cos(x.tolist()),
        through_an_array,
    ],
)
def test_a_rule_that_leaves_tensors_has_a_first_derivative_only(rule):
    x = leaf(1.0)
    y = tm.custom_op(np.sin, rule, name="sine")(x)
    assert_close(tm.grad(y, x), np.cos(1))
    with pytest.raises(GraphError, match="sine: the rule for input 0 cannot be differentiated"):
        tm.grad(y, x, create_graph=True)


def test_keywords_reach_every_function_and_are_copied():
    op = tm.custom_op(lambda x, by: x * by, lambda g, out, x, by: g * by)
    x, by = leaf([1.0, 1.0]), np.array([2.0, 3.0])
    y = op(x, by=by).sum()
    by[:] = 0
    assert_close(tm.grad(y, x), [2, 3])


def test_its_functions_cannot_change_or_alias_the_graph():
    x = leaf([1.0, 2.0])
    tm.custom_op(lambda x: x, lambda g, out, x: g)(x).data[0] = 9
    with pytest.raises(ValueError, match="read-only"):
        tm.custom_op(lambda x: x.__imul__(2), lambda g, out, x: g)(x)
    with pytest.raises(ValueError, match="read-only"):
        gradient(tm.custom_op(np.exp, lambda g, out, x: g.__imul__(out)), [1.0])
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("functions", "error", "message"),
    [
        ((np.sum, lambda g, out, x: g), ValueError, r"returned shape \(\).*\(2,\)"),
        ((np.sin, lambda g, out, x: None), TypeError, "returned None"),
        ((np.sin, None), GraphError, "its rule is None"),
        ((np.sin, np.cos, np.cos), TypeError, "2 derivative rules but got 1"),
        ((np.sin,), TypeError, "one vjp"),
        ((lambda x: x * leaf(2.0), lambda g, out, x: g), GraphError, "not one of its inputs"),
    ],
)
def test_mistakes_are_named(functions, error, message):
    with pytest.raises(error, match=message):
        gradient(tm.custom_op(*functions), [1.0, 2.0])


def test_a_rule_that_reads_what_the_forward_saved_has_no_second_derivative():
    saved = {}

    def forward(x):
        saved["exp"] = np.exp(x)
        return saved["exp"]

    exp, x = tm.custom_op(forward, lambda g, out, x: g * saved["exp"]), leaf([0.0, 1.0])
    y = exp(x).sum()
    with pytest.raises(GraphError, match="reads a value that the forward saved"):
        tm.grad(y, x, create_graph=True)
    assert_close(tm.grad(y, x), [1, math.e])

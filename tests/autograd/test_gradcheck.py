import numpy as np
import pytest

import tinygrad_mlp as tm
from tests.autograd.support import leaf
from tinygrad_mlp.nn import functional as F

X = np.array([0.5, -1.2, 2.0])
WRONG_RULES = {
    "slightly off": lambda g, out, x: g * np.cos(x) * 1.01,
    "sign": lambda g, out, x: -g * np.cos(x),
    "zero": lambda g, out, x: g * 0,
    "squares g": lambda g, out, x: g * g * np.cos(x),
    "ignores g": lambda g, out, x: np.cos(x),
    "nan": lambda g, out, x: g * np.nan,
}
SETTINGS = {
    "plain": (lambda f: f, X),
    "tiny output": (lambda f: lambda x: 1e-30 * f(x), X),
    "huge output": (lambda f: lambda x: 1e30 * f(x), X),
    "tiny input": (lambda f: lambda x: f(x * 1e12), X * 1e-12),
    "huge input": (lambda f: lambda x: f(x * 1e-12), X * 1e12),
    "offset": (lambda f: lambda x: 1e8 + f(x), X),
    "far from 0": (lambda f: f, X + 1e4),
    "beside a huge output": (lambda f: lambda x: (f(x), tm.full(2, 1e7)), X),
    "float32": (lambda f: lambda x: f(x).astype(np.float32), X),
}


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_right_rule_passes_at_any_scale(setting):
    around, x = SETTINGS[setting]
    assert tm.gradcheck(around(np.sin), x, order=1 if setting == "float32" else 2)


@pytest.mark.parametrize("rule", WRONG_RULES)
@pytest.mark.parametrize("setting", SETTINGS)
def test_a_wrong_rule_fails_at_any_scale(setting, rule):
    around, x = SETTINGS[setting]
    with pytest.raises(AssertionError, match="order 1 at input 0"):
        tm.gradcheck(around(tm.custom_op(np.sin, WRONG_RULES[rule])), x)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: x**3, [0.0, 1.0]),
        (lambda x: x**5 + 1, [0.0]),
        (np.log, [1e-12, 1e12]),
        (np.exp, [-50.0, 50.0]),
        (np.tanh, [15.0, 0.1, -400.0]),
        (tm.relu, [-1.0, 1e-4, -1e-4]),
        (lambda x: tm.softmax(x).sum(), X),
        (lambda x: tm.softmax(x * 30), X),
        (lambda x: (x + 1e6) - 1e6, X),
        (lambda x: x.var(), X + 1e6),
        (lambda x: np.sin(1000 * x), X),
        (lambda x: F.dropout(x * x), np.linspace(1, 2, 8)),
        (np.floor, X + 0.01),
        (lambda x: x[x > 0], [1e-3, -1e-3]),
        (lambda x: np.tanh(x), [15.0]),
        (lambda x: x, np.zeros((0, 2))),
    ],
)
def test_awkward_but_right_functions_pass(function, x):
    assert tm.gradcheck(function, x, order=2)


def test_the_error_names_the_place():
    off = np.array([[1, 1], [1.5, 1]])
    op = tm.custom_op(np.multiply, lambda g, out, a, b: g * b, lambda g, out, a, b: g * a * off)
    with pytest.raises(AssertionError, match=r"input 1, index \(1, 0\)"):
        tm.gradcheck(op, np.ones((2, 2)), np.ones((2, 2)))


def test_a_wrong_second_derivative_is_found():
    cosine = tm.custom_op(np.cos, lambda g, out, x: g * np.sin(x))
    sine = tm.custom_op(np.sin, lambda g, out, x: g * cosine(x))
    assert tm.gradcheck(sine, X)
    with pytest.raises(AssertionError, match="order 2"):
        tm.gradcheck(sine, X, order=2)


def test_what_rounding_hides_does_not_pass():
    wrong = tm.custom_op(np.sin, WRONG_RULES["sign"])
    with pytest.raises(AssertionError, match="too rough"):
        tm.gradcheck(lambda x: 1e20 + wrong(x), X)


def test_a_kink_and_a_cut_graph_fail():
    with pytest.raises(AssertionError, match="not smooth"):
        tm.gradcheck(tm.relu, np.zeros(1))
    with pytest.raises(AssertionError, match="autodiff gives 0"):
        tm.gradcheck(lambda x: x.detach() * 2, X)


def test_a_float32_model_inside_a_float64_function():
    def rounded(function):
        return lambda x: function(x.astype(np.float32)).astype(float).sum()

    x = np.linspace(-1.3, 1.3, 30)
    assert tm.gradcheck(rounded(np.sin), x)
    for rule in ("zero", "slightly off"):
        with pytest.raises(AssertionError):
            tm.gradcheck(rounded(tm.custom_op(np.sin, WRONG_RULES[rule])), x)


def test_labels_are_held_fixed_and_inputs_are_unchanged():
    logits = leaf(np.float32([[1, 2], [3, 1]]))
    assert tm.gradcheck(F.cross_entropy, logits, np.array([0, 1]))
    assert tm.gradcheck(lambda x, scale: x * scale.item(), logits, tm.Tensor(2.0))
    assert logits.grad is None
    assert logits.tolist() == [[1, 2], [3, 1]]


def test_nothing_to_check_is_an_error():
    with pytest.raises(ValueError, match="float input"):
        tm.gradcheck(np.square, np.arange(3))
    with pytest.raises(ValueError, match="order"):
        tm.gradcheck(np.square, X, order=0)

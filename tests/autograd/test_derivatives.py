"""grad, value_and_grad, jacobian and hessian."""

import numpy as np
import pytest
from scipy import optimize

import tinygrad_mlp as tm
from tests.autograd.support import assert_close, leaf
from tinygrad_mlp import GraphError, Tensor


def slope(function):
    return lambda x: tm.value_and_grad(function)(x)[1]


def test_grad_returns_what_was_asked_and_stores_nothing():
    a, b = leaf(2.0), leaf([1.0, 3.0])
    h = a * b
    at_h, at_a = tm.grad(h * h, [h, a], grad_output=[1, 10])
    assert_close(at_h, [4, 120])
    assert_close(at_a, 364)
    assert isinstance(tm.grad(h.sum(), [a]), tuple)
    assert (a.grad, b.grad, at_a.requires_grad) == (None, None, False)


def test_any_order_down_to_zero():
    x = leaf(2.0)
    y, found = x**3, []
    for _ in range(5):
        y = tm.grad(y, x, create_graph=True)
        found.append(y.item())
    assert found == [12, 12, 6, 0, 0]


def test_a_gradient_penalty_reaches_the_weights():
    w, x = leaf([1.0, 2.0]), leaf([3.0, 4.0])
    (tm.grad(w @ x, x, create_graph=True) ** 2).sum().backward()
    assert_close(w.grad, [2, 4])


def test_unused_inputs():
    a, b = leaf(2.0), leaf([1.0, 1.0])
    with pytest.raises(GraphError, match=r"input 1.*allow_unused"):
        tm.grad(a * a, [a, b])
    assert_close(tm.grad(a * a, b, allow_unused=True), [0, 0])
    with pytest.raises(GraphError, match="needs no gradient"):
        tm.grad(a * a, Tensor(1.0))
    with pytest.raises(ValueError, match="generator"):
        tm.grad(a * a, iter([]))
    with pytest.raises(TypeError, match="value_and_grad"):
        tm.grad(np.sin, a)


@pytest.mark.parametrize("three", [3.0, 3, np.array(3.0), Tensor(3.0), leaf(3.0)])
def test_nested_derivatives_do_not_mix(three):
    def g(x):
        return slope(lambda y: x * y**2)(x)

    value, derivative = tm.value_and_grad(g)(three)
    assert (value, derivative) == (18, 12)
    assert isinstance(derivative, Tensor if isinstance(three, Tensor) else float)


def test_an_inner_derivative_at_a_plain_number_stays_differentiable():
    assert slope(lambda x: x * slope(lambda y: x + y)(1.0))(1.0) == 1
    assert slope(lambda x: x * slope(lambda y: x * y)(2.0))(5.0) == 10
    assert slope(slope(slope(np.sin)))(0.0) == -1


def test_value_and_grad_drives_scipy():
    def rosenbrock(x, steepness):
        return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    found = optimize.minimize(tm.value_and_grad(rosenbrock), np.zeros(3), (100,), jac=True)
    assert_close(found.x, np.ones(3), rtol=1e-4)
    x = np.array([0.3, -1.0, 2.0])
    assert_close(tm.hessian(lambda x: rosenbrock(x, 100), x), optimize.rosen_hess(x))


def test_transforms_work_under_no_grad_and_leave_parameters_alone():
    w = leaf(3.0)
    with tm.no_grad():
        assert tm.value_and_grad(lambda x: w * x * x)(2.0) == (12, 12)
        assert tm.hessian(lambda x: w * x * x, 2.0) == 6
    assert w.grad is None


def test_jacobian():
    matrix, x = np.arange(6.0).reshape(2, 3), np.ones((3, 1))
    assert_close(tm.jacobian(lambda x: matrix @ x, x), matrix.reshape(2, 1, 3, 1))
    assert_close(tm.jacobian(lambda x: [x[0] * x[1], 1.0], [2, 3]), [[3, 2], [0, 0]])
    assert_close(tm.jacobian(np.sqrt, np.array([0.0, 4.0])), [[np.inf, 0], [0, 0.25]])
    assert_close(tm.hessian(lambda x: x.sum(), np.ones(2)), np.zeros((2, 2)))
    assert tm.jacobian(np.sin, np.float32([1])).dtype == np.float32
    assert tm.gradcheck(lambda x: tm.jacobian(tm.softmax, x), np.array([0.2, 1.0]))


def test_bad_functions_and_sizes():
    with pytest.raises(ValueError, match="jacobian"):
        tm.value_and_grad(np.sin)(np.ones(2))
    with pytest.raises(TypeError, match="returned None"):
        tm.jacobian(lambda x: None, 1.0)
    with pytest.raises(ValueError, match="over the limit"):
        tm.jacobian(np.sin, np.ones(20_000))

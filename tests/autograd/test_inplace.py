"""Changes in place: they act as in NumPy, and never change a graph unseen."""

import numpy as np
import pytest

import tinygrad_mlp as tm
from tests.autograd.support import assert_close, gradient, leaf
from tinygrad_mlp import GraphError, Tensor, optim


def through_data(p):
    p.data -= 0.25 * p.grad


def by_assigning_data(p):
    p.data = p.data - 0.25 * p.grad


def under_no_grad(p):
    with tm.no_grad():
        p -= 0.25 * p.grad


def through_a_view(p):
    with tm.no_grad():
        p[...][...] = p - 0.25 * p.grad


def by_an_optimizer(p):
    optim.SGD([p], lr=0.25).step()


@pytest.mark.parametrize(
    "update", [through_data, by_assigning_data, under_no_grad, through_a_view, by_an_optimizer]
)
@pytest.mark.parametrize("values", [2.0, [2.0, 4.0]])
def test_an_update_changes_the_leaf_and_makes_old_graphs_stale(update, values):
    p = leaf(values)
    loss, never_differentiated = (p * p).sum(), (p.T * 3).sum()
    loss.backward()
    update(p)
    assert_close(p, np.divide(values, 2))
    for old in (loss, never_differentiated, loss + p.sum()):
        with pytest.raises(GraphError, match="Run the forward pass again"):
            old.backward()
    assert_close(p.grad, np.multiply(values, 2))
    assert_close(tm.grad((p * p).sum(), p), values)


def test_a_recorded_leaf_cannot_change():
    p = leaf([1.0])
    with pytest.raises(GraphError, match="no_grad"):
        p -= 1
    with pytest.raises(GraphError, match="no_grad"):
        p[0] = 0
    assert p.item() == 1


def test_outside_arrays_are_copied():
    w, a, places = leaf([1.0, 1.0]), np.array([2.0, 3.0]), np.array([0, 1])
    y = (w * a)[places].sum()
    a[:], places[:] = 0, 0
    y.backward()
    assert_close(w.grad, [2, 3])


@pytest.mark.parametrize("changed", ["constant", "intermediate", "output"])
def test_any_changed_value_makes_the_graph_stale(changed):
    c = Tensor([2.0])
    h = leaf([1.0]) * c
    y = h.exp()
    {"constant": c, "intermediate": h, "output": y}[changed].data[0] = 0
    with pytest.raises(GraphError, match="changed in place"):
        y.backward()


def test_constants_change_in_place():
    velocities = [tm.ones(2), Tensor(1.0), Tensor(0.5) * 2]
    for v in velocities:
        v *= 0.5
    assert [v.tolist() for v in velocities] == [[0.5, 0.5], 0.5, 0.5]


def edit(x):
    x[0] = 1
    x.T[1] += 2
    x.reshape(-1)[::5] *= -1
    x[x > 2] = [7, 8, 9]
    x[[0, 0], [2, 2]] += 1
    x[:, 1:] = x[:, :-1]
    x[1][0] = 4
    x[[1]][0] = 99
    x **= 2
    return x


def test_views_and_assignments_act_as_in_numpy():
    x = np.arange(6.0).reshape(2, 3)
    assert_close(edit(Tensor(x)), edit(x))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda x: x.__iadd__(0.5), TypeError, "float64 result"),
        (lambda x: x.__iadd__(np.ones((2, 2), int)), ValueError, r"shape \(2, 2\)"),
        (lambda x: x.__setitem__([0, 5], 9), IndexError, "5"),
        (lambda x: x.__setitem__(0, leaf(1.0)), GraphError, "float dtype"),
        (lambda x: x.broadcast_to((2, 2)).__setitem__(0, 9), ValueError, "read-only"),
        (lambda x: setattr(x, "data", [1, 2, 3]), ValueError, r"shape \(3,\)"),
        (lambda x: setattr(x, "data", [0.5, 1]), TypeError, "float64"),
    ],
)
def test_a_refused_change_leaves_the_values(change, error, message):
    x = Tensor([1, 2])
    with pytest.raises(error, match=message):
        change(x)
    assert x.tolist() == [1, 2]


def test_a_recorded_operand_rebinds():
    x = leaf(3.0)
    total = start = Tensor(0.0)
    total += x
    total *= x
    total.backward()
    assert (start.item(), x.grad.item()) == (0, 6)


def clears_negatives(x):
    h = x * 2
    h[h < 0] = 0
    return h


def uses_both_versions(x):
    h = np.exp(x)
    before = h * h
    h[0] = x[1] ** 2
    h[1:] *= h[0]
    return before + h


def fills_a_buffer(x):
    states = np.zeros_like(x)
    for t in range(1, 3):
        states[t] = np.tanh(states[t - 1] + x[t])
    return states


def reverses_itself(x):
    h = x * x
    h[::-1] = h
    return h


def repeats_an_index(x):
    h = x * 1
    h[[0, 0, 2]] = x**2
    return h


ASSIGNMENTS = [
    clears_negatives,
    uses_both_versions,
    fills_a_buffer,
    reverses_itself,
    repeats_an_index,
]


@pytest.mark.parametrize("function", ASSIGNMENTS)
@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_recorded_assignment(function, shape):
    x = np.linspace(-1, 2, np.prod(shape)).reshape(shape)
    assert_close(function(leaf(x)), function(x))
    assert tm.gradcheck(function, x, order=2)


def test_assignments_that_a_view_would_miss_raise():
    def into_a_view(x):
        h = x * 2
        h[0][0] = 0
        return h

    def behind_a_view(x):
        h = x * 2
        row = h[0]
        h[0, 0] = 0
        return row

    with pytest.raises(GraphError, match=r"x\[i, j\] = v"):
        gradient(into_a_view, np.ones((2, 2)))
    with pytest.raises(GraphError, match="Take the view after"):
        gradient(behind_a_view, np.ones((2, 2)))

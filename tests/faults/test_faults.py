"""Inputs that break autodiff engines, eagerly and compiled. docs/guarantees.md lists the others."""

import math
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_mlp as tm
from tests.jit.support import BATCH, TARGET, plain, training, weights
from tests.nn.modes import both_modes, value_and_gradient
from tinygrad_mlp import nn, optim
from tinygrad_mlp.nn import functional as F

pytestmark = both_modes


def test_a_rate_of_zero_stops_training(run):
    model, opt, step = training(rule=optim.Adam)
    (step := run(step))(BATCH, TARGET)
    opt.lr, before = 0, weights(model)
    step(BATCH, TARGET)
    assert (weights(model) == before).all()


def test_dropout_draws_afresh_until_eval(run):
    layer, x = nn.Dropout(0.5), np.ones(64)
    forward = run(lambda x: layer(x))
    assert plain(forward(x)) != plain(forward(x))
    layer.eval()
    assert plain(forward(x)) == [1] * 64


def test_a_replaced_loaded_or_frozen_layer_and_a_shorter_batch(run):
    model = nn.Sequential(nn.Linear(2, 1, dtype=float))

    @run
    def gradient(x):
        model.zero_grad()
        (out := model(x).sum()).backward()
        return out

    gradient(BATCH)
    model[0] = layer = nn.Linear(2, 1, dtype=float)
    model.load_state_dict({"0.weight": [[1.0, 2.0]], "0.bias": [3.0]})
    assert (gradient(np.ones((4, 2))).item(), plain(layer.bias.grad)) == (24, [4])
    layer.bias.requires_grad = False
    assert (gradient(np.ones((3, 2))).item(), layer.bias.grad) == (18, None)


def test_an_array_that_changes_after_the_forward_pass(run):
    w = nn.Parameter([1.0, 1.0])

    def f():
        a = np.array([2.0, 3.0])
        y = (w * a).sum()
        a[:] = 0
        y.backward()

    run(f)()
    assert plain(w.grad) == [2, 3]


def test_a_state_dict_is_a_snapshot_and_resumes_twice(run):
    model, opt, step = training(rule=optim.Adam)
    (step := run(step))(BATCH, TARGET)
    before, saved, ends = weights(model), (model.state_dict(), opt.state_dict()), []
    for _ in range(2):
        step(BATCH, TARGET)
        ends.append(weights(model))
        model.load_state_dict(saved[0])
        opt.load_state_dict(saved[1])
        assert (weights(model) == before).all()
    assert (ends[0] == ends[1]).all()


@pytest.mark.parametrize("loss", [F.mse_loss, F.l1_loss, F.huber_loss, F.binary_cross_entropy])
def test_a_column_against_a_row(run, loss):
    with pytest.raises(ValueError, match=r"\(3, 1\).*\(3,\)"):
        run(loss)(np.full((3, 1), 0.5), np.ones(3))


def test_a_masked_class(run):
    value, gradient = value_and_gradient(run, F.cross_entropy, [[0, -np.inf, 0]], [0])
    assert_allclose([value, *gradient[0]], [math.log(2), -0.5, 0, 0.5])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [tm.tanh, tm.sigmoid, F.softplus, F.elu, F.silu, tm.softmax])
def test_saturation(run, function, dtype):
    assert np.isfinite(value_and_gradient(run, function, np.array([-800, 800], dtype))).all()


@pytest.mark.parametrize("function", [tm.mean, tm.max, tm.std, lambda x: tm.where(x > 1, x, 0.5)])
def test_float32_stays_float32(run, function):
    results = value_and_gradient(run, function, np.float32([1, 2]))
    assert [x.dtype for x in results] == [np.float32] * 2


def test_an_array_on_the_left(run):
    _, gradient = value_and_gradient(run, lambda x: np.eye(2) @ (np.array([2, 3]) * x), [1.0, 1.0])
    assert gradient.tolist() == [2, 3]


@pytest.mark.parametrize(
    "lose",
    [
        lambda x: np.ones(2).dot(x),
        lambda x: np.array([x[0], x[1]]).sum(),
        lambda x: math.exp(x[0]),
        lambda x: np.zeros(2).__setitem__(0, x[0]),
        lambda x: float(x[0]),
    ],
)
def test_a_graph_is_never_lost_silently(run, lose):
    with pytest.raises((tm.GraphError, tm.TraceError, ValueError)) as caught:
        run(lambda x: lose(tm.Tensor(x, requires_grad=True)))(np.ones(2))
    assert isinstance(caught.value.__cause__ or caught.value, tm.GraphError | tm.TraceError)


def test_layer_norm_does_not_cancel(run):
    found = run(nn.LayerNorm(3))(np.float32([9999, 10000, 10001]))
    assert_allclose(found.numpy(), [-1.2247, 0, 1.2247], atol=1e-4)


def test_a_spent_generator(run):
    model = nn.Linear(2, 1)

    def clip():
        list(parameters := model.parameters())
        nn.clip_grad_norm_(parameters, 1.0)

    with pytest.raises(ValueError, match="generator"):
        run(clip)()


def test_two_losses_on_one_node(run):
    x = nn.Parameter(2.0)

    def f():
        h = x * x
        (3 * h).backward()
        (5 * h).backward()

    run(f)()
    assert x.grad.item() == 32


def test_a_chain_far_deeper_than_the_recursion_limit(run):
    value, gradient = value_and_gradient(run, lambda x: sum([1.0] * 3000, x), 0.0)
    assert (value, gradient) == (3000, 1)


def test_no_grad_in_another_thread(run):
    w, inside, done = nn.Parameter(2.0), threading.Event(), threading.Event()

    @tm.no_grad()
    def sit():
        inside.set()
        done.wait()

    threading.Thread(target=sit, daemon=True).start()
    inside.wait()
    run(lambda: (w * w).backward())()
    done.set()
    assert w.grad.item() == 4


def test_layers_in_a_plain_list_are_all_trained(run):
    model = nn.Module()
    model.layers = [nn.Linear(2, 2), nn.Linear(2, 1)]
    opt, before = optim.SGD(model.parameters(), 0.1), weights(model)

    @run
    def step(x):
        model.layers[1](model.layers[0](x)).sum().backward()
        opt.step()

    step(np.ones((1, 2)))
    assert (weights(model) != before).all()


def test_adam_resumes_from_a_file(run, tmp_path):
    for load in (False, True):
        model = nn.Module()
        model.w = w = nn.Parameter(1.0)
        opt = optim.Adam([w], 0.1)
        step = run(lambda w, opt: (opt.zero_grad(), (w * w).backward(), opt.step()))
        if load:
            tm.load(tmp_path / "run", model, opt)
        for _ in range(3):
            step(w, opt)
        tm.save(tmp_path / "run", model, opt)
    assert_allclose(w.item(), 0.414236455993662, rtol=1e-13)


def test_a_view_of_a_scalar_result_shares_its_memory(run):
    def f(x):
        total = x.sum()
        view = total.reshape(1)
        view += 1
        return total

    assert run(f)(tm.ones(3)).item() == 4

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_mlp as tm
from tests.nn.modes import both_modes
from tests.optim import catalogue
from tinygrad_mlp import nn, optim

pytestmark = pytest.mark.filterwarnings("error")


def descent(opt, loss):
    def step():
        opt.zero_grad()
        loss().backward()
        opt.step()

    return step


@both_modes
def test_a_parameter_listed_twice_moves_once(run):
    w = nn.Parameter(1.0)
    run(descent(optim.SGD([w, w], lr=0.1), lambda: w * 1))()
    assert w.item() == 0.9


@both_modes
def test_changed_settings_take_effect(run):
    a, b = nn.Parameter(0.0), nn.Parameter(0.0)
    opt = optim.SGD([{"params": [a]}, {"params": b, "lr": 2, "name": "head"}], lr=1)
    step = run(descent(opt, lambda: -a - b))
    step()
    opt.lr = 0
    step()
    opt.param_groups[1]["lr"] = 10
    step()
    assert (a.item(), b.item()) == (1, 12)
    opt.lr, opt.momentum = 1, 0.5
    step()
    step()
    assert (a.item(), opt.lr, opt.param_groups[1]["name"]) == (3.5, 1, "head")


@both_modes
def test_frozen_and_unused_parameters_stay_even_with_weight_decay(run):
    params = used, frozen, _ = [nn.Parameter(1.0) for _ in range(3)]
    step = run(descent(optim.SGD(params, 0.5, weight_decay=1), lambda: used + frozen))
    step()
    frozen.requires_grad = False
    step()
    assert [p.item() for p in params] == [-0.5, 0, 1]


@pytest.mark.parametrize(
    "entry", catalogue.OPTIMIZERS + catalogue.OWN_OPTIMIZERS, ids=catalogue.label
)
def test_parameters_move_together_exactly_as_each_would_alone(entry):
    """Small ones are updated as one array, except when one of them has missed a step."""
    generator, make = np.random.default_rng(0), getattr(optim, entry[0])
    kinds = [
        ((), "f4"),
        ((3, 2), "f4"),
        ((0,), "f4"),
        ((4,), "f8"),
        ((100, 90), "f4"),
        ((2,), "f4"),
    ]
    together = [nn.Parameter(generator.normal(size=shape), dtype=dtype) for shape, dtype in kinds]
    alone = [nn.Parameter(p) for p in together]
    optimizers = [make(together, **entry[1]), *(make([p], **entry[1]) for p in alone)]
    for step in range(6):
        for p, q in zip(together, alone, strict=True):
            p.grad = q.grad = generator.normal(size=p.shape)
        together[0].requires_grad = alone[0].requires_grad = step != 3
        for opt in optimizers:
            opt.step()
    for p, q in zip(together, alone, strict=True):
        assert_array_equal(p.numpy(), q.numpy(), strict=True)


@both_modes
def test_a_users_rule_sees_each_parameter_whole(run):
    class Normalised(optim.SGD):
        def update(self, p, g, *, lr, **settings):
            p -= lr * g / np.linalg.norm(g)

    a, b = nn.Parameter([0.0, 0.0]), nn.Parameter([0.0])
    run(descent(Normalised([a, b], lr=5), lambda: a @ np.array([3, 4]) + 12 * b))()
    assert (a.tolist(), b.tolist()) == ([-3, -4], [-5])


@both_modes
def test_the_state_follows_astype(run):
    def train(convert):
        tm.manual_seed(0)
        model = nn.MLP([2, 3, 1])
        opt = optim.Adam(model.parameters(), 0.1)
        step = run(descent(opt, lambda: model(np.ones((1, 2))).sum() ** 2))
        for dtype in (np.float32, np.float64, np.float64):
            model.astype(dtype if convert else np.float32)
            step()
        return model[0].weight.numpy(), opt.state[model[0].weight]

    (weight, state), (expected, _) = train(True), train(False)
    assert (state["step"], state["exp_avg"].dtype) == (3, np.float64)
    assert weight == pytest.approx(expected, abs=1e-5)


@both_modes
def test_a_dead_units_average_reaches_zero_and_not_a_subnormal(run):
    w, slope = nn.Parameter([1.0], dtype=np.float32), tm.Tensor(1e-30, dtype=np.float32)
    opt = optim.Adam([w])
    step = run(descent(opt, lambda: w * slope))
    for _ in range(400):
        step()
        slope[...] = 0
    assert opt.state[w]["exp_avg"].item() == 0


def test_a_step_makes_the_old_graph_stale():
    model = nn.MLP([2, 2, 1])
    loss = model(np.ones((1, 2))).sum()
    loss.backward()
    optim.Adam(model.parameters()).step()
    with pytest.raises(tm.GraphError, match="forward pass again"):
        loss.backward()


def test_a_step_without_gradients_warns_and_changes_nothing():
    w = nn.Parameter(1.0)
    opt = optim.AdamW([w])
    with pytest.warns(UserWarning, match="no gradients"):
        opt.step()
    assert (w.item(), opt.state[w]["step"]) == (1, 0)


def test_a_closure_and_zeroing_in_place():
    w = nn.Parameter(1.0)
    opt = optim.SGD([w], 0.25)
    assert opt.step(lambda: (w * w).backward() or "result") == "result"
    opt.zero_grad(set_to_none=False)
    assert (w.item(), w.grad.item()) == (0.5, 0)


W, V = nn.Parameter(1.0), nn.Parameter(1.0)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: optim.SGD(iter([])), ValueError, "only once"),
        (lambda: optim.SGD(nn.MLP([1, 1])), TypeError, r"model.parameters\(\)"),
        (lambda: optim.SGD({W, V}), TypeError, "fixed order"),
        (lambda: optim.SGD([W * 2]), TypeError, "computed"),
        (lambda: optim.SGD([np.ones(2)]), TypeError, "nn.Parameter"),
        (lambda: optim.SGD([W], lr=-1), ValueError, "lr is"),
        (lambda: optim.SGD([W], lr=float("nan")), ValueError, "lr is"),
        (lambda: optim.SGD([W], nesterov=True), ValueError, "momentum"),
        (lambda: optim.Adam([W], betas=(0.9, 1)), ValueError, "betas"),
        (lambda: optim.Adam([W], amsgrad="no"), ValueError, "True or False"),
        (lambda: optim.RMSprop([W], alpha=1.5), ValueError, "alpha"),
        (lambda: optim.SGD([{"params": [W]}, {"params": [W]}]), ValueError, "two groups"),
        (lambda: optim.SGD([{"params": [W], "momentun": 1}]), ValueError, "'momentun'.*'momentum'"),
        (lambda: optim.SGD([{"lr": 1}]), ValueError, "params"),
        (lambda: optim.SGD([{"params": W}, {"params": V, "lr": 1}]).lr, ValueError, "differ"),
        (lambda: setattr(optim.SGD([W]), "learning_rate", 1), AttributeError, "opt.lr"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()

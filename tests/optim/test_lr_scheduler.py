import math

import pytest

import tinygrad_mlp as tm
from tests.nn.modes import both_modes
from tinygrad_mlp import nn, optim
from tinygrad_mlp.optim.lr_scheduler import (
    CosineAnnealingLR,
    ExponentialLR,
    ReduceLROnPlateau,
    StepLR,
)


def sgd():
    return optim.SGD([nn.Parameter(0.0)], lr=1)


@both_modes
@pytest.mark.parametrize(
    ("make", "formula"),
    [
        (lambda opt: StepLR(opt, 3, 0.5), lambda n: 0.5 ** (n // 3)),
        (lambda opt: ExponentialLR(opt, 0.9), lambda n: 0.9**n),
        (
            lambda opt: CosineAnnealingLR(opt, 4, 0.2),
            lambda n: 0.6 + 0.4 * math.cos(math.pi * n / 4),
        ),
    ],
)
def test_each_schedule_follows_its_formula(run, make, formula):
    opt = sgd()
    scheduler = make(opt)
    step = run(scheduler.step)
    for epoch in range(20):
        assert (scheduler.last_epoch, scheduler.get_last_lr()) == (epoch, [opt.lr])
        assert opt.lr == pytest.approx(formula(epoch), abs=1e-12)
        step()


def test_schedules_combine_and_take_in_a_new_group():
    opt = sgd()
    first, second = ExponentialLR(opt, 0.5), CosineAnnealingLR(opt, 2)
    opt.add_param_group({"params": nn.Parameter(0.0), "lr": 8})
    first.step()
    second.step()
    assert first.get_last_lr() == pytest.approx([0.25, 2])


@pytest.mark.parametrize(
    ("metrics", "options", "rates"),
    [
        ([3, 2, 2, 2, 2, 2, 1], {}, [1, 1, 1, 0.5, 0.5, 0.25, 0.25]),
        ([-2, -2, -2], {}, [1, 1, 0.5]),
        ([math.nan, math.nan, 1, 0], {}, [1, 0.5, 0.5, 0.5]),
        ([1, 2, 3, 3, 3], {"mode": "max"}, [1, 1, 1, 1, 0.5]),
        ([1] * 6, {"cooldown": 1, "min_lr": 0.4}, [1, 1, 0.5, 0.5, 0.5, 0.4]),
        ([1, 0.9, 0.8], {"threshold": 0.3, "threshold_mode": "abs"}, [1, 1, 0.5]),
    ],
)
def test_a_plateau_cuts_the_rate(metrics, options, rates):
    opt = sgd()
    scheduler = ReduceLROnPlateau(opt, factor=0.5, patience=1, **options)
    for metric, rate in zip(metrics, rates, strict=True):
        scheduler.step(tm.Tensor(metric, requires_grad=True))
        assert opt.lr == rate


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: StepLR(sgd(), 0), ValueError, "step_size"),
        (lambda: StepLR(nn.ReLU(), 1), TypeError, "optimizer"),
        (lambda: ExponentialLR(sgd(), -1), ValueError, "gamma"),
        (lambda: CosineAnnealingLR(sgd(), 2.5), ValueError, "T_max"),
        (lambda: ReduceLROnPlateau(sgd(), "lowest"), ValueError, "'min' or 'max'"),
        (lambda: ReduceLROnPlateau(sgd(), factor=1), ValueError, "factor"),
        (lambda: ReduceLROnPlateau(sgd(), min_lr=[0, 0]), ValueError, "one for each group"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_scheduler_sought_in_optim_is_pointed_to():
    with pytest.raises(AttributeError, match=r"optim\.lr_scheduler\.StepLR"):
        _ = optim.StepLR

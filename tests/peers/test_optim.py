"""Optimizers and schedulers against PyTorch: 20 steps in float64 from the same weights."""

import numpy as np
import pytest

import tinygrad_mlp as tm
from tests.optim import catalogue
from tinygrad_mlp import optim

torch = pytest.importorskip("torch")


def path(make_leaf, library, optimizer, scheduler=None, lr_at_step_7=None):
    """The weights and the rates after each step. One weight has a gradient only now and then."""
    generator = np.random.default_rng(0)
    w, b, rare, scale = (
        make_leaf(generator.normal(size=shape), requires_grad=True)
        for shape in [(3, 2), (2,), (2,), ()]
    )
    groups = [{"params": [w, b]}, {"params": [rare, scale], "lr": 0.03}]
    opt = getattr(library, optimizer[0])(groups, **optimizer[1])
    schedule = scheduler and getattr(library.lr_scheduler, scheduler[0])(opt, **scheduler[1])
    visited = []
    for step in range(20):
        opt.zero_grad()
        z = make_leaf(generator.normal(size=(5, 3))) @ w + b
        (((z + rare if step % 3 == 1 else z).tanh() * scale - 0.5) ** 2).mean().backward()
        opt.step()
        if step == 7 and lr_at_step_7:
            opt.param_groups[0]["lr"] = lr_at_step_7
        if schedule:
            catalogue.advance(schedule, step)
        visited += [p.detach().numpy().ravel().copy() for p in (w, b, rare, scale)]
        visited.append([group["lr"] for group in opt.param_groups])
    return np.concatenate(visited)


def assert_same_path(*arguments):
    ours, theirs = path(tm.Tensor, optim, *arguments), path(torch.tensor, torch.optim, *arguments)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-10, equal_nan=False)


@pytest.mark.parametrize("optimizer", catalogue.OPTIMIZERS, ids=catalogue.label)
def test_optimizer(optimizer):
    assert_same_path(optimizer)


@pytest.mark.parametrize("lr_at_step_7", [None, 0.07])
@pytest.mark.parametrize("scheduler", catalogue.SCHEDULERS, ids=catalogue.label)
def test_scheduler(scheduler, lr_at_step_7):
    assert_same_path(("SGD", {"lr": 0.1, "momentum": 0.5}), scheduler, lr_at_step_7)

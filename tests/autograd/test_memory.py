"""Graphs are freed by reference counts alone."""

import gc
import weakref

import numpy as np
import pytest

import tinygrad_mlp as tm
from tests.autograd.support import leaf


@pytest.fixture(autouse=True)
def _without_the_collector():
    gc.disable()
    yield
    gc.enable()


def forward(w):
    hidden = np.tanh(np.ones((4, 3)) @ w.T)
    hidden[0] = 0
    return (hidden @ w.T).sum(), weakref.ref(hidden)


@pytest.mark.parametrize("create_graph", [False, True])
def test_dropping_the_loss_frees_the_activations(create_graph):
    w = leaf(np.eye(3))
    loss, hidden = forward(w)
    tm.grad(loss, w, create_graph=create_graph)
    loss.backward()
    assert hidden() is not None
    del loss
    assert hidden() is None


@pytest.mark.parametrize("with_penalty", [False, True])
def test_a_kept_loss_does_not_keep_the_activations(with_penalty):
    w = leaf(np.eye(3))
    loss, hidden = forward(w)
    (loss + (w * w).sum() if with_penalty else loss).backward()
    w.data -= 0.1 * w.grad
    assert hidden() is None
    assert loss.item() == pytest.approx(9 * np.tanh(1))


def test_a_kept_scalar_loss_does_not_keep_its_graph():
    w = leaf(2.0)
    hidden = w * w
    loss, hidden = hidden * 3, weakref.ref(hidden)
    loss.backward()
    w.data -= 1
    assert (hidden(), loss.item()) == (None, 12)


def test_no_grad_keeps_nothing():
    with tm.no_grad():
        loss, hidden = forward(leaf(np.eye(3)))
    assert (hidden(), loss.parents) == (None, ())

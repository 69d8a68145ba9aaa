"""Losses, penalties and dropout."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_mlp as tm
from tests.notes.drawn import agree, generators, shapes, sizes, softmax, variable
from tinygrad_mlp import nn, optim

# The module, the targets it takes, the loss and its derivative in the prediction p.
LOSSES = {
    "square": (nn.MSELoss, [-1.5, 0, 2], lambda p, y: (p - y) ** 2, lambda p, y: 2 * (p - y)),
    "absolute": (nn.L1Loss, [-1.5, 0, 2], lambda p, y: abs(p - y), lambda p, y: np.sign(p - y)),
    "cross_entropy": (
        nn.BCELoss,
        [0, 1, 0.3],
        lambda p, y: -y * np.log(p) - (1 - y) * np.log(1 - p),
        lambda p, y: (p - y) / (p * (1 - p)),
    ),
    "hinge": (
        nn.HingeLoss,
        [-1, 1],
        lambda p, y: np.maximum(0, 1 - p * y),
        lambda p, y: -y * (p * y < 1),
    ),
    "logistic": (
        nn.LogisticLoss,
        [-1, 1],
        lambda p, y: np.log(1 + np.exp(-p * y)),
        lambda p, y: -y / (1 + np.exp(p * y)),
    ),
}


@pytest.mark.parametrize("name", LOSSES)
@given(shape=shapes, generator=generators)
def test_loss_and_derivative(name, shape, generator):
    kind, targets, loss, derivative = LOSSES[name]
    p = generator.uniform(*((0.001, 0.999) if kind is nn.BCELoss else (-4, 4)), shape)
    y, prediction = generator.choice(targets, shape), variable(p)
    assert agree(kind(reduction="none")(prediction, y), loss(p, y))
    assert agree(kind()(prediction, y), np.mean(loss(p, y)))
    assert agree(tm.grad(kind()(prediction, y), prediction), derivative(p, y) / p.size)


@given(sizes, st.integers(2, 6), generators)
def test_softmax_with_cross_entropy_gives_p_minus_one_hot(samples, classes, generator):
    z, labels = (
        variable(generator.normal(0, 3, (samples, classes))),
        generator.integers(0, classes, samples),
    )
    p, one_hot = softmax(z.numpy()), np.eye(classes)[labels]
    for loss in nn.CrossEntropyLoss()(z, labels), nn.NLLLoss()(nn.Softmax()(z).log(), labels):
        assert agree(loss, -np.sum(one_hot * np.log(p)) / samples)
        assert agree(tm.grad(loss, z), (p - one_hot) / samples)


@pytest.mark.parametrize(
    ("penalty", "omega", "derivative"),
    [(nn.l1_penalty, np.abs, np.sign), (nn.l2_penalty, np.square, lambda w: 2 * w)],
    ids=["l1", "l2"],
)
@given(m=sizes, inputs=sizes, lam=st.floats(0, 10), generator=generators)
def test_a_penalty_adds_its_gradient(penalty, omega, derivative, m, inputs, lam, generator):
    X, y, w = (generator.normal(size=shape) for shape in [(m, inputs), m, inputs])
    W = variable(w)
    J = nn.MSELoss()(X @ W, y) + lam / (2 * m) * penalty([W])
    assert agree(J, np.mean((X @ w - y) ** 2) + lam / (2 * m) * omega(w).sum())
    assert agree(tm.grad(J, W), 2 / m * X.T @ (X @ w - y) + lam / (2 * m) * derivative(w))


@given(shapes, sizes, st.floats(0, 10), generators)
def test_l2_is_weight_decay_of_lambda_over_m(shape, m, lam, generator):
    w = generator.normal(size=shape)
    penalised, decayed = variable(w), variable(w)
    (penalised.sin().sum() + lam / (2 * m) * nn.l2_penalty(penalised)).backward()
    decayed.sin().sum().backward()
    optim.SGD([{"params": penalised}, {"params": decayed, "weight_decay": lam / m}], 0.1).step()
    for W in penalised, decayed:
        assert agree(W, (1 - 0.1 * lam / m) * w - 0.1 * np.cos(w))


@given(sizes, st.integers(1, 12), st.floats(0, 0.9), generators)
def test_dropout_cuts_a_units_weights_in_and_out(inputs, hidden, p, generator):
    x, w_out = generator.normal(size=inputs), generator.normal(size=hidden)
    W_in, W_out = variable(generator.normal(size=(hidden, inputs))), variable(w_out)
    dropped = nn.Dropout(p)(W_in @ x)
    (W_out @ dropped).backward()
    gate = (dropped.numpy() != 0) / (1 - p)
    assert agree(W_out.grad, gate * (W_in.numpy() @ x))
    assert agree(W_in.grad, np.outer(gate * w_out, x))

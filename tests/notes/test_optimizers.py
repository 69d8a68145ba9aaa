"""Each optimizer's recurrence, on least squares with the gradient derived by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.notes.drawn import agree, generators, sizes, variable
from tinygrad_mlp import nn, optim

SAMPLES, STEPS = 6, 8
rates, decays, epsilons = st.floats(0.001, 0.1), st.floats(0.1, 0.99), st.floats(1e-8, 0.1)


class Problem:
    def __init__(self, features, generator):
        self.X, self.y = generator.normal(size=(SAMPLES, features)), generator.normal(size=SAMPLES)
        self.start = generator.normal(size=features)

    def gradient(self, theta, rows=slice(None)):
        X, y = self.X[rows], self.y[rows]
        return 2 / len(y) * X.T @ (X @ theta - y)

    def solved(self, optimizer, etas, batches=(slice(None),) * STEPS, **settings):
        """Where the library ends up, with one rate and one batch for each step."""
        theta = variable(self.start)
        opt = optimizer([theta], **settings)
        for opt.lr, rows in zip(np.broadcast_to(etas, len(batches)), batches, strict=True):
            opt.zero_grad()
            nn.MSELoss()(self.X[rows] @ theta, self.y[rows]).backward()
            opt.step()
        return theta


problems = st.builds(Problem, sizes, generators)


@pytest.mark.parametrize("batch_size", [SAMPLES, 1, 4], ids=["full", "stochastic", "mini"])
@given(problem=problems, eta=rates)
def test_descent(batch_size, problem, eta):
    batches = [slice(i, i + batch_size) for i in range(0, SAMPLES, batch_size)] * 2
    theta = problem.start
    for rows in batches:
        theta = theta - eta * problem.gradient(theta, rows)
    assert agree(problem.solved(optim.SGD, eta, batches), theta)


def momentum(problem, etas, gamma, look_ahead):
    theta, v = problem.start, 0
    for eta in np.broadcast_to(etas, STEPS):
        v = gamma * v + eta * problem.gradient(theta - look_ahead * gamma * v)
        theta = theta - v
    return theta, v


@given(problems, rates, decays)
def test_momentum(problem, eta, gamma):
    theta, _ = momentum(problem, eta, gamma, look_ahead=False)
    assert agree(problem.solved(optim.SGD, eta, momentum=gamma), theta)


@given(problems, rates, decays)
def test_nesterov_keeps_the_look_ahead_point(problem, eta, gamma):
    theta, v = momentum(problem, eta, gamma, look_ahead=True)
    assert agree(problem.solved(optim.SGD, eta, momentum=gamma, nesterov=True), theta - gamma * v)


@given(problems, rates, decays, st.booleans())
def test_a_changing_rate_inside_the_velocity(problem, eta, gamma, nesterov):
    etas, settings = eta / np.arange(1, STEPS + 1), {"momentum": gamma, "nesterov": nesterov}
    theta, v = momentum(problem, etas, gamma, nesterov)
    expected = theta - nesterov * gamma * v
    assert agree(problem.solved(optim.SGD, etas, lr_in_velocity=True, **settings), expected)
    assert not agree(problem.solved(optim.SGD, etas, **settings), expected)


both_epsilons = pytest.mark.parametrize("inside", [True, False], ids=["inside", "outside"])


def root(x, epsilon, inside):
    return np.sqrt(x + epsilon) if inside else np.sqrt(x) + epsilon


def placed(epsilon, inside):
    return {"eps": 0, "eps_root": epsilon} if inside else {"eps": epsilon}


@both_epsilons
@given(problem=problems, eta=rates, epsilon=epsilons)
def test_adagrad(inside, problem, eta, epsilon):
    theta, G = problem.start, 0
    for _ in range(STEPS):
        g = problem.gradient(theta)
        G = G + g**2
        theta = theta - eta / root(G, epsilon, inside) * g
    assert agree(problem.solved(optim.Adagrad, eta, **placed(epsilon, inside)), theta)


@both_epsilons
@given(problem=problems, eta=rates, epsilon=epsilons)
def test_rmsprop(inside, problem, eta, epsilon):
    theta, E = problem.start, 0
    for _ in range(STEPS):
        g = problem.gradient(theta)
        E = 0.9 * E + 0.1 * g**2
        theta = theta - eta / root(E, epsilon, inside) * g
    assert agree(problem.solved(optim.RMSprop, eta, alpha=0.9, **placed(epsilon, inside)), theta)


@both_epsilons
@given(problem=problems, eta=rates, epsilon=epsilons, beta1=decays, beta2=decays)
def test_adam(inside, problem, eta, epsilon, beta1, beta2):
    theta, m, v = problem.start, 0, 0
    for t in range(1, STEPS + 1):
        g = problem.gradient(theta)
        m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g**2
        m_hat, v_hat = m / (1 - beta1**t), v / (1 - beta2**t)
        theta = theta - eta / root(v_hat, epsilon, inside) * m_hat
    found = problem.solved(optim.Adam, eta, betas=(beta1, beta2), **placed(epsilon, inside))
    assert agree(found, theta)

"""Layers, the δ recursion, and the chain of one sigmoid neuron."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_mlp as tm
from tests.notes.drawn import agree, generators, sigmoid, sizes, variable, widths
from tests.notes.test_activations import ACTIVATIONS
from tinygrad_mlp import nn, optim
from tinygrad_mlp.nn import functional as F


def linear_layers(widths):
    return [nn.Linear(*pair, dtype=float) for pair in itertools.pairwise(widths)]


@given(widths, generators)
def test_stacked_linear_layers_are_one_linear_layer(widths, generator):
    layers, x = linear_layers(widths), generator.normal(size=widths[0])
    W, b = np.eye(widths[0]), np.zeros(widths[0])
    for layer in layers:
        W, b = layer.weight.numpy() @ W, layer.weight.numpy() @ b + layer.bias.numpy()
    assert agree(nn.Sequential(*layers)(x), W @ x + b)
    assert agree(tm.jacobian(nn.Sequential(*layers), x), W)


@pytest.mark.parametrize("fill", [nn.init.xavier_uniform_, nn.init.xavier_normal_])
@given(fan_in=st.integers(60, 120), fan_out=st.integers(60, 120))
def test_xavier_balances_the_variance_forward_and_backward(fill, fan_in, fan_out):
    W = fill(tm.zeros((fan_out, fan_in)))
    x = tm.randn(50, fan_in, requires_grad=True)
    z, variance = F.linear(x, W), 2 / (fan_in + fan_out)
    found = [W.var(), z.var(), tm.grad(z, x, tm.randn(z.shape)).var()]
    expected = [variance, fan_in * variance, fan_out * variance]
    assert [each.item() for each in found] == pytest.approx(expected, rel=0.2)


@given(widths, st.sampled_from(list(ACTIVATIONS)), st.floats(0.01, 1), generators)
def test_the_delta_recursion_at_any_depth(widths, activation, eta, generator):
    layers, (phi_layer, phi, phi_slope) = linear_layers(widths), ACTIVATIONS[activation]
    weights, biases = zip(
        *[(each.weight.numpy(), each.bias.numpy()) for each in layers], strict=True
    )
    x, d = generator.normal(size=widths[0]), generator.normal(size=widths[-1])

    ys, vs = [x], []
    for W, b in zip(weights, biases, strict=True):
        vs.append(W @ ys[-1] + b)
        ys.append(phi(vs[-1]))
    e = d - ys[-1]
    deltas = [e * phi_slope(vs[-1])]
    for v, W_above in zip(vs[-2::-1], weights[:0:-1], strict=True):
        deltas.insert(0, phi_slope(v) * (deltas[0] @ W_above))

    y, recorded = x, []
    for layer in layers:
        recorded.append(layer(y).retain_grad())
        y = phi_layer(recorded[-1])
    error = 0.5 * F.mse_loss(y, d, reduction="sum")
    error.backward()
    optim.SGD(nn.Sequential(*layers).parameters(), lr=eta).step()

    assert agree(error, 0.5 * np.sum(e**2))
    for n, layer in enumerate(layers):
        assert agree(recorded[n], vs[n])
        assert agree(-recorded[n].grad, deltas[n])  # δ is the negative gradient
        assert agree(layer.weight - weights[n], eta * np.outer(deltas[n], ys[n]))
        assert agree(layer.bias - biases[n], eta * deltas[n])


# The loss, ∂J/∂ŷ, and ∂J/∂z as it simplifies.
NEURON_LOSSES = {
    "cross_entropy": (nn.BCELoss(), lambda p, y: -y / p + (1 - y) / (1 - p), lambda p, y: p - y),
    "square": (nn.MSELoss(), lambda p, y: 2 * (p - y), lambda p, y: 2 * (p - y) * p * (1 - p)),
}


@pytest.mark.parametrize("name", NEURON_LOSSES)
@given(inputs=sizes, y=st.sampled_from([0, 1, 0.3]), generator=generators)
def test_each_factor_of_one_neurons_chain(name, inputs, y, generator):
    loss, dJ_dp, dJ_dz = NEURON_LOSSES[name]
    x, W, b = generator.normal(size=inputs), variable(generator.normal(size=inputs)), variable(0.3)
    p = sigmoid(W.numpy() @ x + 0.3)
    z = W @ x + b
    y_hat = F.sigmoid(z)
    J = loss(y_hat, y)
    assert agree(tm.grad(J, y_hat), dJ_dp(p, y))
    assert agree(tm.grad(y_hat, z), p * (1 - p))
    assert agree(tm.grad(z, W), x)
    assert agree(tm.grad(J, W), dJ_dz(p, y) * x)
    assert agree(tm.grad(J, b), dJ_dz(p, y))

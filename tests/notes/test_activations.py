"""Each activation and its derivative, and the troubles that follow from their shapes."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import tinygrad_mlp as tm
from tests.notes.drawn import agree, generators, points, sigmoid, sizes, slope, softmax, variable
from tinygrad_mlp import nn, optim
from tinygrad_mlp.nn import functional as F


def leaky(a):
    return lambda z: np.where(z > 0, z, a * z), lambda z: np.where(z > 0, 1, a)


def elu(a):
    return lambda z: np.where(z > 0, z, a * (np.exp(z) - 1)), lambda z: np.where(
        z > 0, 1, a * np.exp(z)
    )


# The layer, f and f′.
ACTIVATIONS = {
    "identity": (nn.Identity(), lambda z: z, np.ones_like),
    "sigmoid": (nn.Sigmoid(), sigmoid, lambda z: sigmoid(z) * (1 - sigmoid(z))),
    "tanh": (nn.Tanh(), np.tanh, lambda z: 1 - np.tanh(z) ** 2),
    "relu": (nn.ReLU(), *leaky(0)),
    "leaky_relu": (nn.LeakyReLU(), *leaky(0.01)),
    "leaky_relu_0.1": (nn.LeakyReLU(0.1), *leaky(0.1)),
    "shifted_relu": (nn.ShiftedReLU(), lambda z: np.where(z > -1, z, -1), lambda z: 1.0 * (z > -1)),
    "elu": (nn.ELU(), *elu(1)),
    "elu_0.5": (nn.ELU(0.5), *elu(0.5)),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
@given(z=points)
@example(z=np.array([-2.0, -1, -0.5, 0, 0.5, 2]))
def test_value_and_derivative(name, z):
    layer, f, derivative = ACTIVATIONS[name]
    assert agree(layer(z), f(z))
    assert agree(slope(layer, z), derivative(z))


@given(points, st.floats(-3, 3))
def test_prelu_and_the_gradient_of_its_slope(z, mu):
    layer, (f, derivative) = nn.PReLU(init=mu, dtype=float), leaky(mu)
    assert agree(layer(z), f(z))
    assert agree(slope(layer, z), derivative(z))
    assert agree(tm.grad(layer(z), layer.weight, np.cos(z)), [(np.cos(z) * z)[z < 0].sum()])


@given(sizes, sizes, sizes, generators)
def test_maxout_trains_only_the_winning_piece(inputs, units, pieces, generator):
    layer = nn.Maxout(inputs, units, pieces, dtype=float)
    x, incoming = generator.normal(size=inputs), generator.normal(size=units)
    z = (layer.weight.numpy() @ x + layer.bias.numpy()).reshape(units, pieces)
    delta = (np.eye(pieces)[z.argmax(1)] * incoming[:, None]).ravel()
    assert agree(layer(x), z.max(1))
    assert agree(tm.grad(layer(x), layer.weight, incoming), np.outer(delta, x))


@given(sizes, generators)
def test_softmax_and_its_jacobian(classes, generator):
    z = generator.normal(0, 3, classes)
    p = softmax(z)
    assert agree(nn.Softmax()(z), p)
    assert agree(tm.jacobian(nn.Softmax(), z), np.diag(p) - np.outer(p, p))


@given(st.floats(10, 700))
def test_saturation(far):
    """Sigmoid and tanh flatten out on both sides, ReLU and ELU on the left alone."""
    for function, right in (F.sigmoid, 0), (F.tanh, 0), (F.relu, 1), (F.elu, 1):
        assert np.allclose(slope(function, [-far, far]), [0, right], 0, 2 * np.exp(-far))


@given(points, st.integers(1, 12))
@example(np.array(0.0), 10)
def test_n_sigmoids_shrink_a_gradient_by_four_to_the_n(z, depth):
    def stack(z):
        for _ in range(depth):
            z = F.sigmoid(z) - 0.5  # centred, so that the bound is reached at 0
        return z

    assert (slope(stack, z) <= 4.0**-depth * (1 + 1e-12)).all()
    assert slope(stack, 0.0) == pytest.approx(4.0**-depth, rel=1e-12)
    assert (slope(nn.Sequential(*[F.sigmoid] * depth), z) <= 4.0**-depth * (1 + 1e-12)).all()


@given(sizes, generators)
def test_inputs_of_one_sign_move_all_of_a_neurons_weights_one_way(inputs, generator):
    """This is why it hurts that sigmoid's outputs are not centred on zero, as tanh's are."""
    z, neuron = generator.normal(size=inputs), nn.Linear(inputs, 1, dtype=float)
    for activation, signs in (F.sigmoid, np.ones(inputs)), (F.tanh, np.sign(z)):
        delta = generator.normal(size=1)
        gradient = tm.grad(neuron(activation(z)), neuron.weight, delta)
        assert agree(gradient.sign()[0], np.sign(delta) * signs)


@given(sizes, generators)
def test_a_dead_relu_never_recovers_and_a_leaky_one_learns(inputs, generator):
    x, start = generator.uniform(0.1, 1, (6, inputs)), -generator.uniform(0.1, 1, inputs)
    for activation, learns in (F.relu, False), (F.leaky_relu, True), (F.elu, True):
        w = variable(start)
        F.mse_loss(activation(x @ w), np.ones(6)).backward()
        optim.SGD([w], lr=0.1).step()
        assert ((w.numpy() != start) == learns).all()

"""Slips found in study notes. In each test the written form fails and the corrected one passes."""

import numpy as np
import pytest

import tinygrad_mlp as tm
from tests.notes.drawn import agree, sigmoid, softmax, variable
from tinygrad_mlp import nn
from tinygrad_mlp.nn import functional as F

Z = np.array([-3.0, -0.5, 0.5, 2.0])


def only_the_correction_holds(found, written, corrected):
    assert not agree(found, written)
    assert agree(found, corrected)


def test_l1_and_l2_swapped():
    only_the_correction_holds(nn.l1_penalty(variable(Z)), np.sum(Z**2), np.sum(abs(Z)))
    only_the_correction_holds(nn.l2_penalty(variable(Z)), np.sum(abs(Z)), np.sum(Z**2))


def test_cross_entropy_without_its_minus_sign():
    W, x, y = variable(Z), np.array([0.5, 1, -1, 2]), 1
    gradient, y_hat = tm.grad(nn.BCELoss()(F.sigmoid(W @ x), y), W), sigmoid(Z @ x)
    only_the_correction_holds(gradient, (y - y_hat) * x, (y_hat - y) * x)


def test_elu_as_a_maximum():
    written = np.maximum(Z, np.exp(Z) - 1)
    assert written[-1] == pytest.approx(6.389, abs=1e-3)
    only_the_correction_holds(F.elu(Z), written, np.where(Z >= 0, Z, np.exp(Z) - 1))


def test_shifted_relu_with_a_floor_of_plus_one():
    only_the_correction_holds(F.shifted_relu(Z), np.maximum(1, Z), np.maximum(-1, Z))
    assert agree(F.shifted_relu(Z, floor=1), np.maximum(1, Z))


def test_softmax_of_2_3_4():
    p = F.softmax([2, 3, 4]).numpy().round(4)
    only_the_correction_holds(p, [0.0903, 0.2447, 0.665], [0.0900, 0.2447, 0.6652])


def test_p_minus_one_hot_as_the_derivative_of_softmax():
    z, p = variable(Z), softmax(Z)
    written, jacobian = p - np.eye(4)[1], np.diag(p) - np.outer(p, p)
    only_the_correction_holds(tm.grad(F.softmax(z)[1], z), written, jacobian[1])
    assert agree(tm.grad(F.cross_entropy(z, 1), z), written)


@pytest.mark.parametrize(("dtype", "far"), [(np.float32, 45), (np.float64, 355)])
def test_tanh_from_exponentials_overflows(dtype, far):
    z = np.array([0.5, far], dtype)
    with np.errstate(all="ignore"):
        written = (np.exp(2 * z) - 1) / (np.exp(2 * z) + 1)
    assert np.isnan(written[1])
    assert F.tanh(z).tolist() == pytest.approx([written[0], 1], rel=1e-6)


def test_prelu_as_a_maximum_once_the_slope_passes_one():
    assert agree(F.prelu(Z, [0.5]), np.maximum(0.5 * Z, Z))
    only_the_correction_holds(
        F.prelu(Z, [1.5]), np.maximum(1.5 * Z, Z), np.where(Z > 0, Z, 1.5 * Z)
    )

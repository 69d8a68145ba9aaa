"""Layers and losses against PyTorch: 20 steps in float64 from the same weights."""

import numpy as np
import pytest

import tinygrad_mlp as tm
from tests.nn import catalogue
from tinygrad_mlp import nn, optim
from tinygrad_mlp.nn import functional as F

torch = pytest.importorskip("torch")
STEPS = 20


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours.numpy(), theirs.detach().numpy(), 0, 1e-10, strict=True)


def twins(ours, theirs):
    ours, theirs = ours.astype(np.float64), theirs.double()
    theirs.load_state_dict({k: torch.tensor(v.numpy()) for k, v in ours.state_dict().items()})
    return ours, theirs


def leaves(array):
    needed = array.dtype.kind == "f"
    return tm.Tensor(array, requires_grad=needed), torch.tensor(array, requires_grad=needed)


def backward_both(ours, theirs, generator):
    assert_same(ours, theirs)
    incoming = generator.normal(size=ours.shape)
    ours.backward(incoming)
    theirs.backward(torch.tensor(incoming))


@pytest.mark.parametrize("entry", catalogue.LAYERS, ids=catalogue.label)
def test_layer(entry):
    generator = np.random.default_rng(0)
    ours, theirs = twins(catalogue.build(nn, entry), catalogue.build(torch.nn, entry))
    for step in range(STEPS + 4):
        ours.train(step < STEPS)
        theirs.train(step < STEPS)
        x, torch_x = leaves(catalogue.layer_input(entry, generator))
        backward_both(ours(x), theirs(torch_x), generator)
        if x.requires_grad:
            assert_same(x.grad, torch_x.grad)
        for p in (*ours.parameters(), *theirs.parameters()):
            p.data -= 0.01 * p.grad
            p.grad = None
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for name, value in theirs.state_dict().items():
        assert_same(ours.state_dict()[name], value)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("entry", catalogue.LOSSES, ids=catalogue.label)
def test_loss(entry, reduction):
    generator = np.random.default_rng(0)
    models = twins(nn.Linear(3, 4), torch.nn.Linear(3, 4))
    loss = catalogue.build(nn, entry, reduction=reduction)
    torch_loss = catalogue.build(torch.nn, entry, torch.tensor, reduction=reduction)
    optimizers = [
        o.SGD(m.parameters(), 0.02) for o, m in zip((optim, torch.optim), models, strict=True)
    ]
    for _ in range(STEPS):
        x, target = generator.normal(size=(6, 3)), catalogue.loss_target(entry, generator)
        ours = loss(catalogue.prediction(entry, models[0](x)), target)
        theirs = catalogue.prediction(entry, models[1](torch.tensor(x)))
        backward_both(ours, torch_loss(theirs, torch.tensor(target)), generator)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_same(models[0].weight, models[1].weight)


@pytest.mark.parametrize("name", ["mse_loss", "l1_loss", "huber_loss"])
def test_weights_of_regression_losses(name):
    generator = np.random.default_rng(0)
    (y, torch_y), (target, weight) = (
        leaves(generator.normal(size=(5, 2))),
        generator.random((2, 5, 2)),
    )
    theirs = getattr(torch.nn.functional, name)(
        torch_y, torch.tensor(target), weight=torch.tensor(weight)
    )
    backward_both(getattr(F, name)(y, target, weight=weight), theirs, generator)
    assert_same(y.grad, torch_y.grad)


@pytest.mark.parametrize("shape", [(4,), (5, 4, 3), (2, 4, 3, 2)])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_cross_entropy_of_other_shapes(shape, smoothing):
    generator = np.random.default_rng(0)
    logits, torch_logits = leaves(generator.normal(size=shape))
    labels = generator.integers(0, 4, shape[:1] + shape[2:] if len(shape) > 1 else ())
    ours = F.cross_entropy(logits, labels, catalogue.WEIGHTS, label_smoothing=smoothing)
    arrays = torch.tensor(labels), torch.tensor(catalogue.WEIGHTS)
    theirs = torch.nn.functional.cross_entropy(torch_logits, *arrays, label_smoothing=smoothing)
    backward_both(ours, theirs, generator)
    assert_same(logits.grad, torch_logits.grad)


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "elu", "softplus", "gelu", "silu"])
def test_kinks_and_tails(name):
    x, torch_x = leaves(np.array([-800, -30, -0.0, 0, 20, 20.5, 800]))
    pair = getattr(F, name)(x), getattr(torch.nn.functional, name)(torch_x)
    backward_both(*pair, np.random.default_rng(0))
    assert_same(x.grad, torch_x.grad)


@pytest.mark.parametrize("norm_type", [2.0, 1, 3.5, float("inf")])
@pytest.mark.parametrize("max_norm", [0.5, 1000])
def test_clip_grad_norm(max_norm, norm_type):
    generator = np.random.default_rng(0)
    ours, theirs = twins(nn.Linear(3, 4), torch.nn.Linear(3, 4))
    x, torch_x = leaves(generator.normal(size=(6, 3)))
    backward_both(ours(x), theirs(torch_x), generator)
    assert_same(
        nn.clip_grad_norm_(ours.parameters(), max_norm, norm_type),
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), max_norm, norm_type),
    )
    assert_same(ours.weight.grad, theirs.weight.grad)
    assert_same(ours.bias.grad, theirs.bias.grad)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("uniform_", {"a": -1, "b": 3}),
        ("normal_", {"mean": 1, "std": 2}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 2}),
        ("kaiming_normal_", {}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
    ],
)
def test_initialisers_draw_from_the_same_distribution(name, keywords):
    torch.manual_seed(0)
    ours = getattr(nn.init, name)(tm.zeros((100, 400)), **keywords).numpy()
    theirs = getattr(torch.nn.init, name)(torch.zeros(100, 400), **keywords).numpy()
    levels = [0.01, 0.25, 0.5, 0.75, 0.99]
    np.testing.assert_allclose(
        np.quantile(ours, levels), np.quantile(theirs, levels), atol=0.08 * theirs.std()
    )

"""Every layer and loss gives the same compiled as eagerly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_mlp as tm
from tests.nn import catalogue
from tinygrad_mlp import nn, optim
from tinygrad_mlp.nn.activations import BY_NAME

pytestmark = pytest.mark.filterwarnings("error")
TOLERANCE = {np.float32: 1e-4, np.float64: 1e-11}
both_dtypes = pytest.mark.parametrize("dtype", TOLERANCE)


def assert_modes_agree(results, dtype=np.float64):
    """`results(run)` yields Tensors, and passes each function that it calls through `run`."""
    found = []
    for run in (lambda f: f, tm.jit):
        tm.manual_seed(0)
        found.append([each.numpy() for each in results(run)])
    for eager, compiled in zip(*found, strict=True):
        tolerance = TOLERANCE[dtype]
        assert_allclose(compiled, eager, tolerance, tolerance, equal_nan=False, strict=True)


@both_dtypes
@pytest.mark.parametrize("entry", catalogue.LAYERS + catalogue.OWN_LAYERS, ids=catalogue.label)
def test_layer(entry, dtype):
    def results(run):
        layer, generator = catalogue.build(nn, entry).astype(dtype), np.random.default_rng(0)

        @run
        def step(x):
            x = tm.Tensor(x, True, dtype) if x.dtype.kind == "f" else x
            out = layer(x)
            inputs = [x] * (x.dtype.kind == "f") + list(layer.parameters())
            return out, *tm.grad(out, inputs, tm.rand(out.shape))

        for training in (True, True, False):
            layer.train(training or entry[0] not in ("BatchNorm1d", "Dropout"))
            yield from step(catalogue.layer_input(entry, generator))
        yield from layer.state_dict().values()

    assert_modes_agree(results, dtype)


@both_dtypes
@pytest.mark.parametrize("entry", catalogue.LOSSES + catalogue.OWN_LOSSES, ids=catalogue.label)
def test_loss(entry, dtype):
    def results(run):
        mean, each = (catalogue.build(nn, entry, reduction=r) for r in ("mean", "none"))
        generator = np.random.default_rng(0)

        @run
        def step(scores, target, weights):
            scores = tm.Tensor(scores, True, dtype)
            y = catalogue.prediction(entry, scores)
            losses = mean(y, target), mean(y, target, weights), each(y, target)
            grads = [tm.grad(loss, scores, tm.rand(loss.shape)) for loss in losses]
            return *losses, *grads, mean.divisor(y, target, weights)

        for _ in range(2):
            target = catalogue.loss_target(entry, generator)
            yield from step(generator.normal(size=(6, 4)), target, generator.random(6))

    assert_modes_agree(results, dtype)


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("HuberLoss", "delta", 0.1),
        ("HuberLoss", "reduction", "sum"),
        ("CrossEntropyLoss", "label_smoothing", 0.5),
        ("CrossEntropyLoss", "weight", tm.Tensor([1.0, 5.0])),
        ("BCEWithLogitsLoss", "pos_weight", tm.Tensor(3.0)),
    ],
)
def test_a_changed_setting_is_seen(name, setting, value):
    def results(run):
        loss, batch = getattr(nn, name)(), (np.array([[0.3, -2.0]]), np.array([[0.0, 1.0]]))
        call = run(loss)
        yield call(*batch)
        setattr(loss, setting, value)
        yield call(*batch)

    assert_modes_agree(results)


def test_a_whole_step_with_penalties_and_clipping():
    def results(run):
        layers = [nn.Embedding(5, 2), nn.Flatten(), nn.Linear(4, 3, bias=False), nn.BatchNorm1d(3)]
        layers += [kind() for kind in BY_NAME.values()] + [nn.Dropout(0.2), nn.Maxout(3, 2)]
        model = nn.Sequential(*layers).astype(float)
        opt, generator = optim.SGD(model.parameters(), 0.1, 0.5), np.random.default_rng(0)

        @run
        def step(x, y):
            opt.zero_grad()
            loss = nn.CrossEntropyLoss()(model(x), y) + 0.1 * nn.l1_penalty(model.parameters())
            (loss + 0.1 * nn.l2_penalty(model.parameters())).backward()
            norm = nn.clip_grad_norm_(model.parameters(), 0.5)
            opt.step()
            return loss, norm

        for _ in range(4):
            yield from step(generator.integers(0, 5, (6, 2)), generator.integers(0, 2, 6))
        yield from model.state_dict().values()

    assert_modes_agree(results)

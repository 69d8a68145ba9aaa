import numpy as np
import pytest
from hypothesis import given

import tinygrad_mlp as tm
from tests.notes.drawn import agree, generators, sizes
from tinygrad_mlp import nn, optim


def regression(rng, lr, **options):
    model, X, y = nn.Linear(3, 1, False, float), rng.normal(size=(7, 3)), rng.normal(size=(7, 1))
    start, opt = model.weight.numpy(), optim.SGD(model.parameters(), lr)
    history = tm.fit(model, nn.MSELoss(), opt, (X, y), jit=False, progress=False, **options)
    return X, y, start, model.weight.numpy(), history


@pytest.mark.parametrize("size", [None, 1, 3])
@given(rng=generators)
def test_fit_descends_by_batches(size, rng):
    X, y, w, found, _ = regression(rng, 0.1, epochs=1, batch_size=size, shuffle=False)
    for rows in np.split(np.arange(7), range(size or 7, 7, size or 7)):
        w = w - 0.1 * 2 * (X[rows] @ w.T - y[rows]).T @ X[rows] / len(rows)
    assert agree(found, w)


@given(generators, sizes)
def test_early_stopping_keeps_the_best_epoch(rng, patience):
    X, y = rng.normal(size=(5, 3)), rng.normal(size=(5, 1))
    *_, w, history = regression(rng, 0.1, epochs=12, validation=(X, y), patience=patience)
    assert agree(np.mean((X @ w.T - y) ** 2), min(history.validation_loss))
    assert history.epochs == min(12, np.argmin(history.validation_loss) + 1 + patience)


@given(generators)
def test_augmentation_moves_a_spot_as_its_map_says(rng):
    place, images = rng.integers(-4, 5, 2), np.zeros((8, 21, 21))
    images[:, 9 + place[0] : 12 + place[0], 9 + place[1] : 12 + place[1]] = 1

    def moved(**options):
        changed = tm.Augment(**options)(images)
        moments = np.einsum("nij,aij->na", changed, np.indices((21, 21)) - 10)
        return moments / changed.sum((1, 2))[:, None]

    radius = np.hypot(*place)
    assert np.allclose(np.hypot(*moved(rotate=180).T), radius, atol=0.1)
    assert (abs(np.hypot(*moved(scale=0.2).T) - radius) <= 0.2 * radius + 0.15).all()
    assert np.allclose(abs(moved(flip="both")), abs(place))
    shifts = moved(shift=2) - place
    assert abs(shifts).max() <= 2 + 1e-9
    assert len(np.unique(shifts)) == shifts.size  # drawn afresh for each image

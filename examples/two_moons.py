"""A residual network of your own on two moons, with its decision boundary."""

import numpy as np

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

rng = np.random.default_rng(0)


def moons(count):
    angle, label = rng.uniform(0, np.pi, count), rng.integers(2, size=count)
    upper = np.column_stack([np.cos(angle), np.sin(angle)])
    points = np.where(label[:, None], [1, 0.5] - upper, upper)
    return points + rng.normal(scale=0.15, size=points.shape), label


class Residual(nn.Module):
    def __init__(self, width=16, depth=2):
        super().__init__()
        self.first = nn.Linear(2, width)
        self.blocks = [nn.Linear(width, width) for _ in range(depth)]
        self.last = nn.Linear(width, 2)

    def forward(self, x):
        h = self.first(x)
        for block in self.blocks:
            h = h + block(h).tanh()
        return self.last(h)


tm.manual_seed(0)
(X, y), (X_test, y_test) = moons(400), moons(1000)
model = Residual()
print(model)
tm.fit(model, nn.CrossEntropyLoss(), optim.Adam(model.parameters(), lr=0.01), (X, y), epochs=60)

accuracy = (tm.predict(model, X_test).argmax(1) == y_test).mean()
print(f"held-out accuracy: {accuracy:.1%}")
tm.plot_decision_boundary(model, X, y).savefig("two_moons.png")

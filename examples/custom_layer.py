"""A layer with hand-written derivatives: verify them, then train it compiled.

The activation is Snake, x + sin²(ax) / a, whose frequency a is learned.
"""

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

# A rule may return the broadcast shape: the engine sums a's gradient over the batch.
snake = tm.custom_op(
    lambda x, a: x + np.sin(a * x) ** 2 / a,
    lambda g, out, x, a: g * (1 + np.sin(2 * a * x)),
    lambda g, out, x, a: g * (x * np.sin(2 * a * x) - (out - x)) / a,
    name="snake",
)


class Snake(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.a = nn.Parameter(tm.full((width,), 2.0, dtype=np.float32))

    def forward(self, x):
        return snake(x, self.a)


rng = np.random.default_rng(0)
report = tm.verify(snake, at=dict(x=rng.normal(size=(5, 3)), a=rng.uniform(0.5, 2, 3)))
print(report)
report.assert_ok()

tm.manual_seed(0)
X = rng.uniform(-4, 4, (256, 1))
y = 0.5 * X + np.sin(3 * X) + rng.normal(scale=0.1, size=X.shape)
model = nn.Sequential(nn.Linear(1, 32), Snake(32), nn.Linear(32, 1))
history = tm.fit(model, nn.MSELoss(), optim.Adam(model.parameters(), lr=0.01), (X, y), epochs=200)
print(history)

grid = np.linspace(-4, 4, 400)[:, None]
figure, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
ax.plot(X, y, ".", color="silver", label="data")
ax.plot(grid, tm.predict(model, grid), label="one Snake layer")
ax.set(xlabel="x", ylabel="y")
ax.legend()
figure.savefig("custom_layer.png")

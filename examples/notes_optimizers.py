"""Each optimizer's first 60 steps down one narrow valley."""

import matplotlib.pyplot as plt
import numpy as np

from tinygrad_mlp import nn, optim


def cost(x, y):
    return x**2 / 10 + 2 * y**2


optimizers = {
    "SGD": lambda p: optim.SGD(p, lr=0.45),
    "Momentum": lambda p: optim.SGD(p, lr=0.1, momentum=0.8),
    "Nesterov": lambda p: optim.SGD(p, lr=0.1, momentum=0.8, nesterov=True),
    "Adagrad": lambda p: optim.Adagrad(p, lr=1),
    "RMSprop": lambda p: optim.RMSprop(p, lr=0.15, alpha=0.9),
    "Adam": lambda p: optim.Adam(p, lr=0.3),
}
grid = np.meshgrid(np.linspace(-6, 2, 100), np.linspace(-2.5, 2.5, 100))
figure, panels = plt.subplots(2, 3, figsize=(10, 5), layout="constrained")
for (name, make), panel in zip(optimizers.items(), panels.flat, strict=True):
    point = nn.Parameter([-5.0, 2.0])
    opt, path = make([point]), [point.numpy()]
    for _ in range(60):
        opt.zero_grad()
        cost(*point).backward()
        opt.step()
        path.append(point.numpy())
    panel.contour(*grid, cost(*grid), 12, colors="0.85")
    panel.plot(*np.transpose(path), ".-")
    panel.set_title(f"{name}: cost {cost(*path[-1]):.1e}")
figure.savefig("optimizers.png")
print("Wrote optimizers.png.")

"""Activations with their derivatives, by autodiff. Grey marks saturation: a slope under 0.05."""

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_mlp as tm
from tinygrad_mlp import nn

layers = [nn.Sigmoid(), nn.Tanh(), nn.ReLU(), nn.LeakyReLU(0.1), nn.ShiftedReLU(), nn.ELU()]
grid = np.linspace(-5, 5, 401)
figure, panels = plt.subplots(2, 3, figsize=(10, 5), sharex=True, layout="constrained")
for layer, panel in zip(layers, panels.flat, strict=True):
    z = tm.Tensor(grid, requires_grad=True)
    value = layer(z)
    slope = tm.grad(value.sum(), z).numpy()
    panel.plot(grid, value.numpy(), label="f(z)")
    panel.plot(grid, slope, label="f′(z)")
    panel.fill_between(grid, -1.5, 2, where=slope < 0.05, color="0.9", label="saturated")
    panel.set(title=type(layer).__name__, xlabel="z", ylim=(-1.5, 2))
panels[0, 0].legend()
figure.savefig("activations.png")
print("Wrote activations.png.")

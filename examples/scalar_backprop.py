"""Backpropagation from scratch: one neuron learns AND, with every number a scalar Tensor."""

import math

import tinygrad_mlp as tm
from tinygrad_mlp import Tensor

table = [(0, 0, -1), (0, 1, -1), (1, 0, -1), (1, 1, 1)]
w1, w2, b = (Tensor(value, requires_grad=True) for value in (0.5, -0.3, 0.1))

# One made-up sample by hand: the chain rule, from the loss back to w1.
x1, x2, target = 2.0, 3.0, 1.0
z = w1 * x1 + w2 * x2 + b
h = z.tanh()
loss = (h - target) ** 2
loss.backward()

dh = 2 * (h.item() - target)
dz = dh * (1 - h.item() ** 2)
dw1 = dz * x1
print(f"dL/dw1 is {dw1:.4f} by hand and {w1.grad:.4f} by backward()")
assert math.isclose(dw1, w1.grad.item())
tm.draw(loss, names=locals()).save("scalar_backprop.png")


def neuron(x1, x2):
    return (w1 * x1 + w2 * x2 + b).tanh()


# Gradient descent, with no optimizer.
for _ in range(200):
    w1.grad = w2.grad = b.grad = None
    loss = sum((neuron(x1, x2) - target) ** 2 for x1, x2, target in table)
    loss.backward()
    for p in (w1, w2, b):
        p.data -= 0.1 * p.grad

for x1, x2, target in table:
    print(f"{x1} AND {x2}: {neuron(x1, x2):+.2f}, wanted {target:+d}")

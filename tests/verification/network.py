"""A small network, and its backward pass with mistakes on request."""

import numpy as np


def inputs(n=6, dtype=np.float64):
    rng = np.random.default_rng(0)
    shapes = {"W1": (4, 5), "b1": 5, "W2": (5, 3), "X": (n, 4), "y": (n, 3)}
    W1, b1, W2, X, y = (rng.normal(size=shape).astype(dtype) for shape in shapes.values())
    return {"W1": W1, "b1": b1, "W2": W2}, {"X": X, "y": y}


def loss(W1, b1, W2, X, y):
    z1 = X @ W1 + b1
    h = np.tanh(z1)
    out = h @ W2
    return np.mean((out - y) ** 2), {"z1": z1, "h": h, "out": out}


def backward(*mistakes):
    def grads(W1, b1, W2, X, y):
        s = loss(W1, b1, W2, X, y)[1]
        dout = 2 * (s["out"] - y) / (y.shape[1] if "mean" in mistakes else y.size)
        dW2 = s["h"].T @ dout * (-1 if "sign" in mistakes else 1)
        dh = dout @ W2.T
        dz1 = dh if "slope" in mistakes else dh * (1 - s["h"] ** 2)
        return {"W1": X.T @ dz1, "b1": dz1.sum(0), "W2": dW2, "z1": dz1, "h": dh, "out": dout}

    return grads


def statuses(report):
    return {name: result.status for name, result in report.items()}

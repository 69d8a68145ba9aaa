"""From a wrong derivation to a right one, for a network with one tanh layer."""

import numpy as np

import tinygrad_mlp as tm

rng = np.random.default_rng(0)
at = {"W1": rng.normal(size=(4, 5)), "b1": rng.normal(size=5), "W2": rng.normal(size=(5, 3))}
given = {"X": rng.normal(size=(8, 4)), "y": rng.normal(size=(8, 3))}


def loss(W1, b1, W2, X, y):
    z1 = X @ W1 + b1
    h = np.tanh(z1)
    out = h @ W2
    return np.mean((out - y) ** 2), {"z1": z1, "h": h, "out": out}


def first_try(W1, b1, W2, X, y):
    h = np.tanh(X @ W1 + b1)
    dout = 2 * (h @ W2 - y) / y.size
    dh = dout @ W2.T
    dz1 = dh
    return {
        "out": dout,
        "W2": h.T @ dout,
        "h": dh,
        "z1": dz1,
        "b1": dz1.mean(axis=0),
        "W1": X.T @ dz1,
    }


def second_try(W1, b1, W2, X, y):
    h = np.tanh(X @ W1 + b1)
    dout = 2 * (h @ W2 - y) / y.size
    dh = dout @ W2.T
    dz1 = dh * (1 - h**2)
    return {
        "out": dout,
        "W2": h.T @ dout,
        "h": dh,
        "z1": dz1,
        "b1": dz1.sum(axis=0),
        "W1": X.T @ dz1,
    }


if __name__ == "__main__":
    print(tm.verify(loss, at, given, first_try), end="\n\n")
    report = tm.verify(loss, at, given, second_try)
    print(report, end="\n\n")
    report.assert_ok()
    print(tm.verify_derivative(lambda z: np.where(z > 0, z, np.exp(z) - 1), np.exp))

"""Models and mistakes that `verify` was never adjusted to. Keep it so: move one out before use."""

import numpy as np

from benchmarks.verify_study.planting import (
    UNLISTED,
    Model,
    gradients,
    normal,
    sigmoid,
    softmax,
    steps_of,
)

WRAPPERS = [
    ("sign", "-({})"),
    ("constant_factor", "0.9 * ({})"),
    ("constant_factor", "0.001 * ({})"),
    (UNLISTED, "np.sign({})"),
    (UNLISTED, "np.round({}, 1)"),
    (UNLISTED, "np.clip({}, -0.05, 0.05)"),
    (UNLISTED, "({}) ** 3"),
]


def layer_norm(W, gain, X, y):
    z = X @ W
    mu, sigma = z.mean(axis=1, keepdims=True), z.std(axis=1, keepdims=True)
    xhat = (z - mu) / sigma
    logits = gain * xhat
    return -np.mean(np.sum(y * np.log(softmax(logits)), 1)), {
        "z": z,
        "xhat": xhat,
        "logits": logits,
    }


def layer_norm_backward(W, gain, X, y):
    s = steps_of(layer_norm, W, gain, X, y)
    dlogits = (softmax(s.logits) - y) / len(X)
    dgain = np.sum(dlogits * s.xhat, axis=0)
    dxhat = dlogits * gain
    level, tilt = dxhat.mean(1, keepdims=True), (dxhat * s.xhat).mean(1, keepdims=True)
    dz = (dxhat - level - s.xhat * tilt) / s.z.std(axis=1, keepdims=True)
    dW = X.T @ dz
    return gradients(locals())


LAYER_NORM = Model(
    lambda rng, n, a, b, c: (
        normal(rng, W=(a, b), gain=b),
        normal(rng, X=(n, a)) | {"y": np.eye(b)[rng.integers(b, size=n)]},
    ),
    layer_norm,
    layer_norm_backward,
    [
        ("missing_term", "z", " - level", ""),
        ("missing_term", "z", " - s.xhat * tilt", ""),
        ("missing_mean", "z", "dxhat.mean(1", "dxhat.sum(1"),
        ("missing_mean", "logits", " / len(X)", ""),
        ("missing_chain_factor", "xhat", "dlogits * gain", "dlogits"),
        ("mean_for_sum", "gain", "np.sum(", "np.mean("),
        ("shape", "gain", "s.xhat, axis=0", "s.xhat, axis=0, keepdims=True"),
        (UNLISTED, "z", "s.z.std(", "s.z.var("),
    ],
)


def gaussian(w, v, X, y):
    mu, raw = X @ w, X @ v
    sigma = np.log(1 + np.exp(raw))
    return np.mean(np.log(sigma) + (y - mu) ** 2 / (2 * sigma**2)), {
        "mu": mu,
        "raw": raw,
        "sigma": sigma,
    }


def gaussian_backward(w, v, X, y):
    s, n = steps_of(gaussian, w, v, X, y), len(X)
    dsigma = (1 / s.sigma - (y - s.mu) ** 2 / s.sigma**3) / n
    dmu = (s.mu - y) / s.sigma**2 / n
    draw = dsigma * sigmoid(s.raw)
    dv = X.T @ draw
    dw = X.T @ dmu
    return gradients(locals())


GAUSSIAN = Model(
    lambda rng, n, a, b, c: (normal(rng, w=a, v=a), normal(rng, X=(n, a), y=n)),
    gaussian,
    gaussian_backward,
    [
        ("missing_term", "sigma", "1 / s.sigma ", ""),
        ("sign", "sigma", "s.sigma - (y", "s.sigma + (y"),
        ("missing_mean", "mu", "s.sigma**2 / n", "s.sigma**2"),
        ("missing_chain_factor", "raw", " * sigmoid(s.raw)", ""),
        ("derivative_at_output", "raw", "sigmoid(s.raw)", "sigmoid(s.sigma)"),
        ("mean_for_sum", "w", "@ dmu", "@ dmu / n"),
        ("transpose", "v", "X.T @ draw", "X @ draw"),
        (UNLISTED, "mu", "/ s.sigma**2", "/ s.sigma"),
    ],
)


def factorisation(P, Q, R, seen):
    guess = P @ Q.T
    error = seen * (guess - R)
    penalty = 0.2 * (np.sum(P**2) + np.sum(np.abs(Q)))
    return 0.5 * np.sum(error**2) + penalty, {"guess": guess, "error": error}


def factorisation_backward(P, Q, R, seen):
    s = steps_of(factorisation, P, Q, R, seen)
    derror = s.error
    dguess = derror * seen
    dQ = dguess.T @ P + 0.2 * np.sign(Q)
    dP = dguess @ Q + 0.4 * P
    return gradients(locals())


FACTORISATION = Model(
    lambda rng, n, a, b, c: (
        normal(rng, P=(n, a), Q=(b, a)),
        normal(rng, R=(n, b)) | {"seen": rng.uniform(size=(n, b))},
    ),
    factorisation,
    factorisation_backward,
    [
        ("missing_chain_factor", "guess", "derror * seen", "derror"),
        ("missing_term", "P", " + 0.4 * P", ""),
        ("missing_term", "Q", " + 0.2 * np.sign(Q)", ""),
        ("constant_factor", "P", "0.4 * P", "0.2 * P"),
        ("transpose", "Q", "dguess.T", "dguess"),
        ("transpose", "P", "dguess @ Q", "dguess @ Q.T"),
        (UNLISTED, "Q", "np.sign(Q)", "2 * Q"),
    ],
)


def graph_network(W1, W2, A, X, y):
    mixed = A @ (X @ W1)
    h = np.where(mixed > 0, mixed, np.exp(mixed) - 1)
    out = A @ h @ W2
    gap = out - y
    huber = np.where(np.abs(gap) < 1, gap**2 / 2, np.abs(gap) - 0.5)
    return huber.mean(), {"mixed": mixed, "h": h, "out": out}


def graph_network_backward(W1, W2, A, X, y):
    s = steps_of(graph_network, W1, W2, A, X, y)
    dout = np.clip(s.out - y, -1, 1) / y.size
    dW2 = (A @ s.h).T @ dout
    dh = A.T @ dout @ W2.T
    dmixed = dh * np.where(s.mixed > 0, 1, np.exp(s.mixed))
    dW1 = X.T @ (A.T @ dmixed)
    return gradients(locals())


GRAPH_NETWORK = Model(
    lambda rng, n, a, b, c: (
        normal(rng, W1=(a, b), W2=(b, c)),
        normal(rng, A=(n, n), X=(n, a), y=(n, c)),
    ),
    graph_network,
    graph_network_backward,
    [
        ("transpose", "h", "A.T @ dout", "A @ dout"),
        ("transpose", "W1", "A.T @ dmixed", "A @ dmixed"),
        ("missing_mean", "out", " / y.size", ""),
        ("missing_chain_factor", "mixed", " * np.where(s.mixed > 0, 1, np.exp(s.mixed))", ""),
        ("derivative_at_output", "mixed", "np.exp(s.mixed)", "np.exp(s.h)"),
        (UNLISTED, "out", "np.clip(s.out - y, -1, 1)", "(s.out - y)"),
        (UNLISTED, "mixed", "np.exp(s.mixed)", "s.h"),
    ],
)

MODELS = [LAYER_NORM, GAUSSIAN, FACTORISATION, GRAPH_NETWORK]

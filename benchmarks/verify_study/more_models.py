"""More models and mistakes that `verify` was developed against."""

import numpy as np

from benchmarks.verify_study.planting import UNLISTED, Model, gradients, normal, sigmoid, steps_of

WRAPPERS = [
    ("sign", "-({})"),
    ("constant_factor", "1.25 * ({})"),
    ("constant_factor", "100 * ({})"),
    (UNLISTED, "np.abs({})"),
    (UNLISTED, "np.flip({})"),
    (UNLISTED, "np.tanh({})"),
    (UNLISTED, "np.maximum({}, 0)"),
]


def columns(W1, b1, W2, b2, X, Y):
    Z1 = np.dot(W1, X) + b1
    A1 = np.where(Z1 > 0, Z1, 0.1 * Z1)
    Z2 = np.dot(W2, A1) + b2
    A2, m = sigmoid(Z2), X.shape[1]
    cost = -1 / m * np.sum(Y * np.log(A2) + (1 - Y) * np.log(1 - A2))
    return cost + 0.7 / (2 * m) * np.sum(np.square(W2)), {"Z1": Z1, "A1": A1, "Z2": Z2}


def columns_backward(W1, b1, W2, b2, X, Y):
    s, m = steps_of(columns, W1, b1, W2, b2, X, Y), X.shape[1]
    dZ2 = (sigmoid(s.Z2) - Y) / m
    db2 = dZ2.sum(axis=1, keepdims=True)
    dW2 = dZ2 @ s.A1.T + 0.7 / m * W2
    dA1 = W2.T @ dZ2
    dZ1 = dA1 * np.where(s.Z1 > 0, 1, 0.1)
    db1 = dZ1.sum(axis=1, keepdims=True)
    dW1 = dZ1 @ X.T
    return gradients(locals())


COLUMNS = Model(
    lambda rng, n, a, b, c: (
        normal(rng, W1=(b, a), b1=(b, 1), W2=(c, b), b2=(c, 1)),
        normal(rng, X=(a, n)) | {"Y": rng.integers(2, size=(c, n)) * 1.0},
    ),
    columns,
    columns_backward,
    [
        ("missing_mean", "Z2", "- Y) / m", "- Y)"),
        ("missing_mean", "W2", "0.7 / m", "0.7"),
        ("missing_term", "W2", " + 0.7 / m * W2", ""),
        ("mean_for_sum", "W1", "dZ1 @ X.T", "dZ1 @ X.T / m"),
        ("transpose", "A1", "W2.T", "W2"),
        ("missing_chain_factor", "Z1", " * np.where(s.Z1 > 0, 1, 0.1)", ""),
        ("missing_term", "Z1", "1, 0.1)", "1, 0)"),
        ("shape", "b1", "dZ1.sum(axis=1, keepdims=True)", "dZ1.sum(axis=1)"),
        (UNLISTED, "Z1", "1, 0.1)", "0.1, 1)"),
    ],
)


def lstm_cell(Wf, Wg, Wo, c0, X, y):
    zf, zg, zo = X @ Wf, X @ Wg, X @ Wo
    f, g, o = sigmoid(zf), np.tanh(zg), sigmoid(zo)
    c = f * c0 + (1 - f) * g
    h = o * np.tanh(c)
    return np.sum((h - y) ** 2) / len(X), {
        "zf": zf,
        "zg": zg,
        "zo": zo,
        "f": f,
        "g": g,
        "o": o,
        "c": c,
        "h": h,
    }


def lstm_cell_backward(Wf, Wg, Wo, c0, X, y):
    s = steps_of(lstm_cell, Wf, Wg, Wo, c0, X, y)
    dh = 2 * (s.h - y) / len(X)
    do = dh * np.tanh(s.c)
    dc = dh * s.o * (1 - np.tanh(s.c) ** 2)
    dg = dc * (1 - s.f)
    df = dc * c0 - dc * s.g
    dc0 = dc * s.f
    dzo = do * s.o * (1 - s.o)
    dzg = dg * (1 - s.g**2)
    dzf = df * s.f * (1 - s.f)
    dWo = X.T @ dzo
    dWg = X.T @ dzg
    dWf = X.T @ dzf
    return gradients(locals())


LSTM_CELL = Model(
    lambda rng, n, a, b, c: (
        normal(rng, Wf=(a, b), Wg=(a, b), Wo=(a, b), c0=(n, b)),
        normal(rng, X=(n, a), y=(n, b)),
    ),
    lstm_cell,
    lstm_cell_backward,
    [
        ("input_for_output", "c", "np.tanh(s.c) ** 2", "s.c**2"),
        ("missing_chain_factor", "c", "dh * s.o *", "dh *"),
        ("missing_chain_factor", "c0", "dc * s.f\n", "dc\n"),
        ("missing_term", "f", " - dc * s.g", ""),
        ("sign", "f", " - dc * s.g", " + dc * s.g"),
        ("derivative_at_output", "zo", "s.o * (1 - s.o)", "sigmoid(s.o) * (1 - sigmoid(s.o))"),
        ("input_for_output", "zf", "s.f * (1 - s.f)", "s.zf * (1 - s.zf)"),
        (UNLISTED, "o", "dh * np.tanh(s.c)", "dh * s.c"),
        (UNLISTED, "zg", "s.g**2", "s.g"),
    ],
)


def autoencoder(Wm, Wv, Wd, X, noise):
    mu, logvar = X @ Wm, 0.5 * X @ Wv
    z = mu + np.exp(0.5 * logvar) * noise
    out = z @ Wd
    kl = -0.5 * np.sum(1 + logvar - mu**2 - np.exp(logvar))
    return (np.sum((out - X) ** 2) + kl) / len(X), {"mu": mu, "logvar": logvar, "z": z, "out": out}


def autoencoder_backward(Wm, Wv, Wd, X, noise):
    s, n = steps_of(autoencoder, Wm, Wv, Wd, X, noise), len(X)
    dout = 2 * (s.out - X) / n
    dWd = s.z.T @ dout
    dz = dout @ Wd.T
    dlogvar = dz * noise * np.exp(s.logvar / 2) / 2 + (np.exp(s.logvar) - 1) / (2 * n)
    dmu = dz + s.mu / n
    dWv = 0.5 * X.T @ dlogvar
    dWm = X.T @ dmu
    return gradients(locals())


AUTOENCODER = Model(
    lambda rng, n, a, b, c: (
        normal(rng, Wm=(a, b), Wv=(a, b), Wd=(b, a)),
        normal(rng, X=(n, a), noise=(n, b)),
    ),
    autoencoder,
    autoencoder_backward,
    [
        ("missing_term", "mu", " + s.mu / n", ""),
        ("missing_mean", "mu", "s.mu / n", "s.mu"),
        ("missing_mean", "out", "- X) / n", "- X)"),
        ("missing_chain_factor", "logvar", "dz * noise", "dz"),
        ("missing_chain_factor", "logvar", "s.logvar / 2) / 2", "s.logvar / 2)"),
        ("missing_term", "logvar", "(np.exp(s.logvar) - 1)", "np.exp(s.logvar)"),
        ("transpose", "z", "Wd.T", "Wd"),
        (UNLISTED, "logvar", "np.exp(s.logvar / 2)", "np.exp(s.logvar)"),
    ],
)


def convolution(K, w, X, y):
    windows = np.stack([X[:, i : i + len(K)] for i in range(X.shape[1] - len(K) + 1)], axis=1)
    maps = np.einsum("npk,kf->npf", windows, K)
    pooled = maps.max(axis=1)
    score = pooled @ w
    loss = np.mean(np.log(1 + np.exp(-y * score)))
    return loss, {"windows": windows, "maps": maps, "pooled": pooled, "score": score}


def convolution_backward(K, w, X, y):
    s = steps_of(convolution, K, w, X, y)
    dscore = -y * sigmoid(-y * s.score) / len(y)
    dw = s.pooled.T @ dscore
    dpooled = np.outer(dscore, w)
    dmaps = dpooled[:, None] * (s.maps == s.pooled[:, None])
    dK = np.einsum("npk,npf->kf", s.windows, dmaps)
    return gradients(locals())


CONVOLUTION = Model(
    lambda rng, n, a, b, c: (
        normal(rng, K=(a, b), w=b),
        normal(rng, X=(n, a + c)) | {"y": rng.choice([-1.0, 1.0], n)},
    ),
    convolution,
    convolution_backward,
    [
        ("missing_mean", "score", " / len(y)", ""),
        ("missing_chain_factor", "score", "-y * sigmoid", "sigmoid"),
        ("missing_chain_factor", "maps", "(s.maps == s.pooled[:, None])", "np.ones_like(s.maps)"),
        ("transpose", "K", "->kf", "->fk"),
        ("mean_for_sum", "K", "s.windows, dmaps)", "s.windows, dmaps) / len(X)"),
        # sigmoid(y s) is 1 / (1 + exp(-y s)): the slope of the log without that of the exp.
        ("missing_chain_factor", "score", "sigmoid(-y", "sigmoid(y"),
    ],
)


def cosine(U, V, target):
    length = np.sqrt(np.sum(U**2, axis=1, keepdims=True))
    unit = U / length
    S = unit @ V.T
    return np.mean((S - target) ** 2), {"length": length, "unit": unit, "S": S}


def cosine_backward(U, V, target):
    s = steps_of(cosine, U, V, target)
    dS = 2 * (s.S - target) / target.size
    dV = dS.T @ s.unit
    dunit = dS @ V
    dlength = -np.sum(dunit * U, axis=1, keepdims=True) / s.length**2
    dU = dunit / s.length + dlength * s.unit
    return gradients(locals())


COSINE = Model(
    lambda rng, n, a, b, c: (normal(rng, U=(n, a), V=(b, a)), normal(rng, target=(n, b))),
    cosine,
    cosine_backward,
    [
        ("missing_term", "U", " + dlength * s.unit", ""),
        ("missing_chain_factor", "U", "dunit / s.length +", "dunit +"),
        ("mean_for_sum", "length", "np.sum(dunit", "np.mean(dunit"),
        ("missing_mean", "S", "target.size", "len(target)"),
        ("transpose", "V", "dS.T", "dS"),
        (UNLISTED, "length", "s.length**2", "s.length"),
    ],
)

MODELS = [COLUMNS, LSTM_CELL, AUTOENCODER, CONVOLUTION, COSINE]

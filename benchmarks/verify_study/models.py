"""The models that `verify` was developed against, written as course assignments are."""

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


def logistic(w, b, X, y):
    z = X.dot(w) + b
    p = sigmoid(z)
    return -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)), {"z": z, "p": p}


def logistic_backward(w, b, X, y):
    s, n = steps_of(logistic, w, b, X, y), len(X)
    dp = (-y / s.p + (1 - y) / (1 - s.p)) / n
    dz = dp * s.p * (1 - s.p)
    db = dz.sum()
    dw = X.T @ dz
    return gradients(locals())


LOGISTIC = Model(
    lambda rng, n, a, b, c: (
        normal(rng, w=a, b=()),
        normal(rng, X=(n, a)) | {"y": rng.permutation(n) % 2.0},
    ),
    logistic,
    logistic_backward,
    [
        ("missing_mean", "p", ") / n", ")"),
        ("missing_term", "p", " + (1 - y) / (1 - s.p)", ""),
        ("sign", "p", "-y / s.p", "y / s.p"),
        ("missing_chain_factor", "z", " * s.p * (1 - s.p)", ""),
        ("input_for_output", "z", "s.p * (1 - s.p)", "s.z * (1 - s.z)"),
        ("derivative_at_output", "z", "s.p * (1 - s.p)", "sigmoid(s.p) * (1 - sigmoid(s.p))"),
        ("mean_for_sum", "b", "dz.sum()", "dz.mean()"),
        ("mean_for_sum", "w", "X.T @ dz", "X.T @ dz / n"),
        ("transpose", "w", "X.T @ dz", "X @ dz"),
        ("shape", "b", "dz.sum()", "dz"),
        (UNLISTED, "z", "s.p * (1 - s.p)", "(1 - s.p**2)"),
    ],
)


def deep_mlp(W1, b1, W2, b2, W3, X, y):
    z1 = X @ W1 + b1
    h1 = np.tanh(z1)
    z2 = h1 @ W2 + b2
    h2 = np.maximum(z2, 0)
    out = h2 @ W3
    return np.mean((out - y) ** 2), {"z1": z1, "h1": h1, "z2": z2, "h2": h2, "out": out}


def deep_mlp_backward(W1, b1, W2, b2, W3, X, y):
    s = steps_of(deep_mlp, W1, b1, W2, b2, W3, X, y)
    dout = 2 * (s.out - y) / y.size
    dW3 = s.h2.T @ dout
    dh2 = dout @ W3.T
    dz2 = dh2 * (s.z2 > 0)
    db2 = dz2.sum(axis=0)
    dW2 = s.h1.T @ dz2
    dh1 = dz2 @ W2.T
    dz1 = dh1 * (1 - s.h1**2)
    db1 = dz1.sum(axis=0)
    dW1 = X.T @ dz1
    return gradients(locals())


DEEP_MLP = Model(
    lambda rng, n, a, b, c: (
        normal(rng, W1=(a, b), b1=b, W2=(b, c), b2=c, W3=(c, a)),
        normal(rng, X=(n, a), y=(n, a)),
    ),
    deep_mlp,
    deep_mlp_backward,
    [
        ("missing_mean", "out", " / y.size", ""),
        ("missing_mean", "out", " / y.size", " / len(y)"),
        ("transpose", "h1", "W2.T", "W2"),
        ("transpose", "W2", "s.h1.T @ dz2", "dz2.T @ s.h1"),
        ("missing_chain_factor", "z2", " * (s.z2 > 0)", ""),
        ("missing_chain_factor", "z1", " * (1 - s.h1**2)", ""),
        ("input_for_output", "z1", "s.h1**2", "s.z1**2"),
        ("derivative_at_output", "z1", "s.h1**2", "np.tanh(s.h1) ** 2"),
        ("mean_for_sum", "b1", "dz1.sum(", "dz1.mean("),
        ("shape", "b2", "dz2.sum(axis=0)", "dz2"),
        (UNLISTED, "z2", "(s.z2 > 0)", "(dh2 > 0)"),
        (UNLISTED, "z1", "(1 - s.h1**2)", "s.h1 * (1 - s.h1)"),
    ],
)


def softmax_l2(W, b, X, y):
    scores = X @ W + b
    p = softmax(scores)
    data = -np.sum(np.log(p[np.arange(len(X)), y])) / len(X)
    return data + 0.05 * np.sum(W * W), {"scores": scores}


def softmax_l2_backward(W, b, X, y):
    s, n = steps_of(softmax_l2, W, b, X, y), len(X)
    onehot = np.eye(len(b), dtype=W.dtype)[y]
    dscores = (softmax(s.scores) - onehot) / n
    db = dscores.sum(axis=0)
    dW = X.T @ dscores + 0.1 * W
    return gradients(locals())


SOFTMAX_L2 = Model(
    lambda rng, n, a, b, c: (
        normal(rng, W=(a, b), b=b),
        normal(rng, X=(n, a)) | {"y": rng.integers(b, size=n)},
    ),
    softmax_l2,
    softmax_l2_backward,
    [
        ("missing_mean", "scores", ") / n", ")"),
        ("missing_term", "W", " + 0.1 * W", ""),
        ("missing_term", "scores", " - onehot", ""),
        ("sign", "W", " + 0.1 * W", " - 0.1 * W"),
        ("mean_for_sum", "W", "@ dscores", "@ dscores / n"),
        ("mean_for_sum", "b", ".sum(", ".mean("),
        ("shape", "b", "axis=0", "axis=0, keepdims=True"),
        (UNLISTED, "W", "0.1 * W", "0.1 * np.sign(W)"),
    ],
)


def batch_norm(W, b, gamma, beta, X, y):
    z = X @ W + b
    centred = z - z.mean(axis=0)
    var = np.mean(centred**2, axis=0)
    xhat = centred / np.sqrt(var + 1e-5)
    out = gamma * xhat + beta
    return 0.5 * np.sum((out - y) ** 2), {
        "z": z,
        "centred": centred,
        "var": var,
        "xhat": xhat,
        "out": out,
    }


def batch_norm_backward(W, b, gamma, beta, X, y):
    s, n = steps_of(batch_norm, W, b, gamma, beta, X, y), len(X)
    std = np.sqrt(s.var + 1e-5)
    dout = s.out - y
    dbeta = dout.sum(axis=0)
    dgamma = (dout * s.xhat).sum(axis=0)
    dxhat = dout * gamma
    dvar = -0.5 * (dxhat * s.centred).sum(axis=0) / std**3
    dcentred = dxhat / std + 2 * s.centred * dvar / n
    dz = dcentred - dcentred.mean(axis=0)
    db = dz.sum(axis=0)
    dW = X.T @ dz
    return gradients(locals())


BATCH_NORM = Model(
    lambda rng, n, a, b, c: (
        normal(rng, W=(a, b), b=b, gamma=b, beta=b),
        normal(rng, X=(n, a), y=(n, b)),
    ),
    batch_norm,
    batch_norm_backward,
    [
        ("missing_term", "z", " - dcentred.mean(axis=0)", ""),
        ("missing_term", "centred", " + 2 * s.centred * dvar / n", ""),
        ("missing_mean", "centred", "dvar / n", "dvar"),
        ("missing_mean", "z", "dcentred.mean(", "dcentred.sum("),
        ("missing_chain_factor", "xhat", "dout * gamma", "dout"),
        ("missing_chain_factor", "gamma", "(dout * s.xhat)", "dout"),
        ("mean_for_sum", "beta", "dout.sum(", "dout.mean("),
        ("sign", "z", "dcentred - ", "dcentred + "),
        (UNLISTED, "gamma", "dout * s.xhat", "dout * s.z"),
    ],
)


def rnn(Wx, Wh, b, xs, y):
    z, h, state = [], [], np.zeros_like(y)
    for x in xs:
        z.append(x @ Wx + state @ Wh + b)
        state = np.tanh(z[-1])
        h.append(state)
    return np.mean((state - y) ** 2), {"z": z, "h": h}


def rnn_backward(Wx, Wh, b, xs, y):
    s, last = steps_of(rnn, Wx, Wh, b, xs, y), len(xs) - 1
    dh, dz = {last: 2 * (s.h[last] - y) / y.size}, {}
    dWx, dWh, db = np.zeros_like(Wx), np.zeros_like(Wh), np.zeros_like(b)
    for t in reversed(range(len(xs))):
        dz[t] = dh[t] * (1 - s.h[t] ** 2)
        db += dz[t].sum(axis=0)
        dWx += xs[t].T @ dz[t]
        if t:
            dWh += s.h[t - 1].T @ dz[t]
            dh[t - 1] = dz[t] @ Wh.T
    return gradients(locals())


RNN = Model(
    lambda rng, n, a, b, c: (
        normal(rng, Wx=(a, b), Wh=(b, b), b=b),
        normal(rng, xs=(c, n, a), y=(n, b)),
    ),
    rnn,
    rnn_backward,
    [
        ("transpose", "h", "Wh.T", "Wh"),
        ("missing_term", "Wx", "dWx +=", "dWx ="),
        ("missing_mean", "h", " / y.size", ""),
        ("missing_chain_factor", "z", " * (1 - s.h[t] ** 2)", ""),
        ("input_for_output", "z", "s.h[t] ** 2", "s.z[t] ** 2"),
        ("derivative_at_output", "z", "s.h[t] ** 2", "np.tanh(s.h[t]) ** 2"),
        ("mean_for_sum", "b", ".sum(axis", ".mean(axis"),
        ("sign", "Wh", "dWh +=", "dWh -="),
        (UNLISTED, "Wh", "s.h[t - 1].T", "s.h[t].T"),
    ],
)


def attention(Wq, Wk, Wv, X, y):
    Q, K, V = X @ Wq, X @ Wk, X @ Wv
    S = Q @ K.T / Q.shape[1] ** 0.5
    A = softmax(S)
    out = A @ V
    return np.sum((out - y) ** 2), {"Q": Q, "K": K, "V": V, "S": S, "A": A, "out": out}


def attention_backward(Wq, Wk, Wv, X, y):
    s, root = steps_of(attention, Wq, Wk, Wv, X, y), Wq.shape[1] ** 0.5
    dout = 2 * (s.out - y)
    dV = s.A.T @ dout
    dA = dout @ s.V.T
    dS = s.A * (dA - (dA * s.A).sum(axis=1, keepdims=True))
    dQ = dS @ s.K / root
    dK = dS.T @ s.Q / root
    dWq = X.T @ dQ
    dWk = X.T @ dK
    dWv = X.T @ dV
    return gradients(locals())


_JACOBIAN = "s.A * (dA - (dA * s.A).sum(axis=1, keepdims=True))"
ATTENTION = Model(
    lambda rng, n, a, b, c: (
        normal(rng, Wq=(a, b), Wk=(a, b), Wv=(a, c)),
        normal(rng, X=(n, a), y=(n, c)),
    ),
    attention,
    attention_backward,
    [
        ("transpose", "V", "s.A.T", "s.A"),
        ("transpose", "K", "dS.T", "dS"),
        ("missing_chain_factor", "Q", "s.K / root", "s.K"),
        ("missing_chain_factor", "S", _JACOBIAN, "dA"),
        ("missing_term", "S", _JACOBIAN, "dA * s.A * (1 - s.A)"),
        ("missing_term", "S", _JACOBIAN, "dA * s.A"),
        (UNLISTED, "S", "axis=1", "axis=0"),
    ],
)


def residual(W1, W2, X, y):
    u = X @ W1
    z = u @ W2
    h = z * sigmoid(z)
    out = u + h
    return np.sum(np.abs(out - y)) / len(X), {"u": u, "z": z, "h": h, "out": out}


def residual_backward(W1, W2, X, y):
    s = steps_of(residual, W1, W2, X, y)
    gate = sigmoid(s.z)
    dout = np.sign(s.out - y) / len(X)
    dh = dout
    dz = dh * (gate + s.z * gate * (1 - gate))
    dW2 = s.u.T @ dz
    du = dout + dz @ W2.T
    dW1 = X.T @ du
    return gradients(locals())


RESIDUAL = Model(
    lambda rng, n, a, b, c: (normal(rng, W1=(a, b), W2=(b, b)), normal(rng, X=(n, a), y=(n, b))),
    residual,
    residual_backward,
    [
        ("missing_term", "u", "dout + dz", "dz"),
        ("missing_term", "z", " + s.z * gate * (1 - gate)", ""),
        ("missing_chain_factor", "z", " * (gate + s.z * gate * (1 - gate))", ""),
        ("derivative_at_output", "z", "gate = sigmoid(s.z)", "s.z = s.h; gate = sigmoid(s.z)"),
        ("transpose", "u", "W2.T", "W2"),
        ("missing_mean", "out", " / len(X)", ""),
        (UNLISTED, "out", "np.sign(s.out - y)", "(s.out - y)"),
    ],
)


def embedding(E, w, tokens, y):
    e = E[tokens]
    pooled = e.mean(axis=1)
    score = pooled @ w
    margins = 1 - y * score
    margins[margins < 0] = 0
    return margins.mean(), {"e": e, "pooled": pooled, "score": score}


def embedding_backward(E, w, tokens, y):
    s, length = steps_of(embedding, E, w, tokens, y), tokens.shape[1]
    dscore = -y * (y * s.score < 1) / len(y)
    dw = s.pooled.T @ dscore
    dpooled = np.outer(dscore, w)
    de = np.repeat(dpooled[:, None], length, axis=1) / length
    dE = np.zeros_like(E)
    np.add.at(dE, tokens, de)
    return gradients(locals())


EMBEDDING = Model(
    lambda rng, n, a, b, c: (
        normal(rng, E=(a + 3, b)) | {"w": 2 * rng.normal(size=b)},
        {"tokens": rng.integers(a + 3, size=(n, c)), "y": rng.choice([-1.0, 1.0], n)},
    ),
    embedding,
    embedding_backward,
    [
        ("missing_term", "E", "np.add.at(dE, tokens, de)", "dE[tokens] += de"),
        ("missing_mean", "e", " / length", ""),
        ("missing_mean", "score", " / len(y)", ""),
        ("missing_chain_factor", "score", " * (y * s.score < 1)", ""),
        ("mean_for_sum", "w", "@ dscore", "@ dscore / len(y)"),
        (UNLISTED, "score", "y * s.score < 1", "y * s.score < 0"),
    ],
)

MODELS = [LOGISTIC, DEEP_MLP, SOFTMAX_L2, BATCH_NORM, RNN, ATTENTION, RESIDUAL, EMBEDDING]

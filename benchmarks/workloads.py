"""What is timed. A model is a function of (ops, weights, x), so each library runs the same one."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

Shapes = dict[str, tuple[int, ...]]

ACTIVATIONS = ("relu", "tanh", "sigmoid", "leaky_relu", "elu", "gelu", "silu", "softplus")
LOSSES = ("cross_entropy", "mse", "l1", "huber", "bce_with_logits", "hinge", "logistic")
OPTIMIZERS = ("adam", "sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adamw")
LEARNING_RATE = 1e-3
CHECKED_STEPS = 8  # every runner must reach the same mean loss over these


@dataclass
class Workload:
    name: str
    model: Callable[..., Any]
    shapes: Shapes
    batch: int
    inputs: tuple[int, ...]  # the shape of one sample
    outputs: int
    flops: float  # in the matrix products of one step
    loss: str = "cross_entropy"
    optimizer: str = "adam"
    dtype: str = "float32"
    vocabulary: int = 0  # if the inputs are token numbers
    sizes: list[int] = field(default_factory=list)  # if it is a plain MLP
    activation: str = "relu"
    random_masks: bool = False

    @property
    def steps(self) -> int:
        """In an epoch."""
        most = min(4e9 / self.flops, 2**23 / self.batch / np.prod(self.inputs), 512)
        return max(CHECKED_STEPS, int(most))

    def weights(self) -> dict[str, np.ndarray]:
        generator = np.random.default_rng(0)
        return {
            name: (
                np.ones(shape)
                if name.endswith("gain")
                else generator.uniform(-1, 1, shape) / shape[-1] ** 0.5
            ).astype(self.dtype)
            for name, shape in self.shapes.items()
        }

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        generator, rows = np.random.default_rng(1), self.steps * self.batch
        if self.vocabulary:
            X = generator.integers(0, self.vocabulary, (rows, *self.inputs))
        else:
            X = generator.standard_normal((rows, *self.inputs)).astype(self.dtype)
        features = X.reshape(rows, -1) - X.mean()
        scores = features @ generator.standard_normal((features.shape[1], self.outputs))
        scores /= scores.std()
        if self.loss == "cross_entropy":
            return X, scores.argmax(1)
        targets = {
            "bce_with_logits": scores > 0,
            "hinge": np.sign(scores),
            "logistic": np.sign(scores),
        }
        return X, (np.sin(X) if self.name == "pinn" else targets.get(self.loss, scores)).astype(
            self.dtype
        )


def _dense(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def _norm(name: str, size: int) -> Shapes:
    return {f"{name}.gain": (size,), f"{name}.bias": (size,)}


def _stack(sizes: list[int]) -> Shapes:
    layers = enumerate(itertools.pairwise(sizes))
    return {key: shape for i, pair in layers for key, shape in _dense(str(i), *pair).items()}


def _flops(shapes: Shapes, rows: int) -> float:
    """Three products for each layer, but the first needs no gradient for its input."""
    sizes = [np.prod(shape) for name, shape in shapes.items() if name.endswith("weight")]
    return float(2 * rows * (3 * sum(sizes) - sizes[0]))


def _linear(ops: Any, w: Any, name: object, x: Any) -> Any:
    return ops.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])


def _mlp(activation: str, ops: Any, w: Any, x: Any) -> Any:
    for layer in range(len(w) // 2):
        x = _linear(ops, w, layer, getattr(ops, activation)(x) if layer else x)
    return x


def mlp(name: str, sizes: list[int], batch: int, activation: str = "relu", **more: Any) -> Workload:
    shapes = _stack(sizes)
    model, flops = partial(_mlp, activation), _flops(shapes, batch)
    more |= {"sizes": sizes, "activation": activation}
    return Workload(name, model, shapes, batch, (sizes[0],), sizes[-1], flops, **more)


def standard() -> list[Workload]:
    return [
        mlp("tiny", [2, 16, 16, 2], 32),
        mlp("tabular", [64, 128, 64, 10], 64),
        mlp("mnist", [784, 256, 128, 10], 128),
        mlp("wide", [1024, 1024, 1024, 10], 512),
    ]


def random_networks(seed: int, count: int) -> list[Workload]:
    """Odd widths, batches from 1 to 4,096 and depths from 1 to 12, through every option."""
    generator = np.random.default_rng(seed)
    options = [
        itertools.cycle(generator.permutation(o).tolist())
        for o in (ACTIVATIONS, LOSSES, OPTIMIZERS)
    ]

    def size(low: int, high: int) -> int:
        return round(float(np.exp(generator.uniform(np.log(low), np.log(high)))))

    networks: list[Workload] = []
    while len(networks) < count:
        width, batch = size(6, 600), size(1, 4096)
        hidden = [size(width // 2, 2 * width) for _ in range(size(1, 12) - 1)]
        sizes = [size(2, 800), *hidden, size(2, 30)]
        if _flops(_stack(sizes), batch) < 3e9:
            activation, loss, optimizer = map(next, options)
            dtype = "float64" if generator.random() < 0.3 else "float32"
            layers = (
                "-".join(map(str, sizes))
                if len(sizes) < 6
                else f"{sizes[0]}-{len(hidden)}×~{width}-{sizes[-1]}"
            )
            name = f"{layers} b{batch} {activation} {loss} {optimizer} f{dtype[-2:]}"
            more = {"loss": loss, "optimizer": optimizer, "dtype": dtype}
            networks.append(mlp(name, sizes, batch, activation, **more))
    return networks


# Custom models


def _pinn(ops: Any, w: Any, x: Any) -> Any:
    return ops.second_derivative(partial(_mlp, "tanh", ops, w), x)


def _dropout_batch_norm(ops: Any, w: Any, x: Any) -> Any:
    for layer in range(2):
        x = ops.batch_norm(_linear(ops, w, layer, x), w[f"n{layer}.gain"], w[f"n{layer}.bias"])
        x = ops.dropout(ops.relu(x), 0.2)
    return _linear(ops, w, 2, x)


def _residual(ops: Any, w: Any, x: Any) -> Any:
    x = _linear(ops, w, "in", x)
    for block in range(3):
        h = ops.layer_norm(x, w[f"n{block}.gain"], w[f"n{block}.bias"])
        x = x + _linear(ops, w, f"down{block}", ops.gelu(_linear(ops, w, f"up{block}", h)))
    return _linear(ops, w, "out", x)


def _embedding(ops: Any, w: Any, x: Any) -> Any:
    h = ops.embedding(x, w["table"]).reshape(len(x), -1)
    return _linear(ops, w, 1, ops.tanh(_linear(ops, w, 0, h)))


def _maxout(ops: Any, w: Any, x: Any) -> Any:
    for layer in range(2):
        x = ops.largest(_linear(ops, w, layer, x).reshape(len(x), -1, 3))
    return _linear(ops, w, 2, x)


def _rnn(ops: Any, w: Any, x: Any) -> Any:
    h = ops.tanh(_linear(ops, w, "in", x[:, 0]))
    for t in range(1, x.shape[1]):
        h = ops.tanh(_linear(ops, w, "in", x[:, t]) + _linear(ops, w, "state", h))
    return _linear(ops, w, "out", h)


def _attention(ops: Any, w: Any, x: Any) -> Any:
    batch, length, width = x.shape
    q, k, v = (
        _linear(ops, w, name, x).reshape(batch, length, 4, -1).swapaxes(1, 2) for name in "qkv"
    )
    mixed = ops.softmax(q @ k.swapaxes(2, 3) / (width / 4) ** 0.5) @ v
    x = x + _linear(ops, w, "mix", mixed.swapaxes(1, 2).reshape(x.shape))
    return _linear(ops, w, "out", x.mean(1))


def pinn() -> Workload:
    shapes = _stack([1, 32, 32, 1])
    return Workload("pinn", _pinn, shapes, 128, (1,), 1, 4 * _flops(shapes, 128), loss="mse")


def custom_models() -> list[Workload]:
    def model(
        name: str, function: Any, batch: int, inputs: tuple[int, ...], *parts: Shapes, **more: Any
    ) -> Workload:
        shapes = {key: shape for part in parts for key, shape in part.items()}
        rows = batch * (inputs[0] if len(inputs) > 1 else 1)
        return Workload(name, function, shapes, batch, inputs, 10, _flops(shapes, rows), **more)

    blocks = [
        _norm(f"n{i}", 64) | _dense(f"up{i}", 64, 128) | _dense(f"down{i}", 128, 64)
        for i in range(3)
    ]
    norms, heads = (
        _norm("n0", 128) | _norm("n1", 64),
        [_dense(name, 32, 32) for name in (*"qkv", "mix")],
    )
    return [
        model(
            "dropout, batch norm",
            _dropout_batch_norm,
            64,
            (40,),
            _stack([40, 128, 64, 10]),
            norms,
            random_masks=True,
        ),
        model(
            "residual, layer norm",
            _residual,
            64,
            (20,),
            _dense("in", 20, 64),
            *blocks,
            _dense("out", 64, 10),
        ),
        model(
            "embedding",
            _embedding,
            64,
            (8,),
            {"table": (500, 16)},
            _stack([128, 100, 10]),
            vocabulary=500,
        ),
        model(
            "maxout",
            _maxout,
            64,
            (50,),
            _dense("0", 50, 192),
            _dense("1", 64, 96),
            _dense("2", 32, 10),
        ),
        model(
            "unrolled RNN",
            _rnn,
            32,
            (20, 12),
            _dense("in", 12, 48),
            _dense("state", 48, 48),
            _dense("out", 48, 10),
        ),
        model("attention", _attention, 16, (16, 32), *heads, _dense("out", 32, 10)),
    ]


def scalar_neurons(weights: list[Any], inputs: list[Any]) -> Any:
    """100 neurons over 60 shared weights and 60 inputs, one scalar at a time: 12,000 operations."""
    total = 0.0
    for neuron in range(100):
        value = neuron / 100
        for i, weight in enumerate(weights):
            value = value + weight * inputs[(i + neuron) % 60]
        total = total + value.relu()
    return total


def scalar_values() -> list[list[float]]:
    return np.random.default_rng(0).uniform(-1, 1, (2, 60)).tolist()


def rows_for(workload: Workload, rows: int) -> np.ndarray:
    return np.random.default_rng(2).standard_normal((rows, *workload.inputs)).astype(workload.dtype)


def optimizer_from(optim: Any, name: str) -> Callable[..., Any]:
    """From PyTorch's `optim` module or ours, which has the same names."""
    return {
        "sgd": optim.SGD,
        "momentum": partial(optim.SGD, momentum=0.9),
        "nesterov": partial(optim.SGD, momentum=0.9, nesterov=True),
        "adagrad": optim.Adagrad,
        "rmsprop": optim.RMSprop,
        "adam": optim.Adam,
        "adamw": optim.AdamW,
    }[name]

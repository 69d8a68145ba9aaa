"""How time grows with the size of a graph: ten times the size should take ten times as long."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import tinygrad_mlp as tm


def _chain(x: Any, length: int) -> Any:
    h = x
    for _ in range(length):
        h = np.tanh(h * 0.9 + x)
    return h.sum()


def _leaf() -> tm.Tensor:
    return tm.Tensor([0.1, 0.2], requires_grad=True)


def _verify(length: int) -> None:
    x = _leaf()
    gradient = tm.grad(_chain(x, length), x).numpy()
    tm.verify(lambda x: _chain(x, length), at={"x": x.numpy()}, grads={"x": gradient}).assert_ok()


TASKS: dict[str, Callable[[int], Any]] = {
    "backward": lambda length: _chain(_leaf(), length).backward(),
    "jit": lambda length: tm.jit(lambda x: tm.grad(_chain(x, length), x))(_leaf()),
    "verify": _verify,
    "draw": lambda length: tm.draw(_chain(_leaf(), length))._repr_svg_(),
}


def seconds(task: str, length: int) -> float:
    """The least of a few runs, each of another length so that no cache helps."""
    times = []
    for extra in range(3):
        began = time.perf_counter()
        TASKS[task](length + extra)
        times.append(time.perf_counter() - began)
    return min(times)

"""Typical user code, which mypy must accept with the types that are asserted here."""

from typing import assert_type

import numpy as np

import tinygrad_mlp as tm
from tinygrad_mlp import Tensor, nn, optim
from tinygrad_mlp.nn import functional as F


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = [nn.Linear(2, 4), nn.Linear(4, 2)]
        self.scale = nn.Parameter(tm.ones(2))

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * F.log_softmax(self.layers[1](self.layers[0](x).tanh()), dim=1)


def train() -> float:
    X, y = np.zeros((8, 2)), np.zeros(8, int)
    model, loss_fn = Net(), nn.NLLLoss()
    opt = optim.Adam(model.parameters(), lr=0.01)
    scheduler = optim.lr_scheduler.StepLR(opt, 10)
    opt.lr = 0.1

    @tm.jit
    def step(x: Tensor, y: Tensor) -> Tensor:
        opt.zero_grad()
        loss: Tensor = loss_fn(model(x), y) + 1e-4 * nn.l2_penalty(model.parameters())
        loss.backward()
        nn.clip_grad_norm_(model.parameters(), 1.0)
        opt.step()
        return loss

    print(step(X, y).item(), tm.predict(assert_type(model.eval(), Net), X).argmax(1))
    history = tm.fit(model, loss_fn, opt, (X, y), epochs=2, scheduler=scheduler)
    tm.save("run.safetensors", model, opt)
    return history.train_loss[-1]


def by_hand() -> None:
    w = Tensor([[1.0, 2.0]], requires_grad=True)
    h = assert_type((2 * w - 1 / w) @ w.T, Tensor)
    loss = assert_type((h.exp() ** 2).sum(axis=0).mean() + tm.where(w > 1, w, 0)[0, 0], Tensor)
    assert_type(tm.grad(loss, w), Tensor)
    assert_type(tm.grad(loss, [w]), tuple[Tensor, ...])
    assert_type(tm.stack([w, -w]).reshape(2, -1).max(axis=1, keepdims=True), Tensor)
    tm.draw(loss, names=locals()).save("graph.svg")
    loss.backward()
    assert w.grad is not None
    w.data -= 0.1 * w.grad
    with tm.no_grad():
        w -= 0.1 * w.grad
    w.grad = None

    report = tm.verify(lambda v: np.sum(v**2), at=dict(v=[1.0, 2.0]), grads=lambda v: dict(v=2 * v))
    assert_type(report.ok, bool)
    print(report["v"].status, report.first_error)

"""What the current thread is doing: recording a graph, tracing for the compiler, or neither."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from tinygrad_mlp.autograd.op import Op
    from tinygrad_mlp.autograd.tensor import Tensor


class Tracer(Protocol):
    """All that the engine knows of the compiler. It stands in for the values and their effects."""

    def evaluate(self, op: Op, inputs: Sequence[Any], params: dict[str, Any]) -> Any:
        """A placeholder with the shape and dtype of the op's result."""

    def read(self, tensor: Tensor, action: str) -> Any:
        """The value if it is the same in every call, or else a TraceError about `action`."""

    def read_number(self, tensor: Tensor) -> Tensor:
        """A 0-d Tensor's placeholder that promotes as a Python float does."""

    def write(self, target: Tensor, source: Any) -> None: ...

    def get_grad(self, tensor: Tensor) -> Tensor | None: ...

    def set_grad(self, tensor: Tensor, grad: Tensor | None) -> None: ...

    def require_local(self, tensor: Tensor, action: str) -> None:
        """Refuse `action` on a Tensor that was made outside the traced function."""


class _Mode(threading.local):
    recording = True
    tracer: Tracer | None = None
    inside_transform = False  # in the function given to value_and_grad, jacobian or hessian


mode = _Mode()


@contextmanager
def switched(**settings: Any) -> Iterator[None]:
    """Change this thread's mode for the length of a `with` block."""
    before = {name: getattr(mode, name) for name in settings}
    vars(mode).update(settings)
    try:
        yield
    finally:
        vars(mode).update(before)


def no_grad() -> AbstractContextManager[None]:
    """Record no graph on this thread. Use it as `with tm.no_grad():` or as `@tm.no_grad()`."""
    return switched(recording=False)

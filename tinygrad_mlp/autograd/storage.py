"""The version of a block of memory, shared by every Tensor that looks at it."""

from __future__ import annotations

import itertools
import weakref
from typing import TYPE_CHECKING

from tinygrad_mlp.autograd.op import Op

if TYPE_CHECKING:
    from tinygrad_mlp.autograd.tensor import Tensor

# One clock stamps every Tensor's birth and every write. Sorting by birth puts parents before
# children, and a write later than a node's birth means that the node is stale.
tick = itertools.count(1).__next__


def _no_forward() -> None:
    raise NotImplementedError


# These mark a Tensor whose graph is gone, so that it raises and is never taken for a constant.
RELEASED = Op("released", _no_forward, builtin=False)
COMPILED = Op("compiled", _no_forward, builtin=False)


class _Redefinitions:
    """When a Tensor last got other memory or another `requires_grad`. Compiled code watches it."""

    __slots__ = ("latest",)

    def __init__(self) -> None:
        self.note()

    def note(self) -> None:
        self.latest = tick()


redefinitions = _Redefinitions()


class Storage:
    __slots__ = ("dependents", "earlier", "owner_born", "replaced_at", "written_at")

    def __init__(self, owner_born: int) -> None:
        self.owner_born = owner_born  # any other Tensor with this storage is a view
        self.written_at = 0
        self.dependents: dict[int, weakref.ref[Tensor]] = {}
        # A recorded `h[i] = v` moves h to new storage, and keeps its former self as `earlier`.
        self.earlier: Tensor | None = None
        self.replaced_at = 0

    def mark_written(self) -> None:
        """Stamp a write, and free the graphs that it makes stale: they could only raise now."""
        self.written_at = tick()
        if self.dependents:
            self.release_dependents()

    def watch(self, node: Tensor) -> None:
        """Remember, without keeping it alive, a node that a write here would make stale."""
        self.dependents[id(node)] = weakref.ref(node)

    def release_dependents(self) -> None:
        dependents, self.dependents = self.dependents, {}
        for reference in dependents.values():
            node = reference()
            if node is not None:
                node.op, node.parents, node.params = RELEASED, (), {}

"""The backward pass: the chain rule, applied node by node from the output to the inputs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Never, TypeAlias

import numpy as np
from numpy import float64

from tinygrad_mlp.autograd.dispatch import TWO_SCALARS, as_tensor, wrap
from tinygrad_mlp.autograd.errors import GraphError
from tinygrad_mlp.autograd.graph import describe, walk
from tinygrad_mlp.autograd.habits import refuse_keywords
from tinygrad_mlp.autograd.masks import Masks, broadcast_axes, carries_a_mask
from tinygrad_mlp.autograd.mode import mode, switched
from tinygrad_mlp.autograd.op import Op, Value
from tinygrad_mlp.autograd.ops.elementwise import add, cast
from tinygrad_mlp.autograd.ops.reductions import total
from tinygrad_mlp.autograd.picks import FEW, PICKS, scatter_together

if TYPE_CHECKING:
    from tinygrad_mlp.autograd.tensor import Tensor

# pullback(node, position, g, out, inputs) stands in for the rule of `node.op`.
Pullback: TypeAlias = Callable[["Tensor", int, Value, Value, Sequence[Value]], Value]

_value_of = attrgetter("_value")
_accumulating = threading.RLock()  # threads that share a leaf must not lose each other's gradient


def backward(root: Tensor, gradient: Any = None, **refused: Never) -> None:
    """Add d(root)/d(leaf) to the `.grad` of each leaf, and of each named or retained node.

    A `root` of several entries needs `gradient`, the weight of each entry.
    """
    if refused:
        refuse_keywords("backward", refused)
    nodes = walk(root)
    seed = seed_for(root, gradient)
    keepers = [node for node in nodes if node.op is None or node._keeps_grad or node.name]
    grads = as_tensors(backpropagate(nodes, seed, keepers))
    with _accumulating, switched(recording=False):
        for node, grad in grads.items():
            before = node.grad
            node._set_grad(grad if before is None else before + grad)


def seed_for(root: Tensor, gradient: Any) -> Tensor:
    """The gradient that a backward pass from `root` starts with."""
    if not root.requires_grad:
        raise GraphError(
            f"{describe(root)} has no graph to differentiate. Make its inputs with "
            "requires_grad=True, and compute it outside tm.no_grad()."
        )
    if gradient is None:
        if root.size != 1:
            raise ValueError(
                f"a gradient is taken of a scalar, but this output has shape {root.shape}. "
                "Reduce it with .sum() or .mean(), or pass a gradient of that shape."
            )
        return wrap(np.array(1, root.dtype, ndmin=root.ndim))
    seed = as_tensor(gradient)
    if seed.shape != root.shape:
        raise ValueError(
            f"the gradient has shape {seed.shape}, but the output has shape {root.shape}. "
            "Pass one value for each entry of the output."
        )
    return seed.astype(root.dtype)


def backpropagate(
    nodes: Sequence[Tensor],
    seed: Tensor,
    wanted: Collection[Tensor],
    *,
    create_graph: bool = False,
    pullback: Pullback | None = None,
    masks: bool = True,
) -> dict[Tensor, Value]:
    """The gradient of the last of `nodes` at each of the `wanted` nodes that it depends on.

    `nodes` come from `walk`, and may be cut down to those that lead to a wanted one. Gradients are
    arrays, which may share memory; with `create_graph`, or while tracing, they are Tensors.
    """
    on_tensors = create_graph or mode.tracer is not None
    start = seed if on_tensors else seed._value[()]
    with np.errstate(all="ignore"), switched(recording=create_graph):
        # Masks change only what would be NaN without them, so a pass on arrays first tries none.
        first = _Pass(nodes, on_tensors, pullback, Masks() if masks and on_tensors else None)
        grads = first.run(start, set(wanted))
        if masks and first.skipped_a_mask and any(map(_has_nan, grads.values())):
            return _Pass(nodes, on_tensors, pullback, Masks()).run(start, set(wanted))
        return grads


class _Pass:
    """One sweep from the output to the inputs. The gradients live here, and nowhere else."""

    def __init__(
        self,
        nodes: Sequence[Tensor],
        on_tensors: bool,
        pullback: Pullback | None,
        masks: Masks | None,
    ) -> None:
        self.nodes, self.on_tensors, self.pullback, self.masks = nodes, on_tensors, pullback, masks
        self.needed = set(nodes)
        self.grads: dict[Tensor, Value] = {}
        self.picks: dict[Tensor, list[Tensor]] = {}  # for each array, the nodes that index it
        self.tracer = mode.tracer
        self.skipped_a_mask = False

    def run(self, seed: Value, wanted: set[Tensor]) -> dict[Tensor, Value]:
        root, grads, results = self.nodes[-1], self.grads, {}
        plain = not (self.on_tensors or self.pullback or self.masks)
        grads[root] = seed
        for node in reversed(self.nodes):  # so every use of a node comes before the node itself
            if self.picks and node in self.picks:
                self.collect_picks(node)
            g = grads.pop(node, None)
            if g is None:
                continue
            if node in wanted:
                results[node] = g
            if node.params is TWO_SCALARS and plain:
                self.send_to_scalars(node, g)
            elif node.op is None:
                if self.tracer is None and node is not root:
                    (node._storage or node._shared_storage()).watch(root)
            elif not (node.op in PICKS and self.put_off(node, g)):
                self.send_to_parents(node, node.op, g)
        return results

    def send_to_parents(self, node: Tensor, op: Op, g: Value) -> None:
        """The chain rule: add to each parent's gradient what `node`'s gradient `g` contributes."""
        grads, parents = self.grads, node.parents
        out: Value = node if self.on_tensors else node._value
        inputs = parents if self.on_tensors else [*map(_value_of, parents)]
        for position, parent in enumerate(parents):
            if parent not in self.needed or not op.differentiates(position):
                continue
            if self.tracer is not None:
                self.tracer.require_local(node, "differentiate through")
            elif parent._storage is not None:
                parent._storage.watch(node)
            if self.pullback is None:
                part = op.pullback(position, g, out, inputs, node.params)
            else:
                part = self.pullback(node, position, g, out, inputs)
            if self.masks is not None:
                part = self.masks.narrow(node, position, part, out, inputs)
            elif op.selects and carries_a_mask(parent):
                self.skipped_a_mask = not self.on_tensors
            value = parent._value
            if part.shape != value.shape or part.dtype != value.dtype:
                part = unbroadcast(part, value)
            grads[parent] = grads[parent] + part if parent in grads else part

    # Two shortcuts for speed. Each gives what `send_to_parents` would.

    def send_to_scalars(self, node: Any, g: Value) -> None:
        grads, (a, b) = self.grads, node.parents
        if node.op is add:
            to_a = to_b = g
        else:
            x, y = a._value, b._value
            x = x if type(x) is float64 else x[()]
            y = y if type(y) is float64 else y[()]
            slope_a, slope_b = node.op.rules
            to_a, to_b = g * slope_a(node._value, x, y), g * slope_b(node._value, x, y)
        if a in self.needed:
            grads[a] = grads[a] + to_a if a in grads else to_a
        if b in self.needed:
            grads[b] = grads[b] + to_b if b in grads else to_b

    def put_off(self, pick: Tensor, g: Value) -> bool:
        """Whether this is one of many picks from an array, to be sent along with the others."""
        if self.pullback is not None or pick.parents[0] not in self.needed:
            return False
        picks = self.picks.setdefault(pick.parents[0], [])
        picks.append(pick)
        if len(picks) > FEW:
            if self.tracer is not None:
                self.tracer.require_local(pick, "differentiate through")
            self.grads[pick] = g
        return len(picks) > FEW

    def collect_picks(self, node: Tensor) -> None:
        if picks := self.picks.pop(node)[FEW:]:
            parts = [self.grads.pop(pick) for pick in picks]
            self.grads[node] = self.grads[node] + scatter_together(picks, parts, self.on_tensors)
            if self.masks is not None:
                self.masks.note_picks(picks, self.on_tensors)


def unbroadcast(gradient: Value, value: Value) -> Value:
    """`gradient` in the shape and dtype of `value`. An entry used many times gets the sum."""
    if gradient.shape != value.shape:
        axis = broadcast_axes(gradient.shape, value.shape)
        gradient = total(gradient, axis=axis, keepdims=gradient.ndim == value.ndim)
        if gradient.shape != value.shape:
            gradient = gradient.reshape(value.shape)
    return gradient if gradient.dtype == value.dtype else cast(gradient, dtype=value.dtype)


def _has_nan(gradient: Any) -> bool:
    squares = np.vdot(gradient, gradient) if gradient.ndim else gradient
    return bool(squares != squares)


def as_tensors(grads: dict[Tensor, Value]) -> dict[Tensor, Tensor]:
    """Gradients from a pass without `create_graph`, as Tensors that each own their memory."""
    if mode.tracer is not None:
        return {node: as_tensor(grad).detach() for node, grad in grads.items()}
    tensors = {}
    taken = set()
    for node, grad in grads.items():
        if grad.base is not None or id(grad) in taken or not grad.flags.c_contiguous:
            grad = grad.copy()
        taken.add(id(grad))
        tensors[node] = wrap(grad)
    return tensors

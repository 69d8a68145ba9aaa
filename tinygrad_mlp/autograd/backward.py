"""The backward pass: the chain rule, applied node by node from the output to the inputs."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Never, TypeAlias

import numpy as np
from numpy import float64

from tinygrad_mlp.autograd.dispatch import TWO_SCALARS, as_tensor, wrap
from tinygrad_mlp.autograd.errors import GraphError
from tinygrad_mlp.autograd.graph import describe, walk
from tinygrad_mlp.autograd.habits import refuse_keywords
from tinygrad_mlp.autograd.masks import Masks, broadcast_axes, carries_a_mask
from tinygrad_mlp.autograd.mode import mode, no_grad
from tinygrad_mlp.autograd.op import Op, Value
from tinygrad_mlp.autograd.ops.elementwise import add, cast
from tinygrad_mlp.autograd.ops.reductions import quick_total
from tinygrad_mlp.autograd.picks import FEW, PICKS, scatter_together
from tinygrad_mlp.autograd.storage import watch

if TYPE_CHECKING:
    from tinygrad_mlp.autograd.tensor import Tensor

# pullback(node, position, g, out, inputs) stands in for the rule of `node.op`.
Pullback: TypeAlias = Callable[["Tensor", int, Value, Value, Sequence[Value]], Value]
Picks: TypeAlias = list[tuple["Tensor", Value]]  # each with its gradient, if that has had to wait

_value_of = attrgetter("_value")
_accumulating = threading.RLock()  # threads that share a leaf must not lose each other's gradient


def backward(root: Tensor, gradient: Any = None, **refused: Never) -> None:
    """Add d(root)/d(leaf) to the `.grad` of each leaf, and of each named or retained node.

    A `root` of several entries needs `gradient`, the weight of each entry.
    """
    if refused:
        refuse_keywords("backward", refused)
    nodes = walk(root)
    kept = [node for node in nodes if node._keeps_grad or node.name]
    grads = as_tensors(backpropagate(nodes, seed_for(root, gradient), kept))
    tracing = mode.tracer is not None
    with _accumulating:
        for node, grad in grads.items():
            if tracing or node._grad is not None:
                _add_to_grad(node, grad)
            else:
                node._grad = grad


@no_grad()
def _add_to_grad(node: Tensor, grad: Tensor) -> None:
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


@np.errstate(all="ignore")
def backpropagate(
    nodes: Sequence[Tensor],
    seed: Tensor,
    wanted: Collection[Tensor],
    *,
    create_graph: bool = False,
    pullback: Pullback | None = None,
    masks: bool = True,
) -> dict[Tensor, Value]:
    """The gradient of the last of `nodes` at the leaves and the `wanted` nodes that it depends on.

    `nodes` come from `walk`, and may be cut down to those that lead to a wanted one. Gradients are
    arrays, which may share memory; with `create_graph`, or while tracing, they are Tensors.
    """
    on_tensors = create_graph or mode.tracer is not None
    start = seed if on_tensors else seed._value[()]
    recording, mode.recording = mode.recording, create_graph
    try:
        # Masks change only what would be NaN without them, so a pass on arrays first tries none.
        first = _Pass(nodes, on_tensors, pullback, masks and on_tensors)
        grads = first.run(start, set(wanted))
        if masks and first.skipped_masks and any(map(_has_nan, grads.values())):
            return _Pass(nodes, on_tensors, pullback, True).run(start, set(wanted))
        return grads
    finally:
        mode.recording = recording


class _Pass:
    """One sweep from the output to the inputs. The gradients live here, and nowhere else."""

    def __init__(
        self, nodes: Sequence[Tensor], on_tensors: bool, pullback: Pullback | None, masked: bool
    ) -> None:
        self.nodes, self.on_tensors, self.pullback = nodes, on_tensors, pullback
        self.needed = set(nodes)
        self.grads: dict[Tensor, Value] = {}
        self.picks: dict[Tensor, Picks] = {}  # for each array, the nodes that index it
        self.tracer = mode.tracer
        self.wants_masks, self.skipped_masks = masked, False
        self.masks: Masks | None = None  # until an op drops entries
        self.rules_suffice = pullback is None and self.tracer is None

    def run(self, seed: Value, wanted: set[Tensor]) -> dict[Tensor, Value]:
        root, grads, picks = self.nodes[-1], self.grads, self.picks
        plain = not (self.on_tensors or self.pullback or self.wants_masks)
        grads[root] = seed
        for node in reversed(self.nodes):  # so every use of a node comes before the node itself
            if picks and node in picks:
                self.collect_picks(node)
            if node.op is None or node not in grads:
                continue
            g = grads[node] if node in wanted else grads.pop(node)
            if node.params is TWO_SCALARS and plain:
                self.send_to_scalars(node, g)
            elif not (node.op in PICKS and self.put_off(node, g)):
                self.send_to_parents(node, node.op, g)
        if self.tracer is None and root.op is not None:
            watch(root, grads)
        return grads

    def send_to_parents(self, node: Tensor, op: Op, g: Value) -> None:
        """The chain rule: add to each parent's gradient what `node`'s gradient `g` contributes."""
        grads, parents = self.grads, node.parents
        if op.selects and self.masks is None and any(map(carries_a_mask, parents)):
            self.begin_masks()
        pullback = op.pullback if self.rules_suffice else partial(self.pull_with_care, node)
        out: Value = node if self.on_tensors else node._value
        inputs = parents if self.on_tensors else [*map(_value_of, parents)]
        for position, parent in enumerate(parents):
            if parent in self.needed and position in op.differentiates:
                part, value = pullback(position, g, out, inputs, node.params), parent._value
                if part.shape != value.shape or part.dtype != value.dtype:
                    part = unbroadcast(part, value)
                grads[parent] = grads[parent] + part if parent in grads else part
                if parent._storage is not None and self.tracer is None:
                    parent._storage.dependents[id(node)] = weakref.ref(node)

    def begin_masks(self) -> None:
        if self.wants_masks:
            self.masks, self.rules_suffice = Masks(self.grads), False
        else:
            self.skipped_masks = True

    def pull_with_care(
        self, node: Any, position: int, g: Value, out: Value, inputs: Sequence[Value], params: Any
    ) -> Value:
        """`node.op.pullback`, with what a trace, a stand-in for the rule or masks add to it."""
        if self.tracer is not None:
            self.tracer.require_local(node, "differentiate through")
        if self.pullback is None:
            part = node.op.pullback(position, g, out, inputs, params)
        else:
            part = self.pullback(node, position, g, out, inputs)
        return part if self.masks is None else self.masks.narrow(node, position, part, out, inputs)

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
        if len(picks) < FEW:
            picks.append((pick, None))
            return False
        if self.tracer is not None:
            self.tracer.require_local(pick, "differentiate through")
        picks.append((pick, g))
        return True

    def collect_picks(self, node: Tensor) -> None:
        if waiting := self.picks.pop(node)[FEW:]:
            picks, parts = map(list, zip(*waiting, strict=True))
            self.grads[node] = self.grads[node] + scatter_together(picks, parts, self.on_tensors)
            if self.masks is not None:
                self.masks.note_picks(picks, self.on_tensors)


def unbroadcast(gradient: Value, value: Value) -> Value:
    """`gradient` in the shape and dtype of `value`. An entry used many times gets the sum."""
    if gradient.shape != value.shape:
        axis = broadcast_axes(gradient.shape, value.shape)
        gradient = quick_total(gradient, axis, gradient.ndim == value.ndim)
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

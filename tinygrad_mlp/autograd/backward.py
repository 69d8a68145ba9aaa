"""The backward pass: the chain rule, applied node by node from the output to the inputs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tinygrad_mlp.autograd import masks as masking
from tinygrad_mlp.autograd.dispatch import as_tensor, wrap
from tinygrad_mlp.autograd.errors import GraphError
from tinygrad_mlp.autograd.graph import describe, walk
from tinygrad_mlp.autograd.mode import mode, switched
from tinygrad_mlp.autograd.op import Value
from tinygrad_mlp.autograd.ops.elementwise import cast
from tinygrad_mlp.autograd.ops.reductions import total

if TYPE_CHECKING:
    from tinygrad_mlp.autograd.tensor import Tensor

# pullback(node, position, g, out, inputs) stands in for the rule of `node.op`.
Pullback: TypeAlias = Callable[["Tensor", int, Value, Value, Sequence[Value]], Value]


def backward(root: Tensor, gradient: Any = None) -> None:
    """Add d(root)/d(leaf) to the `.grad` of each leaf, and of each named or retained node.

    A `root` of several entries needs `gradient`, the weight of each entry.
    """
    nodes = walk(root)
    seed = seed_for(root, gradient)
    keepers = [node for node in nodes if node.op is None or node._keeps_grad or node.name]
    grads = as_tensors(backpropagate(nodes, seed, keepers))
    with switched(recording=False):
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
        return wrap(np.ones(root.shape, root.dtype))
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
    with np.errstate(all="ignore"), switched(recording=create_graph):
        if on_tensors:
            return _chain_rule(nodes, seed, set(wanted), pullback, True, masks)[0]
        # Masks change only what would be NaN without them, so most passes can skip their cost.
        grads, skipped = _chain_rule(nodes, seed._value[()], set(wanted), pullback, False, False)
        if masks and skipped and any(map(_has_nan, grads.values())):
            return _chain_rule(nodes, seed._value[()], set(wanted), pullback, False, True)[0]
        return grads


def _chain_rule(
    nodes: Sequence[Tensor],
    seed: Value,
    wanted: set[Tensor],
    pullback: Pullback | None,
    on_tensors: bool,
    use_masks: bool,
) -> tuple[dict[Tensor, Value], bool]:
    """The gradients, and whether any mask was skipped."""
    root, tracer = nodes[-1], mode.tracer
    needed = set(nodes)
    grads = {root: seed}
    masks: dict[Tensor, Value] = {}
    results = {}
    skipped = False
    for node in reversed(nodes):
        g = grads.pop(node, None)
        if g is None:
            continue
        if node in wanted:
            results[node] = g
        op = node.op
        if op is None:
            if tracer is None:
                node._shared_storage().watch(root)
            continue
        mask = masks.pop(node, None)
        out: Value = node if on_tensors else node._value
        inputs = node.parents if on_tensors else [parent._value for parent in node.parents]
        for position, parent in enumerate(node.parents):
            if parent not in needed or not op.differentiates(position):
                continue
            if tracer is not None:
                tracer.require_local(node, "differentiate through")
            elif parent.op is None and out.ndim:
                parent._shared_storage().watch(node)
            if pullback is None:
                part = op.pullback(position, g, out, inputs, node.params)
            else:
                part = pullback(node, position, g, out, inputs)
            value = parent._value
            reached = None
            if mask is not None or (op.selects and isinstance(parent.op, masking.CARRIERS)):
                if use_masks:
                    part, reached = masking.narrow(
                        op, position, part, mask, out, inputs, node.params
                    )
                else:
                    skipped = True
            if use_masks:
                _merge_mask(masks, parent, reached, part, parent not in grads)
            if part.shape != value.shape or part.dtype != value.dtype:
                part = unbroadcast(part, value)
            before = grads.get(parent)
            grads[parent] = part if before is None else before + part
    return results, skipped


def _merge_mask(
    masks: dict[Tensor, Value], node: Tensor, reached: Value | None, part: Value, first: bool
) -> None:
    """An entry is used if any path uses it."""
    before = masks.pop(node, None)
    if reached is None or not isinstance(node.op, masking.CARRIERS):
        return
    if first or before is not None:
        reached = masking.fitted(reached, part.shape, node.shape)
        masks[node] = reached if first else before | reached


def unbroadcast(gradient: Value, value: Value) -> Value:
    """`gradient` in the shape and dtype of `value`. An entry used many times gets the sum."""
    if gradient.shape != value.shape:
        axis = masking.broadcast_axes(gradient.shape, value.shape)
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

"""What was not selected contributes exactly zero.

In `where(x > 0, sqrt(x), 0)` the unused entries of sqrt get a gradient of 0, and sqrt's slope
there is NaN. The product must be 0. But not every 0 * inf is 0: in `sqrt(x)**2` at 0 that would
be a silent, wrong answer. So the backward pass carries a mask of the entries that reach the output
at all. None stands for every entry.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_mlp.autograd.op import (
    AlongAxes,
    Elementwise,
    Join,
    Movement,
    Op,
    Shape,
    Value,
    masked,
)
from tinygrad_mlp.autograd.ops.reductions import any_true, spread
from tinygrad_mlp.autograd.picks import scatter_together

if TYPE_CHECKING:
    from tinygrad_mlp.autograd.tensor import Tensor


def carries_a_mask(node: Tensor) -> bool:
    """Masks stop at leaves, and at every other op, such as a matrix product."""
    return isinstance(node.op, (Elementwise, Movement, AlongAxes))


class Masks:
    """The mask of each node that one backward pass has reached and not yet left."""

    def __init__(self, used_in_full: Iterable[Tensor]) -> None:
        self.of: dict[Tensor, Value | None] = dict.fromkeys(used_in_full)

    def narrow(
        self, node: Tensor, position: int, part: Value, out: Value, inputs: Sequence[Value]
    ) -> Value:
        """`part` of a parent's gradient with its unused entries cleared. The rest are noted."""
        op, parent, mask = node.op, node.parents[position], self.of.get(node)
        reached = None
        if op and (mask is not None or (op.selects and carries_a_mask(parent))):
            part, reached = _narrow(op, position, part, mask, out, inputs, node.params)
        self.note(parent, reached, part.shape)
        return part

    def note(self, node: Tensor, reached: Value | None, wide: Shape) -> None:
        """An entry is used if any path uses it."""
        first, before = node not in self.of, self.of.get(node)
        if reached is None or not carries_a_mask(node):
            self.of[node] = None
        elif first or before is not None:
            reached = fitted(reached, wide, node.shape)
            self.of[node] = reached if first else before | reached

    def note_picks(self, picks: list[Tensor], on_tensors: bool) -> None:
        source = picks[0].parents[0]
        if self.of.get(source) is not None:
            used = [_as_weights(self.of.get(pick), pick) for pick in picks]
            self.note(source, scatter_together(picks, used, on_tensors) != 0, source.shape)


def _as_weights(mask: Value | None, out: Value) -> Value:
    return np.ones(out.shape, out.dtype) if mask is None else mask.astype(out.dtype)


def _narrow(
    op: Op,
    position: int,
    contribution: Value,
    mask: Value | None,
    out: Value,
    inputs: Sequence[Value],
    params: dict[str, Any],
) -> tuple[Value, Value | None]:
    """The contribution to one input with its unused entries cleared, and the mask of the rest."""
    if isinstance(op, Elementwise):
        slope = op.slope(position, out, inputs, params)
        if type(slope) is int:
            return contribution, mask
        if op.selects:
            return contribution, slope != 0 if mask is None else mask & (slope != 0)
        return masked(contribution, mask), mask
    if isinstance(op, Join):
        return contribution, op.pullback(position, mask, out, inputs, params)
    if op.selects or isinstance(op, Movement):
        used = _as_weights(mask, out)
        return contribution, op.pullback(position, used, out, inputs, params) != 0
    if isinstance(op, AlongAxes) and mask is not None:
        if mask.shape == inputs[0].shape:
            mask = any_true(mask, axis=params["axis"], keepdims=True)
        mask = spread(mask, inputs[0], params["axis"])
        return masked(contribution, mask), mask
    return contribution, None


def broadcast_axes(wide: Shape, shape: Shape) -> Shape:
    """The axes of `wide` along which an array of `shape` was repeated."""
    extra = len(wide) - len(shape)
    if wide[extra:] == shape:
        return tuple(range(extra))
    return (*range(extra), *[a for a in range(extra, len(wide)) if wide[a] != shape[a - extra]])


def fitted(mask: Value, wide: Shape, shape: Shape) -> Value:
    """A mask over the broadcast shape `wide`, for an input of `shape`: any use counts."""
    if mask.shape != wide:
        mask = np.broadcast_to(mask, wide)
    if wide == shape:
        return mask
    return any_true(mask, axis=broadcast_axes(wide, shape), keepdims=False).reshape(shape)

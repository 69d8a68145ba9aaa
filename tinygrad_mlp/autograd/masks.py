"""What was not selected contributes exactly zero.

In `where(x > 0, sqrt(x), 0)` the unused entries of sqrt get a gradient of 0, and sqrt's slope
there is NaN. The product must be 0. But not every 0 * inf is 0: in `sqrt(x)**2` at 0 that would
be a silent, wrong answer. So the backward pass carries a mask of the entries that reach the output
at all. None stands for every entry.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_mlp.autograd.op import AlongAxes, Elementwise, Movement, Op, Shape, Value, masked
from tinygrad_mlp.autograd.ops.reductions import any_true, spread

CARRIERS = (Elementwise, Movement, AlongAxes)  # masks stop at every other op


def narrow(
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
        if op.selects:
            return contribution, slope != 0 if mask is None else mask & (slope != 0)
        return contribution if type(slope) is int else masked(contribution, mask), mask
    if op.selects or isinstance(op, Movement):
        used = np.ones(out.shape, out.dtype) if mask is None else mask.astype(out.dtype)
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
    return (*range(extra), *[a for a in range(extra, len(wide)) if wide[a] != shape[a - extra]])


def fitted(mask: Value, wide: Shape, shape: Shape) -> Value:
    """A mask over the broadcast shape `wide`, for an input of `shape`: any use counts."""
    if mask.shape != wide:
        mask = np.broadcast_to(mask, wide)
    if wide == shape:
        return mask
    return any_true(mask, axis=broadcast_axes(wide, shape), keepdims=False).reshape(shape)

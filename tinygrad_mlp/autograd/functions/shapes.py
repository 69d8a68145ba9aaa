"""Functions that rearrange entries. As in NumPy, most return a view of the same memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Never

import numpy as np

from tinygrad_mlp.autograd.dispatch import apply, as_tensor
from tinygrad_mlp.autograd.functions.axes import (
    Axis,
    as_shape,
    axes_in_order,
    one_axis,
    sorted_axes,
)
from tinygrad_mlp.autograd.habits import refuse_keywords
from tinygrad_mlp.autograd.ops import shapes as ops

if TYPE_CHECKING:
    from tinygrad_mlp.autograd.tensor import Tensor


def reshape(x: Any, shape: int | Sequence[int]) -> Tensor:
    """The same entries in another shape. One size may be -1, for whatever is left."""
    return apply(ops.reshape, x, shape=as_shape("reshape", shape))


def reshape_method(x: Tensor, *shape: Any) -> Tensor:
    """The same entries in another shape: `x.reshape(2, 3)` or `x.reshape((2, 3))`."""
    return reshape(x, shape[0] if len(shape) == 1 else shape)


def ravel(x: Any) -> Tensor:
    """The entries in one axis."""
    x = as_tensor(x)
    return reshape(x, x.size)


def flatten(x: Any, *axes: Never, **refused: Never) -> Tensor:
    """A copy of the entries in one axis."""
    if axes or refused:
        raise TypeError("flatten takes no axis. To keep the batch, write x.reshape(len(x), -1).")
    return ravel(x).copy()


def transpose(x: Any, axes: Sequence[int] | None = None) -> Tensor:
    """The axes in the order given, or reversed."""
    x = as_tensor(x)
    order = range(x.ndim)[::-1] if axes is None else axes_in_order("transpose", axes, x.shape)
    if len(order) != x.ndim:
        raise ValueError(
            f"transpose: {axes} does not list every axis of shape {x.shape}. "
            "To exchange two axes, use x.swapaxes(a, b), or x.T for a matrix."
        )
    return apply(ops.transpose, x, axes=tuple(order))


def transpose_method(x: Tensor, *axes: Any) -> Tensor:
    """The axes in the order given, or reversed: `x.transpose(1, 0, 2)`."""
    if len(axes) == x.ndim == 2 and axes_in_order("transpose", axes, x.shape) == (0, 1):
        raise ValueError(
            f"x.transpose{axes} does nothing in NumPy and swaps the axes in PyTorch. "
            "Write x.T to swap them."
        )
    return transpose(x, axes[0] if len(axes) == 1 else axes or None)


def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    """Two axes exchanged."""
    x = as_tensor(x)
    a, b = (one_axis("swapaxes", axis, x.shape) for axis in (axis1, axis2))
    return transpose(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


def squeeze(x: Any, axis: Axis = None, **refused: Never) -> Tensor:
    """Without the axes of size 1: all of them, or those given."""
    if refused:
        refuse_keywords("squeeze", refused)
    x = as_tensor(x)
    axes = sorted_axes("squeeze", axis, x.shape)
    if axis is not None and any(x.shape[a] != 1 for a in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {x.shape} is not of size 1. Index it.")
    return reshape(x, [n for a, n in enumerate(x.shape) if n != 1 or a not in axes])


def expand_dims(x: Any, axis: int | Sequence[int]) -> Tensor:
    """With new axes of size 1, at the given places in the result."""
    x = as_tensor(x)
    added = np.size(axis)
    axes, sizes = axes_in_order("expand_dims", axis, x.shape, added), iter(x.shape)
    return reshape(x, [1 if a in axes else next(sizes) for a in range(x.ndim + added)])


def broadcast_to(x: Any, shape: int | Sequence[int]) -> Tensor:
    """A read-only view that repeats x up to `shape`."""
    return apply(ops.broadcast_to, x, shape=as_shape("broadcast_to", shape))


def flip(x: Any, axis: Axis = None, **refused: Never) -> Tensor:
    """The entries in reverse order along the given axes, or along all."""
    if refused:
        refuse_keywords("flip", refused)
    x = as_tensor(x)
    return apply(ops.flip, x, axis=sorted_axes("flip", axis, x.shape))


def _parts(name: str, arrays: Iterable[Any]) -> list[Tensor]:
    parts = [as_tensor(part) for part in arrays]
    if not parts:
        raise ValueError(f"{name} needs at least one array, but the sequence is empty")
    return parts


def concatenate(arrays: Iterable[Any], axis: int | None = 0, **refused: Never) -> Tensor:
    """Arrays joined along an axis that they have."""
    if refused:
        refuse_keywords("concatenate", refused)
    parts = _parts("concatenate", arrays)
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    lengths = [part.shape[one_axis("concatenate", axis, part.shape)] for part in parts]
    starts = tuple(itertools.accumulate(lengths, initial=0))
    return apply(ops.concatenate, *parts, axis=axis % parts[0].ndim, starts=starts)


def stack(arrays: Iterable[Any], axis: int = 0, **refused: Never) -> Tensor:
    """Arrays of one shape joined along a new axis."""
    if refused:
        refuse_keywords("stack", refused)
    parts = _parts("stack", arrays)
    return apply(ops.stack, *parts, axis=one_axis("stack", axis, parts[0].shape, added=1))


def at_least(ndim: int, x: Tensor) -> Tensor:
    return x if x.ndim >= ndim else reshape(x, (1,) * (ndim - x.ndim) + x.shape)


def hstack(arrays: Iterable[Any]) -> Tensor:
    """Arrays side by side."""
    parts = [at_least(1, part) for part in _parts("hstack", arrays)]
    return concatenate(parts, axis=0 if parts[0].ndim == 1 else 1)


def vstack(arrays: Iterable[Any]) -> Tensor:
    """Arrays one above another. A vector counts as a row."""
    return concatenate([at_least(2, part) for part in _parts("vstack", arrays)])


def split(
    x: Any, indices_or_sections: int | Sequence[int], axis: int = 0, **refused: Never
) -> list[Tensor]:
    """That many equal parts, or the parts between the given indices."""
    if refused:
        refuse_keywords("split", refused)
    x = as_tensor(x)
    axis = one_axis("split", axis, x.shape)
    length, cuts = x.shape[axis], as_shape("split", indices_or_sections)
    if not np.iterable(indices_or_sections):
        (sections,) = cuts
        if sections < 1 or length % sections:
            raise ValueError(
                f"split: axis {axis} of shape {x.shape} does not divide into {sections} equal "
                "parts. Pass a list of the indices to cut at."
            )
        cuts = tuple(length // sections * part for part in range(1, sections))
    return [x[ops.along(axis, slice(*ends))] for ends in itertools.pairwise((0, *cuts, length))]


def pad(x: Any, pad_width: Any, mode: str = "constant", *, constant_values: float = 0) -> Tensor:
    """x with a border, as `np.pad`: of one constant, or "edge", "reflect", "symmetric", "wrap"."""
    x, widths = as_tensor(x), np.asarray(pad_width)
    fits = widths.shape in [(), (1,), (2,), (1, 1), (1, 2), (x.ndim, 1), (x.ndim, 2)]
    if not fits or widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(
            f"pad: {pad_width!r} does not fit shape {x.shape}. "
            "Pass a width of 0 or more, one (before, after) pair, or a pair for each axis."
        )
    pairs = tuple(map(tuple, np.broadcast_to(widths, (x.ndim, 2)).tolist()))
    if mode == "constant" and np.ndim(constant_values) == 0:
        return apply(ops.pad, x, widths=pairs, fill=float(constant_values))
    if mode not in ("edge", "reflect", "symmetric", "wrap") or np.any(constant_values):
        raise ValueError(
            f"pad: mode={mode!r} with constant_values={constant_values!r} is not available. "
            'Use "constant" with one number, or "edge", "reflect", "symmetric" or "wrap" alone.'
        )
    sources = [np.pad(np.arange(n), pair, mode) for n, pair in zip(x.shape, pairs, strict=True)]  # type: ignore[call-overload]
    return x[np.ix_(*sources)]

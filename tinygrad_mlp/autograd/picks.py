"""The gradient of an array that is indexed many times, as by `x[:, t]` in a loop.

Each pick's own rule fills a whole array with zeros, so n picks of n entries would cost n².
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tinygrad_mlp.autograd.op import Value
from tinygrad_mlp.autograd.ops.indexing import ARRAY, gather, index, scatter_add, select

if TYPE_CHECKING:
    from tinygrad_mlp.autograd.tensor import Tensor

PICKS = (index, gather)
FEW = 8  # this many picks of one array are quicker through their own rule


def scatter_together(picks: list[Tensor], values: list[Value], on_tensors: bool) -> Value:
    """Each of `values` added where its pick came from, in one pass over the indexed array."""
    source = picks[0].parents[0]
    numbered = np.arange(source.size).reshape(source.shape)
    places = []
    for pick in picks:
        arrays = [x if on_tensors else x._value for x in pick.parents[1:]]
        places.append(select(numbered, *arrays, **pick.params))
    flat = scatter_add(_joined(values), _joined(places), key=(ARRAY,), shape=(source.size,))
    return flat.reshape(source.shape)


def _joined(parts: list[Value]) -> Value:
    return np.concatenate(parts, axis=None)

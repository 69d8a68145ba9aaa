"""Moving entries between the lanes of several vectors, mostly within groups, where it is cheap."""

from collections.abc import Sequence

from tinygrad_mlp.compiler.codegen.emitter import Vec
from tinygrad_mlp.compiler.ir import DType

_GROUP_BYTES = 16  # on every vector unit


def group_size(dtype: DType) -> int:
    return _GROUP_BYTES // dtype.itemsize


def _within_groups(a: Vec, b: Vec, picks: Sequence[int]) -> Vec:
    """From each group of lanes of a followed by the same group of b, the lanes `picks`."""
    group = group_size(a.dtype)
    sources = [pick + (a.lanes - group) * (pick >= group) for pick in picks]
    return a.shuffled([start + lane for start in range(0, a.lanes, group) for lane in sources], b)


def _neighbours(vectors: list[Vec]) -> list[tuple[Vec, Vec]]:
    return list(zip(vectors[::2], vectors[1::2], strict=True))


def lane_sums(vectors: list[Vec]) -> Vec:
    """One group of lanes, each the sum over all lanes of one of `vectors`."""
    group = group_size(vectors[0].dtype)
    evens, odds = range(0, 2 * group, 2), range(1, 2 * group, 2)
    while len(vectors) > 1:
        pairs = _neighbours(vectors)
        vectors = [_within_groups(a, b, evens) + _within_groups(a, b, odds) for a, b in pairs]
    (total,) = vectors
    while total.lanes > group:
        half = total.lanes // 2
        total = total.shuffled(range(half)) + total.shuffled(range(half, 2 * half))
    return total


def _end_to_end(parts: list[Vec]) -> Vec:
    while len(parts) > 1:
        parts = [a.shuffled(range(2 * a.lanes), b) for a, b in _neighbours(parts)]
    return parts[0]


def transposed(rows: list[Vec]) -> list[Vec]:
    """The columns of `rows`, which are each one group long."""
    group = rows[0].lanes
    vectors = [_end_to_end(rows[first::group]) for first in range(group)]
    half = group // 2
    low = [lane + side * group for lane in range(half) for side in (0, 1)]
    high = [pick + half for pick in low]
    for _ in range(group.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [_within_groups(a, b, picks) for a, b in pairs for picks in (low, high)]
    return vectors

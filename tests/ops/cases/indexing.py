import numpy as np

from tests.ops.case import Case, numpy_case
from tinygrad_mlp.autograd.ops.indexing import ARRAY, scatter_add


def some_slice(pick):
    start, stop = (pick.one_of(None, None, pick.integer(-4, 4)) for _ in range(2))
    return slice(start, stop, pick.one_of(None, None, 2, -1))


def basic_key(pick, shape):
    key = [
        pick.integer(-n, n - 1) if n and pick.one_of(True, False) else some_slice(pick)
        for n in shape
    ]
    start = pick.integer(0, len(key))
    key[start : start + pick.integer(0, 1)] = [...]
    key.insert(pick.integer(0, len(key)), None)
    return tuple(key) if pick.one_of(True, False) else tuple(k for k in key if k is not None)


def basic(pick):
    shape = pick.shape()
    return [pick.floats(shape)], {"key": basic_key(pick, shape)}


def fancy(pick):
    """Index arrays, with repeats and negative entries, among slices and integers."""
    shape, common = pick.shape(min_ndim=1, min_size=1), pick.shape(max_ndim=2)
    key = [pick.one_of(ARRAY, some_slice(pick), 0) for _ in shape]
    key[pick.axis(shape)] = ARRAY
    sizes = [n for n, part in zip(shape, key, strict=True) if part is ARRAY]
    arrays = [pick.integers(pick.narrowed(common), -n, n - 1) for n in sizes]
    return [pick.floats(shape), *arrays], {"key": tuple(key)}


def numpy_key(key, arrays):
    remaining = list(arrays)
    return tuple(remaining.pop(0) if part is ARRAY else part for part in key)


def read(x, *arrays, key):
    return x[numpy_key(key, arrays)]


def written(keys):
    def arguments(pick):
        (x, *arrays), keywords = keys(pick)
        values = pick.floats(pick.narrowed(read(x, *arrays, **keywords).shape))
        return [x, values, *arrays], keywords

    return arguments


def write(x, values, *arrays, key):
    changed = np.copy(x)
    changed[numpy_key(key, arrays)] = values
    return changed


def scattered(keys):
    def arguments(pick):
        (x, *arrays), keywords = keys(pick)
        values = pick.floats(read(x, *arrays, **keywords).shape)
        return [values, *arrays], keywords | {"shape": x.shape}

    return arguments


def counted(values, *arrays, key, shape):
    size = int(np.prod(shape))
    places = read(np.arange(size).reshape(shape), *arrays, key=key)
    return np.bincount(places.ravel(), values.ravel(), size).reshape(shape).astype(values.dtype)


def with_mask(pick):
    shape = pick.shape(min_ndim=1)
    return [pick.floats(shape)], {"mask": pick.booleans(shape[: pick.integer(1, len(shape))])}


CASES = [
    numpy_case("index", read, basic),
    numpy_case("gather", read, fancy),
    numpy_case("gather", lambda x, mask: x[mask], with_mask, "mask"),
    numpy_case("set_item", write, written(basic), "basic"),
    numpy_case("set_item", write, written(fancy), "fancy"),
    Case("scatter_add", scatter_add, counted, scattered(basic), "basic"),
    Case("scatter_add", scatter_add, counted, scattered(fancy), "fancy"),
]

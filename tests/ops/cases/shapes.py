import numpy as np

from tests.ops.case import numpy_case


def with_keywords(make, min_ndim=0):
    def arguments(pick):
        shape = pick.shape(min_ndim)
        return [pick.floats(shape)], make(pick, shape)

    return arguments


def reordered(pick, items):
    return tuple(pick.choices.sample(list(items), len(items)))


def stretched(pick):
    shape = pick.shape()
    return [pick.floats(pick.narrowed(shape))], {"shape": shape}


def to_concatenate(pick):
    shape = pick.shape(min_ndim=1)
    axis, parts = pick.axis(shape), []
    for _ in range(pick.integer(1, 3)):
        sizes = list(shape)
        sizes[axis] = pick.integer(0, 3)
        parts.append(pick.floats(sizes))
    return parts, {"axis": axis}


def to_stack(pick):
    shape = pick.shape()
    return [pick.floats(shape) for _ in range(pick.integer(1, 3))], {"axis": pick.axis((*shape, 1))}


def border(pick, shape):
    widths = tuple((pick.integer(0, 2), pick.integer(0, 2)) for _ in shape)
    return {"pad_width": widths, "constant_values": pick.one_of(0, 1.5)}


CASES = [
    numpy_case(
        "reshape", np.reshape, with_keywords(lambda pick, shape: {"shape": reordered(pick, shape)})
    ),
    numpy_case(
        "transpose",
        np.transpose,
        with_keywords(lambda pick, shape: {"axes": reordered(pick, range(len(shape)))}),
    ),
    numpy_case("flip", np.flip, with_keywords(lambda pick, shape: {"axis": pick.axes(shape)})),
    numpy_case("broadcast_to", np.broadcast_to, stretched),
    numpy_case("concatenate", lambda *parts, axis: np.concatenate(parts, axis), to_concatenate),
    numpy_case("stack", lambda *parts, axis: np.stack(parts, axis), to_stack),
    numpy_case("pad", np.pad, with_keywords(border, min_ndim=1)),
]

import numpy as np
from scipy import special

import tinygrad_mlp as tm
from tests.ops.case import Case, numpy_case


def reduced(min_size=0, **choices):
    def arguments(pick):
        shape = pick.shape(min_size=min_size)
        keywords = {"axis": pick.axes(shape), "keepdims": pick.one_of(False, True)}
        return [pick.floats(shape)], keywords | {k: pick.one_of(*v) for k, v in choices.items()}

    return arguments


def along_one_axis(min_size=0, min_ndim=0, **choices):
    def arguments(pick):
        shape = pick.shape(min_ndim, min_size=min_size)
        keywords = {"axis": pick.one_of(None, pick.axis(shape), -1) if shape else None}
        return [pick.floats(shape)], keywords | {k: pick.one_of(*v) for k, v in choices.items()}

    return arguments


def spread_out(pick):
    shape = pick.shape(min_ndim=1, min_size=2)
    keywords = {"axis": pick.one_of(None, pick.axis(shape)), "ddof": pick.one_of(0, 1)}
    return [pick.floats(shape)], keywords | {"keepdims": pick.one_of(False, True)}


def truths(pick):
    (x,), keywords = reduced()(pick)
    return [np.array(x > 0)], keywords


def log_sum_exp(x, **keywords):
    with np.errstate(divide="ignore"):
        return np.log(np.sum(np.exp(x), **keywords))


CASES = [
    numpy_case("sum", np.sum, reduced()),
    numpy_case("prod", np.prod, reduced()),
    numpy_case("mean", np.mean, reduced(min_size=1)),
    numpy_case("max", np.max, reduced(min_size=1)),
    numpy_case("min", np.min, reduced(min_size=1)),
    numpy_case("any", np.any, truths),
    numpy_case("all", np.all, truths),
    numpy_case("var", np.var, spread_out),
    numpy_case("std", np.std, spread_out),
    numpy_case("cumsum", np.cumsum, along_one_axis()),
    numpy_case("argmax", np.argmax, along_one_axis(min_size=1, keepdims=[False, True])),
    numpy_case("argmin", np.argmin, along_one_axis(min_size=1, keepdims=[False, True])),
    numpy_case("norm", np.linalg.norm, along_one_axis(keepdims=[False, True])),
    Case("logsumexp", tm.logsumexp, log_sum_exp, reduced(min_size=1)),
    Case("softmax", tm.softmax, special.softmax, along_one_axis(min_size=1, min_ndim=1)),
    Case("log_softmax", tm.log_softmax, special.log_softmax, along_one_axis(1, min_ndim=1)),
]

import operator

import numpy as np

from tests.ops.case import Case, numpy_case
from tinygrad_mlp.autograd.ops.logic import is_positive, require


def awkward(count):
    """Floats with ties, infinities and NaN."""
    values = np.array([-np.inf, -1.0, 0.0, 1.0, np.inf, np.nan])
    return lambda pick: [np.array(values[pick.integers(s, 0, 5)]) for s in pick.shapes(count)]


def integers(count):
    return lambda pick: [pick.integers(shape, 0, 9) for shape in pick.shapes(count)]


COMPARISONS = ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"]
CONNECTIVES = ["logical_and", "logical_or", "logical_xor"]
TESTS = ["isnan", "isinf", "isfinite", "logical_not"]
BITS = ["bitwise_and", "bitwise_or", "bitwise_xor", "right_shift"]

CASES = [
    *[numpy_case(name, getattr(np, name), awkward(2)) for name in COMPARISONS + CONNECTIVES],
    *[numpy_case(name, getattr(np, name), awkward(1)) for name in TESTS],
    *[numpy_case(name, getattr(np, name), integers(2)) for name in BITS],
    numpy_case("invert", operator.invert, integers(1)),
    Case("is_positive", is_positive, lambda x: (x > 0) | np.isnan(x), awkward(1)),
    Case("require", lambda x: require(x >= 0, x, error=ValueError), lambda x: True, integers(1)),
]

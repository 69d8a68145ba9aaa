import matplotlib
import pytest
from matplotlib import pyplot

from tinygrad_mlp import Tensor

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def diamond():
    """Two paths from x: y = 3x + x², so that dy/dx = 3 + 4 at x = 2."""
    x = Tensor(2.0, requires_grad=True, name="x")
    return ((3 * x).named("a") + (x**2).named("b")).named("y")

"""Every optimizer gives the same compiled as eagerly, and the two modes can take turns."""

import numpy as np
import pytest

from tests.nn.test_compiled import assert_modes_agree, both_dtypes
from tests.optim import catalogue
from tinygrad_mlp import nn, optim

pytestmark = pytest.mark.filterwarnings("error")


@both_dtypes
@pytest.mark.parametrize(
    "entry", catalogue.OPTIMIZERS + catalogue.OWN_OPTIMIZERS, ids=catalogue.label
)
def test_optimizer(entry, dtype):
    def results(run):
        generator = np.random.default_rng(0)
        w, b = (nn.Parameter(generator.normal(size=shape), dtype=dtype) for shape in [(3, 7), ()])
        opt = getattr(optim, entry[0])([w, b], **entry[1])
        scheduler = optim.lr_scheduler.ExponentialLR(opt, 0.9)

        def step(x):
            opt.zero_grad()
            ((w * x + b) ** 2).mean().backward()
            opt.step()

        prepared = run(step)
        for n in range(20):
            (step if n % 4 == 3 else prepared)(generator.normal(size=7).astype(dtype))
            scheduler.step()
            if n == 5:
                saved = opt.state_dict()
            if n == 12:
                opt.load_state_dict(saved)
            yield from (w, b)
        yield from (value for name, value in opt.state[w].items() if name != "step")
        assert opt.state[b]["step"] == 13

    assert_modes_agree(results, dtype)

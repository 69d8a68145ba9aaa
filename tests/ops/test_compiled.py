"""Every op gives under `tm.jit` what it gives eagerly."""

import numpy as np

import tinygrad_mlp as tm
from tests.ops.case import in_dtype, leaves
from tests.ops.test_battery import TOLERANCE, assert_close, every_case, varied

EXAMPLES = [("any", np.float64), ("any", np.float32), ("scalar", np.float32), ("empty", np.float64)]


@every_case
def test_compiled_equals_eager(case):
    """The examples share one function, because each compilation takes time."""
    drawn = [case.example(seed, kind) for seed, (kind, _) in enumerate(EXAMPLES)]
    generator, arguments = np.random.default_rng(0), []
    for (arrays, keywords), (_, dtype) in zip(drawn, EXAMPLES, strict=True):
        incoming = generator.normal(size=np.shape(case.reference(*arrays, **keywords)))
        arguments.append(in_dtype([*arrays, incoming], dtype))
    keywords = [each for _, each in drawn]

    def values_and_gradients(arguments):
        results = []
        for (*arrays, incoming), options in zip(arguments, keywords, strict=True):
            inputs = leaves(arrays)
            results.append(out := case.function(*inputs, **options))
            if out.requires_grad:
                results += tm.grad(out, varied(inputs), incoming)
        return results

    compiled = tm.jit(values_and_gradients)(arguments)
    for actual, expected in zip(compiled, values_and_gradients(arguments), strict=True):
        assert actual.dtype == expected.dtype
        assert_close(actual.numpy(), expected.numpy(), TOLERANCE.get(expected.dtype.type, 0))

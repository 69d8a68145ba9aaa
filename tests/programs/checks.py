"""What must hold for every program."""

import contextlib
import random
import warnings
from functools import partial

import numpy as np

from tests.compiler.engines import TARGETS, Native, Traced, interpreted
from tests.ops.cases import ALL_CASES
from tests.programs.generator import generate
from tests.programs.program import Instance, Step
from tests.programs.rounding import Rounding

EVERY_ENGINE = [Native(target, threads) for target in TARGETS for threads in (1, 2, 3)]
STEP = 1e-5


@contextlib.contextmanager
def quietly():
    """The programs divide by zero and overflow on purpose."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def numbered(seed):
    """The program for a seed. Consecutive seeds go through all of the cases, two at a time."""
    cases = [ALL_CASES[(2 * seed + offset) % len(ALL_CASES)] for offset in (0, 1)]
    with quietly():
        return generate(random.Random(seed), cases)


def engines_for(seed, count=2):
    """Compiling is most of the cost. The first two are on two targets, one of them on threads."""
    choices = random.Random(f"engines {seed}")
    targets = choices.sample(["host", choices.choice(sorted(set(TARGETS) - {"host"}))], 2)
    threads = choices.sample([1, choices.choice([2, 2, 3])], 2)
    return list(dict.fromkeys([*map(Native, targets, threads), *EVERY_ENGINE]))[:count]


def check(program, engines):
    """Returns how many derivatives were held against finite differences."""
    with quietly():
        instance = Instance(program)
        function, rounding = Traced(instance.function), Rounding(instance)
        eager = instance.outcome(instance.function)
        for engine in [interpreted, *engines]:
            rounding.assert_agree(instance.outcome(partial(function.on, engine)), eager, engine)
        steps = [at for at, x in program.lines.items() if isinstance(x, Step)]
        derivatives = [at for at in steps if program.lines[at].name == "gradient"]
        return sum(_check_slope(program, at) for at in derivatives) if program.smooth else 0


def _check_slope(program, place):
    """Compare along one random direction. False where the point is not smooth and finite."""
    step, generator = program.lines[place], np.random.default_rng(place)
    out, incoming, *leaves = step.operands
    start = {at: program.lines[at].array for at in leaves}
    directions = {at: generator.normal(size=x.shape) for at, x in start.items()}

    def terms(distance):
        moved = {at: start[at] + distance * directions[at] for at in leaves}
        values = program.values(moved, until=place)
        return values[out].numpy() * values[incoming].numpy()

    try:
        far_left, left, middle, right, far_right = (terms(n * STEP) for n in range(-2, 3))
    except (ValueError, IndexError):  # on the edge of an op's domain
        return False
    near, far = (right - left) / (2 * STEP), (far_right - far_left) / (4 * STEP)
    values = program.values({}, until=place)
    parts = [g.numpy() * directions[at] for g, at in zip(step.results(values), leaves, strict=True)]
    size = max(abs(x.numpy()).max(initial=1) for x in values.values())
    tolerance = 1e-6 * abs(near).sum() + 1e-9 * size * max(middle.size, 1)
    # Where the function is smooth, the bend over two steps is four times that over one.
    bends = 4 * (right - 2 * middle + left) - (far_right - 2 * middle + far_left)
    roughness = abs(near - far).sum() + abs(bends).sum() / STEP
    if not (np.isfinite(tolerance) and roughness < tolerance):
        return False
    slope = sum(part.sum() for part in parts)
    if np.isnan(slope) and any((x.numpy() == 0).any() for x in values.values()):
        return False  # a singular point inside, as in sqrt(relu(x)), may give NaN
    assert abs(slope - near.sum()) <= 2 * tolerance, f"line {place}: {slope} for {near.sum()}"
    return True

"""Builds random programs from the op battery's cases, running each step as it is added.

A case asks for arrays of certain shapes. Each becomes an earlier value, a view of one, or a new
input. So an op joins the random programs as soon as it has a case.
"""

import math
import operator

import numpy as np

import tinygrad_mlp as tm
from tests.ops.case import Pick
from tests.ops.cases import ALL_CASES
from tests.programs.program import Input, Program, Step

SIZES = [1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 67]  # around every vector width
SPECIAL = [0.0, 0.0, -0.0, 1.0, -1.0, 2.0, np.inf, -np.inf, np.nan]
MAX_ENTRIES = 1500
_FAVOURED = {"matmul": 8, "linear": 4, "sum": 4, "add": 4, "gather": 2, "set_item": 2, "max": 2}
_CASES = [case for case in ALL_CASES for _ in range(_FAVOURED.get(case.op, 1))]
# Chains of these, on one shape and with many writes, leave the scheduler the most choices.
_TANGLING = {"matmul", "add", "multiply", "tanh", "sum", "softmax", "transpose", "set_item"}
_TANGLED_CASES = [case for case in _CASES if case.op in _TANGLING]


class _Near(Pick):
    """Its first shape is as near to `focus` as the case allows."""

    def __init__(self, choices, generator, focus):
        self.choices, self.generator, self.focus, self.kind = choices, generator, focus, "any"

    def shape(self, min_ndim=0, max_ndim=3, min_size=0):
        focus, self.focus = self.focus, None
        if focus is None:
            focus = [self.one_of(*SIZES[:8]) for _ in range(self.integer(0, 1))]
        sizes = [max(n, min_size) for n in focus[:max_ndim]]
        if len(sizes) == 2 < min_ndim and sizes[0] == sizes[1]:  # a product of squares
            sizes.append(sizes[0])
        while len(sizes) < min_ndim:
            sizes.append(max(self.one_of(*SIZES[: 14 if len(sizes) < 3 else 4]), min_size))
        return tuple(sizes)


def gradient(out, incoming, *leaves, create_graph):
    return tm.grad(out, leaves, incoming, create_graph, allow_unused=True)


def assign(target, value):
    target[...] = value


def assign_at(target, value, indices):
    target[indices] = value


def subtract_from(target, value):
    target -= value


def swap(first, second):
    first[...], second[...] = second.copy(), first.copy()


class _Writer:
    def __init__(self, choices, smooth):
        self.choices, self.one_of = choices, lambda *options: choices.choice(options)
        self.generator = np.random.default_rng(choices.randrange(2**32))
        self.program, self.values, self.used = Program(smooth=smooth), {}, set()
        self.dtypes = self.one_of(["f4"], ["f4"], ["f8"], ["f4", "f8"]) if not smooth else ["f8"]
        self.special = 0 if smooth else self.one_of(0, 0.02, 0.2)
        self.recorded, self.count, self.tangled = True, 0, self.chance(15)
        self.side = self.one_of(*SIZES[5:13])

    def chance(self, percent):
        return self.choices.randrange(100) >= 100 - percent

    def _append(self, line, results):
        place = self.count
        self.program.lines[place] = line
        self.values.update(enumerate(results, place))
        self.count += max(1, len(results))
        return place

    def step(self, name, function, *operands, **keywords):
        step = Step(name, function, operands, keywords, self.recorded)
        results = step.results(self.values)
        if any(x.size > MAX_ENTRIES or x.dtype == np.float16 for x in results):
            raise ValueError("too large, or in a dtype that does not compile")
        self.used.update(operands)
        return self._append(step, results)

    def input(self, array, role=None):
        array = np.array(array, order="C")
        if array.size and not (role or self.program.smooth) and self.chance(15):
            role = "constant"  # one number and a count have no memory, and paths of their own
            counts = array.dtype.kind == "i" and self.chance(70)
            array.flat = np.arange(array.size) if counts else self.one_of(array.flat[0], 0, 1)
        if array.dtype.kind == "f":
            spots = self.generator.random(array.shape) < self.special
            array = np.where(spots, self.generator.choice(SPECIAL, array.shape), array)
            array = array.astype(self.one_of(*self.dtypes))
        elif array.dtype.kind == "i" and not self.program.smooth and self.chance(30):
            array = array.astype(self.one_of("i4", "i2", "i4" if (array < 0).any() else "u4"))
        role = role or self.one_of("argument", "argument", "captured", "captured", "constant")
        line = Input(array, role, array.dtype.kind == "f" and role != "constant")
        return self._append(line, [tm.Tensor(array, requires_grad=line.varied)])

    def noise(self, shape, role=None):
        return self.input(self.generator.uniform(-2, 2, shape), role)

    # Operands

    def recent(self, accepts=lambda value: True):
        """Earlier values in a random order, with the latest more often first."""
        places = [place for place in reversed(self.values) if accepts(self.values[place])]
        start = self.choices.randrange(len(places)) if places and self.chance(40) else 0
        return places[start:] + places[:start]

    def new_view(self, array):
        """`array` as a new input, which may be stored transposed, flipped or with gaps."""
        layout = self.one_of(*["plain"] * 4, "transposed", "flipped", "strided")
        if layout == "plain" or not array.ndim:
            return self.input(array)
        if layout == "transposed":
            return self.step("transpose", np.transpose, self.input(array.T))
        if layout == "flipped":
            return self.step("flip", np.flip, self.input(np.flip(array, -1)), axis=-1)
        return self.index(self.input(np.repeat(array, 2, -1)), (..., slice(None, None, 2)))

    def index(self, place, key):
        return self.step("index", lambda x, key: x[key], place, key=key)

    def fitted(self, place, shape):
        """The value at `place`, viewed in `shape`, or None."""
        own = self.values[place].shape
        if own == shape[::-1] and len(own) > 1 and (own != shape or self.chance(40)):
            return self.step("transpose", np.transpose, place)
        if own == shape:
            return self.step("flip", np.flip, place, axis=None) if self.chance(10) else place
        if math.prod(own) == math.prod(shape):
            return self.step("reshape", np.reshape, place, shape=shape)
        if len(own) == len(shape) and all(n >= m > 0 for n, m in zip(own, shape, strict=True)):
            steps = [(n - m, self.one_of(1, n // m), m) for n, m in zip(own, shape, strict=True)]
            key = [slice(s, None) if d == 1 else slice(0, m * d, d) for s, d, m in steps]
            return self.index(place, tuple(key)) if self.chance(40) else None
        if own == shape[len(shape) - len(own) :] and self.chance(20):
            return self.step("broadcast_to", np.broadcast_to, place, shape=shape)
        return None

    def operand(self, array, reuse, taken=()):
        """A value in the place of `array`. Now and then, integers or booleans stand for floats."""
        kinds = array.dtype.kind
        if kinds == "f" and not self.program.smooth and self.chance(reuse // 8):
            kinds, array = "iub", array > 0 if self.chance(40) else np.rint(2 * array).astype(int)
        for place in self.recent(lambda x: x.dtype.kind in kinds) if self.chance(reuse) else ():
            if place not in taken or self.chance(15):
                fitted = self.fitted(place, array.shape)
                if fitted is not None:
                    return fitted
        return self.new_view(np.asarray(array))

    # Lines

    def attempt(self, add, *arguments):
        """Add lines, or none if the engine refuses one."""
        count, used = self.count, set(self.used)
        try:
            add(*arguments)
        except (ValueError, TypeError, IndexError, OverflowError, tm.GraphError):
            self.count, self.used = count, used
            self.program.lines = {at: x for at, x in self.program.lines.items() if at < count}
            self.values = {at: x for at, x in self.values.items() if at < count}
            return False
        return True

    def case(self, case, reuse=90):
        focus = self.values[self.recent()[0]].shape
        if not reuse or self.tangled or (len(focus) < 2 and self.chance(30)):
            focus = self.shape()
        drawn = case.arguments(_Near(self.choices, self.generator, focus))
        arrays, keywords = drawn if isinstance(drawn, tuple) else (drawn, {})
        if any(array.size > MAX_ENTRIES for array in arrays):
            raise ValueError("too large")
        operands = []
        for array in arrays:
            operands.append(self.operand(np.asarray(array), reuse, operands))
        if case.op == "power" and all(self.values[x].dtype.kind != "f" for x in operands):
            raise TypeError("an integer to an array's power does not compile")
        self.step(str(case), case.function, *operands, **keywords)

    def shape(self):
        if self.tangled:
            return (self.side, self.side)
        while True:
            shape = [self.one_of(*SIZES) for _ in range(self.one_of(2, 2, 2, 1, 3))]
            if self.chance(2):
                shape[-1] = 0
            if math.prod(shape) <= MAX_ENTRIES // 2:
                return tuple(self.one_of(shape, shape, shape, [min(shape)] * 2))

    def derivative(self, create_graph):
        outs = self.recent(lambda x: x.requires_grad and x.op is not None)
        leaves = [place for place, line in self.program.inputs().items() if line.varied]
        if outs:
            incoming = self.noise(self.values[outs[0]].shape, "constant")
            leaves = self.choices.sample(leaves, min(len(leaves), 2))
            self.step("gradient", gradient, outs[0], incoming, *leaves, create_graph=create_graph)

    def write(self):
        """Change a captured Tensor, or a view of it, by a value that may itself be read from it."""
        captured = [at for at, line in self.program.inputs("captured").items() if line.varied]
        target = base = self.one_of(*captured)
        shape = self.values[target].shape
        if shape and self.chance(30):
            cut = self.one_of(*[slice(*x) for x in [(1, None), (None, -1), (None, None, -2)]])
            target = self.index(target, self.one_of((cut,), (..., cut), (-1,)))
        if self.chance(20):
            target = self.step("transpose", np.transpose, target)
        shape = self.values[target].shape
        write = self.one_of(assign, *[subtract_from] * 3, assign_at, swap)
        if write is swap:
            others = [at for at in captured if self.values[at].shape == shape and at != target]
            other = self.one_of(*others) if others else self.noise(shape, "captured")
            self.step("swap", swap, target, other)
        elif write is assign_at and shape:
            indices = self.generator.integers(-shape[0], shape[0], shape[0])
            value = self.operand(self.generator.normal(size=shape), 90)
            self.step("assign_at", assign_at, target, value, self.input(indices))
        else:
            value = self.operand(self.generator.normal(size=shape), 95)
            if self.chance(60):
                own = self.fitted(self.one_of(target, base), shape) or target
                own = self.step("flip", np.flip, own, axis=None) if self.chance(50) else own
                value = self.step("multiply", operator.mul, value, own)
            self.step(write.__name__, write, target, value)

    def steps(self, most):
        for _ in range(self.choices.randint(0, most * (2 if self.tangled else 1))):
            self.attempt(self.case, self.one_of(*_TANGLED_CASES if self.tangled else _CASES))


def generate(choices, cases=()):
    """A program drawn with `choices`, a `random.Random`. It has a step for each of `cases`."""
    writer = _Writer(choices, smooth=choices.randrange(3) == 0)
    writer.noise(writer.shape(), "captured")
    writer.steps(2)
    for case in cases or [choices.choice(_CASES)]:
        any(writer.attempt(writer.case, case, reuse) for reuse in [90, 50, *[0] * 20])
        writer.steps(1)
    order = writer.one_of(0, 1, 1, 1, 2)
    for remaining in reversed(range(order)):
        writer.attempt(writer.derivative, bool(remaining))
        writer.steps(remaining)
    writer.recorded = False
    for _ in range(writer.one_of(0, 0, 1, 2, 3) + 3 * writer.tangled):
        writer.attempt(writer.write)
        writer.steps(writer.chance(40))
    program, inputs = writer.program, writer.program.inputs()
    computed = [place for place in writer.values if place not in inputs]
    program.outputs = [at for at in computed if at not in writer.used or writer.chance(10)]
    return program

"""A program as data: inputs, and steps that each add values computed from earlier ones."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

import tinygrad_mlp as tm


class Input(NamedTuple):
    array: np.ndarray
    role: str  # "argument", "captured" or "constant"
    varied: bool  # whether it needs a gradient

    def __str__(self):
        return f"{self.role} {self.array.dtype}{list(self.array.shape)}{' varied' * self.varied}"


class Step(NamedTuple):
    """`function(*operands, **keywords)` gives a Tensor, a tuple of them, or None after a write."""

    name: str
    function: Callable
    operands: tuple[int, ...]
    keywords: dict
    recorded: bool = True

    def __str__(self):
        return f"{self.name}{self.operands} {self.keywords or ''}"

    def results(self, values):
        with contextlib.nullcontext() if self.recorded else tm.no_grad():
            result = self.function(*[values[place] for place in self.operands], **self.keywords)
        return () if result is None else result if isinstance(result, tuple) else (result,)


@dataclass
class Program:
    """`lines` maps the number of each line's first value to it. A write counts as one value."""

    lines: dict[int, Input | Step] = field(default_factory=dict)
    outputs: list[int] = field(default_factory=list)
    smooth: bool = False  # all in float64, with no special values

    def __str__(self):
        lines = [f"{place}: {line}" for place, line in self.lines.items()]
        return "\n".join([*lines, f"return {self.outputs}"])

    def inputs(self, role=None):
        return {
            place: line
            for place, line in self.lines.items()
            if isinstance(line, Input) and role in (None, line.role)
        }

    def values(self, given, until=None):
        """Every value before line `until`. `given` has a Tensor or an array for any input."""
        values = {}
        for place, line in self.lines.items():
            if place == until:
                break
            if isinstance(line, Step):
                values.update(enumerate(line.results(values), place))
            elif line.role == "captured" and isinstance(given.get(place), tm.Tensor):
                values[place] = given[place]
            else:
                values[place] = tm.Tensor(given.get(place, line.array), requires_grad=line.varied)
        return values


class Instance:
    """A program as a function of its arguments, which captures the Tensors that it updates."""

    def __init__(self, program):
        self.program = program
        captured = {
            place: tm.Tensor(line.array, requires_grad=line.varied)
            for place, line in program.inputs("captured").items()
        }

        def function(arguments):
            values = program.values(arguments | captured)
            return [values[place] for place in program.outputs]

        self.captured, self.function = captured, function

    def outcome(self, call, passed=("argument",)):
        """The outputs of `call(arguments)` from a fresh start, and then the captured Tensors."""
        for place, tensor in self.captured.items():
            with tm.no_grad():
                tensor[...] = self.program.lines[place].array
        inputs = self.program.inputs().items()
        arguments = {place: line.array for place, line in inputs if line.role in passed}
        return [tensor.numpy() for tensor in (*call(arguments), *self.captured.values())]

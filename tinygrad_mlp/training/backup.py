"""Copies of a model and its optimizer, to go back to."""

import numpy as np

from tinygrad_mlp.autograd import Tensor
from tinygrad_mlp.autograd.inplace import assign
from tinygrad_mlp.nn import Module
from tinygrad_mlp.optim import Optimizer
from tinygrad_mlp.optim.groups import parameters_in


def tensors_of(model: Module, optimizer: Optimizer) -> tuple[list[Tensor], list[Tensor]]:
    """The weights, and the rest of what training changes: buffers and the optimizer's memory."""
    weights = dict.fromkeys(parameters_in(optimizer.param_groups))
    rest = [t for t in dict.fromkeys(model._named_tensors().values()) if t not in weights]
    rest += memory_of(optimizer)
    return list(weights), [tensor for tensor in rest if tensor._value.flags.writeable]


def memory_of(optimizer: Optimizer) -> list[Tensor]:
    """Its step counts and buffers, which all start at zero."""
    states = (state for group in optimizer.param_groups for state in group.states)
    return [tensor for state in states for tensor in (state.steps.cell, *state.buffers)]


class Backup:
    def __init__(self, tensors: list[Tensor]) -> None:
        self._copies = [(tensor, tensor._value.copy()) for tensor in tensors]

    def restore(self) -> None:
        for tensor, values in self._copies:
            assign(tensor, values)


def all_finite(tensors: list[Tensor]) -> bool:
    # On small arrays, counting is several times as quick as .all().
    return all(np.count_nonzero(np.isfinite(t._value)) == t._value.size for t in tensors)

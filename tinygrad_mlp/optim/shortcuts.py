"""Two quicker ways through an eager step. Each gives, bit for bit, what the plain loop would.

A NumPy call on a small array costs the same whatever its size, so small parameters are joined, and
one run of the rule serves them all. On large arrays each call is a trip through memory, so once a
group has had enough steps to pay for it, its rule is compiled into a single pass.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_mlp.autograd import Tensor
from tinygrad_mlp.autograd.errors import TraceError
from tinygrad_mlp.autograd.inplace import writable
from tinygrad_mlp.autograd.storage import mark_written
from tinygrad_mlp.optim.state import FLUSH_EVERY, Bundle, State, flush_subnormals

if TYPE_CHECKING:
    from tinygrad_mlp.compiler.exact import Exact
    from tinygrad_mlp.optim.groups import ParamGroup

_ENTRIES_PER_COMPILATION = 500_000  # updated with NumPy, for each parameter in the group

_value_of, _gradient_of = attrgetter("_value"), attrgetter("_grad._value")


class _Joined:
    """Members of a bundle that lie side by side, from `first` to below `last`."""

    def __init__(self, bundle: Bundle, first: int, last: int) -> None:
        self.states = bundle.members[first:last]
        self.params = [state.parameter for state in self.states]
        self.arrays = [writable(parameter) for parameter in self.params]
        self.storages = [parameter._shared_storage() for parameter in self.params]
        self.counts = bundle.counts._value[first:last]
        start, stop = bundle.starts[first], bundle.starts[last]
        self.buffers = [buffer._value[start:stop] for buffer in bundle.buffers]
        self.values = np.empty(stop - start, bundle.dtype)
        pieces = np.split(self.values, [cut - start for cut in bundle.starts[first + 1 : last]])
        self.places = [
            (x, piece.reshape(x.shape)) for x, piece in zip(self.arrays, pieces, strict=True)
        ]

    def step(self, update: Callable[..., None], lr: float, settings: dict[str, Any]) -> bool:
        """False, with nothing done, if the members have had different numbers of steps."""
        counts = set(self.counts.tolist())
        if len(counts) > 1:
            return False
        t = counts.pop() + 1
        mark_written(*self.storages)
        p = np.concatenate(self.arrays, None, self.values)
        g = np.concatenate([*map(_gradient_of, self.params)], None)
        update(p, g, *self.buffers, t=t, lr=lr, **settings)
        for array, piece in self.places:
            array[...] = piece
        self.counts.fill(t)
        if t % FLUSH_EVERY == 0:
            flush_subnormals(self.buffers)
        return True


class Shortcuts:
    """What one group keeps from step to step. It holds while the same parameters are due."""

    def __init__(self, group: ParamGroup, due: list[Tensor]) -> None:
        if group.bundle and not group.bundle.is_intact():
            group.reallocate()
        self._states = group.states
        self._arrays = [*map(_value_of, due)]  # kept alive, so that their ids stay their own
        self._ids = [*map(id, self._arrays)]
        is_due = set(due).__contains__
        self._joined = _neighbours(group.bundle, is_due) if group.bundle else []
        taken = {parameter for joined in self._joined for parameter in joined.params}
        self._others = [state for state in group.states if state.parameter not in taken]
        self._counts = [
            state.steps.cell._value for state in group.states if is_due(state.parameter)
        ]
        self._native: Exact | None = None
        entries = sum(array.size for array in self._arrays)
        self._wait = self._patience = _ENTRIES_PER_COMPILATION * len(due) // max(entries, 1) + 1

    def fit(self, group: ParamGroup, due: list[Tensor]) -> bool:
        return self._states is group.states and self._ids == [*map(id, map(_value_of, due))]

    def step_natively(self, step_each: Callable[..., object], group: ParamGroup) -> bool:
        """Whether the compiled `step_each` has made this step. NumPy makes those with a flush."""
        if self._native is None:
            self._wait -= 1
            if self._wait:
                return False
            from tinygrad_mlp.compiler.exact import Exact  # and with it llvmlite

            with contextlib.suppress(TraceError):  # as for float16; then the wait never ends
                self._native = Exact(partial(step_each, group, group.states, flush=False))
        if self._native is None or any((t.item() + 1) % FLUSH_EVERY == 0 for t in self._counts):
            return False
        if not self._native.run():  # a setting has changed, and may keep changing
            self._wait = self._patience = 4 * self._patience
            self._native = None
        return self._native is not None

    def step_joined(self, update: Callable[..., None], group: ParamGroup) -> list[State]:
        """Update what can be joined, and return the rest."""
        rest, lr = self._others, group.rate.get()
        for joined in self._joined:
            if not joined.step(update, lr, group.settings):
                rest = [*rest, *joined.states]
        return rest


def _neighbours(bundle: Bundle, is_due: Callable[[Tensor], bool]) -> list[_Joined]:
    runs, first = [], 0
    for due, members in itertools.groupby(bundle.members, lambda state: is_due(state.parameter)):
        last = first + len(list(members))
        if due and last - first > 1:
            runs.append(_Joined(bundle, first, last))
        first = last
    return runs

"""What every optimizer shares: groups, state, and the loop over parameters."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np

from tinygrad_mlp.autograd import Tensor
from tinygrad_mlp.autograd.inplace import assign, readable, retype, writable
from tinygrad_mlp.autograd.mode import mode, no_grad
from tinygrad_mlp.autograd.op import Value, masked
from tinygrad_mlp.optim import saving
from tinygrad_mlp.optim.groups import ParamGroup, distinct_leaves, parameters_in
from tinygrad_mlp.optim.settings import check_kind
from tinygrad_mlp.optim.state import Bundle, State

_FLUSH_EVERY = 32  # steps, in eager mode; compiled code flushes in passing, at every step
_Update = TypeVar("_Update", bound=Callable[..., None])


def entrywise(update: _Update) -> _Update:
    """Mark an `update` that treats each entry alone, so that parameters may be joined into one."""
    update.entrywise = True  # type: ignore[attr-defined]
    return update


def _as_groups(params: Any) -> list[Any]:
    """Dicts as they are, and anything else as one group, for `distinct_leaves` to judge."""
    if (
        not isinstance(params, Iterable)
        or isinstance(params, Tensor | set | frozenset)
        or callable(params)
    ):
        return [{"params": params}]
    given = list(params)
    return given if given and isinstance(given[0], Mapping) else [{"params": given}]


class Optimizer:
    """Subclasses list their `buffer_names` and write one `update`, for eager and compiled runs.

    A hyperparameter reads and sets as an attribute (`opt.lr = 0.01`), for all groups at once.
    """

    def __init__(self, params: Iterable[Any], lr: float, **defaults: Any) -> None:
        self._defaults = (("lr", lr), *defaults.items())  # a tuple costs a compiled step one guard
        self.param_groups: list[ParamGroup] = []
        for group in _as_groups(params):
            self.add_param_group(group)

    @property
    def defaults(self) -> Mapping[str, Any]:
        """The constructor's settings, which a new group starts from."""
        return MappingProxyType(dict(self._defaults))

    @staticmethod
    def buffer_names(settings: Mapping[str, Any]) -> tuple[str, ...]:
        """The arrays to keep for each parameter. They start at zero."""
        return ()

    def update(self, p: Value, g: Value, *args: Any, **kwargs: Any) -> None:
        """Change `p` and its buffers in place, given the gradient `g`.

        It is called as `update(p, g, *buffers, t=t, lr=lr, **settings)` for t = 1, 2, ..., with
        arrays, or with Tensors while compiling. So it cannot branch on p, g, t or lr.
        """
        raise NotImplementedError(f"{type(self).__name__} needs an update method")

    def add_param_group(self, group: Mapping[str, Any]) -> None:
        """Add `{"params": ..., "lr": ...}`. Settings that it leaves out take the defaults."""
        if not isinstance(group, Mapping) or "params" not in group:
            raise ValueError('a parameter group is a dict such as {"params": [w], "lr": 0.1}')
        params = distinct_leaves(group["params"])
        if not set(params).isdisjoint(parameters_in(self.param_groups)):
            raise ValueError("a parameter is in two groups. Keep it in one.")
        added = ParamGroup(params, self.defaults, self.buffer_names)
        added.update({key: value for key, value in group.items() if key != "params"})
        self.param_groups.append(added)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear every gradient to None, or else fill those that exist with zeros."""
        for group in self.param_groups:
            for parameter in group.params:
                if set_to_none:
                    parameter._set_grad(None)
                elif (grad := parameter.grad) is not None:
                    assign(grad, 0.0)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient and is not frozen.

        A `closure` is called first, to compute the gradients, and its result is returned.
        """
        result = None if closure is None else closure()
        with no_grad():
            updated = sum([self._step_group(group) for group in self.param_groups])
        if not updated and any(p.requires_grad for g in self.param_groups for p in g.params):
            warnings.warn(
                "step() found no gradients, so nothing changed. Call loss.backward() between "
                "zero_grad() and step(), and check that this optimizer holds the model's current "
                "parameters.",
                stacklevel=2,
            )
        return result

    def _step_group(self, group: ParamGroup) -> int:
        settings = {"lr": group.rate.get(), **group.settings}
        grads = {p: g for p in group.params if p._needs and (g := p.grad) is not None}
        updated = len(grads)
        if mode.tracer is None and hasattr(self.update, "entrywise"):
            if group.bundle and not group.bundle.is_intact():
                group.reallocate()
            if group.bundle:
                self._step_bundle(group.bundle, grads, settings)
        for state in group.states if grads else ():
            if state.parameter in grads:
                self._step_one(state, grads[state.parameter], settings)
        return updated

    def _step_bundle(
        self, bundle: Bundle, grads: dict[Tensor, Tensor], settings: dict[str, Any]
    ) -> None:
        """Update the members and take them out of `grads`, if they are all due for one step."""
        params, counts = [member.parameter for member in bundle.members], bundle.counts._value
        done = set(counts.tolist())
        if len(done) > 1 or not all(map(grads.__contains__, params)):
            return
        arrays, t = [writable(parameter) for parameter in params], done.pop() + 1
        p = np.concatenate(arrays, axis=None)
        g = np.concatenate([grads.pop(parameter)._value for parameter in params], axis=None)
        self._run_rule(p, g, [buffer._value for buffer in bundle.buffers], t, settings)
        for array, place in zip(arrays, bundle.places, strict=True):
            array[...] = p[place].reshape(array.shape)
        counts.fill(t)

    def _step_one(self, state: State, grad: Tensor, settings: dict[str, Any]) -> None:
        for buffer in state.buffers:
            retype(buffer, state.parameter.dtype)  # after model.astype
        p, g, t = writable(state.parameter), readable(grad), state.steps.get() + 1
        buffers = [writable(buffer) for buffer in state.buffers]
        self._run_rule(p, g, buffers, t, settings)
        state.steps.set(t)

    def _run_rule(
        self, p: Value, g: Value, buffers: list[Value], t: Any, settings: dict[str, Any]
    ) -> None:
        self.update(p, g, *buffers, t=t, **settings)
        if (mode.tracer is not None or t % _FLUSH_EVERY == 0) and p.dtype != np.float16:
            # A dead unit's averages decay into subnormal numbers and stay there for good, and
            # some processors take a hundred times as long over those.
            for buffer in buffers:
                buffer[...] = masked(buffer, ~(abs(buffer) < float(np.finfo(p.dtype).tiny)))

    # Saving and restoring

    @property
    def state(self) -> dict[Tensor, dict[str, Any]]:
        """For each parameter, its "step" count and copies of its buffers by name."""
        pairs = (zip(g.params, saving.describe(g), strict=True) for g in self.param_groups)
        return {parameter: state for group in pairs for parameter, state in group}

    def state_dict(self) -> dict[str, Any]:
        """Copies of the settings and the state: Tensors and JSON values in dicts and lists."""
        return {"kind": type(self).__name__, **saving.save(self.param_groups)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Copy in a `state_dict()`, settings included. If a part does not fit, nothing changes."""
        saving.restore(self.param_groups, self._checked_state(state))

    def _checked_state(self, state: Mapping[str, Any]) -> saving.Checked:
        check_kind(self, state)
        return saving.check(self.param_groups, state)

    # Hyperparameters as attributes

    def __getattr__(self, name: str) -> Any:
        if name in ("defaults", "_defaults") or name not in self.defaults:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        first, *others = (group[name] for group in self.param_groups)
        if others and any(other != first for other in others):
            raise ValueError(f"the groups differ in {name}. Read opt.param_groups[i][{name!r}].")
        return first

    def __setattr__(self, name: str, value: Any) -> None:
        if name in getattr(self, "defaults", ()):
            for group in self.param_groups:
                group[name] = value
        elif name == "learning_rate":
            raise AttributeError("the learning rate is called lr: write opt.lr = ...")
        else:
            super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.param_groups))})"

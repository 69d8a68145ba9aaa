"""What every optimizer shares: groups, state, and the loop over parameters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from tinygrad_mlp.autograd import Tensor
from tinygrad_mlp.autograd.dispatch import wrap
from tinygrad_mlp.autograd.errors import GraphError
from tinygrad_mlp.autograd.inplace import readable, retype, writable
from tinygrad_mlp.autograd.live import LiveNumber
from tinygrad_mlp.autograd.mode import no_grad
from tinygrad_mlp.autograd.op import Value
from tinygrad_mlp.optim.groups import ParamGroup, distinct_leaves


class State:
    """What an optimizer remembers about one parameter."""

    __slots__ = ("buffers", "steps")

    def __init__(self, parameter: Tensor, buffers: int) -> None:
        self.steps = LiveNumber(0)
        self.buffers = tuple(
            wrap(np.zeros(parameter.shape, parameter.dtype)) for _ in range(buffers)
        )


class Optimizer:
    """Subclasses name their `buffer_names` and write one `update`, for eager and compiled runs.

    A hyperparameter reads and sets as an attribute (`opt.lr = 0.01`), for all groups at once.
    """

    buffer_names: ClassVar[tuple[str, ...]] = ()

    def __init__(self, params: Iterable[Any], **defaults: Any) -> None:
        self.defaults = defaults
        self.param_groups: list[ParamGroup] = []
        self.state: dict[Tensor, State] = {}
        if isinstance(params, Iterable) and not (isinstance(params, Tensor) or callable(params)):
            params = list(params)
        grouped = isinstance(params, list) and params and isinstance(params[0], Mapping)
        groups: Any = params if grouped else [{"params": params}]
        for group in groups:
            self.add_param_group(group)

    def update(self, p: Value, g: Value, *buffers: Value, t: Any, **settings: Any) -> None:
        """Change `p` and the buffers in place, given the gradient `g` at step t = 1, 2, ..."""
        raise NotImplementedError(f"{type(self).__name__} needs an update method")

    def add_param_group(self, group: Mapping[str, Any]) -> None:
        """Add `{"params": ..., "lr": ...}`. Settings that it leaves out take the defaults."""
        unknown = set(group) - {"params", "name", *self.defaults}
        if unknown or "params" not in group:
            raise ValueError(
                f"a parameter group of {type(self).__name__} has 'params', and may have 'name' and "
                f"{list(self.defaults)}, but this one has {list(group)}"
            )
        params = distinct_leaves(group["params"])
        if any(parameter in self.state for parameter in params):
            raise ValueError("a parameter is in two groups. Keep it in one.")
        settings = {key: value for key, value in group.items() if key != "params"}
        self.param_groups.append(ParamGroup(params, self.defaults | settings))
        self.state |= {p: State(p, len(self.buffer_names)) for p in params}

    def zero_grad(self) -> None:
        """Clear every gradient to None."""
        for parameter in self.state:
            parameter._set_grad(None)

    def step(self) -> None:
        """Update each parameter that has a gradient and is not frozen."""
        updated = False
        with no_grad():
            for group in self.param_groups:
                settings = {key: group[key] for key in self.defaults}
                for parameter in group.params:
                    grad = parameter.grad
                    if grad is not None and parameter.requires_grad:
                        self._step(parameter, grad, settings)
                        updated = True
        if not updated and any(parameter.requires_grad for parameter in self.state):
            raise GraphError(
                "step() found no gradients. Call loss.backward() after zero_grad() and before "
                "step(), and check that this optimizer holds the model's current parameters."
            )

    def _step(self, parameter: Tensor, grad: Tensor, settings: dict[str, Any]) -> None:
        state = self.state[parameter]
        for buffer in state.buffers:
            retype(buffer, parameter.dtype)  # after model.astype
        t = state.steps.get() + 1
        self.update(
            writable(parameter), readable(grad), *map(writable, state.buffers), t=t, **settings
        )
        state.steps.set(t)

    def __getattr__(self, name: str) -> Any:
        if name == "defaults" or name not in self.defaults:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        first, *others = (group[name] for group in self.param_groups)
        if any(other != first for other in others):
            raise ValueError(f"the groups differ in {name}. Read opt.param_groups[i][{name!r}].")
        return first

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "defaults" or name not in self.defaults:
            super().__setattr__(name, value)
        else:
            for group in self.param_groups:
                group[name] = value

"""A group of parameters with its hyperparameters."""

import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from tinygrad_mlp.autograd import Tensor
from tinygrad_mlp.autograd.live import LiveNumber
from tinygrad_mlp.autograd.mode import mode


class ParamGroup(MutableMapping[str, Any]):
    """Reads and writes like PyTorch's dict: `group["params"]`, `group["lr"] = 0.01`."""

    def __init__(self, params: list[Tensor], settings: Mapping[str, Any]) -> None:
        self.params = params
        self.rate = LiveNumber(0)  # so that a schedule never causes a recompilation
        self.settings: dict[str, Any] = {}
        self.update(settings)

    def __getitem__(self, key: str) -> Any:
        if key == "lr":
            return self.rate.get()
        return self.params if key == "params" else self.settings[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "params":
            raise TypeError("a group's parameters are fixed. Use optimizer.add_param_group.")
        if key != "lr":
            self.settings[key] = _checked(key, value)
        elif mode.tracer is not None and isinstance(value, Tensor):
            self.rate.set(value)
        else:
            self.rate.set(_checked(key, value))

    def __delitem__(self, key: str) -> None:
        raise TypeError(f"{key!r} cannot be removed from a parameter group. Assign it instead.")

    def __iter__(self) -> Iterator[str]:
        return iter(("params", "lr", *self.settings))

    def __len__(self) -> int:
        return 2 + len(self.settings)

    def __repr__(self) -> str:
        return repr({**self, "params": [parameter.shape for parameter in self.params]})


def _checked(name: str, value: Any) -> Any:
    """Numbers become Python floats, which never widen a float32 update."""
    if name == "name" or (name == "nesterov" and isinstance(value, bool)):
        return value
    if name == "betas":
        if not isinstance(value, tuple | list) or len(value) != 2 or not max(value) < 1:
            raise ValueError(f"betas is a pair of numbers from 0 to below 1, not {value!r}")
        return tuple(_checked("each of betas", beta) for beta in value)
    if isinstance(value, Tensor):
        value = value.item()
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} is a finite number of 0 or more, not {value!r}")
    return float(value)


def distinct_leaves(params: Iterable[Any]) -> list[Tensor]:
    """The parameters as a list, each once."""
    if not isinstance(params, Iterable) or callable(params):
        raise TypeError(
            f"expected the parameters, not a {type(params).__name__}. "
            "Pass model.parameters(), or a list of Tensors."
        )
    given = [params] if isinstance(params, Tensor) else list(params)
    if not given:
        raise ValueError(
            "there are no parameters. A generator such as model.parameters() can be used only "
            "once: call it again, or keep it in a list."
        )
    for parameter in given:
        if not isinstance(parameter, Tensor) or parameter.op is not None:
            what = "a computed Tensor" if isinstance(parameter, Tensor) else repr(parameter)[:60]
            raise TypeError(
                f"a parameter is a leaf Tensor, not {what}. "
                "Make one with nn.Parameter(values), or pass model.parameters()."
            )
    return list(dict.fromkeys(given))

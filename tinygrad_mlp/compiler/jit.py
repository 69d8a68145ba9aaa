"""tm.jit: finds the plan whose guards hold, or makes one."""

from __future__ import annotations

import functools
import sys
import threading
import types
import warnings
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tinygrad_mlp.autograd import Tensor
from tinygrad_mlp.autograd.dispatch import SEVERED
from tinygrad_mlp.autograd.errors import TraceError
from tinygrad_mlp.autograd.mode import mode
from tinygrad_mlp.compiler.tracing.arguments import items_of, rebuilt, with_tensors
from tinygrad_mlp.compiler.tracing.guards import LAYOUT, MISS, Inlined

if TYPE_CHECKING:
    from tinygrad_mlp.compiler.plan import Plan

MAX_RETRACES = 8  # for changed values, before calls that would need another run eagerly
MAX_LAYOUTS = 32  # the same, for changed shapes and dtypes
CALLS_PER_RETRACE = 1000  # a function earns one more retrace with every so many calls


class RetraceWarning(RuntimeWarning):
    """A compiled function runs eagerly, because something that it depends on keeps changing."""


class Compiled(Inlined):
    """A function under `tm.jit`. `traces` counts how often it has been compiled."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.traces = 0
        self._plans: list[Plan] = []  # the most recently used first
        self._latest: Callable[..., Any] = lambda args, kwargs, repeats: MISS
        self._calls = 0
        self._retraces: Counter[bool] = Counter()  # by whether a layout was the cause
        self._warned = False
        self._lock = threading.RLock()  # calls share the plans' buffers

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if mode.tracer is None:
            with self._lock:
                self._calls += 1
                result = self._latest(args, kwargs, 1)
            if result is not MISS:
                return result
        return self.repeat(1, *args, **kwargs)

    def repeat(self, times: int, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function `times` times in a native loop, and return the last result.

        Ctrl-C waits for the loop to end.
        """
        if times < 1:
            raise ValueError(f"repeat: times is 1 or more, not {times}")
        if mode.tracer is None:
            with self._lock:
                self._calls += times
                result = self._run_compiled(times, args, kwargs)
            if result is not MISS:
                return result
        args, kwargs = with_tensors((args, kwargs))
        for _ in range(times):
            result = self.function(*args, **kwargs)
        return result if mode.tracer else _without_graph(result)

    def ir(self, *args: Any, **kwargs: Any) -> str:
        """The kernels that these arguments compile to, as text. Nothing is run."""
        from tinygrad_mlp.compiler.printing import format_schedule

        return format_schedule(self._compile(args, kwargs).executable.schedule)

    def llvm_ir(self, *args: Any, **kwargs: Any) -> str:
        """The LLVM assembly that these arguments compile to. Nothing is run."""
        return self._compile(args, kwargs).executable.assembly

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Plan:
        from tinygrad_mlp.compiler.plan import Plan  # and with it llvmlite
        from tinygrad_mlp.compiler.tracing.trace import trace

        return Plan(trace(self.function, args, kwargs))

    def _run_compiled(self, times: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for plan in self._plans:
            result = self._run_plan(plan, times, args, kwargs)
            if result is not MISS:
                return result
        if self._plans and not self._may_retrace(self._plans[0].cause_of_miss(args, kwargs)):
            return MISS
        plan = self._compile(args, kwargs)
        self.traces += 1
        self._plans = [plan, *self._plans[: MAX_RETRACES + MAX_LAYOUTS]]
        return self._run_plan(plan, times, args, kwargs)

    def _run_plan(
        self, plan: Plan, times: int, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if times > 1 and plan.reads_gradients:
            raise TraceError("a repeated function must clear its gradients before it adds to them")
        result = plan.call(args, kwargs, times)
        if result is not MISS and self._latest is not plan.call:
            self._latest = plan.call
            self._plans = [plan, *(other for other in self._plans if other is not plan)]
        return result

    def _may_retrace(self, cause: str) -> bool:
        layout = cause.startswith(LAYOUT)
        allowed = (MAX_LAYOUTS if layout else MAX_RETRACES) + self._calls // CALLS_PER_RETRACE
        if self._retraces[layout] < allowed:
            self._retraces[layout] += 1
            return True
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"tm.jit: {cause} keeps changing, so {getattr(self, '__name__', 'the function')} "
                "runs eagerly whenever it is new. Pass a changing number as a float argument, and "
                "pad batches to a few shapes.",
                RetraceWarning,
                stacklevel=5,
            )
        return False

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        """Copies and pickles compile again where they are called."""
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Compiled, (self.function,))


def _without_graph(result: Any) -> Any:
    from tinygrad_mlp.compiler.plan import output

    if isinstance(result, Tensor):
        grad = result._stored_grad() if result.op is None else None
        return output(result.numpy(), SEVERED if result._needs else 0, result.name, grad)
    items = items_of(result)
    return result if items is None else rebuilt(result, [_without_graph(x) for _, x in items])


def jit(function: Callable[..., Any]) -> Compiled:
    """Compile a function, with any backward pass and update in it, to one native call.

    It gives what it gives without `jit`, up to rounding, or raises `TraceError`. Arrays arrive as
    Tensors, and the results carry no graph.

    >>> import numpy as np
    >>> jit(lambda x: np.tanh(x).sum())(np.zeros(3))
    Tensor(0.)
    """
    if not callable(function):
        raise TypeError(f"tm.jit takes a function, not {type(function).__name__}. Use @tm.jit.")
    return Compiled(function)

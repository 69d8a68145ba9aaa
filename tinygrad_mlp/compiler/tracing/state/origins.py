"""Whose code a function or class is, and what cannot be watched at all."""

import enum
import functools
import sys
import sysconfig
import types
from typing import Any

from tinygrad_mlp.autograd.errors import TraceError

_PACKAGE = __name__.partition(".")[0]
_DEFINED_IN_C = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_TRUSTED_PACKAGES = {"numpy", "scipy", "pandas", "pytest", "_pytest", "typing_extensions"}

# These give another answer each time, or have an effect, with nothing in memory to show for it.
_OUTER_MODULES = {
    *("time", "datetime", "secrets", "uuid", "logging", "subprocess", "socket", "importlib"),
    *("os", "posix", "nt", "genericpath", "io", "_io", "pathlib", "glob", "shutil", "tempfile"),
}
_OUTER_NAMES = {
    *("input", "breakpoint", "eval", "exec", "globals", "__import__"),
    *("default_rng", "RandomState", "SeedSequence", "Random", "SystemRandom"),
    *("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"),
    *("load", "loadtxt", "genfromtxt", "fromfile", "read_csv", "save", "savez", "savetxt"),
}


class Origin(enum.Enum):
    USER = enum.auto()  # any code that is none of the others: followed and guarded in full
    LIBRARY = enum.auto()  # our layers and optimizers, which keep their state on their instances
    ENGINE = enum.auto()  # Tensors and the compiler, which tell the tracer what they do
    TRUSTED = enum.auto()  # NumPy, SciPy and the standard library, whose globals are constants


def module_of(value: Any) -> Any:
    """The name of the module that defined a function or a class, where `__module__` misleads."""
    name = getattr(value, "__module__", None)
    if not isinstance(value, type):
        return name
    if value.__flags__ & _DEFINED_IN_C or hasattr(name, "__get__"):
        return name if isinstance(name, str) else "builtins"  # Cython puts a descriptor there
    # A class made by exec, by a metaclass or in an unregistered module claims a home that it lacks.
    if _is_standard(str(name)):
        held = getattr(sys.modules.get(str(name)), "__dict__", {}).get(
            value.__qualname__.split(".")[0]
        )
        if held is None or (held is not value and "." not in value.__qualname__):
            return "__main__"
    return name


def origin_of_scope(scope: dict[str, Any]) -> Origin:
    """Of a module's globals. One that is not in `sys.modules` may have borrowed its name."""
    name = scope.get("__name__")
    registered = getattr(sys.modules.get(str(name)), "__dict__", None) is scope
    return Origin.USER if _is_standard(str(name)) and not registered else origin_of(name)


def origin_of(module_name: Any) -> Origin:
    if not isinstance(module_name, str):
        return Origin.USER
    package, _, rest = module_name.partition(".")
    if package == _PACKAGE:
        return Origin.ENGINE if rest.startswith(("autograd", "compiler")) else Origin.LIBRARY
    trusted = package in _TRUSTED_PACKAGES or package.startswith("_cython") or _is_standard(package)
    return Origin.TRUSTED if trusted else Origin.USER


@functools.cache
def _is_standard(package: str) -> bool:
    """A user's own file may have the name of a standard module."""
    file = getattr(sys.modules.get(package), "__file__", None)
    homes = sys.base_prefix, sys.base_exec_prefix, sysconfig.get_path("stdlib")
    return package in sys.stdlib_module_names and (file is None or file.startswith(homes))


def unwatchable(path: str, what: str, fix: str) -> TraceError:
    return TraceError(
        f"the function uses {path}, {what}, which cannot be watched for changes between calls. "
        + fix
    )


def refuse_outer_world(path: str, value: Any) -> None:
    """Refuse a clock, a file or a fresh generator, and native code that might hide one."""
    module = module_of(value)
    if not isinstance(module, str):
        return
    origin = origin_of(module)
    if origin is Origin.TRUSTED:
        name = getattr(value, "__name__", "") if callable(value) else ""
        refused = module.partition(".")[0] in _OUTER_MODULES or name in _OUTER_NAMES
    else:
        native = isinstance(value, types.BuiltinFunctionType) or "cython" in type(value).__name__
        refused = origin is Origin.USER and native
    if refused:
        raise TraceError(
            f"the function uses {path}, which may do something new in each call, but would run "
            "only once. Use it outside and pass any result in, or draw with tm.rand and tm.randn."
        )


def has_hidden_state(kind: type) -> bool:
    """Whether instances keep state in C, as an iterator or a file does."""
    if kind is object or issubclass(kind, types.SimpleNamespace):
        return False
    made_by = next(vars(base)["__new__"] for base in kind.__mro__ if "__new__" in vars(base))
    native = isinstance(made_by, types.BuiltinFunctionType) and made_by is not object.__new__
    return native or any(
        base.__flags__ & _DEFINED_IN_C and base.__basicsize__ > object.__basicsize__
        for base in kind.__mro__
    )

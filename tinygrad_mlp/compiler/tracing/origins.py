"""Whose code a function or class is, and which names it can read."""

import dis
import enum
import functools
import sys
import sysconfig
from types import CodeType, ModuleType
from typing import Any, NamedTuple

_PACKAGE = __name__.partition(".")[0]


class Origin(enum.Enum):
    USER = enum.auto()  # followed and guarded in full
    LIBRARY = enum.auto()  # our layers and optimizers: followed, but their globals are constants
    FOREIGN = enum.auto()  # the engine, NumPy, the standard library: trusted to hide no state


def origin_of(module_name: Any) -> Origin:
    if not isinstance(module_name, str):
        return Origin.USER
    package, _, rest = module_name.partition(".")
    if package == _PACKAGE:
        engine = rest.startswith(("autograd", "compiler"))
        return Origin.FOREIGN if engine else Origin.LIBRARY
    module = sys.modules.get(module_name)
    if module is None or package == "__main__":
        return Origin.USER
    file = getattr(module, "__file__", None)
    if file is None:
        return Origin.FOREIGN if package in sys.stdlib_module_names else Origin.USER
    installed = file.startswith(_install_folders()) or "-packages" in file
    return Origin.FOREIGN if installed and not _builds_on_us(package) else Origin.USER


@functools.cache
def _install_folders() -> tuple[str, ...]:
    return tuple(
        {sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")}
    )


@functools.cache
def _builds_on_us(package: str) -> bool:
    """Whether an installed package imports this one, as a user's own models would."""
    if package in sys.stdlib_module_names or package in ("numpy", "scipy"):
        return False
    modules = [m for name, m in list(sys.modules.items()) if name.partition(".")[0] == package]
    values = (
        value for module in modules for value in list(getattr(module, "__dict__", {}).values())
    )
    return any(_home(value).partition(".")[0] == _PACKAGE for value in values)


def _home(value: Any) -> str:
    if type(value) is ModuleType:
        return value.__name__
    return str(value.__module__) if issubclass(type(value), type) else ""


class Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]  # with its strings, any of which may name one
    imports: frozenset[str]


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> Names:
    """The names in `code` and in the functions nested in it."""
    found: dict[str, set[str]] = {"GLOBAL": set(), "other": set(), "IMPORT_NAME": set()}
    for instruction in dis.get_instructions(code):
        if instruction.opcode in dis.hasname:
            operation = instruction.opname
            is_global = operation.endswith(("_GLOBAL", "LOAD_NAME"))
            found.get("GLOBAL" if is_global else operation, found["other"]).add(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            for names, nested in zip(found.values(), names_in(constant), strict=True):
                names |= nested
        for text in constant if isinstance(constant, tuple) else (constant,):
            if isinstance(text, str):
                found["other"].add(text)
    return Names(*map(frozenset, found.values()))

"""Every op's cases. Each module here lists its own in `CASES`, and is found automatically."""

import importlib
import pkgutil

ALL_CASES = [
    case
    for module in pkgutil.iter_modules(__path__)
    for case in importlib.import_module(f"{__name__}.{module.name}").CASES
]

"""Public names that are imported on first use, which keeps start-up short."""

import functools
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def imported(reference: str) -> Any:
    """What "module:attribute" names."""
    module, _, attribute = reference.partition(":")
    return functools.reduce(getattr, attribute.split("."), importlib.import_module(module))


def exporter(package: str, names: Mapping[str, Sequence[str]]) -> Callable[[str], object]:
    """A module-level `__getattr__` for `package`, given the names that each module supplies."""
    sources = {name: module for module, listed in names.items() for name in listed}
    namespace = vars(sys.modules[package])
    namespace["__all__"] = sorted(sources)
    namespace["__dir__"] = lambda: sorted({*namespace, *sources})

    def find(name: str) -> object:
        if name not in sources:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        namespace[name] = getattr(importlib.import_module(sources[name]), name)
        return namespace[name]

    return find

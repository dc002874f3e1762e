"""How the driver's process comes by the driver."""

import functools
import importlib.util
import io
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from nnapy.graph import BadData
from nnapy.hal import Driver
from nnapy.hal.driver import checked_drivers
from nnapy.lazy import imported

# An entry point's "module:attribute", what such a name stands for, or a driver to copy.
Maker: TypeAlias = str | Callable[[], Driver | Sequence[Driver]] | Driver
# The name under which the owner's script runs again, which its `if __name__ == "__main__"` does not match.
SCRIPT = "__nnapy_main__"


class DriverSource(NamedTuple):
    pickled: bytes
    # The file of each module that the pickle refers to, since not all can be imported by name.
    files: dict[str, str]
    # None takes the first.
    name: str | None

    @staticmethod
    def of(maker: Maker, name: str | None) -> "DriverSource":
        if SCRIPT in sys.modules:
            raise BadData(
                'a script that isolates its own driver must do so under `if __name__ == "__main__":`'
            )
        try:
            pickled = pickle.dumps(maker)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise BadData(
                f"a driver to isolate must be defined at the top level of a module: {error}"
            ) from error
        modules = {name: module for name, module in list(sys.modules.items()) if name.encode() in pickled}
        files = {
            name: file for name, module in modules.items() if (file := getattr(module, "__file__", None))
        }
        return DriverSource(pickled, files, name)

    def drivers(self) -> tuple[Driver, ...]:
        maker = _Unpickler(self).load()
        maker = imported(maker) if isinstance(maker, str) else maker
        return checked_drivers(maker if isinstance(maker, Driver) else maker())


class _Unpickler(pickle.Unpickler):
    def __init__(self, source: DriverSource) -> None:
        super().__init__(io.BytesIO(source.pickled))
        self._files = source.files

    def find_class(self, module: str, name: str) -> object:
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            spec = importlib.util.spec_from_file_location(
                SCRIPT if module == "__main__" else module, self._files.get(module)
            )
            if spec is None or spec.loader is None:
                raise BadData(f"{module}.{name} must be defined in a file, to be isolated") from None
        loaded = sys.modules[module] = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(loaded)
        return functools.reduce(getattr, name.split("."), loaded)

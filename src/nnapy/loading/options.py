"""How a model's graphs are compiled and run."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypedDict

from nnapy.graph import Graph, Preference, Priority
from nnapy.hal import Driver
from nnapy.runtime.compilation import Devices, Mode


class CompileOptions(TypedDict, total=False):
    """Those of `Compilation`."""

    devices: Devices | None
    threads: int
    mode: Mode | str | None
    preference: Preference
    priority: Priority
    timeout: float | None
    cache_dir: str | os.PathLike[str] | None
    cache_token: bytes | None
    pinned: Mapping[int, Driver | str] | None
    late_errors: bool


class ModelOptions(NamedTuple):
    compiling: CompileOptions
    allow_fp16: bool = False
    # In seconds.
    loop_timeout: float | None = None
    run_timeout: float | None = None
    # A delegate's two hooks: the devices for one graph, and a wrapper of each compilation and run.
    place: Callable[[Graph], CompileOptions] | None = None
    watch: Callable[[Callable[[], Any]], Any] | None = None
    # Whether `place` may choose a device that needs a compilation for each shape.
    each_shape: bool = False

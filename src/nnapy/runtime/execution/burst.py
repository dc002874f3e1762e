"""A series of executions of one compilation, for which drivers may keep resources."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from nnapy.graph import BadData, BadState
from nnapy.hal import PreparedModel
from nnapy.runtime.checks import wrong_kind
from nnapy.runtime.compilation import Compilation
from nnapy.runtime.program.segments import Segment


class Burst:
    """Pass it to `Execution.compute`, one execution at a time."""

    def __init__(self, compilation: Compilation) -> None:
        if not isinstance(compilation, Compilation):
            raise wrong_kind("the compilation", "a Compilation", compilation)
        self._program = compilation.program
        self._in_use = threading.Lock()
        self._opened: dict[Segment, PreparedModel] = {}

    @contextmanager
    def claimed_for(self, compilation: Compilation) -> Iterator[dict[Segment, PreparedModel]]:
        if compilation.program is not self._program:
            raise BadData("the burst and the execution come from different compilations")
        if not self._in_use.acquire(blocking=False):
            raise BadState("the burst is in use by another execution")
        try:
            yield self._opened
        finally:
            self._in_use.release()

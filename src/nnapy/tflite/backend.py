"""How an interpreter's graphs are compiled and run. The delegate has its own variant."""

from collections.abc import Callable, Sequence
from typing import Any

from nnapy.graph import Array, Graph
from nnapy.graph.limits import MAXIMUM_LOOP_TIMEOUT_NS
from nnapy.runtime import Compilation

# LiteRT does not limit loops, so they get the most that NNAPI allows.
LOOP_SECONDS = MAXIMUM_LOOP_TIMEOUT_NS / 1e9


class Backend:
    """`options` are those of `Compilation`."""

    def __init__(self, allow_fp16: bool = False, loop_timeout: float | None = None, **options: Any) -> None:
        self.allow_fp16 = allow_fp16
        self.loop_timeout = loop_timeout or LOOP_SECONDS
        self.options = options

    def compile(self, graph: Graph, **overrides: Any) -> Compilation:
        return Compilation(graph, **self.options | overrides)

    def bind(
        self, compilation: Compilation, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> Callable[[], object]:
        return compilation.bind(inputs, outputs, loop_timeout=self.loop_timeout)

    def run(self, compilation: Compilation, inputs: Sequence[Array]) -> list[Array]:
        return compilation.run(inputs, loop_timeout=self.loop_timeout)

"""One subgraph of a model, compiled once for each set of input shapes."""

import os
import threading
from collections.abc import Callable, Sequence

from nnapy.graph import Array, Graph, Shape
from nnapy.ops.evaluate import check_constants, specialize
from nnapy.runtime import Compilation
from nnapy.tflite.backend import Backend
from nnapy.tflite.convert import convert
from nnapy.tflite.file.source import Source

KEPT_COMPILATIONS = 16


class ProcessLock:
    """A lock for each process, since a thread that holds one does not follow a fork to release it."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def __call__(self) -> threading.Lock:
        process = os.getpid()
        return self._locks.get(process) or self._locks.setdefault(process, threading.Lock())


class Program:
    """Any number of threads may use it. Shapes are given for the inputs and then for the variables."""

    def __init__(
        self, source: Source, index: int, backend: Backend, outputs: Sequence[int] | None = None
    ) -> None:
        source.check_intact()
        self.source = source
        self.subgraph = source.file.subgraphs[index]
        self.outputs = self.subgraph.outputs if outputs is None else tuple(outputs)
        self.backend = backend
        graph, self.variables = convert(source.file, index, outputs)
        self.graph = graph._replace(relaxed=backend.allow_fp16)
        self._compilations: dict[tuple[Shape, ...], Compilation] = {}
        self._lock = ProcessLock()

    def specialized(self, shapes: Sequence[Shape]) -> Graph:
        self.source.check_intact()
        graph = specialize(self.graph, shapes)
        if not _calls_subgraphs(graph):
            return graph
        from nnapy.ops.control.unroll import unrolled  # most models start without it

        return unrolled(graph)

    def compiled(self, shapes: Sequence[Shape]) -> Compilation:
        key = tuple(shapes)
        with self._lock():
            # The most recently used comes last.
            compilation = self._compilations.pop(key, None)
            if compilation is None:
                compilation = self.backend.compile(self.specialized(key))
                self.source.release_pages()
            self._compilations[key] = compilation
            if len(self._compilations) > KEPT_COMPILATIONS:
                del self._compilations[next(iter(self._compilations))]
        return compilation

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs and then the variables, in new arrays of whatever shapes result."""
        self.source.check_intact()
        return self.backend.run(self.compiled([array.shape for array in inputs]), inputs)

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Callable[[], object]:
        """A call that runs on these very arrays."""
        compilation = self.compiled([array.shape for array in inputs])
        compute = self.backend.bind(compilation, inputs, outputs)
        if not self.source.is_mapped:
            return compute
        check_intact = self.source.check_intact

        def checked() -> None:
            check_intact()
            compute()

        # Generated code does not need the file, but the reference does if it has to take over the run.
        def checked_on_fallback() -> None:
            token = check_constants.set(check_intact)
            try:
                compute()
            finally:
                check_constants.reset(token)

        return checked_on_fallback if _holds_its_constants(compilation) else checked


def _calls_subgraphs(graph: Graph) -> bool:
    return any(any(step.op.subgraphs()) for step in graph.operations)


def _holds_its_constants(compilation: Compilation) -> bool:
    """Whether all of the model became generated code, which has packed its own copy of the weights."""
    graph = compilation.graph
    return (
        all(partition.device.name == "nnapy-cpu" for partition in compilation.plan.partitions)
        and all(graph.operands[index].is_static for step in graph.operations for index in step.outputs)
        and not _calls_subgraphs(graph)
        and all(graph.operands[index].value is None for index in graph.outputs)
    )

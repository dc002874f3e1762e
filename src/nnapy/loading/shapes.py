"""The one place where a procedure is specialised for the shapes of its inputs, and its compilations kept."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from nnapy.graph import Array, Graph, Operand, Shape
from nnapy.graph.backing import reclaim
from nnapy.graph.limits import MAXIMUM_LOOP_TIMEOUT_NS, TimeLimits
from nnapy.lazy import ProcessLock
from nnapy.loading import Procedure
from nnapy.loading.options import ModelOptions
from nnapy.ops.evaluate import specialize
from nnapy.runtime import checks
from nnapy.runtime.compilation import Compilation
from nnapy.runtime.program.segments import RunOptions, store

KEPT_COMPILATIONS = 16
# A shape for each input, and then for each variable.
InputShapes = tuple[Shape, ...]
T = TypeVar("T")


class ShapeCache:
    """A procedure that runs at any shapes. Any number of threads may use it.

    The `content` of its file is given back once a run is ready, unless a device still reads it.
    """

    def __init__(
        self, procedure: Procedure, options: ModelOptions, content: memoryview | None = None
    ) -> None:
        self.procedure, self._options, self._content = procedure, options, content
        self._graph = procedure.graph._replace(relaxed=options.allow_fp16)
        # A file does not limit its loops, so they get the most that NNAPI allows.
        self._loop_timeout = options.loop_timeout or MAXIMUM_LOOP_TIMEOUT_NS / 1e9
        self._run_options = RunOptions(TimeLimits(None, checks.loop_nanoseconds(self._loop_timeout)))
        # The most recently used comes last.
        self._compilations: dict[InputShapes, Compilation] = {}
        self._lock = ProcessLock()

    def compilation_for(self, shapes: InputShapes) -> Compilation:
        """Chooses the code for these shapes. Nothing else takes its graph to be specialised for them."""
        with self._lock():
            compilation = self._compilations.pop(shapes, None) or self._compiled(shapes)
            self._compilations[shapes] = compilation
            if len(self._compilations) > KEPT_COMPILATIONS:
                del self._compilations[next(iter(self._compilations))]
        return compilation

    def output_shapes(self, shapes: InputShapes) -> Sequence[Shape | None]:
        """Of the outputs and then the variables. None is a shape that only a run can tell."""
        return self.compilation_for(shapes).program.output_shapes(shapes)

    def operands(self, shapes: InputShapes) -> Sequence[Operand]:
        """All of the graph's, with their shapes. This may take a pass over the graph."""
        return self.compilation_for(shapes).program.operands_for(shapes)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs and then the variables, in new arrays of whatever shapes result."""
        run = self.compilation_for(tuple([array.shape for array in inputs])).run
        outputs = self._watched(
            run, inputs, timeout=self._options.run_timeout, loop_timeout=self._loop_timeout
        )()
        reclaim(self._content)
        return outputs

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Callable[[], object]:
        """A call that runs on these very arrays. Outputs have their `output_shapes`, and overlap nothing."""
        if self._options.run_timeout:
            return lambda: store(self.run(inputs), outputs)
        program = self.compilation_for(tuple([array.shape for array in inputs])).program
        bound = self._watched(program.bind, inputs, outputs, self._run_options)()
        reclaim(self._content)
        return self._watched(bound.run)

    def _compiled(self, shapes: InputShapes) -> Compilation:
        graph, place = _specialised(self._graph, shapes), self._options.place
        options = self._options.compiling | (place(graph) if place else {})
        return self._watched(Compilation, graph, **options)()

    def _watched(self, function: Callable[..., T], *arguments: object, **named: object) -> Callable[[], T]:
        call = partial(function, *arguments, **named) if arguments else function
        return partial(self._options.watch, call) if self._options.watch else call


def _specialised(graph: Graph, shapes: InputShapes) -> Graph:
    graph = specialize(graph, shapes)
    if not any(any(operation.op.subgraphs()) for operation in graph.operations):
        return graph
    from nnapy.ops.control.unroll import unrolled  # most models start without it

    return unrolled(graph)

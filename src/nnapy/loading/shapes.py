"""The one place that decides which compilation of a procedure serves some shapes, and that keeps them.

The shapes that the file declares get code of their own. All others share a compilation whose graph leaves
open the axes that the file does, and those that were resized.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar, cast

from nnapy.graph import Array, BadData, Graph, Operand, Shape
from nnapy.graph.backing import reclaim
from nnapy.graph.limits import ENDLESS_NS, TimeLimits
from nnapy.lazy import ProcessLock
from nnapy.loading import ProcedureGraph
from nnapy.loading.options import ModelOptions
from nnapy.ops.evaluate import Specialized, specialize
from nnapy.runtime import checks
from nnapy.runtime.compilation import Compilation, drivers_named
from nnapy.runtime.program.segments import RunOptions, store

KEPT_COMPILATIONS = 16
# A shape for each input, and then for each variable.
InputShapes = tuple[Shape, ...]
# With None for a length that is open.
Pattern = tuple[int | None, ...]
Patterns = tuple[Pattern, ...]
MOST_COLOURS = 4
T = TypeVar("T")


class ShapeCache:
    """A procedure that runs at any shapes. Any number of threads may use it.

    The `content` of its file is given back once a run is ready, unless a device still reads it.
    """

    def __init__(
        self, procedure: ProcedureGraph, options: ModelOptions, content: memoryview | None = None
    ) -> None:
        self.procedure, self._options, self._content = procedure, options, content
        self._graph = procedure.graph._replace(relaxed=options.allow_fp16)
        # A file does not limit its loops.
        timeout = checks.nanoseconds(options.loop_timeout) if options.loop_timeout else ENDLESS_NS
        self._run_options = RunOptions(TimeLimits(None, min(timeout, ENDLESS_NS)))
        self._declared = (
            *(port.shape for port in procedure.inputs),
            *(v.initial.shape for v in procedure.variables),
        )
        self._patterns = (
            *(port.pattern for port in procedure.inputs),
            *self._declared[len(procedure.inputs) :],
        )
        named = options.compiling.get("devices")
        self._may_open = not (options.each_shape or options.compiling.get("pinned")) and (
            named is None or all(driver.open_sizes for driver in drivers_named(named))
        )
        # The most recently used comes last.
        self._compilations: dict[Patterns, Compilation] = {}
        self._latest: tuple[InputShapes, Patterns, Compilation] | None = None
        # Whether the content has been read since it was last given back.
        self._is_in_use = True
        self._lock = ProcessLock()

    def compilation_for(self, patterns: Patterns) -> Compilation:
        """One whose inputs have just these shapes."""
        with self._lock():
            compilation = self._compilations.pop(patterns, None) or self._compiled(patterns)
            self._compilations[patterns] = compilation
            if len(self._compilations) > KEPT_COMPILATIONS:
                del self._compilations[next(iter(self._compilations))]
        return compilation

    def serving(self, shapes: InputShapes) -> Compilation:
        """The one that runs these shapes. That never depends on what ran before."""
        latest = self._latest
        if latest is None or latest[0] != shapes:
            is_exact = shapes == self._declared or not self._may_open
            patterns = shapes if is_exact else tuple(map(_opened, shapes, self._declared, self._patterns))
            is_same = latest is not None and latest[1] == patterns
            compilation = latest[2] if latest and is_same else self.compilation_for(patterns)
            latest = self._latest = shapes, patterns, compilation
        return latest[2]

    def is_general(self, shapes: InputShapes) -> bool:
        """Whether these share their code and its memory with other shapes, so that binding holds little."""
        return self._may_open and shapes != self._declared and self.serving(shapes).program.sole is not None

    def output_shapes(self, shapes: InputShapes) -> Sequence[Shape | None]:
        """Of the outputs and then the variables. None is a shape that only a run can tell."""
        try:
            return self.serving(shapes).program.output_shapes(shapes)
        except BadData:
            # The rules then count the operations as the file does.
            specialize(self._graph, shapes)
            raise

    def operands(self, shapes: InputShapes) -> Sequence[Operand]:
        """All of the graph's, with their shapes. This may take a pass over the graph."""
        return self.serving(shapes).program.operands_for(shapes)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs and then the variables, in new arrays of whatever shapes result."""
        run = self.serving(tuple([array.shape for array in inputs])).run_within
        return self._ready(run, inputs, self._options.run_timeout, self._run_options.limits.loop_timeout)

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Callable[[], object]:
        """A call that runs on these very arrays. Outputs have their `output_shapes`, and overlap nothing."""
        if self._options.run_timeout:
            return lambda: store(self.run(inputs), outputs)
        program = self.serving(tuple([array.shape for array in inputs])).program
        return self._watched(self._ready(program.bind, inputs, outputs, self._run_options).run)

    def bind_inputs(self, inputs: Sequence[Array]) -> Callable[[], list[Array]]:
        """A call that does what `run` does, on these very arrays."""
        if self._options.run_timeout:
            return partial(self.run, inputs)
        program = self.serving(tuple([array.shape for array in inputs])).program
        return self._watched(self._ready(program.bind_inputs, inputs, self._run_options))

    def _ready(self, function: Callable[..., T], *arguments: object) -> T:
        result = self._watched(function, *arguments)()
        if self._is_in_use:
            self._is_in_use = False
            reclaim(self._content)
        return result

    def _compiled(self, patterns: Patterns) -> Compilation:
        graph: Graph = Specialized(*specialize(self._graph, cast(InputShapes, patterns)))
        place = self._options.place
        if not self._may_open and any(any(operation.op.subgraphs()) for operation in graph.operations):
            from nnapy.ops.control.unroll import unrolled  # most models start without it

            graph = unrolled(graph)
        self._is_in_use = True
        options = self._options.compiling | (place(graph) if place else {})
        return self._watched(Compilation, graph, **options)()

    def _watched(self, function: Callable[..., T], *arguments: object, **named: object) -> Callable[[], T]:
        call = partial(function, *arguments, **named) if arguments else function
        return partial(self._options.watch, call) if self._options.watch else call


def _opened(shape: Shape, declared: Shape, pattern: Pattern) -> Pattern:
    if len(shape) != len(declared):
        return (None,) * len(shape)
    # The sides of an image change together, though one may happen to be as declared.
    is_resized = len(shape) >= 4 and any(
        n != own for n, own in zip(shape[1:], pattern[1:], strict=True) if own
    )
    return tuple(
        [
            None if length != own or (is_resized and axis and length > MOST_COLOURS) else length
            for axis, (length, own) in enumerate(zip(shape, pattern, strict=True))
        ]
    )

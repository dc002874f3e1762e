"""A partitioned graph: segments that run in turn, and the tensors that pass between them."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from nnapy.graph import Array, BadData, Error, Graph, Operand, Shape
from nnapy.graph.backing import keep
from nnapy.hal.memory import aligned_bytes, tensor_in
from nnapy.ops.control import check_deadline, limited
from nnapy.ops.evaluate import specialize
from nnapy.runtime.planning import Plan
from nnapy.runtime.program.segments import (
    Bound,
    DeviceSegment,
    Runnable,
    RunOptions,
    Segment,
    Spare,
    Values,
    store,
)

# What a segment reads in place of an input that its operation leaves out.
OMITTED = -1


class PartitionedGraph(Runnable):
    """Immutable, so that any number of threads may run it. `graph` is simplified."""

    def __init__(self, graph: Graph, segments: Sequence[Segment], plan: Plan, spare: Spare | None) -> None:
        self.graph, self.segments, self.plan, self._spare = graph, segments, plan, spare
        self._written = {index for segment in segments for index in segment.outputs}
        needed = {*graph.outputs, *(index for segment in segments for index in segment.inputs)} - {OMITTED}
        # Values known before a run: the constants that no device holds.
        self._known = {index: graph.operands[index].value for index in needed - self._written}
        self._known[OMITTED] = None
        keep(*self._known.values())
        last_use = {
            index: n for n, segment in enumerate(segments) for index in (*segment.outputs, *segment.inputs)
        }
        self._expiring: list[list[int]] = [[] for _ in segments]
        for index in self._written.difference(graph.outputs):
            self._expiring[last_use[index]].append(index)
        # The segment that is the whole program, if there is one.
        self.sole: DeviceSegment | None = None
        if len(segments) == 1 and isinstance(segment := segments[0], DeviceSegment):
            is_whole = (tuple(segment.inputs), tuple(segment.outputs)) == (graph.inputs, graph.outputs)
            self.sole = segment if is_whole else None

    def run(self, inputs: Values, options: RunOptions) -> list[Array]:
        if self.sole is not None:
            return self.sole.run(inputs, options)
        try:
            return self.walk(inputs, lambda segment, values: self._run_segment(segment, values, options))
        except Error as error:
            return self._replacement(error).run(inputs, options.for_fallback())

    def walk(self, inputs: Values, run: Callable[[Segment, Values], Sequence[Array]]) -> list[Array]:
        """The outputs, given a way to run each segment."""
        values = self._known | dict(zip(self.graph.inputs, inputs, strict=True))
        for segment, expiring in zip(self.segments, self._expiring, strict=True):
            values.update(
                zip(segment.outputs, run(segment, [values[i] for i in segment.inputs]), strict=True)
            )
            for index in expiring:
                del values[index]
        outputs, fresh = [], self._written.intersection(self.graph.outputs)
        for index in self.graph.outputs:
            value = _present(values[index])
            outputs.append(value if index in fresh else value.copy())
            fresh.discard(index)
        return outputs

    def operands_for(self, shapes: Sequence[Shape | None]) -> Sequence[Operand]:
        """The operands, with the shapes that follow from those of the inputs. None omits an input."""
        declared = [self.graph.operands[index].shape for index in self.graph.inputs]
        if None not in shapes and declared == list(shapes):
            return self.graph.operands
        return specialize(self.graph, shapes).operands

    def results_for(self, shapes: Sequence[Shape | None]) -> list[Operand]:
        if self.sole is not None and (known := self.sole.output_shapes(shapes)) is not None:
            pairs = zip(self.graph.results, known, strict=True)
            return [result if shape is None else result._replace(shape=shape) for result, shape in pairs]
        operands = self.operands_for(shapes)
        return [operands[index] for index in self.graph.outputs]

    def output_shapes(self, shapes: Sequence[Shape | None]) -> Sequence[Shape | None]:
        """None is a shape that depends on the data."""
        if self.sole is not None and (known := self.sole.output_shapes(shapes)) is not None:
            return known
        return [result.dims if result.is_static else None for result in self.results_for(shapes)]

    def bind_inputs(self, inputs: Values, options: RunOptions) -> Callable[[], list[Array]]:
        return self.sole.bind_inputs(inputs, options) if self.sole else super().bind_inputs(inputs, options)

    def checked_bind(self, inputs: Values, outputs: Sequence[Array], options: RunOptions) -> Bound:
        """Like `bind`, for arrays that a user chose."""
        results = self.results_for([None if value is None else value.shape for value in inputs])
        for position, (result, output) in enumerate(zip(results, outputs, strict=True)):
            if not result.admits(output.shape):
                raise BadData(f"output {position} is {result}, not of shape {list(output.shape)}")
        if not all(result.is_static for result in results) or _overlap(inputs, outputs):
            return super().bind(inputs, outputs, options)
        return self.bind(inputs, outputs, options)

    def bind(self, inputs: Values, outputs: Sequence[Array], options: RunOptions) -> Bound:
        """Drivers take it that the outputs have the shapes of `output_shapes`, and overlap nothing."""
        if self.sole is not None:
            return self.sole.bind(inputs, outputs, options)
        operands = self.operands_for([None if value is None else value.shape for value in inputs])
        if not all(operands[index].is_static for index in self._written):
            return super().bind(inputs, outputs, options)
        parts = self._bound_segments(operands, inputs, outputs, options)
        if len(parts) == 1:
            return parts[0]

        def run_all() -> None:
            for part in parts:
                part.run()

        def recover_all(error: Exception) -> None:
            store(self._replacement(error).run(inputs, options), outputs)

        return Bound(run_all, recover_all)

    def _bound_segments(
        self, operands: Sequence[Operand], inputs: Values, outputs: Sequence[Array], options: RunOptions
    ) -> list[Bound]:
        """Each segment bound to its arrays. Temporaries of one size share memory when they can."""
        arrays = self._known | dict(zip(self.graph.inputs, inputs, strict=True))
        copies = []
        for index, output in zip(self.graph.outputs, outputs, strict=True):
            if index in arrays:
                copies.append(Bound(functools.partial(np.copyto, output, _present(arrays[index]))))
            else:
                arrays[index] = output
        parts, rooms = [], {}
        free: dict[int, list[Array]] = defaultdict(list)
        for segment, expiring in zip(self.segments, self._expiring, strict=True):
            for index in segment.outputs:
                if index not in arrays:
                    size = operands[index].nbytes
                    rooms[index] = free[size].pop() if free[size] else aligned_bytes(size)
                    arrays[index] = tensor_in(rooms[index], operands[index])
            written = [_present(arrays[index]) for index in segment.outputs]
            parts.append(segment.bind([arrays[index] for index in segment.inputs], written, options))
            for index in expiring:
                free[rooms[index].nbytes].append(rooms[index])
        return parts + copies

    def _run_segment(self, segment: Segment, inputs: Values, options: RunOptions) -> list[Array]:
        if options.limits.deadline is not None:
            with limited(options.limits):
                check_deadline()
        return segment.run(inputs, options)

    def _replacement(self, error: Exception) -> Runnable:
        """A segment failed even on the CPU, perhaps on what another device had made of its inputs."""
        if self._spare is None or not isinstance(error, Error) or isinstance(error, TimeoutError):
            raise error
        return self._spare.after(error)


def _present(value: Array | None) -> Array:
    if value is None:
        raise BadData("an output is an input that is omitted, or an operand that nothing writes")
    return value


def _overlap(inputs: Values, outputs: Sequence[Array]) -> bool:
    """Whether an output shares memory with any other argument."""
    spans = [(a.ctypes.data, a.nbytes, False) for a in inputs if a is not None and a.nbytes]
    spans += [(a.ctypes.data, a.nbytes, True) for a in outputs if a.nbytes]
    touched_until = written_until = 0
    for start, size, is_written in sorted(spans):
        if start < (touched_until if is_written else written_until):
            return True
        touched_until = max(touched_until, start + size)
        if is_written:
            written_until = start + size
    return False

"""A partitioned graph: steps that run in turn, and the tensors that pass between them."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from nnapy.graph import Array, BadData, Error, Graph, Operand, Shape
from nnapy.hal.memory import tensor_in
from nnapy.ops.control import check_deadline, limited
from nnapy.ops.evaluate import specialize
from nnapy.runtime.planning.plan import Plan
from nnapy.runtime.program.segments import (
    Bound,
    Call,
    DeviceStep,
    Runnable,
    Spare,
    Step,
    Values,
    reraise,
    store,
)

# What a step reads in place of an input that its operation leaves out.
OMITTED = -1
_CACHE_LINE = 64


class Program(Runnable):
    """Immutable, so that any number of threads may run it. `graph` is simplified."""

    def __init__(self, graph: Graph, steps: Sequence[Step], plan: Plan, spare: Spare | None) -> None:
        self.graph, self.steps, self.plan, self._spare = graph, steps, plan, spare
        self._written = {index for step in steps for index in step.outputs}
        needed = {*graph.outputs, *(index for step in steps for index in step.inputs)} - {OMITTED}
        # Values known before a run: the constants that no device holds.
        self._known = {index: graph.operands[index].value for index in needed - self._written}
        self._known[OMITTED] = None
        last_use = {index: n for n, step in enumerate(steps) for index in (*step.outputs, *step.inputs)}
        self._expiring: list[list[int]] = [[] for _ in steps]
        for index in self._written.difference(graph.outputs):
            self._expiring[last_use[index]].append(index)
        # The step that is the whole program, if there is one.
        self.sole: DeviceStep | None = None
        if len(steps) == 1 and isinstance(step := steps[0], DeviceStep):
            is_whole = (tuple(step.inputs), tuple(step.outputs)) == (graph.inputs, graph.outputs)
            self.sole = step if is_whole else None

    def run(self, inputs: Values, call: Call) -> list[Array]:
        if self.sole is not None:
            return self.sole.run(inputs, call)
        try:
            return self.walk(inputs, lambda step, values: self._run_step(step, values, call))
        except Error as error:
            return self._replacement(error).run(inputs, call.for_fallback())

    def walk(self, inputs: Values, run: Callable[[Step, Values], Sequence[Array]]) -> list[Array]:
        """The outputs, given a way to run each step."""
        values = self._known | dict(zip(self.graph.inputs, inputs, strict=True))
        for step, expiring in zip(self.steps, self._expiring, strict=True):
            values.update(zip(step.outputs, run(step, [values[i] for i in step.inputs]), strict=True))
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

    def bind(self, inputs: Values, outputs: Sequence[Array], call: Call) -> Bound:
        operands = self.operands_for([None if value is None else value.shape for value in inputs])
        for position, (index, output) in enumerate(zip(self.graph.outputs, outputs, strict=True)):
            if not operands[index].admits(output.shape):
                raise BadData(f"output {position} is {operands[index]}, not of shape {list(output.shape)}")
        # Drivers may take it that shapes are right and that nothing they write is read or written twice.
        if not all(operands[index].is_static for index in self._written) or _overlap(inputs, outputs):
            return super().bind(inputs, outputs, call)
        if self.sole is not None:
            return self.sole.bind(inputs, outputs, call)
        parts = self._bound_steps(operands, inputs, outputs, call)
        if len(parts) == 1:
            return parts[0]

        def run_all() -> None:
            for run, recover in parts:
                try:
                    run()
                except Exception as error:
                    recover(error)

        def recover_all(error: Exception) -> None:
            store(self._replacement(error).run(inputs, call), outputs)

        return Bound(run_all, recover_all)

    def _bound_steps(
        self, operands: Sequence[Operand], inputs: Values, outputs: Sequence[Array], call: Call
    ) -> list[Bound]:
        """Each step bound to its arrays. Temporaries of one size share memory when they can."""
        arrays = self._known | dict(zip(self.graph.inputs, inputs, strict=True))
        copies = []
        for index, output in zip(self.graph.outputs, outputs, strict=True):
            if index in arrays:
                copies.append(Bound(functools.partial(np.copyto, output, _present(arrays[index])), reraise))
            else:
                arrays[index] = output
        parts, rooms = [], {}
        free: dict[int, list[Array]] = defaultdict(list)
        for step, expiring in zip(self.steps, self._expiring, strict=True):
            for index in step.outputs:
                if index not in arrays:
                    size = operands[index].nbytes
                    rooms[index] = free[size].pop() if free[size] else _aligned(size)
                    arrays[index] = tensor_in(rooms[index], operands[index])
            written = [_present(arrays[index]) for index in step.outputs]
            parts.append(step.bind([arrays[index] for index in step.inputs], written, call))
            for index in expiring:
                free[rooms[index].nbytes].append(rooms[index])
        return parts + copies

    def _run_step(self, step: Step, inputs: Values, call: Call) -> list[Array]:
        if call.limits.deadline is not None:
            with limited(call.limits):
                check_deadline()
        return step.run(inputs, call)

    def _replacement(self, error: Exception) -> Runnable:
        """A step failed even on the CPU, perhaps on what another device had made of its inputs."""
        if self._spare is None or not isinstance(error, Error) or isinstance(error, TimeoutError):
            raise error
        return self._spare.after(error)


def _present(value: Array | None) -> Array:
    if value is None:
        raise BadData("an output is an input that is omitted, or an operand that nothing writes")
    return value


def _aligned(size: int) -> Array:
    room = np.empty(size + _CACHE_LINE, np.uint8)
    start = -room.ctypes.data % _CACHE_LINE
    return room[start : start + size]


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

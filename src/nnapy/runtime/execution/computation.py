"""One run of a program on an execution's bindings."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnapy.graph import BadData, DeviceType, Error, Operand, OpFailed
from nnapy.graph.errors import MissedDeadlineTransient, OutputInsufficientSize
from nnapy.hal import Buffer, OutputShape, Reply, Request, Status, Timing
from nnapy.hal.fence import wait_for_all
from nnapy.hal.memory import tensor_in
from nnapy.hal.request import read_tensors, write_tensors
from nnapy.hal.status import describe
from nnapy.lazy import cached_attribute
from nnapy.runtime import checks
from nnapy.runtime.compilation import Compilation
from nnapy.runtime.event import Event
from nnapy.runtime.execution.arguments import BoundArgument
from nnapy.runtime.memory import Memory
from nnapy.runtime.program.segments import Bound, Runnable, RunOptions


class Gate(NamedTuple):
    """What a fenced run waits for, and the seconds that it may take from then."""

    dependencies: Sequence[Event]
    timeout: float | None


class Computation:
    def __init__(
        self,
        compilation: Compilation,
        inputs: Sequence[BoundArgument],
        outputs: Sequence[BoundArgument],
        options: RunOptions,
    ) -> None:
        self._compilation, program = compilation, compilation.program
        self._program, self.inputs, self.outputs, self._options = program, inputs, outputs, options
        self._sources, self._targets = [each.tensor for each in inputs], [each.tensor for each in outputs]
        sole = program.sole
        # A driver that runs everything and takes requests works in the caller's own memory.
        self._direct = sole if sole is not None and sole.prepared.takes_requests else None
        # Other kinds of memory have a state, which must be looked at when each run begins.
        self._is_stateless = all(
            each.memory is None or type(each.memory) is Memory for each in (*inputs, *outputs)
        )
        # How long the last run waited for its dependencies.
        self.waited_ns = 0

    @cached_attribute
    def _request(self) -> Request:
        return Request.of(self._sources, self._targets)

    def check_memories(self) -> None:
        for bindings in (self.inputs, self.outputs):
            for operand, _, memory in bindings:
                if memory is not None:
                    memory.check_usable(operand, bindings is self.inputs)

    def run(self, options: RunOptions, gate: Gate | None = None) -> Reply:
        """A reply of NONE or OUTPUT_INSUFFICIENT_SIZE, with every output's shape. Other failures raise."""
        shapes: Sequence[OutputShape] = ()
        self.waited_ns = 0
        try:
            if gate is not None:
                options = self._after(gate, options)
            self.check_memories()
            checks.check_not_late(options.limits)
            try:
                reply = self._run(options)
            except BadData as error:
                raise self.failure(error) from error.__cause__
            if reply.status is Status.NONE:
                shapes = reply.shapes
        finally:
            for position, (operand, _, memory) in enumerate(self.outputs):
                if memory is not None:
                    memory.written(operand._replace(shape=shapes[position].shape) if shapes else None)
        return reply

    @cached_attribute
    def bound(self) -> Bound | None:
        """The fast way to repeat a run that succeeded, if no shape can change."""
        if not self._is_stateless:
            return None
        inputs = read_tensors(self._sources)
        results = self._program.results_for([None if value is None else value.shape for value in inputs])
        if not all(operand.is_static for operand in results):
            return None
        outputs = [
            tensor_in(storage, operand)
            if isinstance(storage, np.ndarray)
            else np.empty(operand.dims, operand.dtype)
            for operand, (_, storage, _) in zip(results, self.outputs, strict=True)
        ]
        try:
            return self._program.checked_bind(inputs, outputs, self._options)
        except Error:
            # The run itself succeeded, and can be repeated as it was.
            return None

    def failure(self, error: BadData) -> Error:
        return self._compilation.failure(error, [tensor and tensor[0] for tensor in self._sources])

    def shortage(self, shapes: Sequence[OutputShape]) -> Error:
        position = [shape.sufficient for shape in shapes].index(False)
        operand, storage, _ = self.outputs[position]
        room = "its buffer" if storage is None or isinstance(storage, Buffer) else f"{storage.nbytes} bytes"
        needed = operand._replace(shape=shapes[position].shape)
        return OutputInsufficientSize(f"output {position} is {needed}, which does not fit in {room}")

    def _after(self, gate: Gate, options: RunOptions) -> RunOptions:
        """The run's options, after waiting for the dependencies unless the driver can be left with them."""
        fences = [event.fence for event in gate.dependencies if event.fence is not None]
        if self._direct and self._is_stateless and not gate.timeout and len(fences) == len(gate.dependencies):
            return options._replace(dependencies=fences)
        began, deadline = time.monotonic_ns(), options.limits.deadline
        for position, event in enumerate(gate.dependencies):
            if not event.ended_by(deadline):
                raise MissedDeadlineTransient(f"the deadline passed while waiting for dependency {position}")
            try:
                event.wait()
            except Error as error:
                raise OpFailed(f"dependency {position} failed: {error}") from error
        self.waited_ns = time.monotonic_ns() - began
        deadline = min(filter(None, (deadline, checks.deadline_in(gate.timeout))), default=None)
        return options._replace(limits=options.limits._replace(deadline=deadline), dependencies=())

    def _run(self, options: RunOptions) -> Reply:
        if self._direct is None:
            return self._run_on_host(self._program, options)
        try:
            reply = self._direct.send(self._request, options)
        except Exception as error:
            # A failed dependency is not the driver's failure, and a fallback may not start early.
            wait_for_all(options.dependencies or (), options.limits.deadline)
            return self._run_on_host(self._direct.replacement(error), options.for_fallback())
        wait_for_all(options.dependencies or (), options.limits.deadline)
        return reply

    def _run_on_host(self, runnable: Runnable, options: RunOptions) -> Reply:
        try:
            inputs = read_tensors(self._sources)
            began = time.monotonic_ns()
            values = runnable.run(inputs, options)
            elapsed = time.monotonic_ns() - began
            for position, (value, (operand, _, _)) in enumerate(zip(values, self.outputs, strict=True)):
                if value.shape != operand.shape and not operand.admits(value.shape):
                    raise OpFailed(
                        f"output {position} is bound as {operand} but is {Operand.constant(value)}"
                    )
            reply = write_tensors(self._targets, values)
        except Error:
            raise
        except Exception as error:
            raise OpFailed(f"cannot move a tensor to or from its memory: {describe(error)}") from error
        if not options.measure_timing:
            return reply
        on_cpu = all(part.device.type == DeviceType.CPU for part in self._program.plan.partitions)
        return reply._replace(timing=Timing(elapsed if on_cpu else None, elapsed))


def all_bound(bindings: Sequence[BoundArgument | None], noun: str) -> list[BoundArgument]:
    if missing := [str(position) for position, binding in enumerate(bindings) if binding is None]:
        raise BadData(f"{noun} {', '.join(missing)} is not bound")
    return [binding for binding in bindings if binding is not None]

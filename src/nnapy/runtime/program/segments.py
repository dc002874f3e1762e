"""The segments of a program: a call of one device, with its fallback, or an IF or WHILE."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from nnapy.graph import Array, BadData, Error, Graph, Operand, OpFailed, Shape, limits
from nnapy.graph.limits import TimeLimits
from nnapy.hal import Fence, PreparedModel, Reply, Request, Status
from nnapy.hal.memory import tensor_in
from nnapy.hal.prepared import checked_outputs, takes
from nnapy.hal.request import Attributes, tensors_of
from nnapy.ops.control import Control, limited
from nnapy.runtime.discovery import is_cpu
from nnapy.runtime.planning import FallbackLog, Partition
from nnapy.runtime.program.replies import checked_reply, translated

Values = Sequence[Array | None]
# The room that an output of unknown size gets at first.
_FIRST_GUESS_BYTES = 4096
_UNLIMITED = nullcontext()


class RunOptions(NamedTuple):
    """How one run is to be made."""

    limits: TimeLimits = TimeLimits()
    measure_timing: bool = False
    attributes: Attributes = {}
    asynchronous: bool = False
    # Set for a fenced run: the fences that the driver has yet to wait for.
    dependencies: Sequence[Fence] | None = None
    # Set for a burst: what each segment has opened for it so far.
    bursts: "dict[Segment, PreparedModel] | None" = None

    def for_fallback(self) -> "RunOptions":
        """A fallback is not held to a deadline that the failure may have used up."""
        return RunOptions(self.limits._replace(deadline=None))


class Bound:
    """A run on fixed arrays. If the driver's `call` raises, `recover` completes the run or raises."""

    __slots__ = ("call", "recover")

    def __init__(
        self, call: Callable[[], object], recover: Callable[[Exception], None] | None = None
    ) -> None:
        self.call, self.recover = call, recover

    def run(self) -> None:
        try:
            self.call()
        except Exception as error:
            if self.recover is None:
                raise
            self.recover(error)


class Runnable(ABC):
    @abstractmethod
    def run(self, inputs: Values, options: RunOptions) -> list[Array]:
        """The outputs, in new arrays."""

    def bind(self, inputs: Values, outputs: Sequence[Array], options: RunOptions) -> Bound:
        return Bound(lambda: store(self.run(inputs, options), outputs))

    def bind_inputs(self, inputs: Values, options: RunOptions) -> Callable[[], list[Array]]:
        return functools.partial(self.run, inputs, options)


class Segment(Runnable):
    # The operands of the whole graph that it reads and writes.
    inputs: Sequence[int]
    outputs: Sequence[int]


class Spare:
    """The same work on the CPU, compiled when it is first needed."""

    def __init__(self, build: Callable[[], Runnable], remedy: str, log: FallbackLog) -> None:
        self._build, self._remedy, self._log = functools.cache(build), remedy, log

    def after(self, error: Error) -> Runnable:
        # No remedy is announced that cannot be had, as when the model's file is lost.
        spare = self._build()
        self._log.add(error, self._remedy)
        return spare


class DeviceSegment(Segment):
    def __init__(self, partition: Partition, spare: Spare | None) -> None:
        self.partition, self._spare = partition, spare
        self.driver, graph, indexes, self.prepared = partition
        self.inputs = [indexes[index] for index in graph.inputs]
        self.outputs = [indexes[index] for index in graph.outputs]
        self._parameters, self._results = graph.parameters, graph.results
        self._has_subgraphs = any(isinstance(operation.op, Control) for operation in graph.operations)
        # What each output needed last time, so that a growing one is not computed twice on every run.
        self._capacities = [o.nbytes if o.is_static else _FIRST_GUESS_BYTES for o in self._results]

    def run(self, inputs: Values, options: RunOptions) -> list[Array]:
        try:
            if self.prepared.takes_requests:
                return self._run_by_request(inputs, options)
            if not self._has_subgraphs:
                return checked_outputs(self.prepared.run(inputs, options.limits.deadline), self._results)
            with limited(options.limits):
                return checked_outputs(self.prepared.run(inputs, options.limits.deadline), self._results)
        except Exception as error:
            return self.replacement(error).run(inputs, options.for_fallback())

    def bind(self, inputs: Values, outputs: Sequence[Array], options: RunOptions) -> Bound:
        def recover(error: Exception) -> None:
            store(self.replacement(error).run(inputs, options), outputs)

        if self._has_subgraphs and options.limits != TimeLimits() and not self.prepared.binds_limits:
            return super().bind(inputs, outputs, options)
        try:
            if self.prepared.takes_requests and type(self.prepared).bind is PreparedModel.bind:
                request = Request.of(tensors_of(self._parameters, inputs), tensors_of(self._results, outputs))
                return Bound(functools.partial(self._fill, request, options._replace(bursts={})), recover)
            with limited(options.limits) if self._has_subgraphs else _UNLIMITED:
                return Bound(self.prepared.bind(inputs, outputs), recover)
        except Exception as error:
            return self.replacement(error).bind(inputs, outputs, options)

    def bind_inputs(self, inputs: Values, options: RunOptions) -> Callable[[], list[Array]]:
        if self.prepared.takes_requests or (self._has_subgraphs and not self.prepared.binds_limits):
            return super().bind_inputs(inputs, options)
        try:
            with limited(options.limits):
                call = self.prepared.bind_inputs(inputs)
        except Exception as error:
            return self.replacement(error).bind_inputs(inputs, options)

        def run() -> list[Array]:
            try:
                return checked_outputs(call(), self._results)
            except Exception as error:
                return self.replacement(error).run(inputs, options.for_fallback())

        return run

    def output_shapes(self, shapes: Sequence[Shape | None]) -> Sequence[Shape | None] | None:
        """None if the driver does not say. If it fails here it will in a run, which can fall back."""
        try:
            return self.prepared.output_shapes(shapes)
        except BadData:
            raise
        except Exception:
            return None

    def send(self, request: Request, options: RunOptions) -> Reply:
        """The driver's checked reply. Hand whatever this raises to `replacement`."""
        request = Request(*request[:3], options.limits, options.measure_timing, options.attributes)
        if options.asynchronous or options.dependencies is not None:
            return checked_reply(self._launched(request, options), request, self.driver, self._results)
        if options.bursts is None:
            return checked_reply(self.prepared.execute(request), request, self.driver, self._results)
        # A burst that fails may be broken, so it is put back only afterwards.
        burst = options.bursts.pop(self, None) or self.prepared.burst()
        reply = checked_reply(burst.execute(request), request, self.driver, self._results)
        options.bursts[self] = burst
        return reply

    def replacement(self, cause: Exception) -> Runnable:
        """What to run now that the driver has raised `cause`. Raises the user's error if nothing."""
        error = translated(cause, self.driver)
        # Our own devices agree on what is bad data, and the next one is only slower.
        if self._spare is None or (is_cpu(self.driver) and isinstance(error, BadData | TimeoutError)):
            raise error
        return self._spare.after(error)

    def _launched(self, request: Request, options: RunOptions) -> object:
        from nnapy.hal.callbacks import called_back  # Brings in queue and threading.

        if options.dependencies is None:
            launch = functools.partial(self.prepared.start, request)
        else:
            launch = functools.partial(self.prepared.start_fenced, request, options.dependencies)
        return called_back(launch, options.limits.deadline)

    def _fill(self, request: Request, options: RunOptions) -> None:
        if self.send(request, options).status is not Status.NONE:
            raise OpFailed("it called an output too small that has exactly the size of its shape")

    def _run_by_request(self, inputs: Values, options: RunOptions) -> list[Array]:
        """Grows each output that the driver finds too small, until all fit."""
        tensors, capacities = tensors_of(self._parameters, inputs), list(self._capacities)
        while True:
            outputs = [(o, np.empty(n, np.uint8)) for o, n in zip(self._results, capacities, strict=True)]
            reply = self.send(Request.of(tensors, outputs), options)
            found = [o._replace(shape=s.shape) for o, s in zip(self._results, reply.shapes, strict=True)]
            if reply.status is Status.NONE:
                self._capacities = capacities
                return [tensor_in(room, operand) for operand, (_, room) in zip(found, outputs, strict=True)]
            for position, operand in enumerate(found):
                if not reply.shapes[position].sufficient:
                    capacities[position] = _grown(capacities[position], operand)


class ControlSegment(Segment):
    """Steps through an IF or WHILE, whose subgraphs are programs of their own.

    A loop can change a shape, and a device trusts the shapes of its graph, so each is checked.
    """

    def __init__(
        self,
        op: Control,
        inputs: Sequence[int],
        outputs: Sequence[int],
        graph: Graph,
        bodies: Sequence[Runnable],
    ) -> None:
        self._op, self.inputs, self.outputs = op, inputs, outputs
        self._results = [graph.operands[index] for index in outputs]
        self._bodies = [(body, graph.parameters) for body, graph in zip(bodies, op.subgraphs(), strict=True)]

    def run(self, inputs: Values, options: RunOptions) -> list[Array]:
        def called(body: Runnable, parameters: Sequence[Operand], values: Values) -> list[Array]:
            check_values(values, parameters, "subgraph input")
            return body.run(values, options)

        try:
            with limited(options.limits):
                values = self._op.interpret(
                    inputs, [functools.partial(called, *each) for each in self._bodies]
                )
            check_values(values, self._results, "output")
        except Error as error:
            raise error.within(self._op.name) from error.__cause__
        # A loop of no rounds gives back its inputs.
        return [np.array(value) for value in values]


class FailingSegment(Segment):
    """Stands for a model that contradicts itself, which Android compiles and then fails to run."""

    def __init__(self, graph: Graph, fault: str) -> None:
        self.inputs, self.outputs, self._fault = (), graph.outputs, fault

    def run(self, inputs: Values, options: RunOptions) -> list[Array]:
        raise OpFailed(self._fault)


def check_count(given: Sequence[object], operands: Sequence[Operand], noun: str) -> None:
    if len(given) != len(operands):
        raise BadData(f"the number of {noun}s must be {len(operands)}, not {len(given)}")


def check_values(values: Values, operands: Sequence[Operand], noun: str) -> None:
    check_count(values, operands, noun)
    for position, value in enumerate(values):
        if value is not None and not takes(operands[position], value):
            raise BadData(
                f"{noun} {position} is {operands[position]}, and cannot take {Operand.constant(value)}"
            )


def store(values: Sequence[Array], outputs: Sequence[Array]) -> None:
    for position, (value, output) in enumerate(zip(values, outputs, strict=True)):
        if value.shape != output.shape:
            raise BadData(f"output {position} is bound as {list(output.shape)} but is {list(value.shape)}")
        output[...] = value


def _grown(capacity: int, operand: Operand) -> int:
    needed = operand.nbytes if operand.is_static else 2 * capacity
    if not capacity < needed <= limits.TENSOR_BYTES.most:
        raise OpFailed(f"it called {capacity} bytes too few for the output {operand}")
    return needed

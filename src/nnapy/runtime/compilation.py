"""A model, made ready to run on chosen devices."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Protocol, TypeAlias, cast

import numpy as np

from nnapy.graph import Array, BadData, BadState, Error, Graph, Operand, Preference, Priority, Shape
from nnapy.graph.backing import held
from nnapy.graph.limits import TimeLimits
from nnapy.hal import Driver, Kernel, PrepareOptions
from nnapy.runtime import checks, discovery
from nnapy.runtime.planning import Partition, Plan
from nnapy.runtime.planning.placement import Placer, check_limits, simplified
from nnapy.runtime.program import compile_program
from nnapy.runtime.program.partitioned import PartitionedGraph
from nnapy.runtime.program.segments import (
    DeviceSegment,
    RunOptions,
    Segment,
    Values,
    check_count,
    check_values,
)

Devices: TypeAlias = Sequence[Driver | str] | Driver | str
CACHE_TOKEN_BYTES = 32
_PLAIN_RUN = RunOptions()


class HasGraph(Protocol):
    """A `Model`."""

    @property
    def graph(self) -> Graph: ...


class Mode(Enum):
    CPU_ONLY = "cpu-only"
    FALLBACK = "fallback"
    NO_FALLBACK = "no-fallback"


class Compilation:
    """Compiles at once, unless `finish` is false. Any number of threads may then run it.

    `pinned` gives the device of some operations, by position. With `late_errors`, a model whose
    shapes or parameters contradict each other compiles and then fails to run, as on Android.
    """

    def __init__(
        self,
        model: HasGraph | Graph,
        devices: Devices | None = None,
        *,
        mode: Mode | str | None = None,
        preference: Preference = Preference.FAST_SINGLE_ANSWER,
        priority: Priority = Priority.DEFAULT,
        timeout: float | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_token: bytes | None = None,
        threads: int = 1,
        pinned: Mapping[int, Driver | str] | None = None,
        late_errors: bool = False,
        finish: bool = True,
    ) -> None:
        self.graph = _graph_of(model)
        self.inputs = self.graph.parameters
        self.outputs = self.graph.results
        self._named = None if devices is None else drivers_named(devices)
        operations = self.graph.operations
        self._pins = {
            operations[checks.position_in(operations, position, "operation")].outputs: drivers_named(driver)[
                0
            ]
            for position, driver in (pinned or {}).items()
        }
        default_mode = Mode.FALLBACK if devices is None else Mode.NO_FALLBACK
        self.mode = default_mode if mode is None else checks.member(Mode, mode)
        if checks.integer(threads, "the number of threads") < 1:
            raise BadData(f"the number of threads must be at least 1, not {threads}")
        self._options = PrepareOptions(threads=threads)
        self._timeout: float | None = None
        self._late_errors = late_errors
        self._finished = False
        self._program: PartitionedGraph | None = None
        self.set_preference(preference)
        self.set_priority(priority)
        self.set_caching(cache_dir, cache_token)
        if timeout is not None:
            self.set_timeout(timeout)
        if finish:
            self.finish()

    def set_preference(self, preference: Preference) -> None:
        self._check_open()
        self._options = self._options._replace(preference=checks.member(Preference, preference))

    def set_priority(self, priority: Priority) -> None:
        self._check_open()
        self._options = self._options._replace(priority=checks.member(Priority, priority))

    def set_timeout(self, seconds: float) -> None:
        self._check_open()
        self.require_one_device("a compilation timeout")
        checks.nanoseconds(seconds)
        self._timeout = seconds

    def set_caching(self, folder: str | os.PathLike[str] | None, token: bytes | None = None) -> None:
        self._check_open()
        if not isinstance(token, bytes | bytearray | memoryview | np.ndarray | None):
            raise checks.wrong_kind("a cache token", "bytes", token)
        token = None if token is None else bytes(token)
        if token is not None and len(token) != CACHE_TOKEN_BYTES:
            raise BadData(f"a cache token must have {CACHE_TOKEN_BYTES} bytes, not {len(token)}")
        self._options = self._options._replace(cache_dir=None, cache_token=token)
        if folder:
            from pathlib import Path  # Slow to import.

            self._options = self._options._replace(cache_dir=Path(folder))

    def add_extension_attribute(self, extension: str, code: int, value: bytes) -> None:
        self._check_open()
        attributes = self.with_attribute(self._options.attributes, extension, code, value)
        self._options = self._options._replace(attributes=attributes)

    def finish(self) -> None:
        self._check_open()
        self._finished = True
        options = self._options._replace(deadline=checks.deadline_in(self._timeout))
        graph: Graph | PartitionedGraph = self.graph
        if self._late_errors:
            from nnapy.runtime.program import late  # It brings in NNAPI's signatures.

            graph = late.checked(self.graph)
        if isinstance(graph, PartitionedGraph):
            self._program = graph
            return
        if self.mode is Mode.CPU_ONLY:
            drivers, pins = discovery.cpu_devices(), {}
        else:
            drivers, pins = self._named or discovery.default_devices(), self._pins
        self._program = compile_program(graph, drivers, options, self.mode is not Mode.NO_FALLBACK, pins)

    @property
    def program(self) -> PartitionedGraph:
        if self._program is None:
            raise BadState("the compilation failed" if self._finished else "the compilation is not finished")
        return self._program

    @property
    def plan(self) -> Plan:
        return self.program.plan

    def run(
        self, inputs: Values, *, timeout: float | None = None, loop_timeout: float | None = None
    ) -> list[Array]:
        """The outputs, in new arrays of whatever shapes result. None omits an input."""
        if timeout is None and loop_timeout is None:
            return self._run(self._checked(inputs), _PLAIN_RUN)
        return self.run_within(inputs, timeout, checks.loop_nanoseconds(loop_timeout))

    def run_within(self, inputs: Values, timeout: float | None, loop_nanoseconds: int) -> list[Array]:
        """`run`, without NNAPI's cap on the time of a loop."""
        values = self._checked(inputs)
        if timeout:
            self.require_one_device("an execution timeout")
        limits = TimeLimits(checks.deadline_in(timeout), loop_nanoseconds)
        checks.check_not_late(limits)
        return self._run(values, RunOptions(limits))

    def _run(self, values: Values, options: RunOptions) -> list[Array]:
        try:
            return self.program.run(values, options)
        except BadData as error:
            raise self.failure(error, values) from error.__cause__

    def failure(self, error: BadData, inputs: Sequence[Array | Operand | None]) -> Error:
        """What a run on these inputs raises, when it has met bad data."""
        if not self._late_errors:
            return error
        from nnapy.runtime.program import late

        return late.failure(
            error, self.program, [None if x is None else cast(Shape, x.shape) for x in inputs]
        )

    def bind(
        self, inputs: Values, outputs: Sequence[Array], *, loop_timeout: float | None = None
    ) -> Callable[[], None]:
        """The cheapest call that reads and writes these very arrays. One thread may use it at a time."""
        check_count(outputs, self.outputs, "output")
        for position, (given, value) in enumerate(zip(inputs, self._checked(inputs), strict=False)):
            if value is not given:
                raise BadData(f"input {position} must be a C-contiguous array to be bound")
        for position, (output, operand) in enumerate(zip(outputs, self.outputs, strict=True)):
            is_typed = isinstance(output, np.ndarray) and output.dtype == operand.dtype
            if not (is_typed and output.flags.c_contiguous and output.flags.writeable):
                raise BadData(f"output {position} must be a writable C-contiguous array of {operand.dtype}")
        limits = TimeLimits(None, checks.loop_nanoseconds(loop_timeout))
        run = self.program.checked_bind(inputs, outputs, RunOptions(limits)).run

        def run_late() -> None:
            try:
                run()
            except BadData as error:
                raise self.failure(error, inputs) from error.__cause__

        return run_late if self._late_errors else run

    def output_shapes(self, input_shapes: Sequence[Sequence[int] | None]) -> list[Shape | None]:
        """The shape of each output for inputs of these shapes, or None where it depends on the data."""
        check_count(input_shapes, self.inputs, "input")
        shapes = [None if shape is None else _full_shape(shape) for shape in input_shapes]
        return list(self.program.output_shapes(shapes))

    def profile(self, inputs: Values) -> list[tuple[Partition, Kernel, float]]:
        """Each kernel of one run, with its seconds. A device that lists none counts as one kernel."""
        rows: list[tuple[Partition, Kernel, float]] = []

        def timed(segment: Segment, values: Values) -> list[Array]:
            began = time.perf_counter()
            outputs = segment.run(values, _PLAIN_RUN)
            elapsed = time.perf_counter() - began
            if isinstance(segment, DeviceSegment):
                part = segment.partition
                seconds = part.prepared.profile(values) if part.prepared.kernels() else [elapsed]
                rows.extend((part, *row) for row in zip(part.kernels(), seconds, strict=True))
            return outputs

        self.program.walk(self._checked(inputs), timed)
        return rows

    def input_alignment(self, index: int) -> int:
        """The power of two that the input's address had best be a multiple of."""
        return max(driver.alignment for driver in self._drivers_using(self.graph.inputs, index, "input"))

    def input_padding(self, index: int) -> int:
        """The power of two that the length of the input's buffer had best be a multiple of."""
        return max(driver.padding for driver in self._drivers_using(self.graph.inputs, index, "input"))

    def output_alignment(self, index: int) -> int:
        return max(driver.alignment for driver in self._drivers_using(self.graph.outputs, index, "output"))

    def output_padding(self, index: int) -> int:
        return max(driver.padding for driver in self._drivers_using(self.graph.outputs, index, "output"))

    def require_one_device(self, feature: str) -> Driver:
        """The one device that is pinned to, or else the one that is named."""
        named = list({driver.name: driver for driver in self._pins.values()}.values()) or self._named or []
        if len(named) != 1:
            raise BadData(f"{feature} needs a compilation for exactly one named device, not {len(named)}")
        return named[0]

    def with_attribute(
        self, attributes: Mapping[tuple[str, int], bytes], extension: str, code: int, value: bytes
    ) -> dict[tuple[str, int], bytes]:
        """`attributes` and one more, which this compilation's device must know of."""
        driver = self.require_one_device("an extension attribute")
        if all(known.name != extension for known in driver.extensions):
            raise BadData(f"{driver.name} lacks the extension {extension!r}")
        if (extension, code) in attributes:
            raise BadData(f"attribute {code} of {extension!r} is already set")
        return {**attributes, (extension, code): bytes(value)}

    def _check_open(self) -> None:
        if self._finished:
            raise BadState("the compilation is already finished; pass finish=False to set it up in steps")

    def _drivers_using(self, arguments: Sequence[int], index: int, noun: str) -> list[Driver | type[Driver]]:
        segments = [segment for segment in self.program.segments if isinstance(segment, DeviceSegment)]
        operand = arguments[checks.position_in(arguments, index, noun)]
        return [s.driver for s in segments if operand in s.inputs or operand in s.outputs] or [Driver]

    def _checked(self, inputs: Values) -> Values:
        try:
            values = [None if value is None else np.asarray(value, order="C") for value in inputs]
        except (TypeError, ValueError) as error:
            raise BadData(f"the inputs must be a sequence of arrays: {error}") from None
        check_values(values, self.inputs, "input")
        return values


def refusals(model: HasGraph | Graph, devices: Devices) -> list[str | None]:
    """For each operation of the graph: None if a compilation for `devices` can run it, or else why not."""
    graph, placer = _graph_of(model), Placer(drivers_named(devices), Preference.FAST_SINGLE_ANSWER)
    check_limits(graph)
    try:
        offered = simplified(graph)
    except BadData:
        offered = graph
    with held(offered):
        candidacies = placer.candidacies(offered)
    reasons = {
        candidacy.operation.outputs: "; ".join(f"{name}: {why}" for name, why in candidacy.refusals.items())
        for candidacy in candidacies
        if min(candidacy.costs) == math.inf
    }
    return [reasons.get(operation.outputs) for operation in graph.operations]


def _graph_of(model: HasGraph | Graph) -> Graph:
    graph = getattr(model, "graph", model)
    if not isinstance(graph, Graph):
        raise checks.wrong_kind("the model", "a Model or a Graph (nnapy.load reads files)", model)
    return graph


def _full_shape(given: Sequence[int]) -> Shape:
    shape = checks.partial_shape(given)
    if None in shape:
        raise BadData(f"an input's shape must be fully known, not {list(shape)}")
    return cast(Shape, shape)


def drivers_named(devices: Devices) -> list[Driver]:
    listed = [devices] if isinstance(devices, Driver | str) or not np.iterable(devices) else devices
    drivers = [discovery.device(each) if isinstance(each, str) else each for each in listed]
    if not drivers or not all(isinstance(driver, Driver) for driver in drivers):
        raise BadData(f"the devices must be one or more drivers or names, not {devices!r}")
    names = [driver.name for driver in drivers]
    if len(set(names)) < len(names):
        raise BadData(f"each device may be named only once: {', '.join(names)}")
    return drivers

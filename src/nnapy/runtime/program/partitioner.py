"""Turns a graph into a program: cuts it where the device changes, and has each part prepared."""

import functools
import itertools
import time
from collections.abc import Sequence
from typing import cast

from nnapy.graph import BadData, Error, Graph, Operation
from nnapy.graph.errors import MissedDeadlinePersistent
from nnapy.hal import Driver, PreparedModel, PrepareOptions
from nnapy.hal.driver import prepared_by
from nnapy.ops.control import Control
from nnapy.runtime.discovery import CPU, REFERENCE, cpu_devices, device, is_cpu
from nnapy.runtime.planning.placement import Layout, Pins, Placer, simplified
from nnapy.runtime.planning.plan import FallbackLog, Partition, Plan
from nnapy.runtime.planning.support import extensions_in
from nnapy.runtime.program.partitioned import OMITTED, Program
from nnapy.runtime.program.replies import translated
from nnapy.runtime.program.segments import Body, ControlStep, DeviceStep, FailingStep, Spare, Step


def compile_program(
    graph: Graph,
    devices: Sequence[Driver],
    options: PrepareOptions,
    fallback: bool,
    pins: Pins | None = None,
    log: FallbackLog | None = None,
) -> Program:
    """With `fallback`, a device that fails to prepare its part moves the whole graph to the CPU."""
    log, pins, simple = log or FallbackLog(), pins or {}, simplified(graph)
    while True:
        builder = _Builder(Placer(devices, options.preference, pins.values()), options, fallback, log)
        try:
            return builder.program(graph, builder.placer.layout(simple, pins))
        except Error as error:
            culprit = builder.preparing
            if culprit is None or isinstance(error, BadData) or not builder.has_spare(culprit, simple):
                raise
            log.add(error, "compiling the whole model for the CPU")
            devices, pins, options = _spare_devices(culprit), {}, options._replace(deadline=None)


def failing_program(graph: Graph) -> Program | None:
    """A program whose every run fails, if the graph's shapes or parameters contradict each other."""
    from nnapy.ops.nnapi.decode import Rejected  # Only a Model makes these, and it has loaded this.

    try:
        rejected = [op for op, _, _ in simplified(graph).operations if isinstance(op, Rejected)]
        if not rejected:
            return None
        fault = f"{rejected[0].name}: {rejected[0].reason}"
    except BadData as error:
        fault = str(error)
    log = FallbackLog()
    log.messages.append(f"{fault}; every execution will fail")
    emptied = graph._replace(operations=())
    plan = Plan(emptied, Layout(emptied, (), 0.0), (), (), {}, log)
    return Program(emptied, [FailingStep(graph, fault)], plan, None)


class _Builder:
    def __init__(self, placer: Placer, options: PrepareOptions, fallback: bool, log: FallbackLog) -> None:
        self.placer, self._options, self._fallback, self._log = placer, options, fallback, log
        # The device that was last asked to prepare something.
        self.preparing: Driver | None = None
        self._subprograms: dict[int, Program] = {}

    def program(self, declared: Graph, layout: Layout) -> Program:
        graph = layout.graph
        runs = [(driver, list(run)) for driver, run in itertools.groupby(layout.choices, lambda c: c.device)]
        last_read = {
            i: n for n, (_, run) in enumerate(runs) for choice in run for i in choice.operation.reads
        }
        last_read.update(dict.fromkeys(graph.outputs, len(runs)))
        steps: list[Step] = []
        subplans = {}
        for n, (driver, run) in enumerate(runs):
            operations = [choice.operation for choice in run]
            if driver is not None:
                outputs = [
                    i for operation in operations for i in operation.outputs if last_read.get(i, n) > n
                ]
                steps.append(self._device_step(driver, *_extracted(graph, operations, outputs)))
                continue
            for op, inputs, written in operations:
                bodies = [self._body(subgraph) for subgraph in op.subgraphs()]
                subplans[written] = tuple(self._subprogram(subgraph).plan for subgraph in op.subgraphs())
                reads = [OMITTED if index is None else index for index in inputs]
                steps.append(ControlStep(cast(Control, op), reads, written, graph, bodies))
        partitions = [step.partition for step in steps if isinstance(step, DeviceStep)]
        plan = Plan(declared, layout, self.placer.names, partitions, subplans, self._log)
        foreign = next((part.device for part in partitions if not is_cpu(part.device)), None)
        spare = self._spare(foreign, graph, "the whole model") if foreign and len(steps) > 1 else None
        return Program(graph, steps, plan, spare)

    def has_spare(self, driver: Driver, graph: Graph) -> bool:
        # An isolated copy of the reference has its name, and can die.
        if not self._fallback or (driver.name == REFERENCE and driver is device(REFERENCE)):
            return False
        return is_cpu(driver) or not extensions_in(graph.operations)

    def _subprogram(self, graph: Graph) -> Program:
        if id(graph) not in self._subprograms:
            self._subprograms[id(graph)] = self.program(graph, cast(Layout, self.placer.sublayout(graph)))
        return self._subprograms[id(graph)]

    def _body(self, graph: Graph) -> Body:
        program, parameters = self._subprogram(graph), graph.parameters
        used = {part.device.name for part in program.plan.partitions}
        may_recompile = used - {REFERENCE} == {CPU} and not all(operand.is_static for operand in parameters)
        if not may_recompile or REFERENCE not in self.placer.names or extensions_in(graph.operations):
            return Body(program, parameters, None)
        options = self._options._replace(deadline=None)
        build = functools.partial(compile_program, graph, [device(REFERENCE)], options, fallback=False)
        return Body(program, parameters, Spare(build, f"running its later rounds on {REFERENCE}", self._log))

    def _device_step(self, driver: Driver, graph: Graph, indexes: Sequence[int]) -> DeviceStep:
        self.preparing = driver
        partition = Partition(driver, graph, indexes, _prepared(driver, graph, self._options))
        return DeviceStep(partition, self._spare(driver, graph, "its part"))

    def _spare(self, driver: Driver, graph: Graph, work: str) -> Spare | None:
        if not self.has_spare(driver, graph):
            return None
        options, log = self._options._replace(deadline=None), self._log

        def build() -> Program:
            return compile_program(graph, _spare_devices(driver), options, fallback=True, log=log)

        return Spare(build, f"running {work} on {REFERENCE if is_cpu(driver) else 'the CPU'}", log)


def _spare_devices(failed: Driver) -> list[Driver]:
    return [device(REFERENCE)] if is_cpu(failed) else cpu_devices()


def _extracted(
    graph: Graph, operations: Sequence[Operation], outputs: Sequence[int]
) -> tuple[Graph, list[int]]:
    """A graph of these operations with only the operands they use, and each operand's old index."""
    written = {index for operation in operations for index in operation.outputs}
    indexes = sorted(written.union(*(operation.reads for operation in operations)))
    inputs = [index for index in indexes if index not in written and graph.operands[index].value is None]
    # A part that is the whole keeps the order of its arguments.
    if set(inputs) == set(graph.inputs):
        inputs = list(graph.inputs)
    if sorted(outputs) == sorted(graph.outputs):
        outputs = graph.outputs
    new = {old: index for index, old in enumerate(indexes)}
    renumbered = [
        Operation(op, tuple([i if i is None else new[i] for i in reads]), tuple([new[i] for i in writes]))
        for op, reads, writes in operations
    ]
    operands = tuple(graph.operands[index] for index in indexes)
    arguments = tuple(new[index] for index in inputs), tuple(new[index] for index in outputs)
    return Graph(operands, tuple(renumbered), *arguments, graph.relaxed), indexes


def _prepared(driver: Driver, graph: Graph, options: PrepareOptions) -> PreparedModel:
    if options.deadline is not None and time.monotonic_ns() > options.deadline:
        raise MissedDeadlinePersistent(f"the deadline passed before {driver.name} could prepare the model")
    if options.cache_token is not None:
        from nnapy.cache import graph_key  # Seldom needed here, and slow to import.

        context = (
            options.cache_token.hex(),
            driver.name,
            driver.version,
            options.preference,
            options.priority,
        )
        options = options._replace(cache_token=graph_key(graph, repr(context), repr(options.attributes)))
    try:
        return prepared_by(driver, graph, options)
    except Exception as error:
        raise translated(error, driver) from error

"""Turns a graph into a program: cuts it where the device changes, and has each part prepared."""

import itertools
import time
from collections.abc import Sequence
from typing import cast

from nnapy.graph import BadData, Error, Graph
from nnapy.graph.backing import held, keep
from nnapy.graph.errors import MissedDeadlinePersistent
from nnapy.hal import Driver, PreparedModel, PrepareOptions
from nnapy.hal.driver import prepared_by
from nnapy.ops.control import Control
from nnapy.runtime.discovery import REFERENCE, cpu_devices, device, is_cpu, is_own_cpu
from nnapy.runtime.planning import FallbackLog, Partition, Plan
from nnapy.runtime.planning.placement import Assignment, Pins, Placer, simplified
from nnapy.runtime.planning.support import extensions_in
from nnapy.runtime.program.partitioned import OMITTED, PartitionedGraph
from nnapy.runtime.program.replies import translated
from nnapy.runtime.program.segments import ControlSegment, DeviceSegment, Segment, Spare


def compile_program(
    graph: Graph,
    devices: Sequence[Driver],
    options: PrepareOptions,
    fallback: bool,
    pins: Pins | None = None,
    log: FallbackLog | None = None,
) -> PartitionedGraph:
    """With `fallback`, a device that fails to prepare its part moves the whole graph to the CPU."""
    log, pins, simple = log or FallbackLog(), pins or {}, simplified(graph)
    while True:
        builder = _Builder(Placer(devices, options.preference, pins.values()), options, fallback, log)
        try:
            with held(simple, restores=not all(map(is_own_cpu, devices))):
                return builder.program(graph, builder.placer.assignment(simple, pins))
        except Error as error:
            culprit = builder.preparing
            # If it is the constants that are lost, this says so, and no other device is tried.
            with held(simple):
                if culprit is None or isinstance(error, BadData) or not builder.has_spare(culprit, simple):
                    raise
            log.add(error, f"running the whole model {_where_spare(culprit)}")
            devices, pins, options = _spare_devices(culprit), {}, options._replace(deadline=None)


class _Builder:
    def __init__(self, placer: Placer, options: PrepareOptions, fallback: bool, log: FallbackLog) -> None:
        self.placer, self._options, self._fallback, self._log = placer, options, fallback, log
        # The device that was last asked to prepare something.
        self.preparing: Driver | None = None
        self._subprograms: dict[int, PartitionedGraph] = {}

    def program(self, declared: Graph, assignment: Assignment) -> PartitionedGraph:
        graph = assignment.graph
        runs = [
            (driver, list(run))
            for driver, run in itertools.groupby(assignment.candidacies, lambda c: c.device)
        ]
        last_read = {
            i: n for n, (_, run) in enumerate(runs) for candidacy in run for i in candidacy.operation.reads
        }
        last_read.update(dict.fromkeys(graph.outputs, len(runs)))
        segments: list[Segment] = []
        subplans = {}
        for n, (driver, run) in enumerate(runs):
            operations = [candidacy.operation for candidacy in run]
            if driver is not None:
                outputs = [
                    i for operation in operations for i in operation.outputs if last_read.get(i, n) > n
                ]
                segments.append(self._device_segment(driver, *graph.extract(operations, outputs)))
                continue
            for op, inputs, written in operations:
                bodies = [self._subprogram(subgraph) for subgraph in op.subgraphs()]
                subplans[written] = tuple(body.plan for body in bodies)
                reads = [OMITTED if index is None else index for index in inputs]
                segments.append(ControlSegment(cast(Control, op), reads, written, graph, bodies))
        partitions = [segment.partition for segment in segments if isinstance(segment, DeviceSegment)]
        plan = Plan(declared, assignment, self.placer.names, partitions, subplans, self._log)
        foreign = next((part.device for part in partitions if not is_cpu(part.device)), None)
        spare = self._spare(foreign, graph, "the whole model") if foreign and len(segments) > 1 else None
        return PartitionedGraph(graph, segments, plan, spare)

    def has_spare(self, driver: Driver, graph: Graph) -> bool:
        # An isolated copy of the reference has its name, and can die.
        if not self._fallback or (driver.name == REFERENCE and driver is device(REFERENCE)):
            return False
        return is_cpu(driver) or not extensions_in(graph.operations)

    def _subprogram(self, graph: Graph) -> PartitionedGraph:
        if id(graph) not in self._subprograms:
            self._subprograms[id(graph)] = self.program(
                graph, cast(Assignment, self.placer.subassignment(graph))
            )
        return self._subprograms[id(graph)]

    def _device_segment(self, driver: Driver, graph: Graph, indexes: Sequence[int]) -> DeviceSegment:
        self.preparing = driver
        partition = Partition(driver, graph, indexes, _prepared(driver, graph, self._options))
        if not partition.prepared.holds_constants:
            keep(graph)
        return DeviceSegment(partition, self._spare(driver, graph, "its part"))

    def _spare(self, driver: Driver, graph: Graph, work: str) -> Spare | None:
        if not self.has_spare(driver, graph):
            return None
        options, log = self._options._replace(deadline=None), self._log

        def build() -> PartitionedGraph:
            return compile_program(graph, _spare_devices(driver), options, fallback=True, log=log)

        return Spare(build, f"running {work} {_where_spare(driver)}", log)


def _where_spare(failed: Driver) -> str:
    return f"in NumPy, on {REFERENCE}, which is far slower" if is_cpu(failed) else "on the CPU"


def _spare_devices(failed: Driver) -> list[Driver]:
    return [device(REFERENCE)] if is_cpu(failed) else cpu_devices()


def _prepared(driver: Driver, graph: Graph, options: PrepareOptions) -> PreparedModel:
    if options.deadline is not None and time.monotonic_ns() > options.deadline:
        raise MissedDeadlinePersistent(f"the deadline passed before {driver.name} could prepare the model")
    if options.cache_token is not None:
        from nnapy.cache import graph_key  # Seldom needed here, and slow to import.

        token = options.cache_token.hex()
        context = (token, driver.name, driver.version, options.preference, options.priority)
        options = options._replace(cache_token=graph_key(graph, repr(context), repr(options.attributes)))
    try:
        return prepared_by(driver, graph, options)
    except Exception as error:
        raise translated(error, driver) from error

"""Chooses a device for each operation, by the cost of the work and of crossing between devices.

Operations that the same devices support are first brought together in the order. The cheapest
sequence of devices along that order is then found exactly, so the result is never estimated to
cost more than any one device that could run it all.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from nnapy.graph import BadData, Graph, Operation, Preference, limits
from nnapy.hal import Driver, Overhead
from nnapy.ops.control import Control
from nnapy.ops.evaluate import Specialized, specialize
from nnapy.runtime.discovery import REFERENCE
from nnapy.runtime.planning import costs
from nnapy.runtime.planning.support import nesting_levels, refusals_of

# The name of what folds constants and steps through IF and WHILE, which a choice of None stands for.
RUNTIME = "runtime"
# Operations by their outputs, which name them in both a graph and its simplified form.
Pins = Mapping[tuple[int, ...], Driver]


class Candidacy(NamedTuple):
    """An operation, and its cost on each candidate in turn: infinite where `refusals` says why."""

    operation: Operation
    costs: Sequence[float]
    refusals: Mapping[str, str]
    device: Driver | None = None


class Assignment(NamedTuple):
    """A simplified graph, with its operations in the order in which they will run."""

    graph: Graph
    candidacies: Sequence[Candidacy]
    cost: float


def check_limits(graph: Graph) -> None:
    for operations in nesting_levels(graph.operations):
        limits.OPERATIONS.check(len(operations))


def simplified(graph: Graph) -> Graph:
    check_limits(graph)
    return (graph if isinstance(graph, Specialized) else specialize(graph.pruned())).pruned()


class Placer:
    """Assigns a graph and its subgraphs to `devices`. The last candidate is the runtime itself."""

    def __init__(
        self, devices: Sequence[Driver], preference: Preference, pinned: Iterable[Driver] = ()
    ) -> None:
        self._free = {driver.name for driver in devices}
        # The first of equals is chosen, and the reference wins ties.
        everyone = {driver.name: driver for driver in (*devices, *pinned)}
        self.devices = sorted(everyone.values(), key=lambda driver: driver.name != REFERENCE)
        self.names = [*(driver.name for driver in self.devices), RUNTIME]
        self._by_power = preference == Preference.LOW_POWER
        self._subassignments: dict[int, Assignment | str] = {}
        self._seconds: dict[int, float] = {}

    def assignment(self, graph: Graph, pins: Pins | None = None) -> Assignment:
        """Of a simplified graph. Raises BadData if an operation has nowhere to run."""
        candidacies = self.candidacies(graph, pins)
        for candidacy in candidacies:
            if min(candidacy.costs) == math.inf:
                raise BadData(_why_unsupported(graph, candidacy))
        candidacies = _grouped(candidacies)
        overheads = [driver.overhead for driver in self.devices]
        columns, cost = _cheapest_path(graph, candidacies, [*overheads, Overhead()])
        candidates = [*self.devices, None]
        placed = [
            candidacy._replace(device=candidates[n])
            for candidacy, n in zip(candidacies, columns, strict=True)
        ]
        return Assignment(graph, placed, cost)

    def candidacies(self, graph: Graph, pins: Pins | None = None) -> list[Candidacy]:
        answers = [refusals_of(driver, graph) for driver in self.devices]
        candidacies = []
        for position, operation in enumerate(graph.operations):
            pin = pins.get(operation.outputs) if pins else None
            seconds = self._reference_seconds(graph, operation)
            offers: list[float | str] = [
                answer[position]
                or self._barred(driver, pin)
                or seconds * self._ratio(driver, graph, operation)
                for driver, answer in zip(self.devices, answers, strict=True)
            ]
            offers.append(math.inf if pin else self._interpreted(operation))
            prices = [math.inf if isinstance(offer, str) else offer for offer in offers]
            refusals = {
                name: offer for name, offer in zip(self.names, offers, strict=True) if isinstance(offer, str)
            }
            candidacies.append(Candidacy(operation, prices, refusals))
        return candidacies

    def subassignment(self, graph: Graph) -> Assignment | str:
        """The assignment of a subgraph, or why it has none. Shared subgraphs are assigned once."""
        if id(graph) not in self._subassignments:
            try:
                self._subassignments[id(graph)] = self.assignment(simplified(graph))
            except BadData as error:
                self._subassignments[id(graph)] = f"in a subgraph, {error}"
        return self._subassignments[id(graph)]

    def _interpreted(self, operation: Operation) -> float | str:
        """The cost if the runtime runs the operation's subgraphs in turn, each on its own devices."""
        if not isinstance(operation.op, Control):
            return math.inf
        total = 0.0
        for subgraph in operation.op.subgraphs():
            assignment = self.subassignment(subgraph)
            if isinstance(assignment, str):
                return assignment
            total += assignment.cost
        return total * operation.op.subgraph_runs

    def _barred(self, driver: Driver, pin: Driver | None) -> str | None:
        if pin is not None:
            return None if driver.name == pin.name else f"the operation is pinned to {pin.name}"
        return None if driver.name in self._free else "it runs only the operations pinned to it"

    def _ratio(self, driver: Driver, graph: Graph, operation: Operation) -> float:
        # The first input of IF is its condition, which says nothing of the work.
        typical = operation.outputs if isinstance(operation.op, Control) else operation.reads
        figures = driver.performance_of(graph.operands[(typical or operation.outputs)[0]], graph.relaxed)
        return figures.power if self._by_power else figures.time

    def _reference_seconds(self, graph: Graph, operation: Operation) -> float:
        total = costs.seconds(graph, operation)
        for subgraph in operation.op.subgraphs():
            if id(subgraph) not in self._seconds:
                each = [self._reference_seconds(subgraph, inner) for inner in subgraph.operations]
                self._seconds[id(subgraph)] = sum(each)
            total += self._seconds[id(subgraph)] * operation.op.subgraph_runs
        return total


def _why_unsupported(graph: Graph, candidacy: Candidacy) -> str:
    operation = candidacy.operation
    reasons = "; ".join(f"{name}: {reason}" for name, reason in candidacy.refusals.items())
    written = ", ".join(f"{index} ({graph.operands[index]})" for index in operation.outputs)
    return f"no device runs the {operation.op.name} that writes operand {written}. {reasons}"


def _grouped(candidacies: list[Candidacy]) -> list[Candidacy]:
    """In an order that stays with one set of capable devices for as long as the dependencies allow."""
    kinds = [tuple([cost < math.inf for cost in candidacy.costs]) for candidacy in candidacies]
    if len(set(kinds)) < 2:
        return candidacies
    writers = {index: n for n, candidacy in enumerate(candidacies) for index in candidacy.operation.outputs}
    needs = [{writers[index] for index in each.operation.reads if index in writers} for each in candidacies]
    return [candidacies[n] for n in run_order(needs, kinds)]


def run_order(needs: Sequence[set[int]], kinds: Sequence[object]) -> list[int]:
    """Positions, each after those that it needs, and staying with one kind for as long as that allows.

    Otherwise they are as close as possible to their own order. What depends on a cycle is left out.
    """
    import heapq  # Most models start without it.

    readers, waiting = defaultdict(list), list(map(len, needs))
    ready: dict[object, list[int]] = {kind: [] for kind in kinds}
    for n, sources in enumerate(needs):
        for source in sources:
            readers[source].append(n)
        if not sources:
            ready[kinds[n]].append(n)
    order = []
    while queue := min(filter(None, ready.values()), key=lambda queue: queue[0], default=None):
        while queue:
            order.append(heapq.heappop(queue))
            for reader in readers[order[-1]]:
                waiting[reader] -= 1
                if not waiting[reader]:
                    heapq.heappush(ready[kinds[reader]], reader)
    return order


def _traffic(graph: Graph, candidacies: Sequence[Candidacy]) -> tuple[list[int], list[int]]:
    """For each operation: the bytes that cross if a partition starts there, and those of the model's
    own inputs and outputs that it is the first to touch."""
    last_read = {index: n for n, candidacy in enumerate(candidacies) for index in candidacy.operation.reads}
    untouched = {*graph.inputs, *graph.outputs}
    changes, edges = [0] * (len(candidacies) + 1), []
    for n, candidacy in enumerate(candidacies):
        touched = untouched.intersection((*candidacy.operation.reads, *candidacy.operation.outputs))
        untouched -= touched
        edges.append(sum([costs.nbytes(graph.operands[index]) for index in touched]))
        for index in candidacy.operation.outputs:
            size = costs.nbytes(graph.operands[index])
            changes[n + 1] += size
            changes[last_read.get(index, n) + 1] -= size
    return list(itertools.accumulate(changes)), edges


def _cheapest_path(
    graph: Graph, candidacies: Sequence[Candidacy], overheads: Sequence[Overhead]
) -> tuple[list[int], float]:
    """The candidate for each operation, and the total cost."""
    if not candidacies:
        return [], 0.0
    crossing, edges = _traffic(graph, candidacies)
    usable = [
        n for n in range(len(overheads)) if any(candidacy.costs[n] < math.inf for candidacy in candidacies)
    ]
    # The least cost so far of a path that ends on each candidate, and how each step was reached.
    totals = {n: overheads[n].per_call for n in usable}
    trail = []
    for candidacy, crossed, edge in zip(candidacies, crossing, edges, strict=False):
        leaving, source = min([(totals[n] + crossed * overheads[n].per_byte, n) for n in usable])
        sources = {}
        for n in usable:
            per_call, per_byte = overheads[n]
            switching = leaving + per_call + crossed * per_byte
            if switching < totals[n]:
                totals[n], sources[n] = switching, source
            totals[n] += candidacy.costs[n] + edge * per_byte
        trail.append(sources)
    cost, column = min((total, n) for n, total in totals.items())
    columns = []
    for sources in reversed(trail):
        columns.append(column)
        column = sources.get(column, column)
    return columns[::-1], cost

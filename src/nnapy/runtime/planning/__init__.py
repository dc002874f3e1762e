"""Where each operation of a compilation runs, and why."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nnapy.graph import Graph, Operation
from nnapy.hal import Driver, Kernel, PreparedModel
from nnapy.lazy import cached_attribute
from nnapy.runtime.planning.placement import RUNTIME, Assignment, Candidacy

_MOST_FALLBACKS_KEPT = 100


class Partition(NamedTuple):
    """Operations that one device runs in one call."""

    device: Driver
    graph: Graph
    # For each operand of `graph`, its index in the whole.
    operands: Sequence[int]
    prepared: PreparedModel

    def kernels(self) -> list[Kernel]:
        """The device's kernels, with the operands' indexes in the whole. If it lists none, it is one."""
        written = tuple(index for operation in self.graph.operations for index in operation.outputs)
        return [
            kernel._replace(operands=tuple(self.operands[index] for index in kernel.operands))
            for kernel in self.prepared.kernels() or [Kernel(self.device.name, written)]
        ]


class Placement(NamedTuple):
    """One operation, by its position in the compiled graph."""

    index: int  # type: ignore[assignment]
    name: str
    outputs: tuple[int, ...]
    device: str
    reason: str
    refusals: Mapping[str, str] = {}
    # The plans of its subgraphs, if the runtime steps through them.
    subplans: tuple["Plan", ...] = ()


class FallbackLog:
    """Each distinct fallback is kept, and logged as a warning. Repeats are logged for debugging only."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def add(self, error: Exception, remedy: str) -> None:
        import logging  # Slow to import, and seldom needed.

        message = f"{error}; {remedy}"
        is_news = message not in self.messages and len(self.messages) < _MOST_FALLBACKS_KEPT
        if is_news:
            self.messages.append(message)
        logging.getLogger("nnapy").log(logging.WARNING if is_news else logging.DEBUG, "%s", message)


class Plan:
    def __init__(
        self,
        graph: Graph,
        assignment: Assignment,
        candidates: Sequence[str],
        partitions: Sequence[Partition],
        subplans: Mapping[tuple[int, ...], tuple["Plan", ...]],
        log: FallbackLog,
    ) -> None:
        self._graph, self._assignment = graph, assignment
        self._candidates, self._subplans = candidates, subplans
        # In the order in which they run. Those of subgraphs are in their own plans.
        self.partitions = tuple(partitions)
        # What has gone wrong so far, in compiling or in running, and what was done about it.
        self.fallbacks = log.messages

    @property
    def cost(self) -> float:
        """The estimate that the partitioner minimised, in rough seconds."""
        return self._assignment.cost

    @cached_attribute
    def placements(self) -> tuple[Placement, ...]:
        """One for each operation of the compiled graph."""
        candidacies = {candidacy.operation.outputs: candidacy for candidacy in self._assignment.candidacies}
        return tuple(
            self._placement(index, operation, candidacies.get(operation.outputs))
            for index, operation in enumerate(self._graph.operations)
        )

    def _placement(self, index: int, operation: Operation, candidacy: Candidacy | None) -> Placement:
        known = (index, operation.op.name, operation.outputs)
        if candidacy is None:
            outputs = self._assignment.graph.outputs_of(operation)
            folded = all(output.value is not None for output in outputs)
            return Placement(*known, RUNTIME, "folded into a constant" if folded else "no output needs it")
        if candidacy.device is None:
            reason = "it is stepped through, and its subgraphs have their own plans"
            return Placement(*known, RUNTIME, reason, candidacy.refusals, self._subplans[operation.outputs])
        return Placement(
            *known, candidacy.device.name, self._reason(candidacy, candidacy.device), candidacy.refusals
        )

    def _reason(self, candidacy: Candidacy, device: Driver) -> str:
        offers = dict(zip(self._candidates, candidacy.costs, strict=True))
        own = offers.pop(device.name)
        best, rival = min(((cost, name) for name, cost in offers.items()), default=(math.inf, ""))
        if best == math.inf:
            return "no other device takes it"
        if best < own:
            return f"{rival} is cheaper at it, but by less than crossing there would cost"
        return "it is the cheapest device" if own < best else "no device is cheaper"

    def _lines(self, shown: set["Plan"]) -> Iterator[str]:
        shown.add(self)
        for placement in self.placements:
            refused = "".join(f"; not {name}: {why}" for name, why in placement.refusals.items())
            yield f"{placement.index} {placement.name} on {placement.device}: {placement.reason}{refused}"
            for number, plan in enumerate(placement.subplans):
                yield f"  subgraph {number}: as above" if plan in shown else f"  subgraph {number}:"
                if plan not in shown:
                    yield from (f"    {line}" for line in plan._lines(shown))

    def __str__(self) -> str:
        return "\n".join([*self._lines(set()), *(f"fallback: {message}" for message in self.fallbacks)])

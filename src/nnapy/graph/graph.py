"""The immutable graph that every front end makes and every driver receives."""

from collections.abc import Sequence
from typing import NamedTuple

from nnapy.graph.op import Op
from nnapy.graph.operand import Operand


class Operation(NamedTuple):
    """`op` applied to operands, named by index. None marks an omitted input."""

    op: Op
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]

    @property
    def reads(self) -> tuple[int, ...]:
        return tuple(index for index in self.inputs if index is not None)


class Graph(NamedTuple):
    """Operations in an order that can be run. Each operand is written once; nothing keeps state."""

    operands: tuple[Operand, ...]
    operations: tuple[Operation, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    # Whether float32 may be computed with the range and precision of float16.
    relaxed: bool = False

    def inputs_of(self, operation: Operation) -> list[Operand | None]:
        return [None if index is None else self.operands[index] for index in operation.inputs]

    def outputs_of(self, operation: Operation) -> list[Operand]:
        return [self.operands[index] for index in operation.outputs]

    def pruned(self) -> "Graph":
        """Without the operations that no output depends on. Operands keep their indexes."""
        needed = set(self.outputs)
        kept = []
        for operation in reversed(self.operations):
            if needed.intersection(operation.outputs):
                needed.update(operation.reads)
                kept.append(operation)
        return self._replace(operations=tuple(reversed(kept)))


class GraphBuilder:
    """Collects operands and operations, without checking them."""

    def __init__(self, operands: Sequence[Operand] = ()) -> None:
        self.operands = list(operands)
        self.operations: list[Operation] = []

    def add(self, operand: Operand) -> int:
        self.operands.append(operand)
        return len(self.operands) - 1

    def emit(self, op: Op, inputs: Sequence[int | None], outputs: Sequence[int]) -> None:
        self.operations.append(Operation(op, tuple(inputs), tuple(outputs)))

    def apply(self, op: Op, inputs: Sequence[int | None], output: Operand) -> int:
        """Adds an operation together with its one output."""
        index = self.add(output)
        self.emit(op, inputs, [index])
        return index

    def build(self, inputs: Sequence[int], outputs: Sequence[int], relaxed: bool = False) -> Graph:
        return Graph(tuple(self.operands), tuple(self.operations), tuple(inputs), tuple(outputs), relaxed)

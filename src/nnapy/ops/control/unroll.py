"""Writes out the IF and WHILE operations whose course does not depend on the inputs' values.

Keras converts a recurrent layer to a loop over a counter. Written out, the whole model is one
static graph, which a driver can run in one call.
"""

from collections.abc import Sequence

from nnapy.graph import Error, Graph, GraphBuilder, Operand, Operation
from nnapy.ops.control import If, While
from nnapy.ops.conversion import Cast
from nnapy.ops.evaluate import specialize
from nnapy.ops.folding import FoldingBudget

# Past this many operations, compiling them would cost more than stepping through the loop.
BUDGET = 8192


class _Undecided(Exception):
    """The operation has to stay."""


def unrolled(graph: Graph) -> Graph:
    """A specialized `graph`, with calls written out where that is possible. Operands keep their indexes."""
    return _Unroller().graph(graph)


class _Unroller:
    def __init__(self) -> None:
        self.budget, self.folding = BUDGET, FoldingBudget()

    def graph(self, graph: Graph) -> Graph:
        position = 0
        while position < len(graph.operations) and self.budget > 0:
            operation = graph.operations[position]
            if isinstance(operation.op, If | While) and (written := self.written_out(graph, operation)):
                steps = (*graph.operations[:position], *written.operations, *graph.operations[position + 1 :])
                self.budget -= len(steps) // 16
                graph = graph._replace(operands=tuple(written.operands), operations=steps)
                graph = specialize(graph, budget=self.folding)
            else:
                position += 1
        return graph if self.budget == BUDGET else graph.pruned()

    def written_out(self, graph: Graph, operation: Operation) -> GraphBuilder | None:
        op, builder, values = operation.op, GraphBuilder(graph.operands), list(operation.reads)
        # Each round would otherwise get its own operands for the same weights.
        constants: dict[int, int] = {}
        try:
            if len(values) != len(operation.inputs):
                raise _Undecided
            if isinstance(op, If):
                branch = op.then_graph if _truth(builder.operands[values[0]]) else op.else_graph
                values = _spliced(builder, self.call(builder, branch, values[1:]), values[1:], constants)
            elif isinstance(op, While):
                # What follows from the body's own constants is folded once, and not in each round.
                body = specialize(op.body, budget=self.folding)
                while self.holds(builder, op.condition, values):
                    carried = _spliced(builder, self.call(builder, body, values), values, constants)
                    values[: len(carried)] = carried
        except (_Undecided, Error):  # An error is raised again when a run reaches it.
            return None
        for value, output in zip(values, operation.outputs, strict=False):
            builder.emit(Cast(), [value], [output])
        return builder

    def holds(self, builder: GraphBuilder, condition: Graph, values: Sequence[int]) -> bool:
        decided = self.call(builder, condition, values)
        return _truth(decided.operands[decided.outputs[0]])

    def call(self, builder: GraphBuilder, callee: Graph, values: Sequence[int]) -> Graph:
        arguments = [builder.operands[index] for index in values]
        self.budget -= len(callee.operations) + 1
        if self.budget < 0 or not all(argument.is_static for argument in arguments):
            raise _Undecided
        given = [x.dims if x.value is None else x.value for x in arguments]
        return self.graph(specialize(callee, given, self.folding))


def _truth(condition: Operand) -> bool:
    if condition.value is None or condition.size != 1:
        raise _Undecided
    return bool(condition.value.item())


def _spliced(
    builder: GraphBuilder, callee: Graph, values: Sequence[int], constants: dict[int, int]
) -> list[int]:
    """Adds the operations of `callee`, applied to `values`, and returns its outputs."""
    placed: dict[int, int] = {}
    for index, value in zip(callee.inputs, values, strict=True):
        parameter = callee.operands[index]
        if parameter.quantization != builder.operands[value].quantization:
            raise _Undecided
        placed[index] = value

    def place(index: int) -> int:
        operand = callee.operands[index]
        known, key = (placed, index) if index in placed or operand.value is None else (constants, id(operand))
        if key not in known:
            known[key] = builder.add(operand)
        return known[key]

    for op, inputs, outputs in callee.operations:
        builder.emit(
            op, [None if index is None else place(index) for index in inputs], list(map(place, outputs))
        )
    return list(map(place, callee.outputs))

"""Opens the operations that call graphs, giving an unknown to each length that a loop or a branch changes."""

from collections.abc import Sequence
from typing import NamedTuple

from nnapy.compiler.opening.hoisting import hoisted, unchanged_inputs
from nnapy.compiler.opening.records import Inlined
from nnapy.compiler.opening.scope import TYPICAL_COUNT, Scope
from nnapy.graph import Array, BadData, Graph, GraphBuilder, Operation, Shape
from nnapy.graph.size import (
    NotOpen,
    at_most,
    least,
    same,
    size_of,
    typical,
)
from nnapy.ops.composite import Composite
from nnapy.ops.control import If, While
from nnapy.ops.control.scan import Scan


class _Argument(NamedTuple):
    """What a graph is told of an input."""

    shape: Shape
    constant: Array | None = None
    sizes: Array | None = None


class CallingScope(Scope):
    def add(self, operation: Operation) -> None:
        if isinstance(op := operation.op, While):
            self._add_while(operation, op)
        elif isinstance(op, If):
            self._add_if(operation, op)
        else:
            super().add(operation)

    def _add_shaped(self, operation: Operation) -> None:
        if isinstance(op := operation.op, Composite):
            self._add_composite(operation, op)
        elif isinstance(op, Scan):
            body = self._called(op.body, [_Argument(operand.dims) for operand in op.body.parameters])
            self._emit(operation._replace(op=op.replace(body=body)))
            self.measure = self._start_measure([], [])
        else:
            super()._add_shaped(operation)

    def _add_composite(self, operation: Operation, op: Composite) -> None:
        builder = GraphBuilder()
        sources = [None if index is None else builder.add(self.operands[index]) for index in operation.inputs]
        results = [builder.add(self.operands[index]) for index in operation.outputs]
        with self._ruling():
            op.decompose(builder, sources, results)
        self._inline(
            builder.build([index for index in sources if index is not None], results),
            operation.reads,
            operation.outputs,
        )

    def _inline(self, graph: Graph, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        body = self._called(graph, list(map(self._argument, inputs)))
        self._emit(Operation(Inlined(body=body), tuple(inputs), tuple(outputs)))
        self._finish_call(outputs, [result.dims for result in body.results])

    def _argument(self, index: int) -> _Argument:
        sizes = None if index in self.from_data else self.sizes.get(index)
        return _Argument(self.operands[index].dims, self.operands[index].value, sizes)

    def _called(self, graph: Graph, arguments: Sequence[_Argument], is_repeated: bool = False) -> Graph:
        scope = CallingScope(
            graph, self.unknowns, self.measures, f"{self.here}: ", is_repeated or self.is_repeated
        )
        for index, (shape, constant, sizes) in zip(graph.inputs, arguments, strict=True):
            scope.give(index, shape)
            if constant is not None:
                scope.operands[index] = scope.operands[index].holding(constant)
            if sizes is not None:
                scope.sizes[index] = sizes
        return scope.finished()

    def _finish_call(self, outputs: Sequence[int], shapes: Sequence[Shape]) -> None:
        self.measure = self._start_measure([], [])
        for index, shape in zip(outputs, shapes, strict=False):
            self.give(index, shape)

    def _check_call(self, operation: Operation) -> None:
        if None in operation.inputs:
            raise NotOpen(f"an input of {operation.op.name} is omitted")
        with self._ruling():
            operation.op.shapes([self.operands[index] for index in operation.reads])

    def _add_if(self, operation: Operation, op: If) -> None:
        self._check_call(operation)
        condition, *inputs = operation.reads
        if (decided := self.operands[condition].value) is not None:
            self._inline(op.then_graph if decided.item() else op.else_graph, inputs, operation.outputs)
            return
        first, second = (self._called(graph, list(map(self._argument, inputs))) for graph in op.subgraphs())
        shapes = []
        for one, other in zip(first.results, second.results, strict=True):
            if one.rank != other.rank:
                raise NotOpen("the branches give different ranks")
            shapes.append(
                tuple(
                    a
                    if same(a, b)
                    else size_of(self.unknowns.new(max(min(least(a), least(b)), 0), typical(a)))
                    for a, b in zip(one.dims, other.dims, strict=True)
                )
            )
        self._emit(operation._replace(op=op.replace(then_graph=first, else_graph=second)))
        self._finish_call(operation.outputs, shapes)

    def _add_while(self, operation: Operation, op: While) -> None:
        self._check_call(operation)
        arguments, body = self._settled(op, operation.reads)
        if moved := hoisted(op, body.operands):
            prelude, op = moved
            extra = [self.builder.add(result._replace(shape=None)) for result in prelude.results]
            self._inline(prelude, operation.reads, extra)
            operation = operation._replace(inputs=(*operation.inputs, *extra))
            arguments, body = self._settled(op, operation.reads)
        condition = self._called(op.condition, arguments)
        with self._ruling():
            if condition.results[0].size != 1:
                raise BadData("the condition must hold one value")
        self._emit(operation._replace(op=op.replace(condition=condition, body=body)))
        self._finish_call(operation.outputs, [argument.shape for argument in arguments])

    def _settled(self, op: While, inputs: Sequence[int]) -> tuple[list[_Argument], Graph]:
        """The arguments of any round, with an unknown for each length that rounds change; and the body."""
        unchanged = unchanged_inputs(op.body)
        # The least value of each length that changes, by input and axis.
        changing: dict[tuple[int, int], float] = {}
        while True:
            arguments = list(map(self._argument, inputs))
            for position, (initial, _, _) in enumerate(arguments):
                if position not in unchanged:
                    lengths = (
                        size_of(
                            self.unknowns.new(changing[position, axis], max(typical(length), TYPICAL_COUNT))
                        )
                        if (position, axis) in changing
                        else length
                        for axis, length in enumerate(initial)
                    )
                    arguments[position] = _Argument(tuple(lengths))
            body, before = self._called(op.body, arguments, is_repeated=True), dict(changing)
            for position, (result, argument) in enumerate(zip(body.results, arguments, strict=False)):
                if result.rank != len(argument.shape):
                    raise NotOpen("a loop changes a rank")
                for axis, (following, length) in enumerate(zip(result.dims, argument.shape, strict=True)):
                    if (position, axis) in changing:
                        changing[position, axis] *= at_most(int(changing[position, axis]), following)
                    elif not same(following, length):
                        changing[position, axis] = at_most(1, length)
            if changing == before:
                return arguments, body

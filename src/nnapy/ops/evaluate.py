"""Applies the records' rules to a whole graph: shape inference, folding and plain evaluation."""

import math
from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any

import numpy as np

from nnapy.graph import Array, BadData, Error, Graph, Operand, Operation, Shape, limits
from nnapy.graph.backing import held
from nnapy.graph.size import larger
from nnapy.ops.base.deferred import Deferred, resolved
from nnapy.ops.folding import FoldingBudget


class Specialized(Graph):
    """Marks a result of `specialize`, which need not be done again. A changed copy loses the mark."""

    __slots__ = ()

    @classmethod
    def _make(cls, fields: Iterable[Any]) -> Graph:  # type: ignore[override]
        return Graph._make(fields)


def specialize(
    graph: Graph, inputs: Sequence[Shape | Array | None] | None = None, budget: FoldingBudget | None = None
) -> Graph:
    """`graph` with shapes inferred, attributes decoded and constants folded, as far as `budget` allows.

    `inputs` gives each graph input a shape, a value, or None if it is omitted; by default they
    stay as declared. Operands keep their indexes, and a folded one, even an output, holds its value.
    """
    operands, omitted = _bound(graph, inputs)
    budget, kept = budget or FoldingBudget(), []
    for position, declared in enumerate(graph.operations):
        with Error.raised_in(f"operation {position} ({declared.op.name})"):
            if operation := advanced(declared, operands, budget, omitted):
                kept.append(operation)
    return graph._replace(operands=tuple(operands), operations=tuple(kept))


def advanced(
    operation: Operation, operands: list[Operand], budget: FoldingBudget, omitted: Set[int] = frozenset()
) -> Operation | None:
    """What is left to run of `operation`, once all that can be known of its outputs is in `operands`."""
    operation = inferred(operation, operands, omitted)
    if not budget.grants(operation, operands):
        return operation
    with held(*(operands[index].value for index in operation.reads if operation.op.reads_values)):
        _compute(operation, operands)
    return None


def evaluate(
    graph: Graph, inputs: Sequence[Array | None], between: Callable[[], None] = lambda: None
) -> list[Array]:
    """The outputs of `graph`, by the NumPy references. `between` runs before each operation."""
    operands, omitted = _bound(graph, inputs)
    last_reader = {index: position for position, op in enumerate(graph.operations) for index in op.reads}
    results = set(graph.outputs)
    for position, declared in enumerate(graph.operations):
        between()
        with Error.raised_in(f"operation {position} ({declared.op.name})"):
            _compute(inferred(declared, operands, omitted), operands)
        for index in declared.reads:
            if last_reader[index] == position and index not in results:
                operands[index] = graph.operands[index]
    return [operands[index].data for index in graph.outputs]


def _bound(graph: Graph, inputs: Sequence[Shape | Array | None] | None) -> tuple[list[Operand], set[int]]:
    """The operands with the inputs filled in, and the indexes of the omitted inputs."""
    operands, omitted = list(graph.operands), set()
    for index, given in () if inputs is None else zip(graph.inputs, inputs, strict=True):
        if given is None:
            omitted.add(index)
            operands[index] = operands[index]._replace(shape=None)
        elif isinstance(given, tuple):
            operands[index] = shaped(operands[index], given)
        else:
            operands[index] = shaped(operands[index], given.shape)._replace(value=given, is_folded=True)
    return operands, omitted


def shaped(operand: Operand, shape: Shape) -> Operand:
    if operand.shape != shape:
        if not operand.admits(shape):
            raise BadData(f"operand {operand} cannot take the shape {list(shape)}")
        operand = operand._replace(shape=shape)
    limits.RANK.check(len(shape), "a tensor")
    # An empty tensor counts as if it were not, since NumPy and strides still multiply its other lengths.
    limits.TENSOR_BYTES.check(
        math.prod([larger(n, 1) for n in shape if n is not None]) * operand.dtype.itemsize, "a tensor"
    )
    return operand


def inferred(operation: Operation, operands: list[Operand], omitted: Set[int] = frozenset()) -> Operation:
    """Decodes `operation`, and writes its outputs' shapes into `operands`, where either is possible."""
    if omitted:
        operation = operation._replace(inputs=tuple(None if i in omitted else i for i in operation.inputs))
    operation = resolved(operation, operands)
    if not isinstance(operation.op, Deferred) and all(operands[i].is_static for i in operation.reads):
        shapes = operation.op.shapes([None if i is None else operands[i] for i in operation.inputs])
        if len(shapes) != len(operation.outputs):
            raise BadData(f"it has {len(shapes)} outputs, not {len(operation.outputs)}")
        for index, shape in zip(operation.outputs, shapes, strict=True):
            if shape is not None:
                operands[index] = shaped(operands[index], shape)
    return operation


def _compute(operation: Operation, operands: list[Operand]) -> None:
    inputs = [None if index is None else operands[index] for index in operation.inputs]
    with np.errstate(all="ignore"):
        values = operation.op.reference(inputs, [operands[index] for index in operation.outputs])
    for index, value in zip(operation.outputs, values, strict=True):
        operands[index] = shaped(operands[index], value.shape)._replace(value=value, is_folded=True)

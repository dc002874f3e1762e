"""Moves out of a WHILE the work that does not depend on its state."""

from collections.abc import Sequence

from nnapy.graph import Graph, Operand, Operation
from nnapy.ops.arithmetic import Add
from nnapy.ops.base.function import Elementwise, Movement
from nnapy.ops.base.weighted import Weighted
from nnapy.ops.control import While
from nnapy.ops.indexing import Gather
from nnapy.ops.linear import BatchMatMul, FullyConnected

# These cannot fail on any value, so it does no harm to run them for a loop of no rounds.
_SAFE = (Elementwise, Movement, Weighted, BatchMatMul)


def unchanged_inputs(body: Graph) -> set[int]:
    """The positions of the inputs that every round sees alike."""
    return {
        position
        for position, index in enumerate(body.inputs)
        if position >= len(body.outputs) or body.outputs[position] == index
    }


def hoisted(loop: While, shaped: Sequence[Operand]) -> tuple[Graph, While] | None:
    """A graph of the loop's inputs, and a loop that takes its outputs as further inputs.

    `shaped` holds the body's operands with their ranks known. None if nothing can be moved.
    """
    body = loop.body
    operands = list(body.operands)
    fixed = {body.inputs[position] for position in unchanged_inputs(body)}
    producers = {index: operation for operation in body.operations for index in operation.outputs}
    before: list[Operation] = []
    inside: list[Operation] = []

    def is_fixed(indexes: Sequence[int | None]) -> bool:
        return all(index is None or index in fixed or operands[index].value is not None for index in indexes)

    def is_counter(index: int | None) -> bool:
        pairs = zip(body.inputs, body.outputs, strict=False)
        step = next((producers.get(following) for taken, following in pairs if taken == index), None)
        return (
            step is not None and isinstance(step.op, Add) and is_fixed([i for i in step.reads if i != index])
        )

    def row_picked_for(product: Operation) -> Operation | None:
        """The GATHER of this round's row of a sequence, if a layer of fixed weights takes that."""
        pick = producers.get(product.reads[0])
        if not (isinstance(product.op, FullyConnected) and pick and isinstance(pick.op, Gather)):
            return None
        (sequence, counter), row = pick.reads, shaped[pick.outputs[0]]
        is_row = (pick.op.axis, pick.op.batch_dims, shaped[counter].rank) == (0, 0, 0)
        keeps_axes = product.op.keep_dims or (
            row.rank == 2 and row.dims[1] == shaped[product.reads[1]].dims[1]
        )
        # A constant or a tensor that no counter walks along may be far longer than the loop.
        is_walked = sequence in fixed and shaped[sequence].value is None and is_counter(counter)
        return pick if is_row and keeps_axes and is_walked and is_fixed(product.inputs[1:]) else None

    for operation in body.operations:
        op, inputs, outputs = operation
        is_folded = all(shaped[index].value is not None for index in outputs)
        if isinstance(op, _SAFE) and is_fixed(inputs) and not set(outputs) & set(body.outputs):
            before.append(operation)
            fixed.update(outputs)
        elif not is_folded and operation.reads and (pick := row_picked_for(operation)):
            operands.append(operands[outputs[0]]._replace(shape=None))
            products = len(operands) - 1
            before.append(Operation(op.replace(keep_dims=True), (pick.inputs[0], *inputs[1:]), (products,)))
            inside.append(Operation(pick.op, (products, pick.inputs[1]), outputs))
        else:
            inside.append(operation)
    kept = body._replace(operands=tuple(operands), operations=tuple(inside)).pruned()
    read = {index for operation in kept.operations for index in operation.reads}
    moved = tuple(index for operation in before for index in operation.outputs if index in read)
    if not moved:
        return None
    condition, first = loop.condition, len(loop.condition.operands)
    condition = condition._replace(
        operands=(*condition.operands, *(operands[index] for index in moved)),
        inputs=(*condition.inputs, *range(first, first + len(moved))),
    )
    prelude = kept._replace(operations=tuple(before), outputs=moved).pruned()
    return prelude, loop.replace(condition=condition, body=kept._replace(inputs=(*body.inputs, *moved)))

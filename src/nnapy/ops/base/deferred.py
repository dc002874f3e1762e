"""An operation whose attributes arrive as data, such as a RESHAPE to a computed shape."""

from collections.abc import Callable, Sequence

from nnapy.graph import Inputs, Op, Operand, Operation
from nnapy.graph.backing import SMALL_BYTES, held


class Deferred(Op):
    """Stands for `make(*values)`, given the values of the last `count` inputs.

    `make` returns a `record`, and receives None for an omitted input. It must pickle: a
    module-level function, or a `functools.partial` of one.
    """

    record: type[Op]
    make: Callable[..., Op]
    count: int

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.record.name

    def resolve(self, inputs: Inputs) -> Op | None:
        """The real operation, or None while a parameter's value is unknown."""
        parameters = inputs[-self.count :]
        if any(operand is not None and operand.value is None for operand in parameters):
            return None
        values = [None if operand is None else operand.value for operand in parameters]
        if all(value is None or value.nbytes <= SMALL_BYTES for value in values):
            return self.make(*values)
        with held(*values):
            return self.make(*(None if value is None else value.copy() for value in values))


def resolved(operation: Operation, operands: Sequence[Operand]) -> Operation:
    """`operation` with its attributes decoded, if it is deferred and their values are known."""
    op = operation.op
    if not isinstance(op, Deferred):
        return operation
    real = op.resolve([None if index is None else operands[index] for index in operation.inputs])
    return operation if real is None else Operation(real, operation.inputs[: -op.count], operation.outputs)

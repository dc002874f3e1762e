"""Decides which operations on constants are computed while a model loads. The others run with the model."""

from collections.abc import Sequence

from nnapy.graph import Array, Op, Operand, Operation
from nnapy.ops.base.deferred import Deferred
from nnapy.ops.base.function import Movement

# Folding an operation may not make a constant larger than both this and 16 times its inputs.
FOLDED_BYTES = 1 << 20
# Work is counted in elements read or written, so it bounds both time and memory. Any model gets this much,
BASE_WORK = 1 << 23
# and this much for each element of its own constants: enough to widen, scale and rearrange all its weights.
WORK_PER_ELEMENT = 16
# Arithmetic on shapes is always folded, since attributes wait for it.
FREE_WORK = 256
# What a turn of a loop in Python costs, and how many multiply-adds BLAS does in the time of one element.
_PASS_WORK, _MULTIPLY_ADDS_PER_ELEMENT = 4096, 16


class FoldingBudget:
    """The work that is left for one graph. What was folded earns none, so a second pass gets no more."""

    def __init__(self) -> None:
        self._left = BASE_WORK
        # Holding each constant keeps its id from being reused.
        self._credited: dict[int, Array] = {}

    def grants(self, operation: Operation, operands: Sequence[Operand]) -> bool:
        """Whether to fold `operation`, in which case its work is spent."""
        op, sources = operation.op, [operands[index] for index in operation.reads]
        if not op.pure or isinstance(op, Deferred) or any(op.subgraphs()):
            return False
        if not op.reads_values:
            return all(source.is_static for source in sources)
        if any(source.value is None for source in sources):
            return False
        results = [operands[index] for index in operation.outputs if operands[index].is_static]
        if sum(r.nbytes for r in results) > max(FOLDED_BYTES, 16 * sum(s.nbytes for s in sources)):
            return False
        for source in sources:
            if not source.is_folded and id(source.data) not in self._credited:
                self._credited[id(source.data)] = source.data
                self._left += WORK_PER_ELEMENT * source.size
        work = _work(op, sources, sum(result.size for result in results))
        if work > max(self._left, FREE_WORK):
            return False
        self._left -= work
        return True


def _work(op: Op, sources: Sequence[Operand], made: int) -> int:
    if isinstance(op, Movement):
        return made  # It reads only what it moves, so a stack of weights can be sliced into many.
    shapes = [source.dims for source in sources]
    elements = made + sum(source.size for source in sources)
    products = int(op.multiply_adds(shapes, made)) // _MULTIPLY_ADDS_PER_ELEMENT
    return elements + products + max(op.passes(shapes) - 1, 0) * (elements + _PASS_WORK)

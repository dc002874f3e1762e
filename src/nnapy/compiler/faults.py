"""How generated code reports an index out of range."""

from typing import NamedTuple

from nnapy.graph import Error, Graph
from nnapy.ops.base.checks import index_outside


class IndexFault(NamedTuple):
    """Words of 32 bits, which any device can write. A run keeps only its first."""

    # One more than the graph's operand that was being computed, so that 0 can stand for no fault.
    operand: int
    length: int
    is_negative: int
    low_bits: int
    high_bits: int

    def error(self, graph: Graph) -> Error:
        index = self.low_bits % 2**32 + (self.high_bits % 2**32 << 32) - (self.is_negative << 64)
        place = next(at for at, each in enumerate(graph.operations) if self.operand - 1 in each.outputs)
        error = index_outside(index, self.length % 2**32)
        return error.within(f"operation {place} ({graph.operations[place].op.name})")

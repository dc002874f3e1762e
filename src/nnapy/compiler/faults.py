"""How generated code reports a value that breaks a rule: an index out of range, or a bad box."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnapy.graph import Error, Graph
from nnapy.ops.base import complaints

Complaint = Callable[..., Error]
_OF_INDEXES: tuple[Complaint, ...] = (
    complaints.index_outside,
    complaints.batch_outside,
    complaints.segment_outside,
    complaints.length_outside,
)
COMPLAINTS: tuple[Complaint, ...] = (*_OF_INDEXES, complaints.box_reversed, complaints.box_outside)


class Fault(NamedTuple):
    """Words of 32 bits, which any device can write. A run keeps only its first.

    For a box, the four after the first hold the bits of its coordinates.
    """

    # The complaint, plus their number times one more than the graph's operand that was being computed.
    # So 0 can stand for no fault.
    cause: int
    length: int
    is_negative: int
    low_bits: int
    high_bits: int

    def error(self, graph: Graph) -> Error:
        operand, kind = divmod(self.cause, len(COMPLAINTS))
        if COMPLAINTS[kind] in _OF_INDEXES:
            index = self.low_bits % 2**32 + (self.high_bits % 2**32 << 32) - (self.is_negative << 64)
            error = COMPLAINTS[kind](index, self.length % 2**32)
        else:
            error = COMPLAINTS[kind](*np.array(self[1:], np.int32).view(np.float32).tolist())
        place = next(at for at, each in enumerate(graph.operations) if operand - 1 in each.outputs)
        return error.within(f"operation {place} ({graph.operations[place].op.name})")

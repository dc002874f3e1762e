"""Operations that find out from their data how many rows they give."""

from collections.abc import Sequence

import numpy as np

from nnapy.graph import Array, Inputs, Op, Operand, Shape


class Counted(Op):
    """The outputs whose `shapes` are None, of which the first is one, all have one number of rows."""

    compiled = sequential = True

    def largest_shapes(self, inputs: Inputs) -> Sequence[Shape]:
        """For inputs that `shapes` has accepted."""
        raise NotImplementedError

    def padded(self) -> Op:
        return WithRoom(op=self)


class WithRoom(Op):
    """The outputs of `op` with room for the most rows, and how many are in use. The rest hold anything."""

    compiled = sequential = True
    op: Counted

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.op.name

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        self.op.shapes(inputs)
        return [*self.op.largest_shapes(inputs), ()]

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        values = self.op.reference(inputs, [output._replace(shape=None) for output in outputs[:-1]])
        rooms = [np.zeros(output.dims, output.dtype) for output in outputs[:-1]]
        for room, value in zip(rooms, values, strict=True):
            room[: len(value)] = value
        return [*rooms, np.array(len(values[0]), outputs[-1].dtype)]

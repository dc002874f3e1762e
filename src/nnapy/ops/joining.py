"""Operations that join tensors along an axis, or part one."""

from collections.abc import Sequence

import numpy as np

from nnapy.graph import Array, BadData, Inputs, Op, Operand, Shape, limits
from nnapy.graph.size import larger
from nnapy.ops.base.checks import (
    Kind,
    axis_index,
    check_alike,
    check_at_least,
    check_divisible,
    check_equal,
    check_kind,
    known_lengths,
    sole_input,
)
from nnapy.ops.base.function import Function, converted
from nnapy.ops.nnapi.rules import check_same_quantization, keeps_quantization, max_rank, rank_of
from nnapy.ops.nnapi.signature import AXIS, I32, REAL, Attribute, Data, Signature, X, since


def _concatenable(inputs: Inputs, outputs: Sequence[Operand]) -> int | None:
    max_rank(4, *range(len(inputs) - 1))(inputs, outputs)
    requantizes = any(part.quantization != outputs[0].quantization for part in inputs[:-1] if part)
    return 3 if requantizes else None


def _packable(inputs: Inputs, outputs: Sequence[Operand]) -> None:
    # As on Android, an output of rank 1 says nothing about the inputs.
    expected = (rank_of(outputs[0]) or 1) - 1
    for position, part in enumerate(inputs):
        if position and part:
            check_same_quantization(part, outputs[0])
            if rank := rank_of(part):
                expected = expected or rank
                check_equal(f"the rank of input {position}", rank, expected)


class Join(Function):
    """Takes any number of inputs."""

    compiled = True
    axis: int

    def operands(self, inputs: Inputs) -> Inputs:
        check_at_least("the number of inputs", [len(inputs)], 1)
        for position, operand in enumerate(inputs):
            check_kind(f"input {position}", operand, Kind.ANY)
        check_alike(*filter(None, inputs))
        return inputs


class Concatenation(Join):
    name = "CONCATENATION"
    exact = True
    nnapi = Signature(2, [Data("xs", many=True), AXIS], since(1, *REAL), rules=[_concatenable])

    def output_dims(self, *parts: Operand) -> Shape:
        first = parts[0]
        axis = axis_index(self.axis, first.rank)
        before, after = first.dims[:axis], first.dims[axis + 1 :]
        for part in parts:
            if (part.rank, part.dims[:axis], part.dims[axis + 1 :]) != (first.rank, before, after):
                raise BadData(f"{first} and {part} may differ only along axis {axis}")
        return (*before, sum(part.dims[axis] for part in parts), *after)

    def result(self, output: Operand, *parts: Operand) -> Array:
        return np.concatenate([converted(part, output) for part in parts], self.axis)


class Pack(Join):
    name = "PACK"
    exact = True
    nnapi = Signature(103, [AXIS, Data("xs", many=True)], since(6, *REAL, I32), rules=[_packable])

    def output_dims(self, *parts: Operand) -> Shape:
        dims = parts[0].dims
        for position, part in enumerate(parts):
            check_equal(f"the shape of input {position}", list(part.dims), list(dims))
        axis = axis_index(self.axis, len(dims) + 1)
        return (*dims[:axis], len(parts), *dims[axis:])

    def result(self, output: Operand, *parts: Operand) -> Array:
        return np.stack([converted(part, output) for part in parts], self.axis)


class Parting(Op):
    """Gives consecutive parts of `axis` to its outputs."""

    compiled = True
    axis: int

    def lengths(self, total: int) -> Sequence[int]:
        """How much of the axis each output receives."""
        raise NotImplementedError

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        dims = sole_input(inputs, Kind.ANY).dims
        axis = axis_index(self.axis, len(dims))
        return [(*dims[:axis], *self.remaining(n), *dims[axis + 1 :]) for n in self.lengths(dims[axis])]

    def remaining(self, length: int) -> Shape:
        """What stands in place of the axis, in a part of that `length`."""
        return (length,)

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        x = sole_input(inputs, Kind.ANY)
        parts = np.split(x.data, np.cumsum(self.lengths(x.dims[self.axis]), dtype=int), self.axis)[:-1]
        return [
            converted(x.holding(part.reshape(shape)), output)
            for part, shape, output in zip(parts, self.shapes(inputs), outputs, strict=True)
        ]


class Unpack(Parting):
    name = "UNPACK"

    def lengths(self, total: int) -> Sequence[int]:
        limits.OPERATIONS.check(total, "the number of parts")
        return [1] * total

    def remaining(self, length: int) -> Shape:
        return ()


class Split(Parting):
    """Into `count` equal parts, or into `sizes`, where one -1 takes what is left."""

    name = "SPLIT"
    exact = True
    count: int
    sizes: tuple[int, ...] | None = None
    nnapi = Signature(
        87,
        [X, AXIS, Attribute("count")],
        since(3, *REAL, I32),
        outputs=[Data("parts", many=True)],
        scope=[keeps_quantization],
    )

    def lengths(self, total: int) -> Sequence[int]:
        if self.sizes is None:
            limits.OPERATIONS.check(self.count, "the number of parts")
            return [check_divisible("the length of the axis", total, "count", self.count)] * self.count
        check_equal("the number of sizes", len(self.sizes), self.count)
        rest = larger(0, total - sum(known_lengths("the sizes", self.sizes)))
        lengths = [rest if size == -1 else size for size in self.sizes]
        check_equal(f"the sum of the sizes {list(self.sizes)}", sum(lengths), total)
        return lengths

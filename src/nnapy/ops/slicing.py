"""Operations that cut tensors apart, join them or pad them."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from nnapy.graph import Array, BadData, Inputs, Op, Operand, Shape, limits
from nnapy.ops.attributes import Margins
from nnapy.ops.checks import (
    Kind,
    axis_index,
    check_alike,
    check_at_least,
    check_choice,
    check_divisible,
    check_equal,
    check_kind,
    check_margins,
    known_lengths,
    sole_input,
)
from nnapy.ops.function import Function, MayGiveScalar, Movement, converted, stored_zero

# An integer or a slice for each axis, and None for each new axis.
BasicIndex: TypeAlias = tuple[int | slice | None, ...]


class Cut(Movement, MayGiveScalar):
    def index(self, shape: Shape) -> BasicIndex:
        """The NumPy index that makes this cut from a tensor of `shape`. It is within bounds."""
        raise NotImplementedError

    def output_dims(self, x: Operand) -> Shape:
        lengths, shape = iter(x.dims), []
        for entry in self.index(x.dims):
            length = 1 if entry is None else next(lengths)
            if not isinstance(entry, int):
                shape.append(len(range(length)[entry or slice(None)]))
        return self.kept(tuple(shape))

    def move(self, x: Array) -> Array:
        return np.asarray(x[self.index(x.shape)], x.dtype)


class Slice(Cut):
    """A size of -1 reaches to the end of its axis."""

    name = "SLICE"
    begin: tuple[int, ...]
    size: tuple[int, ...]

    def index(self, shape: Shape) -> BasicIndex:
        check_at_least("begin", self.begin, 0, count=len(shape))
        check_at_least("size", self.size, -1, count=len(shape))
        stops = [
            n if size == -1 else i + size for n, i, size in zip(shape, self.begin, self.size, strict=True)
        ]
        if not all(start <= stop <= n for start, stop, n in zip(self.begin, stops, shape, strict=True)):
            raise BadData(f"a slice of {list(self.size)} from {list(self.begin)} is outside {list(shape)}")
        return tuple(map(slice, self.begin, stops))


class StridedSlice(Cut):
    """Slices as Python does. Bit i of a mask applies to entry i. With `offset`, `end` counts from `begin`."""

    name = "STRIDED_SLICE"
    begin: tuple[int, ...]
    end: tuple[int, ...]
    strides: tuple[int, ...]
    begin_mask: int = 0
    end_mask: int = 0
    shrink_axis_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    offset: bool = False

    def index(self, shape: Shape) -> BasicIndex:
        entries = range(len(self.begin))
        check_equal("the length of end", len(self.end), len(entries))
        check_equal("the length of strides", len(self.strides), len(entries))
        ellipses = [entry for entry in entries if self.ellipsis_mask >> entry & 1]
        if len(ellipses) > 1:
            raise BadData(f"the ellipsis mask may have one bit set, not {self.ellipsis_mask:#b}")
        slicing = [entry for entry in entries if not (self.ellipsis_mask | self.new_axis_mask) >> entry & 1]
        if len(slicing) > len(shape):
            raise BadData(f"{len(slicing)} axes cannot be sliced in the shape {list(shape)}")
        whole = [slice(None)] * (len(shape) - len(slicing))
        index: list[int | slice | None] = []
        for entry in entries:
            if entry in ellipses:
                index += whole
            elif entry in slicing:
                index.append(self._along(entry, shape[len(index) - index.count(None)]))
            else:
                index.append(None)
        return tuple(index if ellipses else index + whole)

    def _along(self, entry: int, length: int) -> int | slice:
        stride = self.strides[entry]
        if stride == 0:
            raise BadData(f"no stride may be 0, as in {list(self.strides)}")
        begin = None if self.begin_mask >> entry & 1 else self.begin[entry]
        start, _, _ = slice(begin, None, stride).indices(length)
        if self.shrink_axis_mask >> entry & 1:
            if not -length <= (begin or 0) < length:
                raise BadData(f"index {begin or 0} is outside an axis of length {length}")
            return start
        end = None if self.end_mask >> entry & 1 else self.end[entry] + start * self.offset
        return slice(begin, end, stride)


class Join(Function):
    """Takes any number of inputs."""

    axis: int

    def operands(self, inputs: Inputs) -> Inputs:
        check_at_least("the number of inputs", [len(inputs)], 1)
        for position, operand in enumerate(inputs):
            check_kind(f"input {position}", operand, Kind.ANY)
        check_alike(*filter(None, inputs))
        return inputs


class Concatenation(Join):
    name = "CONCATENATION"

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
    count: int
    sizes: tuple[int, ...] | None = None

    def lengths(self, total: int) -> Sequence[int]:
        if self.sizes is None:
            limits.OPERATIONS.check(self.count, "the number of parts")
            return [check_divisible("the length of the axis", total, "count", self.count)] * self.count
        check_equal("the number of sizes", len(self.sizes), self.count)
        rest = max(0, total - sum(known_lengths("the sizes", self.sizes)))
        lengths = [rest if size == -1 else size for size in self.sizes]
        check_equal(f"the sum of the sizes {list(self.sizes)}", sum(lengths), total)
        return lengths


class Padded(Function):
    takes = {"input": Kind.ANY & ~Kind.OPAQUE}
    paddings: Margins

    def padded_shape(self, x: Operand) -> Shape:
        check_margins("paddings", self.paddings, x.rank)
        return tuple(n + sum(margins) for n, margins in zip(x.dims, self.paddings, strict=True))

    def surrounded(self, output: Operand, x: Operand, fill: Array) -> Array:
        padded = np.full(output.dims, fill)
        inside = (slice(before, before + n) for n, (before, _) in zip(x.dims, self.paddings, strict=True))
        padded[tuple(inside)] = converted(x, output)
        return padded


class Pad(Padded):
    """Pads with the real number zero."""

    name = "PAD"

    def output_dims(self, x: Operand) -> Shape:
        return self.padded_shape(x)

    def result(self, output: Operand, x: Operand) -> Array:
        return self.surrounded(output, x, stored_zero(output))


class PadV2(Padded):
    """Beside a quantized input, a plain integer is the stored value to pad with, as NNAPI gives it."""

    name = "PAD_V2"
    takes = dict.fromkeys(("input", "value"), Padded.takes["input"])

    def output_dims(self, x: Operand, value: Operand) -> Shape:
        check_equal("the size of the value", value.size, 1)
        if not _is_stored_value(value, x):
            check_alike(x, value)
        return self.padded_shape(x)

    def result(self, output: Operand, x: Operand, value: Operand) -> Array:
        if _is_stored_value(value, x):
            value = x.holding(value.data.astype(x.dtype))
        return self.surrounded(output, x, converted(value, output).reshape(()))


def _is_stored_value(value: Operand, x: Operand) -> bool:
    return x.quantization is not None and value.quantization is None and value.dtype.kind in "iu"


class MirrorPad(Padded):
    """Symmetric padding repeats the edge, and reflection does not."""

    name = "MIRROR_PAD"
    mode: Literal["reflect", "symmetric"]

    def output_dims(self, x: Operand) -> Shape:
        check_choice("mode", self.mode, ("reflect", "symmetric"))
        shape = self.padded_shape(x)
        for n, margins in zip(x.dims, self.paddings, strict=True):
            if max(margins) > max(0, n - (self.mode == "reflect")):
                raise BadData(f"an axis of length {n} is too short for the {self.mode} padding {margins}")
        return shape

    def result(self, output: Operand, x: Operand) -> Array:
        stored = converted(x, output)
        return np.pad(stored, self.paddings, self.mode) if x.rank else stored

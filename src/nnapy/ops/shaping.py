"""Operations that reorder or repeat every element, and those that make a tensor from a shape."""

import math

import numpy as np

from nnapy.graph import Array, BadData, Operand, Shape, limits
from nnapy.graph.operand import ceil_div
from nnapy.ops.base.checks import (
    Kind,
    axis_index,
    axis_indexes,
    broadcast_shape,
    check_at_least,
    check_divisible,
    check_equal,
    known_lengths,
)
from nnapy.ops.base.function import Function, MayGiveScalar, Movement, converted
from nnapy.ops.nnapi import signature as sig
from nnapy.ops.nnapi.rules import max_rank, moving, never_scalar, output_like_input, parameter_shape
from nnapy.ops.nnapi.signature import Attribute, Data, Signature, X, since


class Reshape(Movement):
    name = "RESHAPE"
    takes_sizes = True
    shape: tuple[int, ...]
    nnapi = moving(
        22,
        [X, Attribute("shape", sig.I32, accepts=bool)],
        since(1, *sig.REAL) | since(6, sig.I32),
        max_rank(4),
    )

    def output_dims(self, x: Operand) -> Shape:
        limits.RANK.check(len(self.shape), "the shape")
        known = known_lengths("the shape", self.shape)
        if len(known) < len(self.shape):
            # TFLite leaves empty axes out of the division, so that [0, 6] can become [0, -1].
            size, part = x.size, math.prod(known)
            if part == 0:
                size, part = math.prod(filter(None, x.dims)), math.prod(filter(None, known))
            shape = tuple(size // part if n == -1 else n for n in self.shape)
        else:
            shape = self.shape
        if math.prod(shape) != x.size:
            raise BadData(f"the {x.size} elements of {x} do not fill the shape {list(self.shape)}")
        return shape


class Squeeze(MayGiveScalar, Movement):
    """Removes `axes`, or by default every axis of length 1."""

    name = "SQUEEZE"
    axes: tuple[int, ...] | None = None
    nnapi = never_scalar(
        moving(34, [X, Attribute("axes", sig.I32, optional=True)], since(2, *sig.REAL), max_rank(4))
    )

    def output_dims(self, x: Operand) -> Shape:
        if self.axes is None:
            return self.kept(tuple(n for n in x.dims if n != 1))
        axes = axis_indexes(self.axes, x.rank)
        for axis in axes:
            check_equal(f"the length of the squeezed axis {axis}", x.dims[axis], 1)
        return self.kept(tuple(n for axis, n in enumerate(x.dims) if axis not in axes))


class ExpandDims(Movement):
    name = "EXPAND_DIMS"
    axis: int
    nnapi = moving(50, [X, sig.AXIS], since(3, *sig.REAL, sig.I32))

    def output_dims(self, x: Operand) -> Shape:
        axis = axis_index(self.axis, x.rank + 1)
        return (*x.dims[:axis], 1, *x.dims[axis:])


class Transpose(Movement):
    """By default the axes are reversed."""

    name = "TRANSPOSE"
    permutation: tuple[int, ...] | None = None
    nnapi = moving(
        37, [X, Attribute("permutation", sig.I32, optional=True)], since(2, *sig.REAL), max_rank(4)
    )

    def order(self, rank: int) -> tuple[int, ...]:
        """The axis of the input that each axis of the output comes from."""
        if self.permutation is None:
            return tuple(reversed(range(rank)))
        order = tuple(axis_index(axis, rank) for axis in self.permutation)
        if sorted(order) != list(range(rank)):
            raise BadData(f"the permutation {list(self.permutation)} must name each of {rank} axes once")
        return order

    def output_dims(self, x: Operand) -> Shape:
        return tuple(x.dims[axis] for axis in self.order(x.rank))

    def move(self, x: Array) -> Array:
        return x.transpose(self.order(x.ndim))


class Reverse(Movement):
    name = "REVERSE"
    axes: tuple[int, ...]
    nnapi = moving(
        105,
        [X, Attribute("axes", sig.I32, accepts=lambda axes: len(axes) == 1)],
        since(7, *sig.REAL, sig.I32),
        parameter_shape(1, (1,)),
        output_like_input,
    )

    def output_dims(self, x: Operand) -> Shape:
        if len(axis_indexes(self.axes, x.rank)) < len(self.axes):
            raise BadData(f"the axes {list(self.axes)} must not repeat")
        return x.dims

    def move(self, x: Array) -> Array:
        return np.flip(x, self.axes)


class TileOp(Movement):
    name = "TILE"
    takes_sizes = True
    multiples: tuple[int, ...]
    nnapi = moving(89, [X, Attribute("multiples", sig.I32)], since(3, *sig.REAL, sig.I32))

    def output_dims(self, x: Operand) -> Shape:
        check_at_least("the multiples", self.multiples, 0, count=x.rank)
        return tuple(n * times for n, times in zip(x.dims, self.multiples, strict=True))

    def move(self, x: Array) -> Array:
        return np.tile(x, self.multiples)


class BroadcastTo(Movement):
    name = "BROADCAST_TO"
    takes_sizes = True
    shape: tuple[int, ...]

    def output_dims(self, x: Operand) -> Shape:
        check_at_least("the shape", self.shape, 0)
        if broadcast_shape(x.dims, self.shape) != self.shape:
            raise BadData(f"{x} does not broadcast to {list(self.shape)}")
        return self.shape

    def move(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)


class ChannelShuffle(Movement):
    """Reads `axis` as [groups, channels of a group], and transposes those two."""

    name = "CHANNEL_SHUFFLE"
    groups: int
    axis: int = -1
    nnapi = moving(46, [X, Attribute("groups"), sig.AXIS], since(3, *sig.REAL), max_rank(4))

    def output_dims(self, x: Operand) -> Shape:
        check_divisible("the channels", x.dims[axis_index(self.axis, x.rank)], "group count", self.groups)
        return x.dims

    def move(self, x: Array) -> Array:
        outer = math.prod(x.shape[: self.axis])
        return x.reshape(outer, self.groups, x.shape[self.axis] // self.groups, -1).swapaxes(1, 2)


class Fill(Function):
    name = "FILL"
    compiled = takes_sizes = True
    takes = {"value": Kind.ANY}
    shape: tuple[int, ...]
    nnapi = Signature(
        100,
        [Attribute("shape", sig.I32, accepts=bool), Data("value", sig.SCALAR_OF_T)],
        since(4, *sig.FLOATS, sig.I32),
    )

    def output_dims(self, value: Operand) -> Shape:
        check_equal("the size of the value", value.size, 1)
        check_at_least("the shape", self.shape, 0)
        return self.shape

    def result(self, output: Operand, value: Operand) -> Array:
        return np.full(self.shape, converted(value, output).reshape(()))


class ShapeOf(Function):
    name = "SHAPE"
    compiled = True
    takes = {"input": Kind.ANY | Kind.PER_CHANNEL}
    reads_values = False

    def output_dims(self, x: Operand) -> Shape:
        return (x.rank,)

    def result(self, output: Operand, x: Operand) -> Array:
        return output.store(np.array(x.dims))


class RankOf(Function):
    name = "RANK"
    compiled = True
    takes = ShapeOf.takes
    reads_values = False
    nnapi = Signature(
        101,
        [X],
        since(4, *sig.REAL, sig.I32, sig.BOOL8, sig.Q8_SYMM, sig.Q8_CHANNEL, sig.Q16, sig.Q16_SYMM),
        outputs=[Data("output", sig.INT)],
    )

    def output_dims(self, x: Operand) -> Shape:
        return ()

    def result(self, output: Operand, x: Operand) -> Array:
        return output.store(np.array(x.rank))


class Range(Function):
    """Has no inputs. As in TFLite, floats are counted in float32 and made by repeated addition."""

    name = "RANGE"
    compiled = takes_sizes = True
    takes = {}
    start: float
    limit: float
    delta: float = 1

    def output_dims(self) -> Shape:
        distance = self.limit - self.start
        if not isinstance(distance, float) and not isinstance(self.delta, float) and self.delta:
            count: float = ceil_div(distance, self.delta)
        else:
            with np.errstate(all="ignore"):
                count = float(np.ceil(np.float32(distance) / np.float32(self.delta)))
        if (isinstance(count, float) and not math.isfinite(count)) or distance * self.delta < 0:
            raise BadData(f"steps of {self.delta} do not lead from {self.start} to {self.limit}")
        return (int(count) if isinstance(count, float) else count,)

    def result(self, output: Operand) -> Array:
        steps = np.full(output.dims, output.store(np.array(self.delta)))
        steps[0] = output.store(np.array(self.start))
        return np.cumsum(steps, dtype=output.dtype)

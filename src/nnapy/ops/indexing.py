"""Operations whose positions arrive as data. An index outside its axis is BadData."""

import math

import numpy as np

from nnapy.graph import Array, BadData, Operand, Shape
from nnapy.ops.base.checks import (
    Kind,
    axis_index,
    check_alike,
    check_at_least,
    check_channel_axis,
    check_equal,
    check_rank,
)
from nnapy.ops.base.complaints import check_indexes
from nnapy.ops.base.function import Function, converted
from nnapy.ops.nnapi.rules import moving, quantized_like
from nnapy.ops.nnapi.signature import AXIS, F16, F32, I32, Q8, Q8_SIGNED, REAL, Data, Signature, X, since

TABLE = Kind.ANY | Kind.PER_CHANNEL


def _picked(table: Operand, index: tuple[Array | slice, ...], output: Operand) -> Array:
    """`table[index]`. Only what is picked is dequantized, since a table can be very large."""
    picked = np.asarray(table.data[index], table.dtype)
    if table.quantization is None or len(table.quantization.scales) == 1:
        return converted(table.holding(picked), output)
    parameters = table.quantization.broadcast(table.rank)
    scales, zero_points = (np.broadcast_to(each, table.dims)[index] for each in parameters)
    return output.store((picked - zero_points) * scales)


class Gather(Function):
    """Picks along `axis`. The first `batch_dims` axes of the input and the indexes go together."""

    name = "GATHER"
    exact = True
    compiled = True
    takes = {"input": TABLE, "indexes": Kind.INTEGER}
    axis: int = 0
    batch_dims: int = 0
    # Whether the indexes were made to be in range, so that generated code need not report one that is not.
    is_in_range: bool = False
    nnapi = moving(51, [X, AXIS, Data("indexes", I32)], since(3, *REAL, I32))

    def axes(self, x: Operand, indexes: Operand) -> tuple[int, int]:
        """`axis` and `batch_dims`, counted from the front."""
        axis = axis_index(self.axis, x.rank)
        batch_dims = self.batch_dims + indexes.rank * (self.batch_dims < 0)
        if not 0 <= batch_dims <= min(axis, indexes.rank):
            raise BadData(f"{self.batch_dims} batch dimensions do not fit axis {axis} and indexes {indexes}")
        return axis, batch_dims

    def output_dims(self, x: Operand, indexes: Operand) -> Shape:
        check_channel_axis("input", x)
        axis, batch_dims = self.axes(x, indexes)
        check_equal("the batch of the indexes", list(indexes.dims[:batch_dims]), list(x.dims[:batch_dims]))
        return (*x.dims[:axis], *indexes.dims[batch_dims:], *x.dims[axis + 1 :])

    def result(self, output: Operand, x: Operand, indexes: Operand) -> Array:
        axis, batch_dims = self.axes(x, indexes)
        check_indexes(indexes.data, x.dims[axis])
        *outer, _ = np.indices((*x.dims[:axis], 1), sparse=True)
        positions = indexes.data.reshape(*x.dims[:batch_dims], *[1] * (axis - batch_dims), -1)
        return _picked(x, (*outer, positions), output)


class EmbeddingLookup(Function):
    name = "EMBEDDING_LOOKUP"
    compiled = True
    takes = {"indexes": Kind.INTEGER, "table": TABLE}
    nnapi = Signature(
        7,
        [Data("indexes", I32), Data("table")],
        since(1, F32) | since(3, I32, Q8) | since(4, F16, Q8_SIGNED),
        scope=[quantized_like(1)],
    )

    def output_dims(self, indexes: Operand, table: Operand) -> Shape:
        check_channel_axis("table", table)
        return (*check_rank("indexes", indexes, 1), *check_rank("table", table, 2, or_more=True)[1:])

    def result(self, output: Operand, indexes: Operand, table: Operand) -> Array:
        check_indexes(indexes.data, table.dims[0])
        return _picked(table, (indexes.data,), output)


def _addressed_shape(indexes: Operand, shape: Shape) -> Shape:
    """The shape of what is addressed in `shape` by the coordinates along the last axis of `indexes`."""
    *leading, depth = check_rank("indexes", indexes, 1, or_more=True)
    if depth > len(shape):
        raise BadData(f"indexes of {depth} coordinates do not fit the shape {list(shape)}")
    return (*leading, *shape[depth:])


def _flat_positions(indexes: Operand, shape: Shape) -> tuple[Array, int]:
    """Each row of coordinates as one position, and the number of elements at a position."""
    depth = indexes.dims[-1]
    positions = np.zeros(indexes.dims[:-1], np.int64)
    for coordinates, length in zip(np.moveaxis(indexes.data, -1, 0), shape[:depth], strict=True):
        check_indexes(np.asarray(coordinates), length)
        positions = positions * length + coordinates.astype(np.int64)
    return positions.ravel(), math.prod(shape[depth:])


class GatherNd(Function):
    name = "GATHER_ND"
    compiled = True
    takes = {"input": Kind.ANY, "indexes": Kind.INTEGER}

    def output_dims(self, x: Operand, indexes: Operand) -> Shape:
        return _addressed_shape(indexes, x.dims)

    def result(self, output: Operand, x: Operand, indexes: Operand) -> Array:
        positions, width = _flat_positions(indexes, x.dims)
        return _picked(x.holding(x.data.reshape(-1, width)), (positions,), output)


class ScatterNd(Function):
    """Adds the updates into zeros."""

    name = "SCATTER_ND"
    compiled = sequential = takes_sizes = True
    takes = {"indexes": Kind.INTEGER, "updates": Kind.NUMBER | Kind.BOOL}
    shape: tuple[int, ...]

    def output_dims(self, indexes: Operand, updates: Operand) -> Shape:
        check_at_least("the shape", self.shape, 0)
        check_equal(
            "the shape of the updates", list(updates.dims), list(_addressed_shape(indexes, self.shape))
        )
        return self.shape

    def result(self, output: Operand, indexes: Operand, updates: Operand) -> Array:
        positions, width = _flat_positions(indexes, self.shape)
        rows = updates.real().reshape(-1, width)
        sums = np.zeros((output.size // width, width), rows.dtype)
        np.add.at(sums, positions, rows)
        return output.store(sums)


class OneHot(Function):
    """An index outside the depth gives the off value throughout."""

    name = "ONE_HOT"
    compiled = True
    takes = {"indexes": Kind.INTEGER, "on value": Kind.ANY, "off value": Kind.ANY}
    depth: int
    axis: int = -1

    def output_dims(self, indexes: Operand, on: Operand, off: Operand) -> Shape:
        check_at_least("the depth", [self.depth], 0)
        check_equal("the sizes of the on and off values", (on.size, off.size), (1, 1))
        check_alike(on, off)
        axis = axis_index(self.axis, indexes.rank + 1)
        return (*indexes.dims[:axis], self.depth, *indexes.dims[axis:])

    def result(self, output: Operand, indexes: Operand, on: Operand, off: Operand) -> Array:
        hot = np.moveaxis(indexes.data[..., None] == np.arange(self.depth), -1, self.axis)
        return np.where(hot, converted(on, output).reshape(()), converted(off, output).reshape(()))


class DynamicUpdateSlice(Function):
    """The start is clamped so that the update fits."""

    name = "DYNAMIC_UPDATE_SLICE"
    compiled = True
    takes = {"input": Kind.ANY, "update": Kind.ANY, "start": Kind.INTEGER}

    def output_dims(self, x: Operand, update: Operand, start: Operand) -> Shape:
        check_alike(x, update)
        check_equal("the shape of the start", list(start.dims), [x.rank])
        if any(part > n for part, n in zip(check_rank("update", update, x.rank), x.dims, strict=True)):
            raise BadData(f"the update, {update}, does not fit in {x}")
        return x.dims

    def result(self, output: Operand, x: Operand, update: Operand, start: Operand) -> Array:
        first = np.clip(start.data.astype(np.int64), 0, np.subtract(x.dims, update.dims))
        updated = converted(x, output).copy()
        updated[tuple(map(slice, first, first + update.dims))] = converted(update, output)
        return updated

"""Operations that combine or place values where a tensor of indexes says."""

from typing import ClassVar

import numpy as np

from nnapy.graph import Array, Operand, Shape
from nnapy.ops.base.checks import (
    Kind,
    check_alike,
    check_at_least,
    check_equal,
)
from nnapy.ops.base.complaints import check_indexes, segment_outside
from nnapy.ops.base.function import Function

_TAKES = {"input": Kind.FLOAT | Kind.INTEGER, "segments": Kind.INTEGER}


def _combined(combine: np.ufunc, x: Array, segments: Array, count: int) -> Array:
    """An empty segment gets the identity, and a negative one is dropped."""
    check_indexes(segments[segments >= 0], count, segment_outside)
    bounds = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    identity = {"maximum": bounds.min, "minimum": bounds.max}.get(combine.__name__, combine.identity)
    totals = np.full((count, *x.shape[segments.ndim :]), identity, x.dtype)
    combine.at(totals, segments[segments >= 0], x[segments >= 0])
    return totals


class UnsortedSegment(Function):
    """Combines the slices of the input that `segments` gives the same number."""

    compiled = sequential = takes_sizes = True
    takes = _TAKES
    combine: ClassVar[np.ufunc]
    count: int

    def output_dims(self, x: Operand, segments: Operand) -> Shape:
        check_at_least("the number of segments", [self.count], 0)
        check_equal("the shape of the segments", segments.dims, x.dims[: segments.rank])
        return (self.count, *x.dims[segments.rank :])

    def compute(self, x: Array, segments: Array) -> Array:
        return _combined(self.combine, x, segments, self.count)


class UnsortedSegmentSum(UnsortedSegment):
    name = "UNSORTED_SEGMENT_SUM"
    combine = np.add


class UnsortedSegmentProd(UnsortedSegment):
    name = "UNSORTED_SEGMENT_PROD"
    combine = np.multiply


class UnsortedSegmentMax(UnsortedSegment):
    name = "UNSORTED_SEGMENT_MAX"
    combine = np.maximum


class UnsortedSegmentMin(UnsortedSegment):
    name = "UNSORTED_SEGMENT_MIN"
    combine = np.minimum


class SparseToDense(Function):
    """The default value everywhere but at the coordinates, one row each, which get the values."""

    name = "SPARSE_TO_DENSE"
    compiled = sequential = takes_sizes = True
    takes = {
        "values": Kind.NUMBER | Kind.BOOL,
        "coordinates": Kind.INTEGER,
        "default": Kind.NUMBER | Kind.BOOL,
    }
    shape: Shape

    def output_dims(self, values: Operand, coordinates: Operand, default: Operand) -> Shape:
        check_alike(values, default)
        check_at_least("the shape", self.shape, 0)
        check_equal("the size of the default", default.size, 1)
        count = coordinates.dims[0] if coordinates.rank else 1
        check_equal("the number of coordinates", coordinates.size, count * max(len(self.shape), 1))
        if values.rank:
            check_equal("the shape of the values", values.dims, (count,))
        return self.shape

    def compute(self, values: Array, coordinates: Array, default: Array) -> Array:
        shape = self.shape or (1,)
        rows = coordinates.reshape(-1, len(shape))
        for column, length in zip(rows.T, shape, strict=True):
            check_indexes(column, length)
        dense = np.full(shape, default.item(), values.dtype)
        dense[tuple(rows.T)] = values
        return dense

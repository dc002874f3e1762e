"""Flat buffers, and strided views that reshape, transpose, slice and broadcast them for free."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from blake3 import blake3
from numpy.typing import DTypeLike

from nnapy.compiler.ir.interning import Interned
from nnapy.graph import Array, DType, Shape


class RawBuffer:
    """`size` elements: a constant if it has a value, the caller's if external, or else a temporary."""

    __slots__ = ("__weakref__", "dtype", "external", "size", "value")

    def __init__(
        self, dtype: DTypeLike, size: int, value: Array | None = None, external: bool = False
    ) -> None:
        self.dtype: DType = np.dtype(dtype)
        self.size = size
        self.value = value
        self.external = external

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def data(self) -> Array:
        """The value of one that is known to be constant."""
        assert self.value is not None
        return self.value

    @property
    def is_temporary(self) -> bool:
        return self.value is None and not self.external


_constants = Interned[RawBuffer]()


def dense_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class View(NamedTuple):
    """Element `index` lies at `offset + index · strides` of the buffer, counted in elements."""

    buffer: RawBuffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def of(buffer: RawBuffer, shape: Sequence[int]) -> "View":
        return View(buffer, (), ()).restride(shape, dense_strides(shape))

    @staticmethod
    def new(dtype: DTypeLike, shape: Sequence[int], external: bool = False) -> "View":
        return View.of(RawBuffer(dtype, math.prod(shape), external=external), shape)

    @staticmethod
    def constant(array: Array) -> "View":
        return View.of(
            RawBuffer(array.dtype, array.size, np.ascontiguousarray(array).reshape(-1)), array.shape
        )

    def interned(self) -> "View":
        """This view, of the one buffer that all constants with the same content can share."""
        value = self.buffer.value
        if value is None:
            return self
        key = (value.dtype, blake3(value.view(np.uint8).data).digest())
        # Other models may come to share it, so it cannot stay a view of this one's constants.
        shared = _constants(key, lambda: RawBuffer(value.dtype, value.size, value.copy()))
        return self._replace(buffer=shared)

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.buffer.value is not None

    @property
    def is_dense(self) -> bool:
        return self.strides == View.of(self.buffer, self.shape).strides

    @property
    def is_whole(self) -> bool:
        """Whether this is all of its buffer, in order."""
        return self.is_dense and self.size == self.buffer.size

    @property
    def span(self) -> tuple[int, int]:
        """The lowest element touched, and one past the highest."""
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        return self.offset + sum(r for r in reaches if r < 0), self.offset + sum(
            r for r in reaches if r > 0
        ) + 1

    def array(self) -> Array:
        """A constant's elements, without a copy."""
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(self.buffer.data[self.offset :], self.shape, strides)

    def restride(self, shape: Iterable[int], strides: Iterable[int], skip: int = 0) -> "View":
        shape = tuple(map(int, shape))
        # An axis of one element gets stride 0, so that equal views compare equal.
        steps = tuple(int(stride) if length > 1 else 0 for length, stride in zip(shape, strides, strict=True))
        return View(self.buffer, shape, steps, self.offset + int(skip))

    def transpose(self, axes: Sequence[int]) -> "View":
        return self.restride((self.shape[a] for a in axes), (self.strides[a] for a in axes))

    def broadcast(self, shape: Sequence[int]) -> "View":
        return self.restride(shape, (0,) * (len(shape) - self.rank) + self.strides)

    def expand(self, axis: int, *lengths: int) -> "View":
        """With new axes before `axis`, along which the elements repeat."""
        shape = (*self.shape[:axis], *lengths, *self.shape[axis:])
        return self.restride(shape, (*self.strides[:axis], *(0 for _ in lengths), *self.strides[axis:]))

    def select(self, *index: int | slice | None) -> "View":
        """NumPy's basic indexing, without the ellipsis."""
        axes = iter(zip(self.shape, self.strides, strict=True))
        kept, skip = [], 0
        for item in index:
            length, stride = (1, 0) if item is None else next(axes)
            chosen = range(length)[slice(None) if item is None else item]
            if isinstance(chosen, range):
                kept.append((len(chosen), stride * chosen.step))
                skip += stride * chosen.start if chosen else 0
            else:
                skip += stride * chosen
        kept += axes
        return self.restride((length for length, _ in kept), (stride for _, stride in kept), skip)

    def distinct(self, axes: int) -> "View":
        """With one element along each of the first `axes` axes that only repeats it."""
        return self.select(*(slice(None if stride else 1) for stride in self.strides[:axes]))

    def along(self, axis: int, item: int | slice) -> "View":
        return self.select(*[slice(None)] * (axis % self.rank), item)

    def reshape(self, shape: Sequence[int]) -> "View | None":
        """The same elements in the same order, or None if strides cannot express that."""
        if self.size == 0:
            return self.restride(shape, dense_strides(shape))
        axes = [(n, stride) for n, stride in zip(self.shape, self.strides, strict=True) if n > 1]
        strides, left, stride = [], 1, 0
        for length in reversed(shape):
            while left % length:
                outer_length, outer_stride = axes.pop()
                if left == 1:
                    stride = outer_stride
                elif outer_stride != stride * left:
                    return None
                left *= outer_length
            strides.append(stride)
            stride, left = stride * length, left // length
        return self.restride(shape, reversed(strides))

    def regroup(self, start: int, stop: int, lengths: Sequence[int]) -> "View":
        """With the axes from `start` to `stop` reshaped to `lengths`, which must be possible."""
        view = self.reshape((*self.shape[:start], *lengths, *self.shape[stop:]))
        assert view is not None
        return view

    def windows(self, counts: Shape, window: Shape, stride: Shape, dilation: Shape) -> "View":
        """[batch, *space, channel] as the sliding windows [batch, *counts, *window, channel]."""
        batch, *space, channel = self.strides
        moves = [step * by for steps in (stride, dilation) for step, by in zip(steps, space, strict=True)]
        return self.restride((self.shape[0], *counts, *window, self.shape[-1]), (batch, *moves, channel))

    def locate(self, shape: Shape) -> tuple[Array, Array] | None:
        """Reads the buffer as a dense array of `shape`: the index there of this view's first element,
        and the index step of each of its axes. None if some axis wraps around one of `shape`'s.
        """
        if any(abs(stride) >= math.prod(shape) for stride in self.strides):
            return None
        first = np.array(np.unravel_index(self.offset, shape), np.int64)
        steps = np.zeros((self.rank, len(shape)), np.int64)
        for axis, stride in enumerate(self.strides):
            steps[axis] = np.sign(stride) * np.array(np.unravel_index(abs(stride), shape))
        reaches = steps * (np.array(self.shape, np.int64)[:, None] - 1)
        lowest, highest = first + reaches.clip(max=0).sum(0), first + reaches.clip(min=0).sum(0)
        return (first, steps) if (lowest >= 0).all() and (highest < shape).all() else None


def coalesced(views: Sequence[View], start: int, stop: int) -> Shape:
    """The fewest axes that the axes from `start` to `stop` of all of `views` can be merged into."""
    lengths: list[int] = []
    previous = start
    for axis in range(start, stop):
        length = views[0].shape[axis]
        if length == 1:
            continue
        if lengths and all(view.strides[previous] == view.strides[axis] * length for view in views):
            lengths[-1] *= length
        else:
            lengths.append(length)
        previous = axis
    return tuple(lengths) or (1,)

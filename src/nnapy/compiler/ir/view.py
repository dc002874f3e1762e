"""Flat buffers, and strided views that reshape, transpose, slice and broadcast them for free."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from blake3 import blake3
from numpy.typing import DTypeLike

from nnapy.compiler.ir.interning import Interned
from nnapy.graph import Array, DType, Shape
from nnapy.graph.operand import ceil_div
from nnapy.graph.size import NotOpen, Size, Span, at_most, divided, is_open, larger, smaller, typical


class RawBuffer:
    """`size` elements: a constant if it has a value, the caller's if external, or else a temporary.

    One that is kept has the device's memory too, but outlasts its readers: a loop's state, say. It may be
    written under another name, with the size that it has then, by a buffer that shares its memory.
    """

    __slots__ = ("__weakref__", "dtype", "external", "is_kept", "shares", "size", "value")

    def __init__(
        self,
        dtype: DTypeLike,
        size: int,
        value: Array | None = None,
        external: bool = False,
        shares: "RawBuffer | None" = None,
    ) -> None:
        self.dtype: DType = np.dtype(dtype)
        self.size = size
        self.value = value
        self.external = external
        self.is_kept, self.shares = shares is not None, shares

    @property
    def home(self) -> "RawBuffer":
        return self.shares or self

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
        return self.value is None and not self.external and not self.is_kept


_constants = Interned[RawBuffer]()


def _whole(number: int) -> int:
    return number if isinstance(number, Size) else int(number)


def _span(item: slice, length: int) -> Span:
    """Where anything is open, the slice is trusted to lie within its axis."""
    if not is_open(length, item.start, item.stop):
        chosen = range(length)[item]
        return Span(chosen.start if chosen else 0, len(chosen), chosen.step)
    if item == slice(None, None, -1):
        return Span(length - 1, length, -1)
    start, stop = (
        _from_front(bound, length) for bound in (item.start or 0, length if item.stop is None else item.stop)
    )
    return Span(start, ceil_div(stop - start, item.step or 1), item.step or 1)


def _from_front(place: int, length: int) -> int:
    return place if isinstance(place, Size) or place >= 0 else place + length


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
    def is_open(self) -> bool:
        return is_open(self.offset, *self.shape, *self.strides)

    @property
    def is_constant(self) -> bool:
        """Whether every element is known now. It may repeat along open axes."""
        return self.buffer.value is not None and not self.closed().is_open

    def closed(self) -> "View":
        """With one element along each open axis that only repeats it."""
        if not is_open(*self.shape):
            return self
        axes = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple(1 if is_open(n) and not stride else n for n, stride in axes))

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
        low = high = self.offset
        for length, stride in zip(self.shape, self.strides, strict=True):
            low, high = low + (length - 1) * smaller(stride, 0), high + (length - 1) * larger(stride, 0)
        return low, high + 1

    def array(self) -> Array:
        """A constant's elements, without a copy."""
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(self.buffer.data[self.offset :], self.closed().shape, strides)

    def restride(self, shape: Iterable[int], strides: Iterable[int], skip: int = 0) -> "View":
        shape = tuple(map(_whole, shape))
        # An axis of one element gets stride 0, so that equal views compare equal.
        axes = zip(shape, strides, strict=True)
        steps = tuple([0 if length in (0, 1) else _whole(stride) for length, stride in axes])
        return View(self.buffer, shape, steps, self.offset + _whole(skip))

    def transpose(self, axes: Sequence[int]) -> "View":
        return self.restride((self.shape[a] for a in axes), (self.strides[a] for a in axes))

    def broadcast(self, shape: Sequence[int]) -> "View":
        return self.restride(shape, (0,) * (len(shape) - self.rank) + self.strides)

    def expand(self, axis: int, *lengths: int) -> "View":
        """With new axes before `axis`, along which the elements repeat."""
        shape = (*self.shape[:axis], *lengths, *self.shape[axis:])
        return self.restride(shape, (*self.strides[:axis], *(0 for _ in lengths), *self.strides[axis:]))

    def select(self, *index: int | slice | Span | None) -> "View":
        """NumPy's basic indexing, without the ellipsis."""
        axes = iter(zip(self.shape, self.strides, strict=True))
        kept, skip = [], 0
        for item in index:
            length, stride = (1, 0) if item is None else next(axes)
            if item is None or isinstance(item, slice | Span):
                start, count, step = item if isinstance(item, Span) else _span(item or slice(None), length)
                kept.append((count, stride * step))
                skip += stride * start if count else 0
            else:
                skip += stride * _from_front(item, length)
        kept += axes
        return self.restride((length for length, _ in kept), (stride for _, stride in kept), skip)

    def distinct(self, axes: int) -> "View":
        """With one element along each of the first `axes` axes that only repeats it."""
        return self.select(*(slice(None if stride else 1) for stride in self.strides[:axes]))

    def along(self, axis: int, item: int | slice) -> "View":
        return self.select(*[slice(None)] * (axis % self.rank), item)

    def reshape(self, shape: Sequence[int]) -> "View | None":
        """The same elements in the same order, or None if strides cannot express that."""
        if self.size == 0 or self.is_dense:
            return self.restride(shape, dense_strides(shape))
        axes = [(n, stride) for n, stride in zip(self.shape, self.strides, strict=True) if n != 1]
        strides, left, stride = [], 1, 0
        for length in reversed(shape):
            while divided(left, length)[1]:
                if not axes:
                    return None
                outer_length, outer_stride = axes.pop()
                if left == 1:
                    stride = outer_stride
                elif outer_stride != stride * left:
                    return None
                left *= outer_length
            strides.append(stride)
            stride, left = stride * length, left // length
        # Open sizes can be equal without being one polynomial.
        return None if axes or left != 1 else self.restride(shape, reversed(strides))

    def regroup(self, start: int, stop: int, lengths: Sequence[int]) -> "View":
        """With the axes from `start` to `stop` reshaped to `lengths`, which must be possible."""
        shape = (*self.shape[:start], *lengths, *self.shape[stop:])
        if stop == start + 1:
            split = (stride * self.strides[start] for stride in dense_strides(lengths))
            return self.restride(shape, (*self.strides[:start], *split, *self.strides[stop:]))
        view = self.reshape(shape)
        if view is None:
            raise NotOpen(f"{list(self.shape)} cannot be seen as {list(shape)}")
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
        spacing = dense_strides(shape)

        def unravelled(amount: int) -> list[int]:
            index = []
            for stride in spacing:
                place, amount = divided(amount, stride)
                index.append(place)
            return index

        first = unravelled(self.offset)
        steps = [[-n for n in unravelled(-s)] if typical(s) < 0 else unravelled(s) for s in self.strides]
        # A view lies within its buffer, so the first axis cannot be left if no other is.
        for axis in range(1, len(shape)):
            moves = [(length - 1, step[axis]) for length, step in zip(self.shape, steps, strict=True)]
            lowest, highest = (
                first[axis] + sum(n * end(by, 0) for n, by in moves) for end in (smaller, larger)
            )
            if not (at_most(0, lowest) and at_most(highest, shape[axis] - 1)):
                return None
        kind = object if self.is_open or is_open(*shape) else np.int64
        return np.array(first, kind), np.array(steps, kind).reshape(self.rank, len(shape))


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

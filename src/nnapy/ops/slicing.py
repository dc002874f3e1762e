"""Operations that cut a piece from a tensor."""

from typing import TypeAlias

import numpy as np

from nnapy.graph import Array, BadData, Operand, Shape
from nnapy.graph.size import Span, is_negative
from nnapy.ops.base.checks import check_at_least, check_equal
from nnapy.ops.base.function import MayGiveScalar, Movement
from nnapy.ops.nnapi.rules import keeps_quantization, max_rank, moving
from nnapy.ops.nnapi.signature import I32, REAL, Attribute, Signature, X, since

# An integer or a span for each axis, and None for each new axis.
BasicIndex: TypeAlias = tuple[int | Span | None, ...]


class Cut(MayGiveScalar, Movement):
    takes_sizes = True

    def index(self, shape: Shape) -> BasicIndex:
        """The NumPy index that makes this cut from a tensor of `shape`. It is within bounds."""
        raise NotImplementedError

    def output_dims(self, x: Operand) -> Shape:
        kept = (entry for entry in self.index(x.dims) if entry is None or isinstance(entry, Span))
        return self.kept(tuple(1 if entry is None else entry.length for entry in kept))

    def move(self, x: Array) -> Array:
        return np.asarray(
            x[*(e.as_slice() if isinstance(e, Span) else e for e in self.index(x.shape))], x.dtype
        )


class Slice(Cut):
    """A size of -1 reaches to the end of its axis."""

    name = "SLICE"
    begin: tuple[int, ...]
    size: tuple[int, ...]
    nnapi = moving(86, [X, Attribute("begin", I32), Attribute("size", I32)], since(3, *REAL, I32))

    def index(self, shape: Shape) -> BasicIndex:
        check_at_least("begin", self.begin, 0, count=len(shape))
        check_at_least("size", self.size, -1, count=len(shape))
        stops = [
            n if size == -1 else i + size for n, i, size in zip(shape, self.begin, self.size, strict=True)
        ]
        if not all(start <= stop <= n for start, stop, n in zip(self.begin, stops, shape, strict=True)):
            raise BadData(f"a slice of {list(self.size)} from {list(self.begin)} is outside {list(shape)}")
        return tuple(Span(start, stop - start) for start, stop in zip(self.begin, stops, strict=True))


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
    # NNAPI asks that a shrunk axis be sliced forwards to one element. TFLite reads only its begin.
    strict_shrink: bool = False
    nnapi = Signature(
        35,
        [
            X,
            *(Attribute(name, I32) for name in ("begin", "end", "strides")),
            *map(Attribute, ("begin_mask", "end_mask", "shrink_axis_mask")),
        ],
        since(2, *REAL),
        rules=[max_rank(4)],
        scope=[keeps_quantization],
        fixed={"at_least_1d": True, "strict_shrink": True},
        free=["at_least_1d", "strict_shrink"],
    )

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
        lengths, index = iter(shape), list[int | Span | None]()
        for entry in entries:
            if entry in ellipses:
                index += [Span(0, next(lengths)) for _ in range(len(shape) - len(slicing))]
            else:
                index.append(self._along(entry, next(lengths)) if entry in slicing else None)
        return (*index, *(Span(0, length) for length in lengths))

    def _along(self, entry: int, length: int) -> int | Span:
        stride = self.strides[entry]
        if stride == 0:
            raise BadData(f"no stride may be 0, as in {list(self.strides)}")
        begin = None if self.begin_mask >> entry & 1 else self.begin[entry]
        start = Span.of(slice(begin, None, stride), length).start
        end = None if self.end_mask >> entry & 1 else self.end[entry] + start * self.offset
        if not self.shrink_axis_mask >> entry & 1:
            return Span.of(slice(begin, end, stride), length)
        if self.strict_shrink:
            check_at_least(f"the stride of the shrunk axis {entry}", [stride], 1)
            check_equal(
                f"the length of the shrunk axis {entry}", Span.of(slice(begin, end, stride), length).length, 1
            )
        elif not -length <= (first := 0 if begin is None else begin) < length:
            raise BadData(f"index {first} is outside an axis of length {length}")
        elif begin is not None:
            return begin + is_negative(begin) * length
        return start

"""One kernel under construction: its arguments, and the loops over its share of the work."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from nnapy.compiler.ir.expr import FLOAT32, INT32
from nnapy.compiler.ir.view import RawBuffer, View
from nnapy.drivers.cpu.abi import Block, CallWords, RunStatus
from nnapy.drivers.cpu.codegen.ir import I64, PTR, Builder, Index, Type, Value, greater, pick
from nnapy.drivers.cpu.codegen.targets.base import Target
from nnapy.drivers.cpu.codegen.vectors.sizes import SizeValues
from nnapy.graph import DType
from nnapy.graph.size import apart, at_most, is_open


class Routine(Builder):
    """Addresses, scales and zero points are arguments, so that layers of one shape share their code."""

    def __init__(
        self, target: Target, lengths: Collection[int], widths: Collection[int], is_cold: bool = False
    ) -> None:
        super().__init__()
        self.target = target
        # Every number of rows, and of columns, that one call may be asked for.
        self.lengths, self.widths = lengths, widths
        # Whether the weights will have left the caches since the last run.
        self.is_cold = is_cold
        self.control, self.call_words = Value(self, PTR, "%block"), Value(self, PTR, "%call")
        self._pointers: dict[tuple[RawBuffer, int], Value] = {}
        self._tables: dict[RawBuffer, RawBuffer] = {}
        self._numbers: dict[int, int] = {}
        self._number_buffer = RawBuffer(INT32, 0, np.empty(0, INT32))
        self._prologue: list[str] = []
        # Sizes are worked out on entry too, by a builder whose names are its own.
        self._sizes = SizeValues(Builder(prefix="size"))

    def argument(self, word: int) -> Value:
        return self.load(I64, self.address(self.call_words, word, I64))

    def pointer(self, buffer: RawBuffer, offset: int = 0) -> Value:
        """The address of an element. It is worked out on entry, wherever it is first asked for."""
        key = buffer, offset * buffer.dtype.itemsize
        if key not in self._pointers:
            word, name = CallWords.POINTERS + 2 * len(self._pointers), f"%p{len(self._pointers)}"
            self._prologue += [
                f"{name}.at = getelementptr i64, ptr %call, i64 {word}",
                f"{name}.slot = load i64, ptr {name}.at",
                f"{name}.next = getelementptr i64, ptr %call, i64 {word + 1}",
                f"{name}.offset = load i64, ptr {name}.next",
                f"{name}.entry = getelementptr [{Block.BASES} x ptr], ptr %block, i64 1, i64 {name}.slot",
                f"{name}.base = load ptr, ptr {name}.entry",
                f"{name} = getelementptr i8, ptr {name}.base, i64 {name}.offset",
            ]
            self._pointers[key] = Value(self, PTR, name)
        return self._pointers[key]

    def slot(self, buffer: RawBuffer) -> Value:
        return Value(self, I64, f"{self.pointer(buffer).name}.slot")

    def size(self, size: int) -> Index:
        """The value of a length or a stride, which may be open."""
        value = self._sizes(size)
        return value if isinstance(value, int) else Value(self, I64, value.name)

    def offset(self, index: Sequence[Index], strides: Sequence[int]) -> Index:
        pairs = zip(index, strides, strict=False)
        terms = [place * self.size(stride) for place, stride in pairs if stride and place]
        # Numbers go last, where they become part of the instruction's address.
        return sum(sorted(terms, key=lambda term: isinstance(term, int)))

    def element(self, view: View, index: Sequence[Index]) -> Value:
        """The address of `view` at `index`, which may leave out the last axes."""
        moving, fixed = apart(view.offset)
        start = self.address(self.pointer(view.buffer, fixed), self.size(moving), Type.of(view.dtype))
        return self.address(start, self.offset(index, view.strides), Type.of(view.dtype))

    def table(self, entries: RawBuffer) -> Value:
        """The address of a lookup table, in this target's form."""
        if entries not in self._tables:
            self._tables[entries] = View.constant(self.target.lookup_table(entries.data)).buffer
        return self.pointer(self._tables[entries])

    def number(self, value: float, dtype: DType = FLOAT32) -> Value:
        """A float32 or an int32 in every lane."""
        bits, element = np.array(value, dtype).view(INT32).item(), Type.of(dtype)
        if not bits:
            return self.constant(element.times(self.target.lanes), 0)
        place = self._numbers.setdefault(bits, len(self._numbers))
        scalar = self.load(element, self.address(self.pointer(self._number_buffer), place, element))
        return self.splat(scalar, self.target.lanes)

    def fail_if(self, condition: Value, *fault: Value) -> None:
        """Jobs of one row all fall to a stage's first task, so they come here one by one, in order."""
        status = self.address(self.control, Block.STATUS, I64)
        with self.when(condition), self.when(self.effect(I64, f"load i64, {status}").equals(0)):
            self.store(self.constant(I64, RunStatus.BAD_INDEX), status)
            for word, value in enumerate(fault, Block.FAULT):
                self.store(self.convert("sext", value, I64), self.address(self.control, word, I64))

    def rows(self, total: int) -> tuple[Index, Index]:
        """This call's share of the `total` rows."""
        return self._share(CallWords.ROWS, self.lengths, total)

    def columns(self, total: int) -> tuple[Index, Index]:
        return self._share(CallWords.COLUMNS, self.widths, total)

    def _share(self, word: int, sizes: Collection[int], total: int) -> tuple[Index, Index]:
        return (
            (0, self.size(total)) if set(sizes) == {total} else (self.argument(word), self.argument(word + 1))
        )

    def extents(self, shape: Sequence[int], axis: int) -> Collection[int]:
        """The lengths that one call may have to cover along `axis`."""
        return self.lengths if axis == 0 else [shape[axis]]

    def bounds(self, shape: Sequence[int], axis: int) -> tuple[Index, Index]:
        return self.rows(shape[0]) if axis == 0 else (0, self.size(shape[axis]))

    def tiles(
        self, shape: Sequence[int], sizes: dict[int, int], middles: Mapping[int, int] = {}
    ) -> Iterator[tuple[list[Index], dict[int, int]]]:
        """Loops over the axes in `sizes`, the first outermost. Gives the origin and the sizes of a tile,
        once for each kind of tile that needs code. `middles` offers a smaller size for some open axes.
        """
        if not sizes:
            yield [0] * len(shape), {}
            return
        (axis, size), *inner = sizes.items()
        lengths = self.extents(shape, axis)
        for index, taken in self.stretches(*self.bounds(shape, axis), lengths, size, middles.get(axis, 1)):
            for origin, tile in self.tiles(shape, dict(inner), middles):
                origin[axis] = index
                yield origin, {axis: taken} | tile

    def stretches(
        self, start: Index, stop: Index, lengths: Collection[int], size: int, middle: int = 1
    ) -> Iterator[tuple[Index, int]]:
        """Covers a range, which has one of `lengths` and is not empty, with stretches of `size`.

        A last stretch that would stick out is moved back instead, and so computes some elements again.
        An open range may be too short for that, so it has smaller stretches too, down to one element.
        A `middle` size also takes what the whole stretches leave, if one of it can.

            size 6, middle 3:   14 = 6 + 6 + 3 (moved back)    11 = 6 + 6 (moved back)    2 = 1 + 1
        """
        rungs = [size, *[middle] * (1 < middle < size and is_open(*lengths))]
        if not all(at_most(rungs[-1], length) for length in lengths) and rungs[-1] > 1:
            rungs.append(1)
        first = start
        for rung, following in zip(rungs, [*rungs[1:], 1], strict=True):
            end = stop - following * (following > 1)
            if len(rungs) > 1:
                end = pick(stop - start < rung, first, end)
            with self.loop(first, end, rung, may_be_empty=len(rungs) > 1) as loop:
                index = loop.index
                if isinstance(index, Value) and any(length % rung for length in lengths):
                    index = self.intrinsic("smin", index, stop - rung)
                yield index, rung
            if rung != rungs[-1]:
                first += (greater(end - first, 0) + (rung - 1)) // rung * rung

    def finish(self) -> tuple[str, list[tuple[RawBuffer, int]]]:
        """The body, and the buffer and byte offset of each pointer that a call must supply."""
        self._number_buffer.value = np.array(list(self._numbers), INT32)
        self._number_buffer.size = len(self._numbers)
        (entry, *body), (_, *sizes) = self.lines, self._sizes.builder.lines
        return "\n".join([entry, *self._prologue, *sizes, *body, "ret void"]), list(self._pointers)

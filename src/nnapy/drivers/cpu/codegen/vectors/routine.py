"""One kernel under construction: its arguments, and the loops over its share of the work."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from nnapy.compiler.ir.expr import FLOAT32, INT32
from nnapy.compiler.ir.view import RawBuffer, View
from nnapy.drivers.cpu.abi import Block, CallWords, RunStatus
from nnapy.drivers.cpu.codegen.ir import I64, PTR, Builder, Index, Type, Value
from nnapy.drivers.cpu.codegen.targets.base import Target
from nnapy.graph import DType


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
        self.control, self._call = Value(self, PTR, "%block"), Value(self, PTR, "%call")
        self._pointers: dict[tuple[RawBuffer, int], Value] = {}
        self._tables: dict[RawBuffer, RawBuffer] = {}
        self._numbers: dict[int, int] = {}
        self._number_buffer = RawBuffer(INT32, 0, np.empty(0, INT32))
        self._prologue: list[str] = []

    def argument(self, word: int) -> Value:
        return self.load(I64, self.address(self._call, word, I64))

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

    def element(self, view: View, index: Sequence[Index]) -> Value:
        """The address of `view` at `index`, which may leave out the last axes."""
        return self.address(
            self.pointer(view.buffer, view.offset), dot(index, view.strides), Type.of(view.dtype)
        )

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
        return (0, total) if set(sizes) == {total} else (self.argument(word), self.argument(word + 1))

    def extents(self, shape: Sequence[int], axis: int) -> Collection[int]:
        """The lengths that one call may have to cover along `axis`."""
        return self.lengths if axis == 0 else [shape[axis]]

    @contextmanager
    def tiles(self, shape: Sequence[int], sizes: dict[int, int]) -> Iterator[list[Index]]:
        """Loops over the axes in `sizes`, the first outermost, and gives each tile's origin.

        A last tile that would stick out is moved back instead, and so computes some elements again.
        """
        origin: list[Index] = [0] * len(shape)
        with ExitStack() as loops:
            for axis, size in sizes.items():
                start, stop = self.rows(shape[0]) if axis == 0 else (0, shape[axis])
                origin[axis] = index = loops.enter_context(self.loop(start, stop, size)).index
                if isinstance(index, Value) and any(length % size for length in self.extents(shape, axis)):
                    origin[axis] = self.intrinsic("smin", index, stop - size)
            yield origin

    def finish(self) -> tuple[str, list[tuple[RawBuffer, int]]]:
        """The body, and the buffer and byte offset of each pointer that a call must supply."""
        self._number_buffer.value = np.array(list(self._numbers), INT32)
        self._number_buffer.size = len(self._numbers)
        return "\n".join([self.lines[0], *self._prologue, *self.lines[1:], "ret void"]), list(self._pointers)


def dot(index: Sequence[Index], strides: Sequence[int]) -> Index:
    terms = [place * stride for place, stride in zip(index, strides, strict=False) if stride]
    # Numbers go last, where they become part of the instruction's address.
    return sum(sorted(terms, key=lambda term: isinstance(term, int)))

"""The sums of a tile, with a block of cooperative matrices in each subgroup."""

import itertools
from collections.abc import Iterator
from enum import IntEnum

from nnapy.drivers.vulkan.shaders.builder import SharedArray, Value
from nnapy.drivers.vulkan.shaders.shader import QUAD, Shader
from nnapy.drivers.vulkan.shaders.spirv import F16, F32, I32, U32, BuiltIn, Capability, Scope, Storage, Type
from nnapy.drivers.vulkan.shaders.tiling import Tile
from nnapy.drivers.vulkan.target import Matrices

_ROW_MAJOR, _COLUMN_MAJOR, _ALL_SIGNED = 0, 1, 0xF
# The types of the factors and of the sums.
_TYPES = {"float16": (F16, F32), "int8": (Type("i", 8), I32)}


class Use(IntEnum):
    LEFT = 0
    RIGHT = 1
    SUMS = 2


class Accumulator:
    """One matrix of sums. Pitches count the items of their arrays, and the right factor is column-major."""

    def __init__(self, f: Shader, shape: Matrices) -> None:
        self._f, (factor, total) = f, _TYPES[shape.arithmetic]
        self._signs = [_ALL_SIGNED] if total is I32 else []
        f.capabilities |= {
            Capability.COOPERATIVE_MATRIX,
            Capability.FLOAT16 if total is F32 else Capability.INT8,
        }
        self._types = {
            use: f.declare(
                "TypeCooperativeMatrixKHR", f.type(element), *self._ids(Scope.SUBGROUP, rows, columns, use)
            )
            for use, element, rows, columns in (
                (Use.LEFT, factor, shape.rows, shape.depth),
                (Use.RIGHT, factor, shape.depth, shape.columns),
                (Use.SUMS, total, shape.rows, shape.columns),
            )
        }
        self._sums = f.variable(Storage.FUNCTION, self._types[Use.SUMS])
        f.emit("Store", self._sums, f.declare("ConstantNull", of=self._types[Use.SUMS]))

    def load(self, use: Use, array: SharedArray, start: Value, pitch: int) -> int:
        layout = self._ids(_COLUMN_MAJOR if use is Use.RIGHT else _ROW_MAJOR, pitch)
        pointer = array.pointer(start)
        return self._f.result(
            "CooperativeMatrixLoadKHR", self._types[use], pointer, *layout, *self._f.sharing
        )

    def add(self, left: int, right: int) -> None:
        type, before = self._types[Use.SUMS], self._current()
        after = self._f.result("CooperativeMatrixMulAddKHR", type, left, right, before, *self._signs)
        self._f.emit("Store", self._sums, after)

    def store(self, array: SharedArray, start: Value, pitch: int) -> None:
        operands = array.pointer(start), self._current(), *self._ids(_ROW_MAJOR, pitch), *self._f.sharing
        self._f.emit("CooperativeMatrixStoreKHR", *operands)

    def _current(self) -> int:
        return self._f.result("Load", self._types[Use.SUMS], self._sums)

    def _ids(self, *numbers: int) -> list[int]:
        return [self._f.constant_id(U32, number) for number in numbers]


class MatrixSums:
    """Used like `RegisterSums`."""

    def __init__(self, f: Shader, tile: Tile, arithmetic: str, thread: Value) -> None:
        assert tile.matrices is not None
        f.capabilities |= {Capability.VULKAN_MEMORY_MODEL, Capability.SUBGROUPS}
        self._f, self._tile, self._thread, shape = f, tile, thread, tile.matrices
        self._sum_type = _TYPES[arithmetic][1].times(QUAD)
        self.row_pitch = tile.depth // QUAD
        self._column_pitch = self.row_pitch // (QUAD if arithmetic == "int8" else 1)
        subgroup, (down, across) = f.built_in(BuiltIn.SUBGROUP_ID), tile.workers
        self._rows = [(subgroup // across + down * i) * shape.rows for i in range(tile.block[0])]
        self._columns = [(subgroup % across + across * i) * shape.columns for i in range(tile.block[1])]
        self._sums = {place: Accumulator(f, shape) for place in itertools.product(self._rows, self._columns)}

    def add(self, x: SharedArray, weights: SharedArray) -> None:
        load, pitch = next(iter(self._sums.values())).load, self._column_pitch
        lefts = {row: load(Use.LEFT, x, row * self.row_pitch, self.row_pitch) for row in self._rows}
        rights = {column: load(Use.RIGHT, weights, column * pitch, pitch) for column in self._columns}
        for (row, column), sums in self._sums.items():
            sums.add(lefts[row], rights[column])

    def results(self) -> Iterator[tuple[Value, Value, Value]]:
        """Which thread holds which sum is hidden, so they are dealt out again through shared memory."""
        f, tile, pitch = self._f, self._tile, self._tile.columns // QUAD
        totals = SharedArray(f, self._sum_type, tile.rows * pitch)
        for (row, column), sums in self._sums.items():
            sums.store(totals, row * pitch + column // QUAD, pitch)
        f.barrier()
        with f.loop(-(-tile.rows * pitch // tile.threads)) as turn:
            item = self._thread + turn * tile.threads
            with f.when(item < tile.rows * pitch):
                yield item // pitch, item % pitch, totals[item]

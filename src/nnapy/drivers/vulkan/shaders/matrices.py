"""The sums of a tile, with a block of cooperative matrices in each subgroup."""

from collections.abc import Iterator
from enum import IntEnum

from nnapy.drivers.vulkan.shaders.builder import SharedArray, Value, unravelled
from nnapy.drivers.vulkan.shaders.shader import QUAD, Shader
from nnapy.drivers.vulkan.shaders.sharing import Exchange, Results, Stage
from nnapy.drivers.vulkan.shaders.spirv import (
    F16,
    F32,
    I32,
    U32,
    BuiltIn,
    Capability,
    ExecutionScope,
    Storage,
    Type,
)
from nnapy.drivers.vulkan.shaders.tile import Tile
from nnapy.drivers.vulkan.target import Matrices

_ROW_MAJOR, _COLUMN_MAJOR, _ALL_SIGNED = 0, 1, 0xF
# The types of the factors and of the sums.
_TYPES = {"float16": (F16, F32), "int8": (Type("i", 8), I32)}


class MatrixUse(IntEnum):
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
                "TypeCooperativeMatrixKHR",
                f.type(element),
                *self._ids(ExecutionScope.SUBGROUP, rows, columns, use),
            )
            for use, element, rows, columns in (
                (MatrixUse.LEFT, factor, shape.rows, shape.depth),
                (MatrixUse.RIGHT, factor, shape.depth, shape.columns),
                (MatrixUse.SUMS, total, shape.rows, shape.columns),
            )
        }
        self._sums = f.variable(Storage.FUNCTION, self._types[MatrixUse.SUMS])
        f.emit("Store", self._sums, f.declare("ConstantNull", of=self._types[MatrixUse.SUMS]))

    def load(self, use: MatrixUse, array: SharedArray, start: Value, pitch: int) -> int:
        layout = self._ids(_COLUMN_MAJOR if use is MatrixUse.RIGHT else _ROW_MAJOR, pitch)
        pointer = array.pointer(start)
        return self._f.result(
            "CooperativeMatrixLoadKHR", self._types[use], pointer, *layout, *self._f.sharing
        )

    def add(self, left: int, right: int) -> None:
        type, before = self._types[MatrixUse.SUMS], self._current()
        after = self._f.result("CooperativeMatrixMulAddKHR", type, left, right, before, *self._signs)
        self._f.emit("Store", self._sums, after)

    def store(self, array: SharedArray, start: Value, pitch: int) -> None:
        operands = array.pointer(start), self._current(), *self._ids(_ROW_MAJOR, pitch), *self._f.sharing
        self._f.emit("CooperativeMatrixStoreKHR", *operands)

    def _current(self) -> int:
        return self._f.result("Load", self._types[MatrixUse.SUMS], self._sums)

    def _ids(self, *numbers: int) -> list[int]:
        return [self._f.constant_id(U32, number) for number in numbers]


class MatrixSums:
    """Used like `RegisterSums`, on stages in which each row and each column is a line."""

    def __init__(self, f: Shader, tile: Tile, thread: Value) -> None:
        assert tile.matrices is not None
        f.capabilities |= {Capability.VULKAN_MEMORY_MODEL, Capability.SUBGROUPS}
        self._f, self._tile, self._shape, (down, across) = f, tile, tile.matrices, tile.workers
        place = unravelled(f.built_in(BuiltIn.SUBGROUP_ID), (tile.slices, down, across))
        self._slice, row, column = map(f.lifted, place)
        self._rows = [(row + down * i) * self._shape.rows for i in range(tile.block[0])]
        self._columns = [(column + across * i) * self._shape.columns for i in range(tile.block[1])]
        self._sums = [[Accumulator(f, self._shape) for _ in self._columns] for _ in self._rows]
        self._exchange = Exchange(f, tile, _TYPES[tile.arithmetic][1].times(QUAD), thread)
        self.places = self._exchange.places * tile.block[0]

    def add(self, x: Stage, weights: Stage) -> None:
        tile, load = self._tile, self._sums[0][0].load
        with self._f.loop(tile.turns, unrolled=True) as turn:
            item = (self._slice + turn * tile.slices) * (self._shape.depth // tile.run)
            lefts = [load(MatrixUse.LEFT, x.array, x.place(row, item), x.pitch) for row in self._rows]
            for n, column in enumerate(self._columns):
                right = load(MatrixUse.RIGHT, weights.array, weights.place(column, item), weights.pitch)
                for left, sums in zip(lefts, self._sums, strict=True):
                    sums[n].add(left, right)

    def results(self) -> Iterator[Results]:
        """Which thread holds which sum is hidden, so each row of matrices is dealt out again."""
        table = self._exchange.table.numbered(self._slice)
        for n, row in enumerate(self._sums):
            if n:
                self._f.barrier()
            for column, sums in zip(self._columns, row, strict=True):
                sums.store(table.array, table.place(self._rows[0], column // QUAD), table.pitch)
            yield from self._exchange.totals(n * table.lines)

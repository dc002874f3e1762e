"""What the threads of a tile pass to one another through shared memory."""

from collections.abc import Iterator
from typing import NamedTuple

from nnapy.drivers.vulkan.shaders.builder import Index, SharedArray, Value
from nnapy.drivers.vulkan.shaders.shader import QUAD, Shader
from nnapy.drivers.vulkan.shaders.spirv import Type
from nnapy.drivers.vulkan.shaders.tile import Tile

# Rows and quads of columns within a tile, each with its four sums.
Results = list[tuple[Value, Value, Value]]


def share(thread: Value, threads: int, lines: int, width: int) -> list[tuple[Value, Value]]:
    """This thread's lines and items of a table. Surplus threads take the last again, to spare a branch."""
    count, places = lines * width, []
    for first in range(0, count, threads):
        if first + threads <= count and threads % width == 0:
            places.append((thread // width + first // width, thread % width))
        else:
            item = (thread + first).min(count - 1)
            places.append((item // width, item % width))
    return places


class Stage(NamedTuple):
    """One of several tables of items that lie end to end."""

    array: SharedArray
    lines: int
    pitch: int
    start: Index = 0

    @staticmethod
    def new(f: Shader, item: Type, lines: int, pitch: int, tables: int) -> "Stage":
        return Stage(SharedArray(f, item, tables * lines * pitch), lines, pitch)

    def numbered(self, number: Index) -> "Stage":
        return self._replace(start=number * (self.lines * self.pitch))

    def place(self, line: Value, item: Index) -> Value:
        return line * self.pitch + item + self.start

    def __call__(self, line: Value, item: Index) -> Value:
        return self.array[self.place(line, item)]


class Exchange:
    """Takes a table of sums from each slice, and deals their totals out to neighbouring threads."""

    def __init__(self, f: Shader, tile: Tile, quad: Type, thread: Value) -> None:
        self._f, self._slices, (rows, pitch) = f, tile.slices, tile.exchange_shape
        self.table = Stage.new(f, quad, rows, pitch, tile.slices)
        count = rows * tile.columns // QUAD
        self._takes_part = thread < count if count < tile.threads else None
        self.places = share(thread, tile.threads, rows, tile.columns // QUAD)

    def totals(self, first_row: int = 0) -> Iterator[Results]:
        self._f.barrier()
        with self._f.when(self._takes_part):
            yield [(row + first_row, quad, self._total(row, quad)) for row, quad in self.places]

    def _total(self, row: Value, quad: Value) -> Value:
        parts = [self.table.numbered(number)(row, quad) for number in range(self._slices)]
        while len(parts) > 1:
            parts = [a + b for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

"""The sums of a tile, with a block of them in the registers of each thread."""

import itertools
from collections.abc import Iterator

from nnapy.drivers.vulkan.shaders.builder import Index, SharedArray, Value, Variable
from nnapy.drivers.vulkan.shaders.shader import QUAD, Shader
from nnapy.drivers.vulkan.shaders.spirv import F16, F32, I32, Capability
from nnapy.drivers.vulkan.shaders.tiling import Tile

_FOUR_PACKED_BYTES = 0


class RegisterSums:
    def __init__(self, f: Shader, tile: Tile, arithmetic: str, thread: Value) -> None:
        self._f, self._tile, self._arithmetic = f, tile, arithmetic
        # The extra quad puts neighbouring rows in different banks of shared memory.
        self.row_pitch = tile.depth // QUAD + 1
        # Blocks are interleaved, so that neighbouring threads read and write neighbouring columns.
        down, across = tile.workers
        rows = [thread // across + down * i for i in range(tile.block[0])]
        quads = [thread % across + across * i for i in range(tile.block[1])]
        self._places = list(itertools.product(rows, quads))
        zero = f.constant((F32 if arithmetic.startswith("float") else I32).times(QUAD), 0)
        self._totals = [Variable(zero) for _ in self._places]
        if arithmetic == "int8":
            f.capabilities |= {Capability.DOT_PRODUCT, Capability.DOT_PRODUCT_OF_PACKED}

    def add(self, x: SharedArray, weights: SharedArray) -> None:
        """Adds one step of the depth. Only that much is summed in float16, which bounds its error."""
        f, sums = self._f, self._totals
        if self._arithmetic == "float16":
            sums = [Variable(f.constant(F16.times(QUAD), 0)) for _ in sums]
        with f.loop(self._tile.depth // QUAD) as at:
            lefts = {row: x[row * self.row_pitch + at] for row in dict(self._places)}
            quads = dict.fromkeys(quad for _, quad in self._places)
            rights = {quad: self._weights(weights, at, quad) for quad in quads}
            for (row, quad), total in zip(self._places, sums, strict=True):
                total.set(self._products(lefts[row], rights[quad], total.get()))
        if sums is not self._totals:
            for total, part in zip(self._totals, sums, strict=True):
                total.set(total.get() + part.get().to(F32))

    def results(self) -> Iterator[tuple[Value, Value, Value]]:
        """This thread's rows and quads of columns within the tile, each with its four sums."""
        for (row, quad), total in zip(self._places, self._totals, strict=True):
            yield row, quad, total.get()

    def _weights(self, weights: SharedArray, at: Index, quad: Value) -> list[Value]:
        lines, pitch = 1 if self._arithmetic == "int8" else QUAD, self._tile.columns // QUAD
        return [weights[quad + at * lines * pitch + line * pitch] for line in range(lines)]

    def _products(self, left: Value, rights: list[Value], total: Value) -> Value:
        f = self._f
        if self._arithmetic == "int8":
            words = (rights[0].lane(lane) for lane in range(QUAD))
            return total + f.vector([f.pure("SDot", I32, left.id, w.id, _FOUR_PACKED_BYTES) for w in words])
        for lane, right in enumerate(rights):
            total = f.multiply_add(f.vector([left.lane(lane)] * QUAD), right, total)
        return total

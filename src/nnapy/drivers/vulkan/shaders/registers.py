"""The sums of a tile, with a block of them in the registers of each thread."""

import itertools
from collections.abc import Callable, Iterator

from nnapy.drivers.vulkan.shaders.builder import Value, Variable, unravelled
from nnapy.drivers.vulkan.shaders.shader import QUAD, Shader
from nnapy.drivers.vulkan.shaders.sharing import Exchange, Results
from nnapy.drivers.vulkan.shaders.spirv import F16, F32, I32, Capability
from nnapy.drivers.vulkan.shaders.tile import Tile

_FOUR_PACKED_BYTES = 0
# Reads an item of a line of one step.
Factor = Callable[[Value, Value], Value]


class RegisterSums:
    def __init__(self, f: Shader, tile: Tile, thread: Value) -> None:
        self._f, self._tile, (down, across) = f, tile, tile.workers
        # Neighbouring threads should read other banks of shared memory, or else one line of the cache.
        if tile.stages:
            part, row, quad = map(f.lifted, unravelled(thread, (tile.slices, down, across)))
        else:
            row, part, quad = map(f.lifted, unravelled(thread, (down, tile.slices, across)))
        self._slice = part
        # Blocks are interleaved, so that neighbouring threads read and write neighbouring columns.
        self._rows = [row + down * i for i in range(tile.block[0])]
        self._quads = [quad + across * i for i in range(tile.block[1])]
        self._block = list(itertools.product(self._rows, self._quads))
        zero = f.constant((F32 if tile.arithmetic.startswith("float") else I32).times(QUAD), 0)
        self._totals = [Variable(zero) for _ in self._block]
        self._exchange = Exchange(f, tile, zero.type, thread) if tile.slices > 1 else None
        self.places = self._exchange.places if self._exchange else self._block
        if tile.arithmetic == "int8":
            f.capabilities |= {Capability.DOT_PRODUCT, Capability.DOT_PRODUCT_OF_PACKED}

    def add(self, x: Factor, weights: Factor) -> None:
        """Adds one step of the depth. Only that much is summed in float16, which bounds its error."""
        f, sums = self._f, self._totals
        if self._tile.arithmetic == "float16":
            sums = [Variable(f.constant(F16.times(QUAD), 0)) for _ in sums]
        with f.loop(self._tile.turns, unrolled=True) as turn:
            item = self._slice + turn * self._tile.slices
            lefts = [x(row, item) for row in self._rows]
            rights = [[weights(item * QUAD + n, quad) for n in range(QUAD)] for quad in self._quads]
            for (left, right), total in zip(itertools.product(lefts, rights), sums, strict=True):
                total.set(self._products(left, right, total.get()))
        if sums is not self._totals:
            for total, part in zip(self._totals, sums, strict=True):
                total.set(total.get() + part.get().to(F32))

    def results(self) -> Iterator[Results]:
        own = [(*place, total.get()) for place, total in zip(self._block, self._totals, strict=True)]
        if self._exchange is None:
            yield own
            return
        table = self._exchange.table.numbered(self._slice)
        for row, quad, total in own:
            table.array[table.place(row, quad)] = total
        yield from self._exchange.totals()

    def _products(self, left: Value, rights: list[Value], total: Value) -> Value:
        f = self._f
        for lane, right in enumerate(rights):
            if self._tile.arithmetic == "int8":
                words = ((left.lane(lane).id, right.lane(n).id) for n in range(QUAD))
                total += f.vector([f.pure("SDot", I32, *pair, _FOUR_PACKED_BYTES) for pair in words])
            else:
                total = f.multiply_add(f.vector([left.lane(lane)] * QUAD), right, total)
        return total

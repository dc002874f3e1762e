"""Convolutions and matrix products: a tile of accumulators in registers, fed by packed weights."""

import math
import operator
from collections.abc import Collection

from nnapy.compiler.builder import I32, VOID, Index, Type, Value
from nnapy.compiler.expr import accumulator
from nnapy.compiler.steps import Step
from nnapy.drivers.cpu.codegen import lanes
from nnapy.drivers.cpu.codegen.bundle import VECTORS, Bundle, grid
from nnapy.drivers.cpu.codegen.function import Function, dot
from nnapy.drivers.cpu.kernels.job import Access, Job, with_fewest_axes
from nnapy.drivers.cpu.kernels.packing import Packed
from nnapy.drivers.cpu.kernels.reduction import over
from nnapy.drivers.cpu.kernels.tiling import Problem, Tile, best_tile
from nnapy.drivers.cpu.processor import Processor

# The depth is unrolled while that makes no more than this many products.
UNROLLED_PRODUCTS = 100
CACHE_LINE = 64


class Contract(Job):
    """A column is a share of the output channels, for threads to divide when there are few rows."""

    name = "contraction"

    def __init__(self, step: Step, processor: Processor) -> None:
        assert isinstance(step.core, Packed)
        step, merged = with_fewest_axes(step, step.out.rank - 1, step.core.reads())
        assert isinstance(step.core, Packed)
        rank = step.out.rank - 1
        if all(step.core.weights.strides[:rank]):
            step, rank = step.with_views(lambda view: view.expand(rank, 1)), rank + 1
        assert isinstance(step.core, Packed)
        super().__init__(step, processor)
        self.core = core = step.core
        # Tiles run down the last axis whose rows share their weights.
        self.shared = [axis for axis in range(rank) if not core.weights.strides[axis]]
        self.down = self.shared[-1]
        self.vectors, self.steps = core.weights.shape[rank:]
        self.set_grain(merged, 12 if self.down == 0 else 1)
        self.columns = self.vectors
        self.multiply_adds = core.x.size * self.shape[-1]
        self.arithmetic = "float32" if core.x.dtype.kind == "f" else f"int{8 * core.x.dtype.itemsize}"
        tile = self._tile([self.shape[self.down]])
        self.cycles = tile.cycles * math.prod(self.shape[:rank])
        self.call_cycles = 30 + tile.cycles * tile.rows * (0.5 if self.down == 0 else 0.1)
        self.weights = core.weights.buffer if core.weights.is_constant else None

    def read(self) -> list[Access]:
        last_vector = self.target.lanes * self.core.group * self.core.x.dtype.itemsize
        weights = Access.of(self.core.weights)
        return [
            *super().read(),
            Access.of(self.core.x),
            weights._replace(extent=weights.extent + last_vector),
        ]

    def _tile(self, lengths: Collection[int], vectors: int | None = None) -> Tile:
        x = self.core.x
        return best_tile(
            Problem(
                self.processor,
                lengths,
                abs(x.strides[self.down]) * x.dtype.itemsize,
                vectors or self.vectors,
                self.steps,
                self.core.parts,
                self.formula_cycles(self.step.result),
                self.target.spare_registers(Type.of(x.dtype)),
            )
        )

    def emit(self, f: Function) -> None:
        tile = self._tile(f.extents(self.shape, self.down), min(f.widths))
        each = f.target.lanes // self.core.parts
        rank = len(self.shape) - 1
        varying = {axis: 1 for axis in range(rank) if axis not in self.shared}
        sizes = dict.fromkeys(self.shared, 1) | {self.down: tile.rows}
        start, stop = f.columns(self.vectors)
        # Panels of full vectors share a loop. What is left, or is only partly full, has code of its own.
        is_ragged = self.shape[-1] % each != 0
        with f.tiles(self.shape, varying) as outer:

            def panel(first: Index, vectors: int, channels: int) -> None:
                with f.tiles(self.shape, sizes) as inner:
                    origin = [a + b for a, b in zip(outer[:rank], inner, strict=False)]
                    self._emit_tile(f, origin, first, tile.rows, vectors, channels)

            if isinstance(stop, int):
                rest = self.vectors % tile.vectors or tile.vectors * is_ragged
                if self.vectors > rest:
                    with f.loop(0, self.vectors - rest, tile.vectors) as loop:
                        panel(loop.index, tile.vectors, tile.vectors * each)
                if rest:
                    panel(self.vectors - rest, rest, self.shape[-1] - (self.vectors - rest) * each)
                return
            with f.loop(start, stop, tile.vectors) as loop:
                first = f.intrinsic("smin", f.constant(stop.type, loop.index), stop - tile.vectors)
                last = self.vectors - tile.vectors
                if not is_ragged:
                    panel(first, tile.vectors, tile.vectors * each)
                    return
                with f.when(first < last):
                    panel(first, tile.vectors, tile.vectors * each)
                with f.when(first >= last):
                    panel(last, tile.vectors, self.shape[-1] - last * each)

    def _emit_tile(
        self, f: Function, origin: list[Index], first: Index, rows: int, vectors: int, channels: int
    ) -> None:
        core, width, rank = self.core, f.target.lanes, len(origin)
        totals = self._totals(f, origin, first, rows, vectors)
        results = lanes.folded(totals, core.parts, operator.add)
        each = width // core.parts
        places = grid(rank + 1, {self.down: rows, rank: vectors * each})
        for place in range(0, len(results), VECTORS):
            chosen = places[place * width :][: VECTORS * width]
            bundle = Bundle(f, [*origin, first * each], chosen, chosen[:, rank] < channels)
            bundle.known[accumulator(core.bias.dtype)] = results[place : place + VECTORS]
            bundle.write(self.step.out, self.step.result)

    def _totals(self, f: Function, origin: list[Index], first: Index, rows: int, vectors: int) -> list[Value]:
        """Row by row, the tile's accumulators after the whole depth."""
        core, width, rank = self.core, f.target.lanes, len(origin)
        element = Type.of(core.x.dtype)
        x, weights = f.element(core.x, origin), f.element(core.weights, [*origin, first])
        bias = f.element(core.bias, [*origin, first])
        consumed = core.group * core.parts
        lengths = (*core.x.shape[rank:-1], -(-core.x.shape[-1] // consumed))
        x_strides = (*core.x.strides[rank:-1], core.x.strides[-1] * consumed)
        weight_strides = [math.prod(lengths[axis + 1 :]) * width * core.group for axis in range(len(lengths))]
        ahead = self._prefetch_start(f, origin, first, rows, vectors)

        def visit(index: list[Index], totals: list[Value]) -> list[Value]:
            here = f.address(weights, dot(index, weight_strides), element)
            panel = [
                f.load(
                    element.times(width * core.group),
                    f.address(here, vector * core.weights.strides[rank], element),
                )
                for vector in range(vectors)
            ]
            if ahead:
                self._prefetch(
                    f, ahead, dot(index, [stride // (width * core.group) for stride in weight_strides])
                )
            inputs = f.address(x, dot(index, x_strides), element)
            following = []
            for row in range(rows):
                repeated = _repeated(
                    f, f.address(inputs, row * core.x.strides[self.down], element), panel[0].type, consumed
                )
                following += [
                    f.target.dot(f, totals[row * vectors + v], repeated, panel[v]) for v in range(vectors)
                ]
            return following

        total_type = Type.of(core.bias.dtype, width)
        starts = [
            f.load(total_type, f.address(bias, vector * width, total_type.times(0)))
            for vector in range(vectors)
        ]
        with f.scope():
            return over(f, lengths, UNROLLED_PRODUCTS // (rows * vectors), starts * rows, visit)

    def _prefetch_start(
        self, f: Function, origin: list[Index], first: Index, rows: int, vectors: int
    ) -> tuple[Value, int] | None:
        """Where this tile's share of the next panel starts, and the bytes of it for each step.

        Weights lie in the order of their use, so after a layer's last panel comes the next layer's first.
        """
        core, rank = self.core, len(origin)
        panel_bytes = vectors * core.weights.strides[rank] * core.x.dtype.itemsize
        lengths = {axis: min(f.extents(self.shape, axis)) for axis in self.shared}
        share = math.prod(lengths.values())
        if not self.is_cold or not panel_bytes or share < 2 * rows or share > 1024:
            return None
        start = f.rows(self.rows)[0]
        done: Index = 0
        for axis, length in lengths.items():
            done = done * length + (
                origin[axis] - start if axis == 0 and not isinstance(start, int) else origin[axis]
            )
        following = f.address(
            f.element(core.weights, [*origin, first]), done * (panel_bytes // share) + panel_bytes
        )
        return following, -(-panel_bytes * rows // (share * self.steps))

    def _prefetch(self, f: Function, ahead: tuple[Value, int], step: Index) -> None:
        start, stride = ahead
        read, second_level, data = (f.constant(I32, code) for code in (0, 2, 1))
        for line in range(0, stride, CACHE_LINE):
            f.call(
                "llvm.prefetch.p0",
                VOID,
                f.address(start, step * stride + line),
                read,
                second_level,
                data,
                pure=False,
            )


def _repeated(f: Function, pointer: Value, type: Type, count: int) -> Value:
    """`count` elements from `pointer`, over and over."""
    bits = count * type.bits
    if bits > 64:
        return f.shuffle([*range(count)] * (type.lanes // count), f.load(type.times(count), pointer))
    scalar = type.times(0) if count == 1 else Type("double" if type.is_float else f"i{bits}")
    return f.bitcast(f.target.broadcast(f, f.load(scalar, pointer), type.lanes // count), type)

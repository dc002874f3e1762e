"""Convolutions and matrix products: a tile of accumulators in registers, fed by packed weights."""

import math
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from nnapy.compiler.ir.expr import accumulator
from nnapy.compiler.ir.steps import Step
from nnapy.compiler.ir.view import dense_strides
from nnapy.drivers.cpu.codegen.ir import I1, I32, VOID, Index, Type, Value
from nnapy.drivers.cpu.codegen.kernels.contraction.layout import Packed
from nnapy.drivers.cpu.codegen.kernels.contraction.tiling import MOST_ROWS, Problem, RegisterTile, best_tile
from nnapy.drivers.cpu.codegen.kernels.job import Access, Job, is_few, likely, with_fewest_axes
from nnapy.drivers.cpu.codegen.kernels.reduction.kernel import over
from nnapy.drivers.cpu.codegen.vectors import lanes
from nnapy.drivers.cpu.codegen.vectors.bundle import VECTORS, Bundle, grid
from nnapy.drivers.cpu.codegen.vectors.routine import Routine
from nnapy.drivers.cpu.processor import Processor
from nnapy.graph.operand import ceil_div
from nnapy.graph.size import is_open, typical

CACHE_LINE = 64
# With more rows than this, the wait for a panel's weights is too small a share to matter.
PREFETCHING_ROWS = 1024
# The share of a tile that each call wastes, if calls cut the axis that tiles run down, and if they do not.
CUT_TILE, WHOLE_TILE = 0.5, 0.1
# Rows an open stride apart each need a register for their address. An open number of vectors is often small.
ROWS_IN_REGISTERS, OPEN_PANEL = 8, 2
# An open length of fewer tiles than this gets a half tile too, for what the whole ones leave.
MANY_TILES = 64


class Panel(NamedTuple):
    """Neighbouring vectors of weights, and how many channels are in use in them."""

    first: Index
    vectors: int
    channels: int


class Contract(Job):
    """A column is a share of the output channels, for threads to divide when there are few rows."""

    name, is_generic = "contraction", True

    def __init__(self, step: Step[Packed], processor: Processor) -> None:
        step, merged = with_fewest_axes(step, step.out.rank - 1, step.core.reads())
        rank = step.out.rank - 1
        if all(step.core.weights.strides[:rank]):
            step, rank = step.with_views(lambda view: view.expand(rank, 1)), rank + 1
        super().__init__(step, processor)
        self.core = core = step.core
        # Tiles run down the last axis whose rows share their weights, unless that is an open batch.
        self.shared = [axis for axis in range(rank) if not core.weights.strides[axis]]
        self.down = max(reversed(self.shared), key=lambda axis: not is_few(self.shape[axis]))
        self.vectors, self.steps = core.weights.shape[rank:]
        self.vector_bytes = self.steps * self.target.lanes * core.group * core.x.dtype.itemsize
        self.set_grain(merged, 12 if self.down == 0 else 1)
        self.columns = self.vectors
        self.multiply_adds = typical(core.x.size * self.shape[-1])
        self.arithmetic = "float32" if core.x.dtype.kind == "f" else f"int{8 * core.x.dtype.itemsize}"
        tile = self._tile([self.shape[self.down]])
        self.cycles = tile.cycles * typical(math.prod(self.shape[:rank]))
        self.call_cycles += tile.cycles * tile.rows * (CUT_TILE if self.down == 0 else WHOLE_TILE)
        self.weights = core.weights.buffer if core.weights.is_constant else None

    def read(self) -> list[Access]:
        last_vector = self.target.lanes * self.core.group * self.core.x.dtype.itemsize
        weights = Access.of(self.core.weights)
        return [
            *super().read(),
            Access.of(self.core.x),
            weights._replace(extent=weights.extent + last_vector),
        ]

    def _tile(self, lengths: Collection[int], vectors: int | None = None) -> RegisterTile:
        x, spacing = self.core.x, self.core.x.strides[self.down]
        if is_open(*lengths):
            # No tile is to gain from dividing the one length that happens to be typical.
            lengths = range(max(*map(typical, lengths), MOST_ROWS), 1 << 62)[: MOST_ROWS - 1]
        return best_tile(
            Problem(
                self.processor,
                lengths=lengths,
                shared_rows=math.prod(likely(self.shape[axis]) for axis in self.shared),
                row_bytes=0 if is_open(spacing) else abs(spacing) * x.dtype.itemsize,
                vectors=min(likely(self.vectors), OPEN_PANEL)
                if is_open(self.vectors)
                else vectors or self.vectors,
                steps=likely(self.steps),
                parts=self.core.parts,
                result_cycles=self.formula_cycles(self.step.result),
                spare_registers=self.target.spare_registers(Type.of(x.dtype)),
                most_rows=ROWS_IN_REGISTERS if is_open(spacing) else MOST_ROWS,
            )
        )

    def emit(self, f: Routine) -> None:
        tile = self._tile(f.extents(self.shape, self.down), min(map(typical, f.widths)))
        rank = len(self.shape) - 1
        varying = {axis: 1 for axis in range(rank) if axis not in self.shared}
        sizes = {axis: 1 for axis in self.shared if axis != self.down} | {self.down: tile.rows}

        is_short = typical(min(f.extents(self.shape, self.down), key=typical)) < MANY_TILES * tile.rows
        halves = {self.down: ceil_div(tile.rows, 2)} if is_short else {}
        # Weights that stay near let each row be read once and written in one go.
        is_small = typical(self.vectors * self.vector_bytes) <= 2 * self.processor.first_cache
        outer, inner = (varying | sizes, {}) if is_small else (varying, sizes)
        for start, around in f.tiles(self.shape, outer, halves):
            for panel in self._panels(f, tile.vectors):
                for rest, within in f.tiles(self.shape, inner, halves):
                    origin = [a + b for a, b in zip(start, rest, strict=True)][:rank]
                    self._emit_tile(f, origin, (around | within)[self.down], panel)

    def _panels(self, f: Routine, vectors: int) -> Iterator[Panel]:
        """Panels of full vectors share a loop. What is left, or is only partly full, has code of its own."""
        each, channels = f.target.lanes // self.core.parts, self.shape[-1]
        start, stop = f.columns(self.vectors)
        if is_open(channels):
            stretches = f.stretches(start, stop, f.widths, vectors)
            yield from (Panel(first, count, count * each) for first, count in stretches)
            return

        def last(count: int) -> Panel:
            return Panel(self.vectors - count, count, channels - (self.vectors - count) * each)

        if isinstance(stop, int):
            rest = self.vectors % vectors or (vectors if channels % each else 0)
            if self.vectors > rest:
                with f.loop(0, self.vectors - rest, vectors) as loop:
                    yield Panel(loop.index, vectors, vectors * each)
            if rest:
                yield last(rest)
            return
        with f.loop(start, stop, vectors) as loop:
            first = f.intrinsic("smin", f.constant(stop.type, loop.index), stop - vectors)
            if channels % each:
                with f.when(first >= self.vectors - vectors):
                    yield last(vectors)
            with f.when(first < self.vectors - vectors) if channels % each else nullcontext():
                yield Panel(first, vectors, vectors * each)

    def _emit_tile(self, f: Routine, origin: list[Index], rows: int, panel: Panel) -> None:
        core, width, rank = self.core, f.target.lanes, len(origin)
        with f.scope():
            totals = self._totals(f, origin, rows, panel)
        results = lanes.folded(totals, core.parts, operator.add)
        each = width // core.parts
        places = grid(rank + 1, {self.down: rows, rank: panel.vectors * each})
        for place in range(0, len(results), VECTORS):
            chosen = places[place * width :][: VECTORS * width]
            bundle = Bundle(f, [*origin, panel.first * each], chosen, chosen[:, rank] < panel.channels)
            bundle.known[accumulator(core.bias.dtype)] = results[place : place + VECTORS]
            bundle.write(self.step.out, self.step.result)

    def _totals(self, f: Routine, origin: list[Index], rows: int, panel: Panel) -> list[Value]:
        """Row by row, the tile's accumulators after the whole depth.

                         panel: w0    w1    w2       At each step of the depth the panel's vectors are
            row 0: x0 ─►       t00   t01   t02       loaded once, and each row's input is repeated across
            row 1: x1 ─►       t10   t11   t12       a vector, so that 2 + 3 loads feed 2 × 3 products.

        The sums start from the bias. Steps in `repeats` come last, and meet earlier inputs again.
        """
        core, width, rank = self.core, f.target.lanes, len(origin)
        element, consumed = Type.of(core.x.dtype), core.group * core.parts
        factor = element.times(width * core.group)
        x, weights = f.element(core.x, origin), f.element(core.weights, [*origin, panel.first])
        lengths = (*core.x.shape[rank:-1], ceil_div(core.x.shape[-1], consumed))
        x_strides = (*core.x.strides[rank:-1], core.x.strides[-1] * consumed)
        # A float past the end of the depth might be NaN, which a weight of zero would not cancel.
        ragged = core.x.shape[-1] % consumed if element.is_float else 0
        prefetch = self._prefetcher(f, weights, origin, rows, panel)

        def multiply(
            index: Sequence[Index], step: Index, vectors: Sequence[int], totals: list[Value]
        ) -> list[Value]:
            here, inputs = f.address(weights, step, factor), f.address(x, f.offset(index, x_strides), element)
            columns = {
                vector: f.load(factor, f.address(here, f.size(vector * self.steps), factor))
                for vector in vectors
            }
            totals = totals.copy()
            for row in range(rows if vectors else 0):
                start = f.address(inputs, f.size(row * core.x.strides[self.down]), element)
                repeated = _repeated(f, start, factor, consumed)
                if ragged and isinstance(index[-1], int) and index[-1] == lengths[-1] - 1:
                    inside = [lane % consumed < ragged for lane in range(width)]
                    repeated = f.select(f.constant(I1.times(width), inside), repeated, 0)
                for vector, column in columns.items():
                    place = row * panel.vectors + vector
                    totals[place] = f.target.dot(f, totals[place], repeated, column)
            return totals

        def visit(index: list[Index], totals: list[Value]) -> list[Value]:
            step = f.offset(index, dense_strides(lengths))
            prefetch(step)
            return multiply(index, step, range(panel.vectors), totals)

        total = Type.of(core.bias.dtype, width)
        bias = f.element(core.bias, [*origin, panel.first])
        starts = (
            f.address(bias, vector * core.bias.strides[rank], total.times(0))
            for vector in range(panel.vectors)
        )
        totals = [f.load(total, start) for start in starts] * rows
        unrolled = f.target.unrolled_products // len(totals)

        def visit_line(line: list[Index], totals: list[Value]) -> list[Value]:
            """With the last step apart."""
            if lengths[-1] > 1:
                totals = over(f, [lengths[-1] - 1], unrolled, totals, lambda at, ts: visit([*line, *at], ts))
            return visit([*line, lengths[-1] - 1], totals)

        if ragged:
            totals = over(f, lengths[:-1], unrolled // lengths[-1], totals, visit_line)
        else:
            totals = over(f, lengths, unrolled, totals, visit)
        for step, (again, wanted) in enumerate(core.repeats, typical(math.prod(lengths))):
            vectors = [
                v for v in range(panel.vectors) if isinstance(panel.first, Value) or panel.first + v in wanted
            ]
            totals = multiply([int(at) for at in np.unravel_index(again, lengths)], step, vectors, totals)
        return totals

    def _prefetcher(
        self, f: Routine, weights: Value, origin: list[Index], rows: int, panel: Panel
    ) -> Callable[[Index], None]:
        """Emits, for a step of this tile, the prefetch of its share of the next panel.

        Weights lie in the order of their use, so after a layer's last panel comes the next layer's first.
        """
        order = sorted(self.shared, key=lambda axis: axis == self.down)
        extents = {axis: min(f.extents(self.shape, axis), key=typical) for axis in order}
        share = math.prod(extents.values())
        is_worth = typical(share) <= PREFETCHING_ROWS and (is_open(share) or 2 * rows <= share)
        if not (f.is_cold and is_worth) or is_open(self.vector_bytes):
            return lambda step: None
        panel_bytes = panel.vectors * self.vector_bytes
        done: Index = 0
        sharing: Index = 1
        for axis, extent in extents.items():
            first, stop = f.bounds(self.shape, axis)
            length = stop - first if is_open(extent) else extent
            done, sharing = done * length + origin[axis] - first, sharing * length
        start = f.address(weights, done * (panel_bytes // sharing) + panel_bytes)
        stride = -(-panel_bytes * rows // (sharing * self.steps))
        # An open share has lines enough for two tiles to cover the panel.
        halves: list[Index] = [0, stride // 2]
        lines = range(0, stride, CACHE_LINE) if isinstance(stride, int) else halves[: panel.vectors // 2 or 1]
        for_reading, second_level, of_data = (f.constant(I32, code) for code in (0, 2, 1))

        def prefetch(step: Index) -> None:
            for line in lines:
                address = f.address(start, step * stride + line)
                f.call("llvm.prefetch.p0", VOID, address, for_reading, second_level, of_data, pure=False)

        return prefetch


def _repeated(f: Routine, pointer: Value, type: Type, count: int) -> Value:
    """`count` elements from `pointer`, over and over."""
    bits = count * type.bits
    if bits > 64:
        return f.shuffle([*range(count)] * (type.lanes // count), f.load(type.times(count), pointer))
    scalar = type.times(0) if count == 1 else Type("double" if type.is_float else f"i{bits}")
    return f.bitcast(f.target.broadcast(f, f.load(scalar, pointer), type.lanes // count), type)

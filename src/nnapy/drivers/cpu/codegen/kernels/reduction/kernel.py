"""Reductions, with the lanes along the results or, for contiguous rows, along what is reduced."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce

from nnapy.compiler.ir.expr import accumulator
from nnapy.compiler.ir.steps import Reduction, Step
from nnapy.compiler.ir.view import coalesced
from nnapy.drivers.cpu.codegen.ir import Index, Value
from nnapy.drivers.cpu.codegen.kernels.elementwise import lane_tile, middles
from nnapy.drivers.cpu.codegen.kernels.job import Job, even_tile, likely, with_fewest_axes
from nnapy.drivers.cpu.codegen.kernels.reduction.totals import MOST_BYTES, totals_for
from nnapy.drivers.cpu.codegen.vectors import lanes
from nnapy.drivers.cpu.codegen.vectors.bundle import VECTORS, Bundle, grid
from nnapy.drivers.cpu.codegen.vectors.routine import Routine
from nnapy.drivers.cpu.processor import Processor
from nnapy.graph.operand import ceil_div
from nnapy.graph.size import at_most, is_open, typical

# Loops over the extent are unrolled while their body stays below this many nodes.
UNROLLED_NODES = 40
# Beside a load of neighbours: one of a single element, and the folding of lanes, which only breaks ties.
BROADCAST, FOLDING = 0.5, 0.01
Visit = Callable[[list[Index], list[Value]], list[Value]]


def over(f: Routine, lengths: Sequence[int], budget: int, totals: list[Value], visit: Visit) -> list[Value]:
    """Passes `totals` through `visit` at every index of `lengths`, unrolling up to `budget` of them."""
    if not is_open(*lengths) and math.prod(lengths) <= max(budget, 1):
        for index in itertools.product(*map(range, lengths)):
            totals = visit(list(index), totals)
        return totals
    with f.loop(0, f.size(lengths[0]), values=totals, may_be_empty=not at_most(1, lengths[0])) as loop:
        loop.values = over(
            f, lengths[1:], budget, loop.values, lambda rest, ts: visit([loop.index, *rest], ts)
        )
    return loop.values


class Reduce(Job):
    is_generic = True

    def __init__(self, step: Step[Reduction], processor: Processor) -> None:
        step, merged = with_fewest_axes(step, step.out.rank, step.core.body.views())
        rank, core = step.out.rank, step.core
        extent = (
            coalesced(core.body.views(), rank, rank + len(core.extent)) if core.body.views() else core.extent
        )
        self.core = core.with_views(lambda view: view.regroup(rank, view.rank, extent))._replace(
            extent=extent
        )
        super().__init__(step._replace(core=self.core), processor)
        self.name = f"reduce {core.combine}"
        width = self.target.lanes
        along, across = self._lane_cost(-1, extent[-1]), self._lane_cost(rank - 1, self.shape[-1])
        self.along_rows = along + FOLDING < across and not core.in_order
        self.set_grain(merged, (width if self.along_rows else VECTORS * width) if rank == 1 else 1)
        vectors = typical(step.out.size * math.prod(extent)) / width
        self.cycles = vectors * self.formula_cycles(core.body) + typical(step.out.size) * (
            1 if self.along_rows else 1 / width
        )

    def _lane_cost(self, axis: int, length: int) -> float:
        """Roughly, the elements fetched for each one used, with the lanes along `axis`."""
        width = self.target.lanes
        fetched = sum(min(abs(likely(view.strides[axis])), width) or BROADCAST for view in self.core.reads())
        return fetched * max(width / likely(length), 1)

    def emit(self, f: Routine) -> None:
        last, width = len(self.shape) - 1, f.target.lanes
        if self.along_rows:
            # Short rows are folded together. Long ones are read in order, which the prefetcher prefers.
            length = likely(self.core.extent[-1])
            is_packed = totals_for(f, self.core, length, MOST_BYTES).is_packed
            vectors = ceil_div(length, width * VECTORS if is_packed else width)
            most = 4 * UNROLLED_NODES // (vectors * len(self.core.body.walk()))
            tile = {last: even_tile(list(f.extents(self.shape, last)), min(max(most, 1), width))}
        else:
            tile = lane_tile(f, self.step.out, self.core.body)
        smaller = {} if self.along_rows else middles(f, self.step.out, tile)
        for origin, taken in f.tiles(self.shape, dict.fromkeys(range(last + 1), 1) | tile, smaller):
            bundle = Bundle(f, origin, grid(last + 1, taken))
            if self.along_rows:
                totals = self._row_totals(f, origin, taken[last], tile[last])
                bundle.known[accumulator(self.core.body.dtype)] = totals
            else:
                self._add_up(f, bundle, taken)
            bundle.write(self.step.out, self.step.result)

    def _add_up(self, f: Routine, bundle: Bundle, tile: dict[int, int]) -> None:
        extent = self.core.extent
        places = grid(len(self.shape) + len(extent), tile)
        way = totals_for(f, self.core, len(places), math.prod(extent))

        def visit(index: list[Index], totals: list[Value]) -> list[Value]:
            return way.add(totals, Bundle(f, [*bundle.origin, *index], places))

        start = way.start(bundle)
        way.supply(
            bundle, over(f, extent, UNROLLED_NODES // len(self.core.body.walk()) // len(start), start, visit)
        )

    def _row_totals(self, f: Routine, origin: list[Index], rows: int, most_rows: int) -> list[Value]:
        """One vector, whose first lanes are the totals of `rows` neighbouring rows.

        The order of a row's terms follows from `most_rows`, so that it is the same in any tile.
        """
        (*outer, length), width = self.core.extent, f.target.lanes
        rank, stretch = len(origin) + len(outer) + 1, VECTORS * width
        way = totals_for(f, self.core, likely(length), math.prod(outer) * ceil_div(length, stretch))
        if not way.is_packed:
            # Few rows get several totals each, so that no sum waits for the one before.
            stretch = width * max(min(VECTORS // most_rows, likely(length) // width), 1)
        start = way.start(Bundle(f, origin, grid(len(origin), {0: stretch})))

        def by_row(totals: list[Value]) -> list[list[Value]]:
            return [totals[first : first + len(start)] for first in range(0, len(totals), len(start))]

        def add(index: list[Index], count: int, totals: list[Value]) -> list[Value]:
            following = []
            for row, own in enumerate(by_row(totals)):
                places = grid(rank, {rank - 1: count})
                places[:, len(origin) - 1] = row
                following += way.add(own, Bundle(f, [*origin, *index], places), is_partial=True)
            return following

        def run(index: list[Index], first: int, size: int, count: int, totals: list[Value]) -> list[Value]:
            return over(
                f, [count], 2, totals, lambda at, ts: add([*index, at[0] * size + f.size(first)], size, ts)
            )

        def visit(index: list[Index], totals: list[Value]) -> list[Value]:
            done = 0
            # What whole stretches leave is one piece, or for an open length ever smaller ones.
            for size in dict.fromkeys(
                (stretch, width, 4, 1) if is_open(length) else (stretch, length % stretch)
            ):
                count = (length - done) // size if size else 0
                totals, done = run(index, done, size, count, totals), done + count * size
            return totals

        each_row = by_row(over(f, outer, 1, start * rows, visit))
        return lanes.folded([reduce(way.combine, way.vectors(own)) for own in each_row], width, way.combine)

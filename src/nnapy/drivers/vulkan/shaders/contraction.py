"""A tiled contraction. A workgroup walks the depth in steps, and its sums stay in registers.

    x        ┌─ step ─┬─ step ─┐      An item is a vector of neighbours along the depth. A step's items
    row 0    │ 0 1 0 1│ 0 1 0 1│      are dealt to the slices in turn (here 2 slices, 2 turns), and the
    row 1    │ 0 1 0 1│ 0 1 0 1│      slices' sums are added at the end, always in the same order.

A tile with stages copies each step to shared memory, and fetches the next while it multiplies.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence

from nnapy.compiler.ir.steps import Step
from nnapy.drivers.vulkan.shaders.builder import Index, Value, Variable, unravelled
from nnapy.drivers.vulkan.shaders.formulas import Site
from nnapy.drivers.vulkan.shaders.matrices import MatrixSums
from nnapy.drivers.vulkan.shaders.packing import PANEL_ITEMS, Packed
from nnapy.drivers.vulkan.shaders.registers import RegisterSums
from nnapy.drivers.vulkan.shaders.shader import QUAD, Shader
from nnapy.drivers.vulkan.shaders.sharing import Stage, share
from nnapy.drivers.vulkan.shaders.spirv import F16, F32, I32, Capability, Type
from nnapy.drivers.vulkan.shaders.tile import Tile
from nnapy.graph.operand import ceil_div

# A thread with no more results than this starts the loads of their formula before it sums.
MOST_EARLY_RESULTS = 2
# Reads a factor, given the step, the line and the item of that line.
Fetch = Callable[[Index, Value, Value], Value]


def contract(f: Shader, step: Step[Packed]) -> None:
    core = step.core
    tile, (batches, panels, panel_lines, *_) = core.tile, core.weights.shape
    batch_shape, row_shape = step.out.shape[: core.batch_rank], step.out.shape[core.batch_rank : -1]
    rows, columns = math.prod(row_shape), step.out.shape[-1]
    column_tiles = ceil_div(columns, tile.columns)
    steps = ceil_div(math.prod(core.x.shape[step.out.rank - 1 :]), tile.depth)
    grid = (batches, ceil_div(rows, tile.rows), column_tiles)
    group, thread = f.launch(math.prod(grid), tile.threads)
    is_surplus = math.prod(f.grid) > math.prod(grid)
    batch, row_tile, column_tile = unravelled(group.min(math.prod(grid) - 1) if is_surplus else group, grid)
    lanes = 1 if columns % QUAD else QUAD

    def row_index(row: Value) -> list[Index]:
        row += row_tile * tile.rows
        row = row.min(rows - 1) if rows % tile.rows else row
        return [*unravelled(batch, batch_shape), *unravelled(row, row_shape)]

    def x_item(at: Index, row: Value, item: Value) -> Value:
        return _x_item(f, core, row_index(row), (item + at * tile.items) * tile.run)

    def weight_item(at: Index, line: Value, item: Value) -> Value:
        lines, width = tile.weight_shape
        ways = (column_tile, column_tiles), (at, steps)
        (down, downs), (along, alongs) = ways if tile.matrices else ways[::-1]
        line, item = line + down * lines, item + along * width
        line = line.min(panel_lines - 1) if downs * lines > panel_lines else line
        item = item.min(panels * PANEL_ITEMS - 1) if alongs * width > panels * PANEL_ITEMS else item
        place = (
            (item // PANEL_ITEMS + batch * panels) * panel_lines + line
        ) * PANEL_ITEMS + item % PANEL_ITEMS
        if tile.arithmetic == "int32":
            return f.element(core.weights.buffer, place, QUAD)
        return f.load(core.weights.buffer, _item_type(tile), place)

    def site(row: Value, column: Value) -> Site:
        column += column_tile * tile.columns
        column = column.min(columns - lanes) if columns % tile.columns else column
        return Site(f, [*row_index(row), column], step.out.rank - 1, lanes)

    def exists(row: Value, column: Value) -> Value | None:
        checks = [group < math.prod(grid)] if is_surplus else []
        checks += [row + row_tile * tile.rows < rows] if rows % tile.rows else []
        checks += [column + column_tile * tile.columns < columns] if columns % tile.columns else []
        return functools.reduce(operator.and_, checks) if checks else None

    if tile.arithmetic == "float16":
        f.capabilities.add(Capability.FLOAT16)
    sums = (MatrixSums if tile.matrices else RegisterSums)(f, tile, thread)
    if len(sums.places) <= MOST_EARLY_RESULTS and lanes == QUAD:
        for row, quad in sums.places:
            site(row, quad * QUAD).preload(step.result)
    if tile.stages:
        _through_stages(f, tile, thread, steps, (x_item, weight_item), sums.add)
    else:
        assert isinstance(sums, RegisterSums)
        with f.loop(steps) as at:
            sums.add(functools.partial(x_item, at), functools.partial(weight_item, at))
    for results in sums.results():
        # All loads come before the first store, so that their waits overlap.
        values = [
            (row, column, site(row, column).evaluate(step.result, total if lanes == QUAD else total.lane(n)))
            for row, quad, total in results
            for n in range(0, QUAD, lanes)
            for column in [quad * QUAD + n]
        ]
        for row, column, value in values:
            with f.when(exists(row, column)):
                site(row, column).write(step.out, value)


def _through_stages(
    f: Shader, tile: Tile, thread: Value, steps: int, fetches: Sequence[Fetch], add: Callable[..., None]
) -> None:
    shapes, pitches = ((tile.rows, tile.items), tile.weight_shape), tile.pitches
    stages = [
        Stage.new(f, _item_type(tile), lines, pitch, tile.stages)
        for (lines, _), pitch in zip(shapes, pitches, strict=True)
    ]
    moves = [
        (stage, fetch, place)
        for stage, fetch, shape in zip(stages, fetches, shapes, strict=True)
        for place in share(thread, tile.threads, *shape)
    ]
    fetched = [Variable(fetch(0, *place)) for _, fetch, place in moves]
    with f.loop(steps) as at:
        # With two stages, the last step's barrier has already kept threads off this one.
        which = at % 2 if tile.stages == 2 else 0
        if tile.stages == 1 < steps:
            f.barrier()
        for (stage, _, place), value in zip(moves, fetched, strict=True):
            stage.array[stage.numbered(which).place(*place)] = value.get()
        f.barrier()
        if isinstance(at, Value):
            with f.when(at + 1 < steps):
                for (_, fetch, place), value in zip(moves, fetched, strict=True):
                    value.set(fetch(at + 1, *place))
        add(*(stage.numbered(which) for stage in stages))


def _item_type(tile: Tile) -> Type:
    """An item of more than four numbers is held as four words."""
    return ({"float32": F32, "float16": F16}.get(tile.arithmetic, I32) if tile.run == QUAD else I32).times(
        QUAD
    )


def _x_item(f: Shader, core: Packed, row: list[Index], first: Value) -> Value:
    """The item of a row from element `first` on. Past the end the weights are zero, and so is a float."""
    x, tile = core.x, core.tile
    shape, is_float = x.shape[len(row) :], x.dtype.kind == "f"
    depth = math.prod(shape)

    def read(at: Value, count: int, as_words: bool) -> Value:
        index = [*row, *unravelled(at.min(depth - count) if depth % tile.depth else at, shape)]
        if as_words:
            value = f.load(x.buffer, I32.times(count * x.dtype.itemsize // 4), f.address(x, index) // count)
        else:
            value = Site(f, index, x.rank - 1, count).read(x) - core.x_zero * (tile.arithmetic == "int32")
        return value.where(at < depth, 0) if is_float and depth % tile.depth else value

    def is_aligned(count: int) -> bool:
        return shape[-1] % count == 0 and f.is_aligned(x, x.rank - 1, count)

    if tile.run > QUAD and x.dtype.name == tile.arithmetic:
        for count in filter(is_aligned, (tile.run, QUAD)):
            return f.joined([read(first + n, count, as_words=True) for n in range(0, tile.run, count)])
    count = QUAD if is_aligned(QUAD) else 1
    quads = [
        f.joined([read(first + (start + n), count, as_words=False) for n in range(0, QUAD, count)])
        for start in range(0, tile.run, QUAD)
    ]
    if tile.run == QUAD:
        return quads[0].to(_item_type(tile))
    if is_float:
        return f.joined([f.pure("Bitcast", I32.times(2), quad.to(F16).id) for quad in quads])
    bytes_of = [[(quad.lane(n) & 0xFF) << 8 * n for n in range(QUAD)] for quad in quads]
    return f.vector([functools.reduce(operator.or_, word) for word in bytes_of])

"""A formula at every index: arithmetic, copies, transposes and gathers."""

from collections.abc import Sequence

from nnapy.compiler.ir.expr import Expr, Load
from nnapy.compiler.ir.steps import Step
from nnapy.compiler.ir.view import View
from nnapy.drivers.cpu.codegen.ir import Index, Value
from nnapy.drivers.cpu.codegen.kernels.job import Job, even_tile, likely, with_fewest_axes
from nnapy.drivers.cpu.codegen.vectors import lanes
from nnapy.drivers.cpu.codegen.vectors.bundle import VECTORS, Bundle, grid
from nnapy.drivers.cpu.codegen.vectors.routine import Routine
from nnapy.drivers.cpu.processor import Processor
from nnapy.graph import Array
from nnapy.graph.operand import ceil_div
from nnapy.graph.size import at_most, is_open, typical

# A formula of more nodes than this gets fewer vectors at a time: it has work enough, and needs registers.
LONG_FORMULA = 48
SEVERAL_TILES = 16


def lane_tile(f: Routine, out: View, formula: Expr) -> dict[int, int]:
    """The tile that one bundle covers: a stretch of the last axis, or several whole short rows."""
    last, width = out.rank - 1, f.target.lanes
    is_long = len(formula.walk()) > LONG_FORMULA and not formula.is_byte
    most = width * (VECTORS // 2 if is_long else VECTORS)
    extents = list(f.extents(out.shape, last))
    if len(extents) > 1 or is_open(*extents) or extents[0] > most:
        # Bytes are packed four vectors at a time, however few of those are in use.
        if formula.is_byte and is_open(*extents):
            return {last: most}
        return {last: even_tile(extents, most, width)}
    is_sparse = extents[0] <= (most if formula.is_byte else width) // 2
    if last and is_sparse and not any(node.args for node in formula.loads()):
        return {
            last - 1: even_tile(list(f.extents(out.shape, last - 1)), most // extents[0]),
            last: extents[0],
        }
    return {last: extents[0]}


def middles(f: Routine, out: View, tile: dict[int, int]) -> dict[int, int]:
    """A smaller tile, along an axis that is often shorter than its tile."""
    return {
        axis: max(size // VECTORS, 1)
        for axis, size in tile.items()
        if any(
            typical(length) < SEVERAL_TILES * size and not at_most(size, length)
            for length in f.extents(out.shape, axis)
        )
    }


def hoist(f: Routine, formula: Expr, places: Array, moving: Sequence[int]) -> None:
    """Loads, ahead of the loops along the `moving` axes, as many as fit of the values that stay the same."""
    bundle = Bundle(f, [0] * places.shape[1], places)
    spare = f.target.registers // 2
    for node in formula.walk():
        is_fixed = (
            isinstance(node, Load) and not node.args and not any(node.view.strides[axis] for axis in moving)
        )
        if spare > 0 and (is_fixed or node.op == "const"):
            spare -= len(set(bundle.vectors(node)))


class Apply(Job):
    name, is_generic = "elementwise", True

    def __init__(self, step: Step[None], processor: Processor) -> None:
        order = sorted(range(step.out.rank), key=lambda axis: -abs(typical(step.out.strides[axis])))
        step, merged = with_fewest_axes(step.with_views(lambda view: view.transpose(order)), step.out.rank)
        super().__init__(step, processor)
        width = self.target.lanes
        bundle = VECTORS * width
        self.set_grain(
            merged, bundle if len(self.shape) == 1 else min(width, ceil_div(bundle, likely(self.shape[-1])))
        )
        self.across = self._transposed_axis()
        if self.across == 0:
            self.grain = width
        is_indexed = any(node.args for node in step.result.loads())
        vectors = typical(step.out.size) / (min(width, likely(self.shape[-1])) if is_indexed else width)
        turning = 0 if self.across is None else self.costs.transposition
        self.cycles = vectors * (self.formula_cycles(step.result) + turning)

    def _transposed_axis(self) -> int | None:
        """The axis that some load is contiguous along, if that is not the one that the output is."""
        width, last = self.target.lanes, len(self.shape) - 1
        for node in self.step.result.loads():
            strides = node.view.strides
            if (
                not node.args
                and abs(likely(strides[last])) > 4
                and 1 in strides
                and likely(self.shape[last]) > 4
            ):
                across = strides.index(1)
                return across if likely(self.shape[across]) > width // 4 else None
        return None

    def emit(self, f: Routine) -> None:
        out, result = self.step.out, self.step.result
        if self.across is None:
            tile = lane_tile(f, out, result)
        else:
            tile = {
                axis: min([f.target.lanes, *(n for n in f.extents(self.shape, axis) if not is_open(n))])
                for axis in (self.across, out.rank - 1)
            }
        sizes = {axis: 1 for axis in range(out.rank) if axis not in tile} | tile
        places = grid(out.rank, tile)
        if self.across is None:
            hoist(f, result, places, [axis for axis, size in sizes.items() if size != self.shape[axis]])
        for origin, taken in f.tiles(self.shape, sizes, middles(f, out, tile) if self.across is None else {}):
            if self.across is None:
                Bundle(f, origin, grid(out.rank, taken)).write(out, result)
            else:
                self._emit_square(f, origin, taken, self.across)

    def _emit_square(self, f: Routine, origin: list[Index], tile: dict[int, int], across: int) -> None:
        """Reads the tile by columns where they are contiguous, and turns it in registers."""
        width, last = f.target.lanes, len(self.shape) - 1
        square = grid(last + 1, {across: width, last: width}).reshape(width, width, -1)
        used = (square[..., across] < tile[across]) & (square[..., last] < tile[last])
        turned: dict[Expr, list[Value]] = {}
        for node in self.step.result.loads():
            strides = node.view.strides
            if not node.args and strides[across] == 1 and strides[last] not in (0, 1):
                columns = (Bundle(f, origin, square[:, at], used[:, at]) for at in range(width))
                turned[node] = lanes.transposed([column.vectors(node)[0] for column in columns])
        for first in range(0, tile[across], VECTORS):
            rows = slice(first, first + VECTORS)
            bundle = Bundle(f, origin, square[rows].reshape(-1, last + 1), used[rows].ravel())
            bundle.known |= {node: vectors[rows] for node, vectors in turned.items()}
            bundle.write(self.step.out, self.step.result)

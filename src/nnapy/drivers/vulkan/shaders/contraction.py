"""A tiled contraction. Each step of the depth goes through shared memory, and the sums stay in registers."""

import functools
import math
import operator
from collections.abc import Iterator

from nnapy.compiler.ir.steps import Step
from nnapy.drivers.vulkan.shaders.builder import Index, SharedArray, Value, unravelled
from nnapy.drivers.vulkan.shaders.formulas import Site
from nnapy.drivers.vulkan.shaders.matrices import MatrixSums
from nnapy.drivers.vulkan.shaders.packing import Packed
from nnapy.drivers.vulkan.shaders.registers import RegisterSums
from nnapy.drivers.vulkan.shaders.shader import QUAD, Shader
from nnapy.drivers.vulkan.shaders.spirv import F16, F32, I32, Capability

# What holds four neighbours along the depth of x.
_QUADS = {"float32": F32.times(QUAD), "float16": F16.times(QUAD), "int32": I32.times(QUAD), "int8": I32}


def contract(f: Shader, step: Step[Packed]) -> None:
    core = step.core
    tile, (batches, column_tiles, steps, *_) = core.tile, core.weights.shape
    batch_shape, row_shape = step.out.shape[: core.batch_rank], step.out.shape[core.batch_rank : -1]
    rows, columns = math.prod(row_shape), step.out.shape[-1]
    grid = (batches, -(-rows // tile.rows), column_tiles)
    group, thread = f.launch(math.prod(grid), tile.threads)
    batch, row_tile, column_tile = unravelled(group.min(math.prod(grid) - 1), grid)

    def row_index(row: Value) -> list[Index]:
        return [*unravelled(batch, batch_shape), *unravelled(row, row_shape)]

    if core.arithmetic == "float16":
        f.capabilities.add(Capability.FLOAT16)
    sums = (MatrixSums if tile.matrices else RegisterSums)(f, tile, core.arithmetic, thread)
    quads, quad_type = tile.depth // QUAD, _QUADS[core.arithmetic]
    # Weights move as vectors of four numbers, or of four words of bytes.
    vectors = tile.columns * quads // (QUAD if core.arithmetic == "int8" else 1)
    shared_x = SharedArray(f, quad_type, tile.rows * sums.row_pitch)
    shared_weights = SharedArray(f, quad_type.times(QUAD), vectors)

    with f.loop(steps) as depth_step:
        # The loads start before the barrier, and so overlap the other threads' arithmetic.
        fetched = []
        for item in _share(thread, tile.threads, tile.rows * quads):
            row, quad = item // quads, item % quads
            index = row_index((row + row_tile * tile.rows).min(rows - 1))
            value = _x_quad(f, core, index, (quad + depth_step * quads) * QUAD)
            fetched.append((shared_x, row * sums.row_pitch + quad, value))
        start = ((batch * column_tiles + column_tile) * steps + depth_step) * vectors
        for item in _share(thread, tile.threads, vectors):
            fetched.append((shared_weights, item, _weight_vector(f, core, item + start)))
        f.barrier()
        for array, place, value in fetched:
            array[place] = value
        f.barrier()
        sums.add(shared_x, shared_weights)

    for row, quad, total in sums.results():
        row, column = row + row_tile * tile.rows, quad * QUAD + column_tile * tile.columns
        lanes = 1 if columns % QUAD else QUAD
        for lane in range(0, QUAD, lanes):
            with f.when((row < rows) & (column + lane < columns) & (group < math.prod(grid))):
                site = Site(f, [*row_index(row), column + lane], step.out.rank - 1, lanes)
                site.finish(step, total if lanes == QUAD else total.lane(lane))


def _share(thread: Value, threads: int, count: int) -> Iterator[Value]:
    """The items that this thread fetches. Surplus threads fetch the last again, which spares a branch."""
    for first in range(0, count, threads):
        yield thread + first if first + threads <= count else (thread + first).min(count - 1)


def _weight_vector(f: Shader, core: Packed, place: Value) -> Value:
    if core.arithmetic == "int32":
        return f.element(core.weights.buffer, place, QUAD)
    return f.load(core.weights.buffer, _QUADS[core.arithmetic].times(QUAD), place)


def _x_quad(f: Shader, core: Packed, row: list[Index], first: Value) -> Value:
    """Four elements of a row, from `first` on, or zeros past its end."""
    x, is_packed = core.x, core.arithmetic == "int8"
    shape = x.shape[len(row) :]
    depth, zero = math.prod(shape), 0 if is_packed else core.x_zero

    def read(at: Value, lanes: int) -> Value:
        is_padded = depth % core.tile.depth
        index = [*row, *unravelled(at.min(depth - lanes) if is_padded else at, shape)]
        if is_packed and lanes == QUAD:
            value = f.load(x.buffer, I32, f.address(x, index) >> 2)
        else:
            value = Site(f, index, x.rank - 1, lanes).read(x) - zero
        return value.where(at < depth, 0) if is_padded else value

    if shape[-1] % QUAD == 0 and f.is_aligned(x, x.rank - 1):
        return read(first, QUAD).to(_QUADS[core.arithmetic])
    values = [read(first + lane, 1) for lane in range(QUAD)]
    if is_packed:
        return functools.reduce(operator.or_, ((v & 0xFF) << 8 * lane for lane, v in enumerate(values)))
    return f.vector(values).to(_QUADS[core.arithmetic])

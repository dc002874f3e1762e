"""What any device needs to turn steps into those that it has kernels for."""

import math
from collections.abc import Callable

from nnapy.compiler.ir.emitter import Emitter, identity
from nnapy.compiler.ir.expr import INT8, INT32, UINT8, Combine, Expr, accumulator, coordinate, load, select
from nnapy.compiler.ir.procedures import Procedure, Taps
from nnapy.compiler.ir.steps import Contraction, Depthwise, Reduction, Step
from nnapy.compiler.ir.view import View
from nnapy.compiler.passes.fusion import fuse


def legalised(step: Step, rewrite: Callable[[Emitter, Step], None]) -> list[Step]:
    """The steps that `rewrite` emits in place of `step`, fused again."""
    emit = Emitter(step.operands)
    rewrite(emit, step)
    return [part for part in fuse(emit.steps) if isinstance(part, Step)]


def contract_by_reduction(emit: Emitter, step: Step[Contraction]) -> None:
    """For too few rows to repay the packing of the weights."""
    core, rank = step.core, step.out.rank - 1
    x = load(core.x.expand(rank, step.out.shape[-1])).cast(core.sum_type)
    weights = core.weights.transpose([*range(rank), core.x.rank, *range(rank, core.x.rank)])
    products = (x - core.x_zero) * (load(weights).cast(core.sum_type) - core.weights_zero)
    emit.write(step.out, step.result, Reduction("add", products, core.x.shape[rank:]))


def depthwise_by_reduction(emit: Emitter, step: Step[Depthwise]) -> None:
    """For any window, at the cost of a padded copy."""
    core, dtype = step.core, step.core.sum_type
    counts, window = step.out.shape[1:3], core.weights.shape[:2]
    taps = emit.cover(core.x, core.x_zero, counts, window, core.stride, core.dilation, core.margin)
    weights = emit.map(load(core.weights).cast(dtype) - core.weights_zero, core.weights.shape)
    products = (load(taps).cast(dtype) - core.x_zero) * load(weights.broadcast(taps.shape))
    sums = emit.reduce("add", products, taps.shape, (3, 4)).regroup(3, 5, ())
    emit.write(step.out, step.result.substitute({accumulator(dtype): load(sums)}))


def pool_by_reduction(emit: Emitter, step: Step[Procedure], combine: Combine) -> None:
    """Over as many taps as the largest region could need."""
    x, *views = step.core.views
    rows, columns = Taps(*views[:3]), Taps(*views[3:])
    shape, every = (*step.out.shape, rows.offsets.shape[2], columns.offsets.shape[2]), slice(None)

    def spread(taps: Taps, *places: slice | None) -> list[Expr]:
        views = taps.counts.expand(2, 1), taps.offsets, taps.weights
        return [load(view.select(*places).broadcast(shape)) for view in views]

    height, down, by_row = spread(rows, every, every, None, None, every, None)
    width, across, by_column = spread(columns, every, None, every, None, None, every)
    tap = load(x.restride(shape, (0, 0, 0, 1, 0, 0)), down + across)
    is_used = (coordinate(shape, 4) < height) & (coordinate(shape, 5) < width)
    term = select(is_used, tap * (by_row * by_column), identity(combine, tap.dtype))
    emit.write(step.out, step.result, Reduction(combine, term, shape[4:]))


def signed_bytes(emit: Emitter, weights: View, zero: int) -> tuple[View, int]:
    """Weights of either sign as the int8 that dot products take, and their zero point then."""
    middle = 128 if weights.dtype == UINT8 else 0
    return emit.map(load(weights).bitcast(INT8) - middle, weights.shape), zero - middle


def zero_point_excess(emit: Emitter, step: Step[Contraction], weights: View, zero: int) -> View:
    """A dot product knows no zero points, but Σ (x − a)(w − b) = Σ x w − a Σ (w − b) − b Σ x.

    This is a Σ (w − b) for the distinct `weights` of the step, whose b is `zero`.
    """
    rank, x = step.out.rank - 1, step.core.x
    sums = emit.reduce("add", load(weights).cast(INT32), weights.shape, range(rank, x.rank))
    sums = sums.regroup(rank, x.rank, ())
    return emit.map((load(sums) - zero * math.prod(x.shape[rank:])) * step.core.x_zero, sums.shape)

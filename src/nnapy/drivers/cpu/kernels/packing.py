"""Gives a contraction the types and the layout of weights that the processor's dot product wants."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnapy.compiler.builder import Type
from nnapy.compiler.emitter import Emitter
from nnapy.compiler.expr import FLOAT32, INT8, INT16, INT32, UINT8, Expr, accumulator, load
from nnapy.compiler.steps import Contraction, Reduction, Step
from nnapy.compiler.view import View, coalesced
from nnapy.drivers.cpu.kernels.job import without_bias
from nnapy.drivers.cpu.kernels.tiling import Problem, best_tile
from nnapy.drivers.cpu.processor import Processor
from nnapy.drivers.cpu.targets import TARGETS
from nnapy.graph import Array

# Weights that arrive at run time are packed only if more rows than this share them.
FEW_ROWS = 2


class Packed(NamedTuple):
    """A contraction whose weights are [*rows, vector, step], each a whole vector, and whose zeros are 0.

    A lane holds `group` consecutive elements of the depth, and `parts` neighbouring lanes continue one
    sum, so that a few channels can still fill a vector. The bias is [*rows, vector].
    """

    x: View
    weights: View
    bias: View
    group: int
    parts: int

    def reads(self) -> list[View]:
        return [self.x, self.weights, self.bias]

    def with_views(self, change: Callable[[View], View]) -> "Packed":
        return self._replace(x=change(self.x), weights=change(self.weights), bias=change(self.bias))


def pack(emit: Emitter, step: Step, core: Contraction, processor: Processor) -> None:
    """Emits `step` as a packed contraction, after whatever must be prepared for it."""
    target, rank = TARGETS[processor.target], step.out.rank - 1
    weights = core.weights.select(*(slice(None if stride else 1) for stride in core.weights.strides[:rank]))
    if not weights.is_constant and math.prod(step.out.shape[:-1]) <= FEW_ROWS * math.prod(
        weights.shape[:rank]
    ):
        _as_reduction(emit, step, core)
        return
    x, depth = core.x, tuple(range(rank, core.x.rank))
    total = accumulator(FLOAT32 if x.dtype == FLOAT32 else INT32)
    result, bias = without_bias(
        step.result, total.dtype, [axis for axis in range(rank + 1) if axis == rank or weights.strides[axis]]
    )
    bias_shape = (*weights.shape[:rank], weights.shape[-1])
    bias = np.broadcast_to(np.zeros((), total.dtype) if bias is None else bias, bias_shape)
    if total.dtype == FLOAT32:
        group = 1
    elif target.byte_type is not None and x.dtype == target.byte_type and weights.dtype.itemsize == 1:
        group = 4
        weights, rest = _signed(emit, weights, core.weights_zero)
        # Σ (x − a)(w − b) = Σ xw − a Σ (w − b) − b Σ x
        corrected = total
        if core.x_zero:
            sums = emit.reduce("add", load(weights).cast(INT32), weights.shape, depth).regroup(
                rank, x.rank, ()
            )
            excess = emit.map((load(sums) - rest * math.prod(x.shape[rank:])) * core.x_zero, bias_shape)
            if excess.is_constant:
                bias = bias - excess.array()
            else:
                corrected -= load(excess.broadcast(step.out.shape))
        if rest:
            sums = View.new(INT32, (*x.shape[:rank], 1))
            same = View.constant(np.array(rest, INT8)).broadcast((*x.shape, 1))
            pack(emit, Step(sums, total), Contraction(x, same), processor)
            corrected -= load(sums.broadcast(step.out.shape))
        result = result.substitute({total: corrected})
    else:
        group = target.word_group
        x = _converted(emit, x, lambda stored: stored.cast(INT16) - core.x_zero)
        weights = emit.map(load(weights).cast(INT16) - core.weights_zero, weights.shape)
    x = _with_contiguous_depth(emit, x, rank, group)
    parts = _best_parts(processor, x, rank, weights, group)
    if x.buffer.external and x.shape[-1] % (group * parts):
        x = _converted(emit, x, lambda stored: stored, copy=True)
    emit.write(step.out, result, _laid_out(emit, x, weights, bias, target.lanes, group, parts))


def _as_reduction(emit: Emitter, step: Step, core: Contraction) -> None:
    rank, dtype = step.out.rank - 1, FLOAT32 if core.x.dtype == FLOAT32 else INT32
    x = core.x.expand(rank, step.out.shape[-1])
    weights = core.weights.transpose([*range(rank), core.x.rank, *range(rank, core.x.rank)])
    products = (load(x).cast(dtype) - core.x_zero) * (load(weights).cast(dtype) - core.weights_zero)
    emit.write(step.out, step.result, Reduction("add", products, core.x.shape[rank:]))


def _signed(emit: Emitter, weights: View, zero: int) -> tuple[View, int]:
    """The weights as int8, and what remains of their zero point."""
    shift = 128 if weights.dtype == UINT8 else 0
    if (
        zero != shift
        and weights.is_constant
        and -128 <= int(weights.array().min()) - zero <= int(weights.array().max()) - zero <= 127
    ):
        shift = zero
    return emit.map(load(weights).bitcast(INT8) - shift, weights.shape), zero - shift


def _converted(emit: Emitter, view: View, formula: Callable[[Expr], Expr], copy: bool = False) -> View:
    """`view` of a converted copy of all that it spans, so that overlapping windows are converted once."""
    low, high = view.span
    flat = load(View(view.buffer, (), ()).restride((high - low,), (1,), low))
    if formula(flat) is flat and not copy:
        return view
    return view._replace(
        buffer=emit.assemble((high - low,), [((), formula(flat))]).buffer, offset=view.offset - low
    )


def _with_contiguous_depth(emit: Emitter, x: View, rank: int, group: int) -> View:
    x = x.regroup(rank, x.rank, coalesced([x], rank, x.rank))
    if group > 1 and x.strides[-1] != 1 and x.size > math.prod(x.shape[:rank]):
        return emit.copy(x).regroup(rank, x.rank, [math.prod(x.shape[rank:])])
    return x


def _best_parts(processor: Processor, x: View, rank: int, weights: View, group: int) -> int:
    target, inner, channels = TARGETS[processor.target], x.shape[-1], weights.shape[-1]
    shared = math.prod(x.shape[:rank]) // math.prod(weights.shape[:rank])

    def cycles(parts: int) -> float:
        steps = math.prod(x.shape[rank:-1]) * -(-inner // (group * parts))
        spare = target.spare_registers(Type.of(x.dtype))
        problem = Problem(
            processor, [shared], 0, -(-channels * parts // target.lanes), steps, parts, 1.5, spare
        )
        return best_tile(problem).cycles * (1.03 if parts > 1 else 1)

    # A float past the end of the depth might be NaN, which a weight of zero would not cancel.
    possible = [1] + [
        p
        for p in (2, 4, 8, 16)
        if p <= target.lanes and x.strides[-1] == 1 and (x.dtype != FLOAT32 or inner % p == 0)
    ]
    return 1 if channels % target.lanes == 0 and shared > 4 else min(possible, key=cycles)


def _laid_out(
    emit: Emitter, x: View, weights: View, bias: Array, lanes: int, group: int, parts: int
) -> Packed:
    rank, channels = bias.ndim - 1, weights.shape[-1]
    distinct, outer, inner = math.prod(bias.shape[:-1]), math.prod(x.shape[rank:-1]), x.shape[-1]
    steps, each = -(-inner // (group * parts)), lanes // parts
    vectors = -(-channels // each)
    widths = [(0, 0), (0, 0), (0, steps * group * parts - inner), (0, vectors * each - channels)]
    padded = emit.pad(emit.reshape(weights, (distinct, outer, inner, channels)), widths, 0)
    split = emit.reshape(padded, (distinct, outer, steps, parts * group, vectors, each))
    # The steps of an unrolled loop share their weights, and should in the cache too.
    ordered = emit.copy(split.transpose((0, 4, 1, 2, 5, 3))).interned()
    starts = np.zeros((distinct, vectors * each, parts), bias.dtype)
    starts[:, :channels, 0] = bias.reshape(distinct, channels)

    def by_row(view: View, *inner_shape: int) -> View:
        firsts = view.regroup(0, view.rank, (*bias.shape[:-1], *inner_shape)).along(-1, 0)
        return firsts.broadcast((*x.shape[:rank], *inner_shape[:-1]))

    return Packed(
        x,
        by_row(ordered, vectors, outer * steps, lanes * group),
        by_row(View.constant(starts), vectors, lanes),
        group,
        parts,
    )

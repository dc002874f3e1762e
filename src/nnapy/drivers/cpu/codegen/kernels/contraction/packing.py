"""Gives a contraction's factors the types that the processor's dot product wants, and no zero points."""

import math
from collections.abc import Callable

import numpy as np

from nnapy.compiler.ir.emitter import Emitter
from nnapy.compiler.ir.expr import FLOAT32, INT8, INT16, INT32, UINT8, Expr, accumulator, load
from nnapy.compiler.ir.steps import Contraction, Step
from nnapy.compiler.ir.view import View, coalesced
from nnapy.compiler.passes.legalising import contract_by_reduction, signed_bytes, zero_point_excess
from nnapy.compiler.passes.planning import aligned
from nnapy.drivers.cpu.codegen.kernels.contraction.layout import best_parts, group_of, laid_out
from nnapy.drivers.cpu.codegen.kernels.job import likely, without_bias
from nnapy.drivers.cpu.codegen.targets import TARGETS
from nnapy.drivers.cpu.processor import Processor
from nnapy.graph.size import is_open

# Weights that arrive at run time are packed only if more rows than this share them.
FEW_ROWS = 2
# Up to this many weights that need a ninth bit cost a step each. More cost a sum of each row of the input.
FEW_OUTLIERS = 6


def pack(emit: Emitter, step: Step[Contraction], processor: Processor) -> None:
    """Emits `step` as a packed contraction, after whatever must be prepared for it."""
    core, x, rank = step.core, step.core.x, step.out.rank - 1
    weights = core.weights.distinct(rank)
    distinct = (*weights.shape[:rank], weights.shape[-1])
    if not weights.is_constant and likely(step.out.size // math.prod(distinct)) <= FEW_ROWS:
        contract_by_reduction(emit, step)
        return
    total = accumulator(core.sum_type)
    varying = [axis for axis in range(rank) if weights.strides[axis]]
    result, bias = without_bias(step.result, total.dtype, [*varying, rank])
    closed = [1 if is_open(length) else length for length in distinct]
    bias = np.broadcast_to(np.zeros((), total.dtype) if bias is None else bias, closed)
    byte_type = TARGETS[processor.target].byte_type
    if byte_type is not None and x.dtype == byte_type and weights.dtype.itemsize == 1:
        weights, zero = _signed(emit, weights, core.weights_zero)
        corrected = total - _row_sums(emit, x, step.out, zero, processor) if zero else total
        if core.x_zero:
            excess = zero_point_excess(emit, step, weights, zero)
            if excess.is_constant:
                bias = bias - excess.array()
            else:
                corrected -= load(excess.broadcast(step.out.shape))
        result = result.substitute({total: corrected})
    elif x.dtype != FLOAT32:
        if x.dtype != INT16 or core.x_zero:
            x = _converted(emit, x, lambda stored: stored.cast(INT16) - core.x_zero)
        weights = emit.map(load(weights).cast(INT16) - core.weights_zero, weights.shape)
    x = x.regroup(rank, x.rank, coalesced([x], rank, x.rank))
    if group_of(x, processor) > 1 and x.shape[-1] != 1 and x.strides[-1] != 1:
        x = emit.copy(x).regroup(rank, x.rank, [math.prod(x.shape[rank:])])
    parts = best_parts(x, weights, rank, processor)
    if x.buffer.external and x.shape[-1] % (group_of(x, processor) * parts):
        # The last step reads past the end of the depth.
        x = _converted(emit, x, lambda stored: stored)
    packed = laid_out(emit, x, weights, bias, parts, processor)
    if is_open(distinct[-1]):
        # An open number of channels is summed in whole vectors, and the rest done apart.
        sums = View.new(
            total.dtype, (*step.out.shape[:-1], aligned(distinct[-1], TARGETS[processor.target].lanes))
        )
        emit.write(sums, total, packed)
        emit.write(step.out, result.substitute({total: load(sums.along(-1, slice(distinct[-1])))}))
    else:
        emit.write(step.out, result, packed)


def _signed(emit: Emitter, weights: View, zero: int) -> tuple[View, int]:
    """The weights as int8, or as int16 if a few do not fit; and what remains of their zero point."""
    if zero != (128 if weights.dtype == UINT8 else 0) and weights.is_constant and not weights.is_open:
        centered = weights.array().astype(INT16) - zero
        outliers = np.count_nonzero((centered < -128) | (centered > 127))
        if outliers <= FEW_OUTLIERS:
            return View.constant(centered), 0
    return signed_bytes(emit, weights, zero)


def _row_sums(emit: Emitter, x: View, out: View, factor: int, processor: Processor) -> Expr:
    sums = View.new(INT32, (*out.shape[:-1], 1))
    same = View.constant(np.array(factor, INT8)).broadcast((*x.shape, 1))
    pack(emit, Step(sums, accumulator(INT32), Contraction(x, same)), processor)
    return load(sums.broadcast(out.shape))


def _converted(emit: Emitter, view: View, formula: Callable[[Expr], Expr]) -> View:
    """`view` of a converted copy of all that it spans, so that overlapping windows are converted once."""
    low, high = view.span
    flat = load(View(view.buffer, (), ()).restride((high - low,), (1,), low))
    copy = emit.assemble((high - low,), [((), formula(flat))])
    return view._replace(buffer=copy.buffer, offset=view.offset - low)

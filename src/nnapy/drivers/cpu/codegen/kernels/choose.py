"""Chooses a kernel for each step, adding the steps that the kernel needs done first."""

import functools
import math
from collections.abc import Callable

from nnapy.compiler.ir.emitter import Emitter
from nnapy.compiler.ir.expr import accumulator, load
from nnapy.compiler.ir.procedures import Procedure
from nnapy.compiler.ir.steps import Contraction, Depthwise, Reduction, Step
from nnapy.compiler.ir.view import View
from nnapy.compiler.passes import elementary
from nnapy.compiler.passes.legalising import depthwise_by_reduction, legalised
from nnapy.drivers.cpu.codegen.kernels import procedures
from nnapy.drivers.cpu.codegen.kernels.contraction import winograd
from nnapy.drivers.cpu.codegen.kernels.contraction.kernel import Contract
from nnapy.drivers.cpu.codegen.kernels.contraction.layout import Packed
from nnapy.drivers.cpu.codegen.kernels.contraction.packing import pack
from nnapy.drivers.cpu.codegen.kernels.depthwise import kernel as depthwise
from nnapy.drivers.cpu.codegen.kernels.elementwise import Apply
from nnapy.drivers.cpu.codegen.kernels.job import Job
from nnapy.drivers.cpu.codegen.kernels.reduction.kernel import Reduce
from nnapy.drivers.cpu.processor import Processor
from nnapy.graph.size import is_open

JOBS: dict[type, Callable[..., Job]] = {
    type(None): Apply,
    Reduction: Reduce,
    Packed: Contract,
    Depthwise: depthwise.Convolve,
    winograd.Transform: winograd.TransformTiles,
}
JOBS[Procedure] = procedures.job_for
# A reduction of at least this many elements to a single row is done in two rounds.
LONG_REDUCTION = 1 << 15


def jobs_of(step: Step, processor: Processor) -> list[Job]:
    parts = legalised(step, functools.partial(_legalise, processor=processor))
    return [JOBS[type(part.core)](part.with_formulas(elementary.expand), processor) for part in parts]


def _legalise(emit: Emitter, step: Step, processor: Processor) -> None:
    core = step.core
    if isinstance(core, Contraction) and (side := winograd.best_side(step, core, processor)):
        winograd.convolve(emit, step, core, side, processor)
    elif isinstance(core, Contraction):
        pack(emit, step.with_core(core), processor)
    elif isinstance(core, Depthwise) and not depthwise.suits(core, processor):
        depthwise_by_reduction(emit, step.with_core(core))
    elif isinstance(core, Depthwise):
        x = core.x if depthwise.reads_in_place(core.x, processor) else emit.copy(core.x)
        emit.write(step.out, step.result, core._replace(x=x))
    elif isinstance(core, Reduction):
        emit.write(step.out, step.result, _last_round(emit, step, core))
    else:
        emit.write(step.out, step.result, core)


def _last_round(emit: Emitter, step: Step, core: Reduction) -> Reduction:
    """Reduces each line first. Lines can be shared out and kept in cache, and short sums are more exact."""
    shape, rank = (*step.out.shape, *core.extent), step.out.rank
    if (
        core.in_order
        or is_open(*shape)
        or math.prod(step.out.shape[:-1]) > 1
        or math.prod(shape) < LONG_REDUCTION
    ):
        return core
    views, (first, *rest) = core.body.views(), core.extent
    lines = first if rest else max(n for n in range(1, math.isqrt(first) + 1) if first % n == 0)
    if lines < 4 or (step.out.size > 1 and all(view.strides[-1] == 1 for view in views)):
        return core
    extent = (first // lines, *rest)

    def by_line(view: View) -> View:
        view = view.regroup(rank, rank + 1, (lines, first // lines))
        return view.transpose([rank, *range(rank), *range(rank + 1, view.rank)])

    partial = View.new(core.body.dtype, (lines, *step.out.shape))
    emit.write(partial, accumulator(partial.dtype), core.with_views(by_line)._replace(extent=extent))
    return Reduction(core.combine, load(partial.transpose([*range(1, rank + 1), 0])), (lines,))

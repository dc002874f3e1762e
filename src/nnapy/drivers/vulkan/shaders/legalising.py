"""Rewrites a step as steps that have a kernel, and that bind no more buffers than the device allows."""

from collections.abc import Iterator

from nnapy.compiler.ir.emitter import Emitter
from nnapy.compiler.ir.expr import Expr, Lookup, load
from nnapy.compiler.ir.procedures import Pooling, Procedure
from nnapy.compiler.ir.steps import Contraction, Depthwise, Reduction, Step
from nnapy.compiler.ir.view import RawBuffer, View
from nnapy.compiler.passes.legalising import depthwise_by_reduction, legalised, pool_by_reduction
from nnapy.drivers.vulkan.shaders import depthwise
from nnapy.drivers.vulkan.shaders.packing import pack
from nnapy.drivers.vulkan.shaders.shader import most_bindings
from nnapy.drivers.vulkan.target import Target


def legal_steps(step: Step, target: Target, relaxed: bool) -> Iterator[Step]:
    """The step as steps that each have a kernel."""

    def rewrite(emit: Emitter, step: Step) -> None:
        core = step.core
        if isinstance(core, Contraction):
            pack(emit, step.with_core(core), target, relaxed)
        elif isinstance(core, Depthwise) and not depthwise.suits(core):
            depthwise_by_reduction(emit, step.with_core(core))
        elif isinstance(core, Procedure) and isinstance(core.method, Pooling):
            pool_by_reduction(emit, step.with_core(core), core.method.combine)
        else:
            emit.write(step.out, step.result, core)

    for part in legalised(step, rewrite):
        yield from _within_bindings(part, room_for_reads(target))


def room_for_reads(target: Target) -> int:
    """The output and the record of a fault are bound too."""
    return most_bindings(target) - 2


def buffers_of(formula: Expr) -> set[RawBuffer]:
    looked_up = {node.entries for node in formula.walk() if isinstance(node, Lookup)}
    return looked_up | {node.view.buffer for node in formula.loads()}


def _within_bindings(step: Step, room: int) -> Iterator[Step]:
    """The step, unfused as far as it takes for no part to read more than `room` buffers."""
    core = step.core
    if isinstance(core, Reduction):
        factors = buffers_of(core.body)
    else:
        factors = {view.buffer for view in core.reads()} if core else set()
    if len(buffers_of(step.result) | factors) <= room:
        yield step
        return
    emit = Emitter(step.operands)

    def unfused(formula: Expr, shape: tuple[int, ...]) -> Expr:
        def apart(part: Expr) -> Expr:
            if len(buffers_of(part)) <= room:
                return part
            args = tuple(load(emit.map(arg, shape)) for arg in part.args)
            return part.with_args(args)

        return formula.rewrite(apart)

    result = step.result
    if core is not None:
        if isinstance(core, Reduction):
            core = core._replace(body=unfused(core.body, (*step.out.shape, *core.extent)))
        for total in [part for part in result.walk() if part.op == "accumulator"]:
            sums = emit.write(View.new(total.dtype, step.out.shape), total, core)
            result = result.substitute({total: load(sums)})
    emit.write(step.out, unfused(result, step.out.shape))
    yield from (part for part in emit.steps if isinstance(part, Step))

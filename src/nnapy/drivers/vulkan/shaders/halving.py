"""Holds a relaxed model's large activations as float16, which halves what its shaders read and write."""

from nnapy.compiler.ir.expr import FLOAT16, FLOAT32, Expr, Load, load
from nnapy.compiler.ir.procedures import Procedure
from nnapy.compiler.ir.steps import Contraction, Depthwise, Item, Loop, Step
from nnapy.compiler.ir.view import RawBuffer, View
from nnapy.drivers.vulkan.shaders import depthwise

# A smaller tensor stays in the cache, and so may as well keep its precision.
FEWEST_ELEMENTS = 4096


def halved(steps: list[Item]) -> list[Item]:
    """Narrows only the inputs of convolutions and products, and never a sum or what a loop binds."""
    wanted: set[RawBuffer] = set()
    barred: set[RawBuffer] = set()
    for step in steps:
        if isinstance(step, Loop):
            barred.update(step.writes(), (view.buffer for view in step.reads()))
        elif isinstance(step, Step) and isinstance(core := step.core, Contraction | Depthwise):
            has_kernel = isinstance(core, Contraction) or depthwise.suits(core)
            (wanted if has_kernel else barred).add(core.x.buffer)
            barred.add(core.weights.buffer)
        elif isinstance(step, Step) and isinstance(step.core, Procedure):
            barred.update(view.buffer for view in step.core.views)
    halves = {
        buffer: RawBuffer(FLOAT16, buffer.size)
        for buffer in wanted - barred
        if buffer.is_temporary and buffer.dtype == FLOAT32 and buffer.size >= FEWEST_ELEMENTS
    }

    def moved(view: View) -> View:
        return view._replace(buffer=halves.get(view.buffer, view.buffer))

    def widened(node: Expr) -> Expr:
        if isinstance(node, Load) and node.view.buffer in halves:
            return load(moved(node.view), *node.args).cast(FLOAT32)
        return node

    def changed(step: Step) -> Step:
        step = step.with_formulas(lambda formula: formula.rewrite(widened))
        if isinstance(step.core, Contraction | Depthwise):
            step = step._replace(core=step.core._replace(x=moved(step.core.x)))
        out = moved(step.out)
        return step._replace(out=out, result=step.result.cast(out.dtype))

    return [changed(step) if isinstance(step, Step) else step for step in steps]

"""Which operations need 64-bit numbers, which many GPUs lack. Only their lowered code can tell."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from nnapy.compiler.ir.expr import FLOAT64, INT8, INT64
from nnapy.compiler.ir.steps import Item, Loop, Step
from nnapy.compiler.lowering import lower
from nnapy.compiler.passes.elementary import expand
from nnapy.compiler.support import parameter_inputs
from nnapy.drivers.vulkan.target import Target
from nnapy.graph import Array, DType, Error, Graph, Operand, Operation, Shape
from nnapy.ops.evaluate import specialize

# What stands for lengths and attributes that are not yet known, in code that has no short cuts for them.
_SOME_LENGTH, _SOME_VALUES = 8, (1.3, 0.3)


def refusal(graph: Graph, operation: Operation, target: Target) -> str | None:
    name = operation.op.name
    lacking = [dtype for dtype, has in ((FLOAT64, target.float64), (INT64, target.int64)) if not has]
    steps = _lowered(graph, operation, target)
    if steps is None:
        return f"this GPU lacks {lacking[0]}, and only a run can tell whether {name} needs it"
    needed = {FLOAT64 if dtype.kind == "f" else INT64 for dtype in _types(steps) if dtype.itemsize == 8}
    return next((f"{name} needs {dtype}, which this GPU lacks" for dtype in lacking if dtype in needed), None)


def _lowered(graph: Graph, operation: Operation, target: Target) -> list[Item] | None:
    inputs = tuple({index: None for index in operation.reads if graph.operands[index].value is None})
    alone = graph._replace(operations=(operation,), inputs=inputs, outputs=operation.outputs)
    parameters = parameter_inputs(alone)
    for omits, value in itertools.product((False, True), _SOME_VALUES):
        given = [
            _stand_in(x, omits, value if n in parameters else None) for n, x in enumerate(alone.parameters)
        ]
        with suppress(Error):
            static = specialize(alone, given)
            if all(result.is_static for result in static.results):
                return lower(static, INT8 if target.dot_product else None).steps
    return None


def _stand_in(operand: Operand, omits_unknown: bool, value: float | None) -> Shape | Array | None:
    shape = tuple(_SOME_LENGTH if n is None else n for n in operand.shape or ())
    if value is not None:
        return np.full(shape, value).astype(operand.dtype)
    return None if omits_unknown and not operand.is_static else shape


def _types(steps: Sequence[Item]) -> Iterator[DType]:
    for step in steps:
        if isinstance(step, Loop):
            yield from _types(step.body)
        elif isinstance(step, Step):
            yield from (node.dtype for formula in step.formulas() for node in expand(formula).walk())

"""Which operations the compiler can lower, judged before their shapes are known."""

import math

import numpy as np

from nnapy.graph import Graph, Op, Operand, Operation
from nnapy.ops.base.deferred import Deferred

# Windows and their padding are laid out in memory, and a transposed convolution has a step per phase.
LARGEST_WINDOW = 1 << 22
MOST_PHASES = 1024
# An attribute that arrives as an input is compiled in. A larger input is taken for data.
LARGEST_PARAMETER = 64


def refusals(graph: Graph) -> list[str | None]:
    """For each operation, None or the reason why it cannot be lowered."""
    known = _known_when_specialised(graph)
    return [_refusal(graph, operation, known) for operation in graph.operations]


def parameter_inputs(graph: Graph) -> list[int]:
    """The positions of the inputs whose values decide attributes, so that code is made for each value."""
    needed: set[int] = set()
    for operation in reversed(graph.operations):
        op = operation.op
        if op.reads_values and needed.intersection(operation.outputs):
            needed.update(operation.reads)
        elif isinstance(op, Deferred):
            needed.update(index for index in operation.inputs[-op.count :] if index is not None)
    return [position for position, index in enumerate(graph.inputs) if index in needed]


def _known_when_specialised(graph: Graph) -> set[int]:
    """Constants, shapes, the parameters given directly as inputs, and what follows from them."""
    known = {index for index, operand in enumerate(graph.operands) if operand.value is not None}
    for operation in graph.operations:
        # Work on more than a parameter's worth of elements may be past the budget of folding.
        follows = known.issuperset(operation.reads) and not any(
            graph.operands[index].is_static and graph.operands[index].size > LARGEST_PARAMETER
            for index in operation.reads
        )
        if operation.op.pure and (not operation.op.reads_values or follows):
            known.update(operation.outputs)
    inputs = ((index, graph.operands[index]) for index in graph.inputs)
    return known | {
        index for index, operand in inputs if operand.is_static and operand.size <= LARGEST_PARAMETER
    }


def _refusal(graph: Graph, operation: Operation, known: set[int]) -> str | None:
    op = operation.op
    record = op.record if isinstance(op, Deferred) else type(op)
    if not record.compiled:
        return f"{op.name} has no compiled form"
    if isinstance(op, Deferred):
        if op.name in ("RANGE", "SLICE", "STRIDED_SLICE"):
            # These bounds change from run to run, and each change would cost a compilation.
            known = known.difference(graph.inputs)
        if not known.issuperset(index for index in operation.inputs[-op.count :] if index is not None):
            return "its attributes depend on data"
    inputs, outputs = [graph.operands[index] for index in operation.reads], graph.outputs_of(operation)
    for operand in (*inputs, *outputs):
        if operand.dtype.kind not in "biuf" or (operand.quantization and operand.dtype.kind not in "iu"):
            return f"{operand.dtype} is not compiled"
        if operand.dtype == np.float64:
            return "float64 is not compiled"
    if any(
        out.quantization and (out.quantization.axis is not None or out.dtype.itemsize > 4) for out in outputs
    ):
        return "its output is quantized per channel, or to 64 bits"
    return _type_refusal(op.name, inputs) or _size_refusal(op)


def _is_plain_integer(operand: Operand) -> bool:
    return operand.dtype.kind in "iu" and not operand.quantization


def _type_refusal(name: str, inputs: list[Operand]) -> str | None:
    if any(map(_is_plain_integer, inputs[:1])) and name in ("POW", "RESIZE_BILINEAR"):
        return f"{name} is not compiled for plain integers"
    if name == "FLOOR_MOD" and not all(map(_is_plain_integer, inputs)):
        return "FLOOR_MOD is compiled only for plain integers"
    return None


def _size_refusal(op: Op) -> str | None:
    attributes = op.attributes
    if op.name == "TRANSPOSE_CONV_2D" and math.prod(attributes.get("stride", ())) > MOST_PHASES:
        return f"the stride {attributes['stride']} is too large to compile"
    padding = attributes.get("padding", "")
    margins = [] if isinstance(padding, str) else [abs(before) + abs(after) + 1 for before, after in padding]
    dilations = [step**2 for step in attributes.get("dilation", ())]
    if max(math.prod(margins), math.prod(attributes.get("window", ())), *dilations, 0) > LARGEST_WINDOW:
        return "its window, dilation or padding is too large to compile"
    return None

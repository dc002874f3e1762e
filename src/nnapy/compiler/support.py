"""Which operations the compiler can lower, judged before their shapes are known."""

import math

import numpy as np

from nnapy.graph import Graph, Op, Operand, Operation
from nnapy.ops.base.deferred import Deferred

# Windows and their padding are laid out in memory, and a transposed convolution has a step per phase.
LARGEST_WINDOW = 1 << 22
MOST_PHASES = 1024
# A Fourier transform has a square matrix for each prime factor of its length.
LARGEST_RADIX = 1024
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
        if operand.dtype.kind not in "biufc" or (operand.quantization and operand.dtype.kind not in "iu"):
            return f"{operand.dtype} is not compiled"
        if operand.dtype in (np.float64, np.complex128):
            return f"{operand.dtype} is not compiled"
        if operand.dtype.kind == "c" and not (record.exact or record.is_complex):
            return f"{op.name} is not compiled for complex numbers"
    if op.name == "BITCAST" and np.float16 in (inputs[0].dtype, outputs[0].dtype):
        return "BITCAST is not compiled for float16, which a GPU holds widened"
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
    if name == "FLOOR_MOD" and any(operand.quantization for operand in inputs):
        return "FLOOR_MOD is not compiled for quantized numbers"
    return None


def _has_small_factors(length: int) -> bool:
    # A length that only has these divides a high enough power of their product.
    return length < 1 or pow(math.factorial(LARGEST_RADIX), length.bit_length(), length) == 0


def _size_refusal(op: Op) -> str | None:
    attributes = op.attributes
    if (
        op.name in ("TRANSPOSE_CONV_2D", "CONV_3D_TRANSPOSE")
        and math.prod(attributes.get("stride", ())) > MOST_PHASES
    ):
        return f"the stride {attributes['stride']} is too large to compile"
    if op.name == "RFFT2D" and not all(map(_has_small_factors, attributes.get("lengths", ()))):
        return f"the lengths {attributes['lengths']} have a prime factor above {LARGEST_RADIX}"
    padding = attributes.get("padding", "")
    margins = [] if isinstance(padding, str) else [abs(before) + abs(after) + 1 for before, after in padding]
    dilations = [step**2 for step in attributes.get("dilation", ())]
    if max(math.prod(margins), math.prod(attributes.get("window", ())), *dilations, 0) > LARGEST_WINDOW:
        return "its window, dilation or padding is too large to compile"
    return None

"""Which operations the compiler can lower, judged before their shapes are known."""

import math

import numpy as np

from nnapy.graph import Graph, Op, Operand, Operation
from nnapy.ops.base.deferred import Deferred
from nnapy.ops.control import If, While

# Windows and their padding are laid out in memory, and a transposed convolution has a step per phase.
LARGEST_WINDOW = 1 << 22
MOST_PHASES = 1024
# A Fourier transform has a square matrix for each prime factor of its length.
LARGEST_RADIX = 1024
# An attribute that arrives as an input is compiled in. A larger input is taken for data.
LARGEST_PARAMETER = 64
# Their parameters change from run to run as a rule, so code is not made for each value.
BOUNDED = (
    "RANGE", "SLICE", "STRIDED_SLICE", "TOPK_V2", "SCATTER_ND", "SPARSE_TO_DENSE",
    "UNSORTED_SEGMENT_SUM", "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN",
)  # fmt: skip


def refusals(graph: Graph, reads_sizes: bool = False) -> list[str | None]:
    """For each operation, None or the reason why it cannot be lowered.

    A device that `reads_sizes` runs loops and branches, and takes lengths and bounds from data.
    """
    small = {index for index in graph.inputs if is_small(graph.operands[index])}
    return _refusals(graph, small, reads_sizes)


def parameter_inputs(graph: Graph, reads_sizes: bool = False) -> list[int]:
    """The positions of the inputs whose values decide attributes, so that code is made for each value."""
    needed: set[int] = set()
    for operation in reversed(graph.operations):
        op = operation.op
        if op.reads_values and needed.intersection(operation.outputs):
            needed.update(operation.reads)
        elif isinstance(op, Deferred):
            reads = reads_sizes and op.record.takes_sizes
            needed.update(
                i for i in _parameters(operation, op) if not (reads and _is_plain_integer(graph.operands[i]))
            )
    return [position for position, index in enumerate(graph.inputs) if index in needed]


def _parameters(operation: Operation, op: Deferred) -> list[int]:
    return [index for index in operation.inputs[-op.count :] if index is not None]


def is_small(operand: Operand) -> bool:
    return operand.is_static and operand.size <= LARGEST_PARAMETER


def _takes_sizes(graph: Graph, operation: Operation, op: Deferred, given: set[int]) -> bool:
    return op.record.takes_sizes and all(
        _is_plain_integer(graph.operands[index])
        or graph.operands[index].value is not None
        or (index in given and op.name not in BOUNDED)
        for index in _parameters(operation, op)
    )


def _refusals(graph: Graph, given: set[int], reads_sizes: bool) -> list[str | None]:
    """`given` are the inputs that code can be made for each value of."""
    known = _known_from_shapes(graph)
    reasons: list[str | None] = []
    for operation in graph.operations:
        op, reason = operation.op, None
        if isinstance(op, If | While):
            inner = (each for body in op.subgraphs() for each in _refusals(body.pruned(), set(), True))
            reason = next(filter(None, inner), None) if reads_sizes else f"{op.name} has no compiled form"
        elif op.name == "BROADCAST_ARGS" and known.issuperset(operation.outputs):
            reasons.append(None)  # it is folded
            continue
        elif isinstance(op, Deferred) and not (reads_sizes and _takes_sizes(graph, operation, op, given)):
            usable = known if op.name in BOUNDED else known | given
            reason = (
                None if usable.issuperset(_parameters(operation, op)) else "its attributes depend on data"
            )
        reasons.append(_refusal(graph, operation) or reason)
    return reasons


def _known_from_shapes(graph: Graph) -> set[int]:
    """Constants, shapes, and what follows from them."""
    known = {index for index, operand in enumerate(graph.operands) if operand.value is not None}
    for operation in graph.operations:
        # Work on more than a parameter's worth of elements may be past the budget of folding.
        follows = known.issuperset(operation.reads) and not any(
            graph.operands[index].is_static and graph.operands[index].size > LARGEST_PARAMETER
            for index in operation.reads
        )
        if operation.op.pure and (not operation.op.reads_values or follows):
            known.update(operation.outputs)
    return known


def _refusal(graph: Graph, operation: Operation) -> str | None:
    op = operation.op
    record = op.record if isinstance(op, Deferred) else type(op)
    if not record.compiled:
        return f"{op.name} has no compiled form"
    inputs, outputs = [graph.operands[index] for index in operation.reads], graph.outputs_of(operation)
    for operand in (*inputs, *outputs):
        if operand.dtype.kind not in "biufc" or (operand.quantization and operand.dtype.kind not in "iu"):
            return f"{operand.dtype} is not compiled"
        if operand.dtype.type in (np.float64, np.complex128):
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

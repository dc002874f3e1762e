"""Builds and evaluates graphs of one operation."""

import numpy as np

from nnapy.graph import GraphBuilder, Operand, Quantization
from nnapy.ops.evaluate import evaluate


def tensor(values, dtype="float32", scale=None, zero_point=0):
    quantization = None if scale is None else Quantization.uniform(scale, zero_point)
    return Operand.constant(np.array(values, dtype), quantization)


def ints(values):
    return tensor(values, "int32")


def zeros(*shape, dtype="float32", scale=None):
    return tensor(np.zeros(shape), dtype, scale)


def per_channel(values, scales, axis):
    return Operand.constant(np.array(values, "int8"), Quantization(tuple(scales), (0,) * len(scales), axis))


def graph_of(op, inputs, outputs):
    """`inputs` become constants. Only the types and quantization of `outputs` are declared."""
    builder = GraphBuilder()
    sources = [None if operand is None else builder.add(operand) for operand in inputs]
    results = [builder.add(Operand(output.dtype, None, output.quantization)) for output in outputs]
    builder.emit(op, sources, results)
    return builder.build([], results)


def run(op, *inputs, like=None):
    """The one output of `op`, stored like the first input by default."""
    (result,) = evaluate(graph_of(op, inputs, [like or inputs[0]]), [])
    return result

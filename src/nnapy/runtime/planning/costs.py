"""Rough estimates of what the reference driver takes, which drivers' relative figures then scale."""

import math

from nnapy.graph import Graph, Operand, Operation

_SECONDS_PER_OPERATION = 15e-6
_SECONDS_PER_ELEMENT = 1e-9
_SECONDS_PER_MULTIPLY_ADD = 0.1e-9
# Guesses at what is only known at run time.
_UNKNOWN_DIMENSION = 16
_UNKNOWN_RANK_ELEMENTS = 1024
_RUNS_OF_SUBGRAPH = {"IF": 0.5, "WHILE": 8.0}
# For operations whose second input holds weights: its axis that counts the output channels.
_OUTPUT_CHANNEL_AXIS = {
    "CONV_2D": 0,
    "CONV_3D": -1,
    "DEPTHWISE_CONV_2D": -1,
    "FULLY_CONNECTED": 0,
    "GROUPED_CONV_2D": 0,
    "TRANSPOSE_CONV_2D": 0,
}


def elements(operand: Operand) -> int:
    if operand.shape is None:
        return _UNKNOWN_RANK_ELEMENTS
    return math.prod([_UNKNOWN_DIMENSION if length is None else length for length in operand.shape])


def nbytes(operand: Operand) -> int:
    return elements(operand) * operand.dtype.itemsize


def subgraph_runs(operation: Operation) -> float:
    """How often an operation is taken to run each of its subgraphs."""
    return _RUNS_OF_SUBGRAPH.get(operation.op.name, 1.0)


def seconds(graph: Graph, operation: Operation) -> float:
    """The reference driver's time for `operation`, apart from any subgraphs."""
    touched = sum([elements(graph.operands[index]) for index in (*operation.reads, *operation.outputs)])
    arithmetic = _multiply_adds(graph, operation) * _SECONDS_PER_MULTIPLY_ADD
    return _SECONDS_PER_OPERATION + touched * _SECONDS_PER_ELEMENT + arithmetic


def _multiply_adds(graph: Graph, operation: Operation) -> float:
    name = operation.op.name
    if name != "BATCH_MATMUL" and name not in _OUTPUT_CHANNEL_AXIS:
        return 0
    x, weights = (graph.operands[index] for index in operation.reads[:2])
    output = elements(graph.operands[operation.outputs[0]])
    if name == "BATCH_MATMUL":
        # (m × k) (k × n) (m × n) is the square of m × k × n, whichever side is transposed.
        return math.sqrt(elements(x) * elements(weights) * output)
    channels = weights.shape[_OUTPUT_CHANNEL_AXIS[name]] if weights.shape else None
    return output * elements(weights) / (channels or _UNKNOWN_DIMENSION)

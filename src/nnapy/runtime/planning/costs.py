"""Rough estimates of what the reference driver takes, which drivers' relative figures then scale."""

import math
from typing import cast

from nnapy.graph import Graph, Operand, Operation, Shape
from nnapy.ops.base.deferred import Deferred

_SECONDS_PER_OPERATION = 15e-6
_SECONDS_PER_ELEMENT = 1e-9
_SECONDS_PER_MULTIPLY_ADD = 0.1e-9
# Guesses at what is only known at run time.
_UNKNOWN_DIMENSION = 16
_UNKNOWN_RANK_ELEMENTS = 1024


def guessed_shape(operand: Operand) -> Shape:
    if operand.shape is None:
        return (_UNKNOWN_RANK_ELEMENTS,)
    if None not in operand.shape:
        return cast(Shape, operand.shape)
    return tuple([_UNKNOWN_DIMENSION if length is None else length for length in operand.shape])


def nbytes(operand: Operand) -> int:
    return math.prod(guessed_shape(operand)) * operand.dtype.itemsize


def seconds(graph: Graph, operation: Operation) -> float:
    """The reference driver's time for `operation`, apart from any subgraphs."""
    inputs = [guessed_shape(graph.operands[index]) for index in operation.reads]
    outputs = [math.prod(guessed_shape(graph.operands[index])) for index in operation.outputs]
    record = operation.op.record if isinstance(operation.op, Deferred) else operation.op
    arithmetic = record.multiply_adds(inputs, sum(outputs)) * _SECONDS_PER_MULTIPLY_ADD
    touched = sum(map(math.prod, inputs)) + sum(outputs)
    return _SECONDS_PER_OPERATION + touched * _SECONDS_PER_ELEMENT + arithmetic

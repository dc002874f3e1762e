"""The graph, and the types, codes and errors that every other package shares."""

from nnapy.graph.codes import DeviceType, FeatureLevel, OperandType, Preference, Priority
from nnapy.graph.errors import BadData, BadState, Error, OpFailed, ResultCode
from nnapy.graph.graph import Graph, GraphBuilder, Inputs, Op, Operation
from nnapy.graph.operand import Array, DType, Operand, PartialShape, Quantization, Shape

__all__ = [
    "Array", "BadData", "BadState", "DType", "DeviceType", "Error", "FeatureLevel", "Graph", "GraphBuilder",
    "Inputs", "Op", "OpFailed", "Operand", "OperandType", "Operation", "PartialShape", "Preference",
    "Priority", "Quantization", "ResultCode", "Shape",
]  # fmt: skip

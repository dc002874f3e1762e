"""Reads the structures of LiteRT's `builtin_op_data.h` back into the options of the file's schema."""

import ctypes
import struct
from typing import Any

from nnapy.tflite.file.flatbuffer import layout
from nnapy.tflite.file.schema import LAYOUTS, OPTIONS, OPTIONS_TABLES

# The structures that begin with the fields of their table in the schema, in the same order.
_AS_IN_THE_SCHEMA = """
    Add BatchMatMul BidirectionalSequenceLSTM BidirectionalSequenceRNN Concatenation Conv2D Cumsum
    DepthToSpace Div FakeQuant FullyConnected Gather Gelu L2Norm LSHProjection LSTM LeakyRelu
    LocalResponseNormalization MirrorPad Mul OneHot Pack Pool2D RNN Reducer ResizeBilinear
    ResizeNearestNeighbor ReverseSequence SVDF SequenceRNN Softmax SpaceToDepth Split SplitV StridedSlice Sub
    TransposeConv Unpack
"""
_WINDOW = "padding:i stride_w:i stride_h:i"
_DILATIONS = "dilation_w_factor:i dilation_h_factor:i"
_ACT = "fused_activation_function:i"
# The operators that call subgraphs or name resources are absent, and stay with LiteRT.
_STRUCTURES = {f"{name}Options": LAYOUTS[f"{name}Options"] for name in _AS_IN_THE_SCHEMA.split()} | {
    "Conv3DOptions": layout(f"{_WINDOW} stride_d:i {_DILATIONS} dilation_d_factor:i {_ACT}"),
    "DepthwiseConv2DOptions": layout(f"{_WINDOW} depth_multiplier:i {_ACT} {_DILATIONS}"),
    "UnidirectionalSequenceLSTMOptions": layout(
        f"{_ACT} cell_clip:f proj_clip:f time_major:? asymmetric:? diagonal_recurrent_tensors:?"
    ),
}
# These are eight ints followed by how many of them count.
_LISTS = {"ReshapeOptions": "new_shape", "SqueezeOptions": "squeeze_dims"}
# LiteRT's enumerations for these begin with an "unknown" that the schema lacks.
_SHIFTED = ("padding", "mode")


def read_options(builtin: str, address: int | None) -> dict[str, Any] | None:
    """The options of a node, or None if any that we would need cannot be read."""
    if builtin not in OPTIONS:
        return {}
    table = OPTIONS_TABLES[builtin].name
    if address and table in _LISTS:
        *values, count = _unpack("9i", address)
        return {_LISTS[table]: tuple(values[:count])}
    if not address or table not in _STRUCTURES:
        return None
    fields = [field for field in _STRUCTURES[table] if field.kind]
    # An enumeration is a byte in the schema, and an int in C.
    values = list(_unpack("".join(field.kind for field in fields).replace("b", "i"), address))
    found = {name: v - 1 if name in _SHIFTED else v for (name, _, _), v in zip(fields, values, strict=True)}
    needed = [field.name for field in OPTIONS[builtin]]
    return {name: found[name] for name in needed} if found.keys() >= set(needed) else None


def _unpack(codes: str, address: int) -> tuple[Any, ...]:
    return struct.unpack(codes, ctypes.string_at(address, struct.calcsize(codes)))

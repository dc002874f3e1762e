"""Reads the structures of LiteRT's `builtin_op_data.h` back into the options of the file's schema."""

import ctypes
import struct
from typing import Any

from nnapy.tflite.file.schema import OPTIONS, OPTIONS_TABLES

_ACT = "fused_activation_function"
_STRIDES = "padding stride_w stride_h"
_DILATIONS = "dilation_w_factor dilation_h_factor"
_CELL = f"{_ACT} cell_clip:f proj_clip:f"
_CORNERS = "align_corners:? half_pixel_centers:?"

# The leading fields of each structure, under the schema's names. A field is an int unless it has a
# `struct` code. The operators that call subgraphs or name resources are absent, and stay with LiteRT.
_STRUCTURES = {
    "AddOptions": _ACT,
    "BatchMatMulOptions": "adj_x:? adj_y:?",
    "BidirectionalSequenceLSTMOptions": f"{_CELL} merge_outputs:? time_major:?",
    "BidirectionalSequenceRNNOptions": f"time_major:? {_ACT} merge_outputs:?",
    "ConcatenationOptions": f"axis {_ACT}",
    "Conv2DOptions": f"{_STRIDES} {_ACT} {_DILATIONS}",
    "Conv3DOptions": f"{_STRIDES} stride_d {_DILATIONS} dilation_d_factor {_ACT}",
    "CumsumOptions": "exclusive:? reverse:?",
    "DepthToSpaceOptions": "block_size",
    "DepthwiseConv2DOptions": f"{_STRIDES} depth_multiplier {_ACT} {_DILATIONS}",
    "DivOptions": _ACT,
    "FakeQuantOptions": "min:f max:f num_bits narrow_range:?",
    "FullyConnectedOptions": f"{_ACT} weights_format keep_num_dims:?",
    "GatherOptions": "axis batch_dims",
    "GeluOptions": "approximate:?",
    "L2NormOptions": _ACT,
    "LSHProjectionOptions": "type",
    "LSTMOptions": f"{_CELL} kernel_type",
    "LeakyReluOptions": "alpha:f",
    "LocalResponseNormalizationOptions": "radius bias:f alpha:f beta:f",
    "MirrorPadOptions": "mode",
    "MulOptions": _ACT,
    "OneHotOptions": "axis",
    "PackOptions": "values_count axis",
    "Pool2DOptions": f"{_STRIDES} filter_width filter_height {_ACT}",
    "RNNOptions": _ACT,
    "ReducerOptions": "keep_dims:?",
    "ResizeBilinearOptions": _CORNERS,
    "ResizeNearestNeighborOptions": _CORNERS,
    "ReverseSequenceOptions": "seq_dim batch_dim",
    "SVDFOptions": f"rank {_ACT}",
    "SequenceRNNOptions": f"time_major:? {_ACT}",
    "SoftmaxOptions": "beta:f",
    "SpaceToDepthOptions": "block_size",
    "SplitOptions": "num_splits",
    "SplitVOptions": "num_splits",
    "StridedSliceOptions": "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask offset:?",
    "SubOptions": _ACT,
    "TransposeConvOptions": f"{_STRIDES} {_ACT}",
    "UnidirectionalSequenceLSTMOptions": f"{_CELL} time_major:? asymmetric:? diagonal_recurrent_tensors:?",
    "UnpackOptions": "num axis",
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
    fields = [field.partition(":") for field in _STRUCTURES[table].split()]
    values = list(_unpack("".join(code or "i" for _, _, code in fields), address))
    found = {name: v - 1 if name in _SHIFTED else v for (name, _, _), v in zip(fields, values, strict=True)}
    needed = [field.name for field in OPTIONS[builtin]]
    return {name: found[name] for name in needed} if found.keys() >= set(needed) else None


def _unpack(codes: str, address: int) -> tuple[Any, ...]:
    return struct.unpack(codes, ctypes.string_at(address, struct.calcsize(codes)))

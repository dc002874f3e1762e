"""The parts of the .tflite schema that are read: its enumerations, and its tables' fields by slot."""

from typing import NamedTuple

from nnapy.tflite.file.flatbuffer import TableLayout, layout

VERSION = 3


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


BUILTINS = _names("""
ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC
LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX
SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD
UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE
UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE
BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL
LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT
RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT
UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR
LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK
ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4
NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL
PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS
HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE
READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL
GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2
UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE
STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE
STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG
STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT
STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT
STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE
STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT
STABLEHLO_CASE
""")

TENSOR_TYPES = _names("""
FLOAT32 FLOAT16 INT32 UINT8 INT64 STRING BOOL INT16 COMPLEX64 INT8 FLOAT64 COMPLEX128 UINT64 RESOURCE
VARIANT UINT32 UINT16 INT4 BFLOAT16 INT2 UINT4 FLOAT8_E4M3FN FLOAT8_E5M2
""")

_STRUCTURE = {
    "Model": """version:I operator_codes:[OperatorCode] subgraphs:[SubGraph] description:str
        buffers:[Buffer] - metadata:[Metadata] signature_defs:[SignatureDef]""",
    "OperatorCode": "deprecated_builtin_code:b custom_code:str - builtin_code:i",
    "SubGraph": "tensors:[Tensor] inputs:[i] outputs:[i] operators:[Operator] name:str",
    "Tensor": """shape:[i] type:b buffer:I name:str quantization:QuantizationParameters is_variable:?
        sparsity:SparsityParameters shape_signature:[i] - - external_buffer:I""",
    "Buffer": "data:bytes offset:Q size:Q",
    "Operator": """opcode_index:I inputs:[i] outputs:[i] builtin_options_type:B builtin_options:union
        custom_options:bytes - - intermediates:[i] large_custom_options_offset:Q
        large_custom_options_size:Q builtin_options2_type:B builtin_options2:union""",
    "QuantizationParameters": """- - scale:[f] zero_point:[q] details_type:B details:union
        quantized_dimension:i""",
    "BlockwiseQuantization": "scales:i zero_points:i block_size:i",
    "SparsityParameters": "traversal_order:[i] block_map:[i] dim_metadata:[DimensionMetadata]",
    "DimensionMetadata": """format:b dense_size:i array_segments_type:B array_segments:union
        array_indices_type:B array_indices:union""",
    "Int32Vector": "values:[i]",
    "Uint16Vector": "values:[H]",
    "Uint8Vector": "values:[B]",
    "SignatureDef": "inputs:[TensorMap] outputs:[TensorMap] signature_key:str - subgraph_index:I",
    "TensorMap": "name:str tensor_index:I",
    "Metadata": "name:str buffer:I",
}
SPARSE_INDEX_VECTORS = {1: "Int32Vector", 2: "Uint16Vector", 3: "Uint8Vector"}
BLOCKWISE_QUANTIZATION = 2
OTHER_QUANTIZATIONS = {1: "CustomQuantization", 3: "MultiAxisQuantization"}


class OptionsTable(NamedTuple):
    """The table `name`, which is member `code` of the Operator's field `union`, and who uses it."""

    name: str
    code: int
    builtins: str
    fields: str
    union: str = "builtin_options"


_ACT = "fused_activation_function:b"
_STRIDES = "padding:b stride_w:i stride_h:i"
_DILATIONS = "dilation_w_factor:i=1 dilation_h_factor:i=1"
_CELL = f"{_ACT} cell_clip:f proj_clip:f"
_CORNERS = "align_corners:? half_pixel_centers:?"
_MASKS = "begin_mask:i end_mask:i ellipsis_mask:i new_axis_mask:i shrink_axis_mask:i"
_REDUCERS = "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL"
_POOLS = "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D"

_OPTIONS = (
    ("Conv2DOptions", 1, "CONV_2D", f"{_STRIDES} {_ACT} {_DILATIONS}"),
    ("DepthwiseConv2DOptions", 2, "DEPTHWISE_CONV_2D", f"{_STRIDES} - {_ACT} {_DILATIONS}"),
    ("LSHProjectionOptions", 4, "LSH_PROJECTION", "type:b"),
    ("Pool2DOptions", 5, _POOLS, f"{_STRIDES} filter_width:i filter_height:i {_ACT}"),
    ("SVDFOptions", 6, "SVDF", f"rank:i {_ACT}"),
    ("RNNOptions", 7, "RNN", _ACT),
    ("FullyConnectedOptions", 8, "FULLY_CONNECTED", f"{_ACT} weights_format:b keep_num_dims:?"),
    ("SoftmaxOptions", 9, "SOFTMAX", "beta:f"),
    ("ConcatenationOptions", 10, "CONCATENATION", f"axis:i {_ACT}"),
    ("AddOptions", 11, "ADD", _ACT),
    ("L2NormOptions", 12, "L2_NORMALIZATION", _ACT),
    ("LocalResponseNormalizationOptions", 13, "LOCAL_RESPONSE_NORMALIZATION",
        "radius:i bias:f alpha:f beta:f"),
    ("LSTMOptions", 14, "LSTM", f"{_CELL} kernel_type:b"),
    ("ResizeBilinearOptions", 15, "RESIZE_BILINEAR", f"- - {_CORNERS}"),
    ("ReshapeOptions", 17, "RESHAPE", "new_shape:[i]"),
    ("SpaceToDepthOptions", 19, "SPACE_TO_DEPTH", "block_size:i"),
    ("MulOptions", 21, "MUL", _ACT),
    ("GatherOptions", 23, "GATHER", "axis:i batch_dims:i"),
    ("ReducerOptions", 27, _REDUCERS, "keep_dims:?"),
    ("SubOptions", 28, "SUB", _ACT),
    ("DivOptions", 29, "DIV", _ACT),
    ("SqueezeOptions", 30, "SQUEEZE", "squeeze_dims:[i]"),
    ("SequenceRNNOptions", 31, "UNIDIRECTIONAL_SEQUENCE_RNN", f"time_major:? {_ACT}"),
    ("StridedSliceOptions", 32, "STRIDED_SLICE", f"{_MASKS} offset:?"),
    ("SplitOptions", 35, "SPLIT", "num_splits:i"),
    ("TransposeConvOptions", 49, "TRANSPOSE_CONV", f"{_STRIDES} {_ACT}"),
    ("FakeQuantOptions", 58, "FAKE_QUANT", "min:f max:f num_bits:i narrow_range:?"),
    ("PackOptions", 59, "PACK", "values_count:i axis:i"),
    ("OneHotOptions", 61, "ONE_HOT", "axis:i"),
    ("UnpackOptions", 64, "UNPACK", "num:i axis:i"),
    ("BidirectionalSequenceLSTMOptions", 69, "BIDIRECTIONAL_SEQUENCE_LSTM",
        f"{_CELL} merge_outputs:? time_major:?=1"),
    ("BidirectionalSequenceRNNOptions", 70, "BIDIRECTIONAL_SEQUENCE_RNN",
        f"time_major:? {_ACT} merge_outputs:?"),
    ("UnidirectionalSequenceLSTMOptions", 71, "UNIDIRECTIONAL_SEQUENCE_LSTM",
        f"{_CELL} time_major:? - diagonal_recurrent_tensors:?"),
    ("ResizeNearestNeighborOptions", 74, "RESIZE_NEAREST_NEIGHBOR", _CORNERS),
    ("LeakyReluOptions", 75, "LEAKY_RELU", "alpha:f"),
    ("MirrorPadOptions", 77, "MIRROR_PAD", "mode:b"),
    ("SplitVOptions", 79, "SPLIT_V", "num_splits:i"),
    ("ReverseSequenceOptions", 87, "REVERSE_SEQUENCE", "seq_dim:i batch_dim:i"),
    ("IfOptions", 92, "IF", "then_subgraph_index:i else_subgraph_index:i"),
    ("WhileOptions", 93, "WHILE", "cond_subgraph_index:i body_subgraph_index:i"),
    ("DepthToSpaceOptions", 94, "DEPTH_TO_SPACE", "block_size:i"),
    ("BatchMatMulOptions", 101, "BATCH_MATMUL", "adj_x:? adj_y:?"),
    ("CumsumOptions", 102, "CUMSUM", "exclusive:? reverse:?"),
    ("CallOnceOptions", 103, "CALL_ONCE", "init_subgraph_index:i"),
    ("Conv3DOptions", 106, "CONV_3D CONV_3D_TRANSPOSE",
        f"padding:b stride_d:i stride_w:i stride_h:i {_ACT} dilation_d_factor:i=1 {_DILATIONS}"),
    ("VarHandleOptions", 111, "VAR_HANDLE", "container:str shared_name:str"),
    ("RandomOptions", 114, "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL", "seed:q seed2:q"),
    ("BucketizeOptions", 115, "BUCKETIZE", "boundaries:[f]"),
    ("GeluOptions", 116, "GELU", "approximate:?"),
    ("StableHLOCompositeOptions", 21, "STABLEHLO_COMPOSITE", "name:str decomposition_subgraph_index:i",
        "builtin_options2"),
)  # fmt: skip

OPTIONS_TABLES = {
    builtin: table for table in (OptionsTable(*row) for row in _OPTIONS) for builtin in table.builtins.split()
}
LAYOUTS = {name: layout(fields) for name, fields in _STRUCTURE.items()}
LAYOUTS |= {name: layout(fields) for name, _, _, fields, *_ in _OPTIONS}

# The options of each builtin that has any.
OPTIONS: dict[str, TableLayout] = {
    builtin: tuple(field for field in LAYOUTS[table.name] if field.kind)
    for builtin, table in OPTIONS_TABLES.items()
}

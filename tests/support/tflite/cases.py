"""The table of one-operator models."""

import numpy as np
from support.tflite.forms import Bias, Case, Fed, Real, State, Weights

CASES = []
FLOAT, INT8, ALL = "float32", "float32 int8", "float32 int8 uint8 int16"


def case(name, *inputs, out="real", forms=INT8, steps=1, **options):
    outputs = tuple(out) if isinstance(out, list) else (out,)
    CASES.append(Case(name, inputs, outputs, tuple(forms.split()), options, steps))


def moves(name, *inputs, out="kept", **keywords):
    case(name, *inputs, out=out, steps=0, **keywords)


def i32(*values):
    return np.array(values, np.int32)


def bits(*shape, seed=0):
    return Fed(np.random.default_rng(seed).random(shape) < 0.5)


def whole(*shape, low=-20, high=20, dtype="int32"):
    return Fed(np.random.default_rng(high).integers(low, high, shape).astype(dtype))


X, ROW, OTHER = Real((2, 3, 5)), Real((5,), -1, 4), Real((2, 3, 5))
POSITIVE, IMAGE, VOLUME = Real((2, 3, 5), 0.5, 4), Real((2, 7, 6, 4)), Real((1, 4, 5, 3, 2))
# LiteRT fills some gaps with a stored 0, which is the real zero only at this zero point.
CENTRED = Real((3, 2), -2, 2)
ONE, AXIS_1 = Real(()), np.int32(1)
STRIDES = {"stride_h": 2, "stride_w": 1}
STRIDES_3D = STRIDES | {"stride_d": 2}
WINDOW = STRIDES | {"filter_height": 3, "filter_width": 2}
PROBABILITY, UNIT = (1 / 256, -128), (1 / 128, 0)
VALID = RELU = 1
RELU6, TANH = 3, 4

# Elementwise
for name in ("ABS", "EXP", "RELU", "RELU_N1_TO_1", "RELU6", "RELU_0_TO_1", "HARD_SWISH", "ELU", "GELU"):
    case(name, X)
for name in ("NEG", "SQUARE", "SIN", "COS", "FLOOR", "CEIL", "ROUND", "SIGN"):
    case(name, X, forms=FLOAT)
for name in ("LOG", "SQRT", "RSQRT"):
    case(name, POSITIVE)
moves("NEG", whole(2, 3, dtype="int8"), out="int8", forms=FLOAT)
case("GELU", X, approximate=True)
case("LEAKY_RELU", X, alpha=0.3, forms=ALL)
case("LOGISTIC", X, out=PROBABILITY, forms="float32 int8 uint8")
case("TANH", X, out=UNIT, forms="float32 int8 uint8")
for name in ("ADD", "SUB", "MUL"):
    case(name, X, ROW, forms=ALL, fused_activation_function=RELU)
    case(name, whole(2, 3), whole(3, high=9), out="int32", forms=FLOAT, steps=0)
case("ADD", whole(2, 3, dtype="int64"), np.int64(1 << 40), out="int64", forms=FLOAT, steps=0)
case("DIV", X, Real((5,), 1, 2), forms="float32 int8 uint8")
for name in ("DIV", "FLOOR_DIV", "FLOOR_MOD"):
    case(name, whole(2, 4), i32(3, -3, 7, -2), out="int32", forms=FLOAT, steps=0)
for name in ("FLOOR_DIV", "FLOOR_MOD"):
    case(name, X, Real((5,), 0.3, 2), forms=FLOAT)
    moves(name, whole(2, 2, dtype="int8"), np.int8([3, -7]), out="int8", forms=FLOAT)
case("POW", POSITIVE, ROW, forms=FLOAT)
case("ATAN2", X, OTHER, forms=FLOAT)
case("SQUARED_DIFFERENCE", X, ROW)
case("PRELU", IMAGE, Weights((1, 1, 4)))
case("ADD_N", X, OTHER, OTHER, forms=FLOAT)
for name in ("MAXIMUM", "MINIMUM"):
    moves(name, X, Real((3, 1)))
for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"):
    case(f"STABLEHLO_{name}", X, OTHER, forms=FLOAT)
for name in ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    moves(name, X, Real((5,)), out="bool")
for name in ("EQUAL", "NOT_EQUAL"):
    moves(name, Real((40, 1)), Real((40,)), out="bool")
    moves(name, whole(4, 5, low=0, high=3), i32(1), out="bool", forms=FLOAT)
for name in ("LOGICAL_AND", "LOGICAL_OR"):
    moves(name, bits(3, 4), bits(4, seed=1), out="bool", forms=FLOAT)
moves("LOGICAL_NOT", bits(3, 4), out="bool", forms=FLOAT)
moves("BITWISE_XOR", whole(3, 4), whole(4, high=9), out="int32", forms=FLOAT)
moves("RIGHT_SHIFT", whole(3, 4), i32(0, 1, 2, 5), out="int32", forms=FLOAT)
moves("SELECT", bits(2, 3, 5), X, OTHER)
moves("SELECT", Fed(np.array([True, False])), X, OTHER)
moves("SELECT_V2", bits(3, 1), X, ONE)
for target in ("int32", "int64", "bool", "complex64"):
    moves("CAST", X, out=target)
moves("CAST", whole(3, 4, high=900), out="uint8", forms=FLOAT)
case("DEQUANTIZE", X, out="float32", forms="int8 uint8 int16")
moves("FAKE_QUANT", X, forms=FLOAT, min=-1.3, max=2.0, num_bits=6)
moves("BITCAST", whole(3, 4), out="uint8", forms=FLOAT)
moves("BITCAST", whole(3, 2, dtype="int16"), out="int32", forms=FLOAT)
moves("BUCKETIZE", X, out="int32", forms=FLOAT, boundaries=[-1.0, 0.0, 2.5])

# Layers
WEIGHTED = f"{ALL} dynamic"
case("CONV_2D", IMAGE, Weights((5, 3, 2, 4), 0), Bias(5), forms=WEIGHTED, **STRIDES)
case("CONV_2D", IMAGE, Weights((6, 2, 2, 2), 0), Bias(6), padding=VALID, dilation_w_factor=2, **STRIDES)
case("DEPTHWISE_CONV_2D", IMAGE, Weights((1, 3, 2, 8), 3), Bias(8), forms=WEIGHTED, depth_multiplier=2,
     fused_activation_function=RELU6, **STRIDES)  # fmt: skip
case("TRANSPOSE_CONV", i32(2, 14, 6, 3), Weights((3, 3, 2, 4), 0), IMAGE, Bias(3), forms=ALL, **STRIDES)
case("TRANSPOSE_CONV", i32(2, 16, 7, 3), Weights((3, 3, 2, 4), 0), IMAGE, padding=VALID, **STRIDES)
case("CONV_3D", VOLUME, Weights((2, 3, 2, 2, 4)), Bias(4), forms=FLOAT, dilation_w_factor=2, **STRIDES_3D)
case(
    "CONV_3D_TRANSPOSE",
    i32(1, 8, 9, 3, 4),
    Weights((2, 3, 2, 4, 2)),
    VOLUME,
    Bias(4),
    forms=FLOAT,
    **STRIDES_3D,
)
case("FULLY_CONNECTED", X, Weights((7, 5)), Bias(7), forms=WEIGHTED, fused_activation_function=RELU)
case("FULLY_CONNECTED", X, Weights((7, 5), 0), None, forms="float32 int8 dynamic", keep_num_dims=True)
case("BATCH_MATMUL", X, Real((1, 4, 5)), forms="float32 int8 int16", adj_y=True)
case("BATCH_MATMUL", X, Weights((3, 6)), forms="float32 int8 dynamic", adj_x=True)
case("BATCH_MATMUL", X, Weights((5, 6)), forms="float32 int8 dynamic")
case("AVERAGE_POOL_2D", IMAGE, out="kept", forms=ALL, **WINDOW)
moves("MAX_POOL_2D", IMAGE, forms=ALL, padding=VALID, **WINDOW)
moves("MAX_POOL_2D", whole(1, 5, 4, 2, low=0, dtype="uint8"), out="uint8", forms=FLOAT, **WINDOW)
case("L2_POOL_2D", IMAGE, forms=FLOAT, **WINDOW)
for name in ("MEAN", "SUM"):
    case(name, IMAGE, i32(1, 2), forms=ALL, keep_dims=True)
case("MEAN", X, i32(0, 1, -1, 1))
case("REDUCE_PROD", X, i32(0), steps=2)
for name in ("REDUCE_MAX", "REDUCE_MIN"):
    moves(name, X, i32(-1, 0))
for name in ("REDUCE_ANY", "REDUCE_ALL"):
    moves(name, bits(6, 2), AXIS_1, out="bool", forms=FLOAT)
moves("ARG_MAX", X, AXIS_1, out="int32", output_type=2)
moves("ARG_MIN", X, i32(-1), out="int64", output_type=4)
case("CUMSUM", X, AXIS_1, forms=FLOAT, exclusive=True, reverse=True)
moves("TOPK_V2", X, np.int32(3), out=["kept", "int32"])
case("SOFTMAX", X, out=PROBABILITY, forms="float32 int8 uint8", beta=0.7)
case("LOG_SOFTMAX", X, out=(1 / 16, 127))
case("L2_NORMALIZATION", X, out=UNIT)
case("LOCAL_RESPONSE_NORMALIZATION", IMAGE, forms=FLOAT, radius=1, bias=1.5, alpha=0.3, beta=0.6)
for flags in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
    case("RESIZE_BILINEAR", IMAGE, i32(14, 4), out="kept", **flags)
    moves("RESIZE_NEAREST_NEIGHBOR", IMAGE, i32(10, 4), **flags)

# Movement
PADDINGS = i32((0, 1), (2, 1), (1, 0))
moves("RESHAPE", X, i32(5, -1))
moves("RESHAPE", X, new_shape=[1, 2, 1, 3, 1, 5])
moves("RESHAPE", Real((1,)), new_shape=[0], forms=FLOAT)
moves("SQUEEZE", Real((1, 3, 1)))
moves("SQUEEZE", Real((1, 3, 1)), squeeze_dims=[-1])
moves("EXPAND_DIMS", X, np.int32(-2))
moves("TRANSPOSE", VOLUME, i32(3, 0, 4, 2, 1))
moves("REVERSE_V2", X, i32(1))
moves("TILE", X, i32(2, 1, 3))
moves("BROADCAST_TO", Real((3, 1)), i32(2, 3, 4))
moves("BROADCAST_ARGS", Fed(i32(3, 1)), i32(2, 1, 4), out="int32", forms=FLOAT)
moves("FILL", i32(2, 3), ONE)
moves("ZEROS_LIKE", X, forms=FLOAT)
moves("SHAPE", X, out="int32", out_type=2)
moves("RANK", X, out="int32")
moves("RANGE", np.int32(9), np.int32(-2), np.int32(-3), out="int32", forms=FLOAT)
moves("RANGE", np.float32(0.5), np.float32(3), np.float32(0.75), forms=FLOAT)
moves("DEPTH_TO_SPACE", Real((1, 2, 3, 8)), block_size=2)
moves("SPACE_TO_DEPTH", Real((1, 4, 6, 3)), block_size=2)
moves("SPACE_TO_BATCH_ND", IMAGE, i32(2, 3), i32((1, 0), (1, 2)))
moves("SPACE_TO_BATCH_ND", X, i32(2), i32((1, 0)))
moves("BATCH_TO_SPACE_ND", Real((6, 2, 3, 2)), i32(2, 3), i32((1, 0), (1, 2)))
moves("SLICE", X, i32(1, 0, 2), i32(1, -1, 2))
moves("STRIDED_SLICE", X, i32(1, 0, -1), i32(2, 0, 0), i32(1, 2, -2), end_mask=2, shrink_axis_mask=1)
moves("STRIDED_SLICE", X, i32(0, 0, 1), i32(0, 0, 4), i32(1, 1, 2), ellipsis_mask=1, new_axis_mask=2)
moves("CONCATENATION", X, Real((2, 1, 5)), OTHER, axis=-2)
case("CONCATENATION", X, Real((2, 1, 5), -1, 6), axis=1, forms="uint8")
moves("PACK", X, OTHER, axis=2, values_count=2)
moves("UNPACK", X, out=["kept"] * 3, axis=1, num=3)
moves("SPLIT", np.int32(2), IMAGE, out=["kept"] * 2, num_splits=2)
moves("SPLIT_V", X, i32(1, -1, 2), np.int32(-1), out=["kept"] * 3, num_splits=3)
moves("PAD", X, PADDINGS)
moves("PADV2", X, PADDINGS, ONE)
for mode in (0, 1):
    moves("MIRROR_PAD", X, PADDINGS, mode=mode)
moves("GATHER", X, whole(2, 2, low=0, high=3), axis=1)
moves("GATHER", X, whole(2, 4, low=0, high=5, dtype="int64"), axis=2, batch_dims=1)
moves("GATHER_ND", X, whole(4, 2, low=0, high=2))
moves("EMBEDDING_LOOKUP", whole(4, low=0, high=6), Real((6, 3)))
case("EMBEDDING_LOOKUP", whole(4, low=0, high=6), Weights((6, 3), 0), forms="dynamic")
moves("SCATTER_ND", Fed(i32([3], [0], [3])), CENTRED, i32(4, 2), forms=FLOAT)
moves("SCATTER_ND", Fed(i32([3], [0], [1])), CENTRED, i32(4, 2), forms="int8")
moves("ONE_HOT", whole(2, 3, low=-1, high=5), np.int32(4), np.float32(2), np.float32(-1), forms=FLOAT, axis=1)
moves("DYNAMIC_UPDATE_SLICE", X, Real((1, 2, 2)), Fed(i32(1, 2, -1)))
moves("SPARSE_TO_DENSE", Fed(i32((0, 1), (2, 3))), i32(3, 4), Real((2,)), ONE)
moves("MATRIX_DIAG", CENTRED)
moves("MATRIX_SET_DIAG", X, Real((2, 3)))
moves("REVERSE_SEQUENCE", X, Fed(i32(4, 0, 2)), forms="float32 uint8", seq_dim=2, batch_dim=1)
moves("DILATE", X, i32(1, 2, 3), ONE)

# Searching, segments, spectra and random numbers
moves("WHERE", bits(3, 4), out="int64", forms=FLOAT)
moves("UNIQUE", whole(12, low=0, high=6), out=["int32", "int32"], forms=FLOAT)
case("SEGMENT_SUM", Real((4, 3)), Fed(i32(0, 0, 1, 2)), forms=FLOAT)
for name in ("SUM", "PROD", "MAX", "MIN"):
    case(f"UNSORTED_SEGMENT_{name}", Real((5, 3)), Fed(i32(2, 0, -1, 2, 1)), np.int32(3), forms=FLOAT)
SUPPRESSED = (Real((40, 4), 0, 1), Real((40,), 0, 1), np.int32(30), np.float32(0.4), np.float32(0.2))
moves("NON_MAX_SUPPRESSION_V4", *SUPPRESSED, out=["int32", "int32"], forms=FLOAT)
for sigma in (0, 0.5):
    moves(
        "NON_MAX_SUPPRESSION_V5", *SUPPRESSED, np.float32(sigma), out=["int32", "real", "int32"], forms=FLOAT
    )
case("RFFT2D", X, i32(2, 8), out="complex64", forms=FLOAT)
for name in ("REAL", "IMAG", "COMPLEX_ABS"):
    case(name, Fed(np.complex64([1 + 2j, -3j, 0.5])), forms=FLOAT)
moves("HASHTABLE_LOOKUP", Fed(i32(7, 1, 4)), i32(1, 3, 7), Real((3, 2)), out=["kept", "uint8"])
for kind in (1, 2):
    moves("LSH_PROJECTION", Weights((3, 2)), whole(4, 2), Real((4,)), out="int32", forms=FLOAT, type=kind)
for name in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"):
    case(name, i32(3, 3), forms=FLOAT, seed=(5 << 32) + 1, seed2=-7)
moves("MULTINOMIAL", Real((2, 6)), np.int32(9), out="int64", forms=FLOAT, seed=3, seed2=4)


# Recurrent cells: 2 in a batch, 5 inputs, 4 units.
def lstm_inputs(coupled=False, peepholes=False, projection=None):
    def gates(spec):
        return (None if coupled else spec, spec, spec, spec)

    outputs = projection or 4
    return (
        *gates(Weights((4, 5))),
        *gates(Weights((4, outputs))),
        *(gates(Weights((4,)))[:3] if peepholes else [None] * 3),
        *gates(Bias(4)),
        *((Weights((outputs, 4)), Bias(outputs)) if projection else (None, None)),
    )


STEP, SEQUENCE, TIME_MAJOR, UNITS = Real((2, 5)), Real((2, 3, 5)), Real((3, 2, 5)), State((2, 4))
RNN = (Weights((4, 5)), Weights((4, 4)), Bias(4), UNITS)
# Without the last option LiteRT rounds inputs to a symmetric range, more coarsely than we do.
CELL = {"forms": "float32 dynamic", "fused_activation_function": TANH, "asymmetric_quantize_inputs": True}
case("RNN", STEP, *RNN, **CELL)
case("UNIDIRECTIONAL_SEQUENCE_RNN", SEQUENCE, *RNN, **CELL)
for merged, outputs in ((False, ["real"] * 2), (True, ["real"])):
    case(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        SEQUENCE,
        *RNN,
        *RNN,
        *[None] * 3,
        out=outputs,
        merge_outputs=merged,
        **CELL,
    )
    # LiteRT's merged outputs differ from run to run unless time comes first.
    case("BIDIRECTIONAL_SEQUENCE_LSTM", TIME_MAJOR if merged else SEQUENCE, *lstm_inputs(), *lstm_inputs(),
         *[UNITS] * 4, *[None] * 9, out=outputs, merge_outputs=merged, time_major=merged, **CELL)  # fmt: skip
case("SVDF", STEP, Weights((8, 5)), Weights((8, 3)), Bias(4), State((2, 24)), rank=2, **CELL)
case("LSTM", STEP, *lstm_inputs(peepholes=True, projection=3), State((2, 3)), UNITS, cell_clip=0.8, **CELL)
case("LSTM", STEP, *lstm_inputs(), UNITS, UNITS, *[Bias(4)] * 4, **CELL)
case("UNIDIRECTIONAL_SEQUENCE_LSTM", SEQUENCE, *lstm_inputs(coupled=True), UNITS, UNITS, **CELL)
case("UNIDIRECTIONAL_SEQUENCE_LSTM", TIME_MAJOR, *lstm_inputs(), UNITS, UNITS, time_major=True, **CELL)

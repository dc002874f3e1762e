"""What `add_operation` refuses beyond wrong types and counts, and the feature level of each operation."""

import numpy as np
import pytest
from support.single_op import ints, per_channel, tensor, zeros

from nnapy.graph import BadData, OperandType
from nnapy.ops import (
    activation,
    arithmetic,
    convolution,
    joining,
    linear,
    logic,
    normalization,
    padding,
    shaping,
)
from nnapy.ops.conversion import Cast
from nnapy.ops.nnapi.coverage import level_of
from nnapy.ops.registry import OperationCode
from nnapy.ops.resize import ResizeBilinear
from nnapy.runtime.model import Model

INT = (OperandType.INT32,)


def floats(*dimensions):
    return OperandType.TENSOR_FLOAT32, dimensions


def integers(*dimensions):
    return OperandType.TENSOR_INT32, dimensions


def quantized(scale, *dimensions):
    return OperandType.TENSOR_QUANT8_ASYMM, dimensions, scale


def add(name, inputs, output):
    model = Model()
    *sources, result = (model.add_operand(*operand) for operand in (*inputs, output))
    model.add_operation(OperationCode[name], sources, [result])


FIVE_AXES = floats(1, 1, 1, 1, 1)
# Inputs that are accepted with the output, and then inputs that are refused, with the reason.
NEAR_MISSES = [
    ("ADD", floats(), [FIVE_AXES, floats(), INT], [FIVE_AXES, floats(1), INT], "at most 4, not 5"),
    ("MUL", quantized(1), [quantized(0.5), quantized(1), INT], [quantized(1), quantized(1), INT], "exceed"),
    ("CAST", integers(2), [floats(2)], [floats(0)], "shape of the input"),
    ("CONCATENATION", floats(), [floats(1), floats(), INT], [floats(1), FIVE_AXES, INT], "input 1"),
    (
        "FULLY_CONNECTED",
        floats(),
        [floats(0, 3), floats(2, 4), floats(2), INT],
        [floats(1, 3), floats(2, 4), floats(2), INT],
        "multiple",
    ),
    (
        "FULLY_CONNECTED",
        floats(),
        [floats(1, 4), floats(2, 4), floats(0), INT],
        [floats(1, 4), floats(2, 4), floats(3), INT],
        "bias must be 2, not 3",
    ),
    ("PACK", floats(2, 3), [INT, floats(3), floats()], [INT, floats(3), floats(3, 1)], "rank of input 2"),
    ("PACK", quantized(1), [INT, quantized(1)], [INT, quantized(2)], "scale and zero point"),
    ("REVERSE", floats(), [floats(2, 2), integers(0)], [floats(2, 2), integers(2)], r"must be int32\[1\]"),
    ("REVERSE", floats(2), [floats(), integers(1)], [floats(2, 2), integers(1)], "rank of the input"),
    (
        "MIRROR_PAD",
        floats(),
        [floats(3), integers(1, 0), INT],
        [floats(3), integers(2, 2), INT],
        r"int32\[1, 2\]",
    ),
]


@pytest.mark.parametrize(("name", "output", "accepted", "refused", "reason"), NEAR_MISSES)
def test_add_operation_is_as_strict_as_android(name, output, accepted, refused, reason):
    add(name, accepted, output)
    with pytest.raises(BadData, match=f"{name}.*{reason}"):
        add(name, refused, output)


def unsigned(*shape, scale=0.5, zero_point=0):
    return tensor(np.zeros(shape), "uint8", scale, zero_point)


IMAGE, FILTER, BYTES = zeros(1, 2, 2, 2), zeros(2, 1, 1, 2), unsigned(1, 2, 2, 2)
LEVELS = [
    (arithmetic.Add(), [IMAGE, IMAGE], IMAGE, 1),
    (arithmetic.Sub(), [BYTES, BYTES], BYTES, 3),
    (arithmetic.Div(rounding="trunc"), [IMAGE, IMAGE], IMAGE, 2),
    (arithmetic.Div(), [ints([1]), ints([1])], ints([1]), 4),
    (arithmetic.Rsqrt(), [BYTES], BYTES, 7),
    (activation.Tanh(), [BYTES], unsigned(1, scale=1 / 128, zero_point=128), 3),
    (convolution.Conv2D(), [IMAGE, FILTER], IMAGE, 1),
    (convolution.Conv2D(dilation=(2, 2)), [IMAGE, FILTER], IMAGE, 3),
    (convolution.Conv2D(), [BYTES, per_channel(FILTER.data, [1, 2], 0)], BYTES, 3),
    (linear.FullyConnected(), [BYTES, unsigned(2, 2)], unsigned(4, 2), 1),
    (linear.FullyConnected(), [BYTES, unsigned(2, 2)], unsigned(4, 2, scale=0.25), 3),
    (normalization.Softmax(), [zeros(2, 2)], zeros(2, 2), 1),
    (normalization.Softmax(), [zeros(2)], zeros(2), 3),
    (ResizeBilinear(size=(2, 2)), [IMAGE], IMAGE, 1),
    (ResizeBilinear(scale=(1, 1)), [IMAGE], IMAGE, 3),
    (ResizeBilinear(size=(2, 2), half_pixel_centers=True), [IMAGE], IMAGE, 4),
    (shaping.Reshape(shape=(1,)), [ints([1])], ints([1]), 6),
    (joining.Concatenation(axis=0), [unsigned(1), unsigned(1, scale=2)], unsigned(2), 3),
    (padding.Pad(paddings=((0, 0),)), [unsigned(1)], unsigned(1), 2),
    (padding.Pad(paddings=((0, 0),)), [unsigned(1, zero_point=3)], unsigned(1, zero_point=3), 3),
]


@pytest.mark.parametrize(("op", "inputs", "output", "level"), LEVELS)
def test_least_feature_level(op, inputs, output, level):
    assert level_of(op, inputs, [output]) == level


WIDER_THAN_NNAPI = [
    (arithmetic.Div(rounding="trunc"), [ints([1]), ints([1])], ints([1]), "rounding='trunc'"),
    (activation.Logistic(), [BYTES], BYTES, r"scale and zero point \(0.00390625, 0\)"),
    (Cast(), [ints([1])], unsigned(1), "saturate=False"),
    (convolution.Conv2D(), [IMAGE, zeros(2, 1, 1, 1)], IMAGE, "channels must be 1, not 2"),
    (linear.BatchMatMul(), [IMAGE, zeros(2, 2)], IMAGE, "batch of the second input"),
    (logic.Select(), [tensor([True], bool), IMAGE, IMAGE], IMAGE, "one shape"),
    (shaping.Transpose(), [BYTES], unsigned(2, 2, 2, 1, scale=2), "scale and zero point"),
]


@pytest.mark.parametrize(("op", "inputs", "output", "reason"), WIDER_THAN_NNAPI)
def test_no_level_covers_what_only_the_records_allow(op, inputs, output, reason):
    with pytest.raises(BadData, match=reason):
        level_of(op, inputs, [output])

"""Answers worked out on paper, chiefly for what Android's conformance cases do not reach."""

import numpy as np
import pytest
from support.single_op import graph_of, ints, per_channel, tensor, zeros

from nnapy.ops import (
    activation,
    arithmetic,
    blocks,
    conversion,
    indexing,
    joining,
    linear,
    logic,
    padding,
    reduction,
    shaping,
    slicing,
)
from nnapy.ops.evaluate import evaluate
from nnapy.ops.normalization import L2Normalization, LogSoftmax, Softmax
from nnapy.ops.pooling import AveragePool2D
from nnapy.ops.resize import ResizeBilinear, ResizeNearestNeighbor

NAN, INF = float("nan"), float("inf")
LOWEST = -(2**31)
MATRIX = ints([[1, 2, 3], [4, 5, 6]])
DIVIDENDS, DIVISORS = ints([7, -7, 7, 5, LOWEST]), ints([2, 2, -2, 0, -1])


def longs(values):
    return tensor(values, "int64")


def row(*values):
    return tensor(np.reshape(values, (1, 1, -1, 1)))


def case(op, inputs, *outputs):
    return pytest.param(op, inputs, outputs, id=op.name)


ELEMENTWISE = [
    case(arithmetic.Div(rounding="floor"), [DIVIDENDS, DIVISORS], ints([3, -4, -4, 0, LOWEST])),
    case(arithmetic.Div(rounding="trunc"), [DIVIDENDS, DIVISORS], ints([3, -3, -3, 0, LOWEST])),
    case(arithmetic.FloorMod(), [DIVIDENDS, DIVISORS], ints([1, 1, -1, 0, 0])),
    case(arithmetic.FloorDiv(), [tensor([7, -7]), tensor(2)], tensor([3, -4])),
    case(arithmetic.Add(), [longs([2**60 + 1]), longs(2)], longs([2**60 + 3])),
    case(arithmetic.Add(activation="relu6"), [tensor([NAN, INF, -INF]), tensor(1)], tensor([NAN, 6, 0])),
    case(arithmetic.Mul(), [zeros(0, 3), zeros(1, 1, 3)], zeros(1, 0, 3)),
    case(
        arithmetic.Sub(),
        [tensor([300], "int16", 0.5), tensor([50], "int16", 1)],
        tensor([400], "int16", 0.25),
    ),
    case(arithmetic.Maximum(), [tensor([NAN, 1]), tensor([0, NAN])], tensor([NAN, NAN])),
    case(arithmetic.SquaredDifference(), [ints([1, 5]), ints(3)], ints([4, 4])),
    case(arithmetic.Atan2(), [tensor([1]), tensor([-1])], tensor([0.75 * np.pi])),
    case(arithmetic.BitwiseXor(), [ints([5]), ints([3])], ints([6])),
    case(arithmetic.RightShift(), [ints([-8, -8, 8]), ints([1, 99, -1])], ints([-4, -1, 8])),
    case(arithmetic.Round(), [tensor([0.5, 1.5, -2.5])], tensor([0, 2, -2])),
    case(arithmetic.Sign(), [ints([-3, 0, 9])], ints([-1, 0, 1])),
    case(arithmetic.Square(), [tensor(3, "float16")], tensor(9, "float16")),
    case(activation.Relu0To1(), [tensor([-1, 0.5, 2])], tensor([0, 0.5, 1])),
    case(activation.Relu1(), [tensor([0, 9], "uint8")], tensor([0, 1], "uint8")),
    case(activation.LeakyRelu(alpha=0.25), [tensor([-4, 4])], tensor([-1, 4])),
    case(activation.Logistic(), [tensor([-INF, 0, INF])], tensor([0, 0.5, 1])),
    case(activation.Gelu(), [tensor([-1, 0, 1])], tensor([-0.15865525, 0, 0.84134475])),
    case(activation.Gelu(approximate=True), [tensor(1)], tensor(0.84119199)),
    case(logic.Less(), [longs([2**60]), longs([2**60 + 1])], tensor([True], bool)),
    case(logic.Select(), [tensor([[True], [False]], bool), ints([1, 2]), ints(0)], ints([[1, 2], [0, 0]])),
    case(conversion.Cast(saturate=True), [tensor([-1, 2.9, 300, NAN])], tensor([0, 2, 255, 0], "uint8")),
    case(conversion.Cast(), [ints([-1, 300])], tensor([255, 44], "uint8")),
    case(conversion.Cast(), [tensor([-INF, -2.9, INF])], longs([-(2**63), -2, 2**63 - 1])),
    case(conversion.Cast(), [tensor([0, 0.5])], tensor([False, True], bool)),
    case(conversion.QuantizeOp(), [tensor([-1.25, 1.25, 999])], tensor([-1, 3, 127], "int8", 0.5, 1)),
    case(conversion.Dequantize(), [per_channel([[2, 2]], [1, 3], axis=1)], tensor([[2, 6]])),
]

REDUCING = [
    case(reduction.ReduceSum(axes=(0, -2)), [MATRIX], ints([5, 7, 9])),
    case(reduction.ReduceSum(axes=()), [MATRIX], MATRIX),
    case(reduction.ReduceProd(axes=(0, 1)), [MATRIX], ints(720)),
    case(reduction.ReduceProd(axes=(0, 1), at_least_1d=True), [MATRIX], ints([720])),
    case(reduction.ReduceMax(axes=(1,)), [zeros(2, 0)], tensor([-INF, -INF])),
    case(reduction.Mean(axes=(0,)), [ints([-1, -2])], ints(-1)),
    case(reduction.ArgMax(axis=0), [ints([1, 3, 3])], longs(1)),
    case(reduction.Cumsum(axis=-1, exclusive=True, reverse=True), [MATRIX], ints([[5, 3, 0], [11, 6, 0]])),
    case(reduction.TopK(k=3), [ints([LOWEST, 4, 9, 4])], ints([9, 4, 4]), ints([2, 1, 3])),
    case(Softmax(), [tensor([1000, 1000, -INF])], tensor([0.5, 0.5, 0])),
    case(LogSoftmax(), [tensor([0, -1000])], tensor([0, -1000])),
    case(L2Normalization(), [zeros(2)], zeros(2)),
    case(AveragePool2D(window=(2**30, 2**30), padding="same"), [row(1, 3)], row(2, 2)),
    case(
        linear.FullyConnected(keep_dims=True),
        [tensor([[[1.25, 255]]]), per_channel([[1, 1], [1, 2]], [1, 3], 0)],
        tensor([[[256, 1533]]]),  # the row is rounded to 256 levels, which here are whole numbers
    ),
    case(
        linear.BatchMatMul(adj_y=True), [ints([[[1, 0, 0]], [[0, 1, 0]]]), MATRIX], ints([[[1, 4]], [[2, 5]]])
    ),
    case(linear.BatchMatMul(), [zeros(1, 0), zeros(0, 2)], zeros(1, 2)),
]

MOVING = [
    case(shaping.Reshape(shape=(0, -1)), [zeros(0, 2, 3)], zeros(0, 6)),
    case(shaping.Reshape(shape=()), [tensor([8], "int8", 1)], tensor(3, "int8", 2, -1)),
    case(shaping.Squeeze(), [ints([[5]])], ints(5)),
    case(shaping.Transpose(permutation=(-1, 0)), [MATRIX], ints([[1, 4], [2, 5], [3, 6]])),
    case(shaping.Reverse(axes=(0, -1)), [MATRIX], ints([[6, 5, 4], [3, 2, 1]])),
    case(shaping.BroadcastTo(shape=(2, 2)), [ints([[1], [2]])], ints([[1, 1], [2, 2]])),
    case(shaping.Fill(shape=(2,)), [longs(7)], longs([7, 7])),
    case(shaping.ShapeOf(), [zeros(2, 0)], longs([2, 0])),
    case(shaping.Range(start=5, limit=0, delta=-2), [], ints([5, 3, 1])),
    case(shaping.Range(start=0.0, limit=1.0, delta=0.4), [], tensor([0, 0.4, 0.8])),
    case(
        blocks.SpaceToBatch(block=(2,), paddings=((1, 0),)),
        [ints([[[1], [2], [3]]])],
        ints([[[0], [2]], [[1], [3]]]),
    ),
    case(
        blocks.BatchToSpace(block=(2,), crops=((1, 0),)),
        [ints([[[0], [2]], [[1], [3]]])],
        ints([[[1], [2], [3]]]),
    ),
    case(slicing.Slice(begin=(1, 1), size=(1, -1)), [MATRIX], ints([[5, 6]])),
    case(
        slicing.StridedSlice(
            begin=(0, 0, -1),
            end=(0, 0, 0),
            strides=(1, 1, 1),
            new_axis_mask=1,
            ellipsis_mask=2,
            shrink_axis_mask=4,
        ),
        [MATRIX],
        ints([[3, 6]]),
    ),
    case(
        slicing.StridedSlice(begin=(1,), end=(2,), strides=(1,), offset=True),
        [ints([1, 2, 3, 4])],
        ints([2, 3]),
    ),
    case(slicing.StridedSlice(begin=(9,), end=(-9,), strides=(-2,)), [ints([1, 2, 3])], ints([3, 1])),
    case(joining.Pack(axis=-1), [ints(1), ints(2)], ints([1, 2])),
    case(joining.Unpack(axis=0), [ints([1, 2])], ints(1), ints(2)),
    case(
        joining.Split(axis=0, count=3, sizes=(1, 0, -1)), [ints([1, 2, 3])], ints([1]), ints([]), ints([2, 3])
    ),
    case(padding.Pad(paddings=((1, 0),)), [tensor([9], "int8", 1, 5)], tensor([5, 9], "int8", 1, 5)),
    case(padding.MirrorPad(paddings=((2, 1),), mode="reflect"), [ints([1, 2, 3])], ints([3, 2, 1, 2, 3, 2])),
    case(
        padding.MirrorPad(paddings=((3, 1),), mode="symmetric"),
        [ints([1, 2, 3])],
        ints([3, 2, 1, 1, 2, 3, 3]),
    ),
    case(ResizeNearestNeighbor(scale=(1, 2.5)), [row(1, 2)], row(1, 1, 1, 2, 2)),
    case(ResizeBilinear(size=(1, 4), half_pixel_centers=True), [row(0, 4)], row(0, 1, 3, 4)),
]

INDEXING = [
    case(indexing.Gather(axis=1), [MATRIX, longs(2)], ints([3, 6])),
    case(indexing.Gather(axis=1, batch_dims=1), [MATRIX, ints([[2, 0], [1, 1]])], ints([[3, 1], [5, 5]])),
    case(indexing.GatherNd(), [MATRIX, ints([[1, 2], [0, 0]])], ints([6, 1])),
    case(indexing.GatherNd(), [MATRIX, ints([1])], ints([4, 5, 6])),
    case(
        indexing.EmbeddingLookup(),
        [ints([1, 0]), per_channel([[1, 2], [1, 2]], [1, 3], 0)],
        tensor([[3, 6], [1, 2]]),
    ),
    case(indexing.ScatterNd(shape=(3,)), [ints([[2], [0], [2]]), ints([1, 2, 4])], ints([2, 0, 5])),
    case(
        indexing.OneHot(depth=2, axis=0), [ints([1, 5, -1]), ints(9), ints(3)], ints([[3, 3, 3], [9, 3, 3]])
    ),
    case(
        indexing.DynamicUpdateSlice(), [MATRIX, ints([[8, 9]]), ints([-4, 7])], ints([[1, 8, 9], [4, 5, 6]])
    ),
]


@pytest.mark.parametrize(("op", "inputs", "outputs"), ELEMENTWISE + REDUCING + MOVING + INDEXING)
def test_reference_gives_the_answer(op, inputs, outputs):
    for actual, expected in zip(evaluate(graph_of(op, inputs, outputs), []), outputs, strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected.data, rtol=1e-6, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected.data, strict=True)

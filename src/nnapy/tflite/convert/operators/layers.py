"""Convolutions, matrix products, poolings, reductions, normalizations and resizing."""

import numpy as np

from nnapy.graph import BadData, Op, Quantization
from nnapy.ops import convolution, linear, normalization, pooling, reduction, resize
from nnapy.ops.conversion import Cast
from nnapy.tflite.convert.operators import decoding
from nnapy.tflite.convert.operators.decoding import deferred, integer, integers, mapped, pair
from nnapy.tflite.convert.operators.rule import NodeSite, OperatorRule


def sign_old_weights(site: NodeSite) -> None:
    """The first dynamic-range files declared their int8 weights as uint8."""
    if site.operand(site.outputs[0]).dtype.kind != "f":
        return
    for position, index in enumerate(site.inputs):
        if index is not None and (weights := site.operand(index)).dtype == np.uint8:
            symmetric = weights.quantization is not None and not any(weights.quantization.zero_points)
            if symmetric and weights.value is not None:
                site.inputs[position] = site.constant(weights.value.view(np.int8), weights)
            elif symmetric:
                site.inputs[position] = site.apply(Cast(), [index], weights._replace(dtype=np.dtype(np.int8)))


def _convolution(record: type[Op], axes: str = "hw") -> OperatorRule:
    def translate(site: NodeSite) -> Op:
        sign_old_weights(site)
        return record(dilation=decoding.dilation(site, axes), **decoding.window_options(site, axes))

    return OperatorRule((record,), translate, 2, 1, ("like",))


def _transpose_conv(site: NodeSite) -> Op:
    return deferred(convolution.TransposeConv2D, {"output_shape": integers}, **decoding.window_options(site))


def _fully_connected(site: NodeSite) -> Op:
    decoding.choice(site, "weights_format", ["not shuffled"])
    sign_old_weights(site)
    keep_dims = site.options["keep_num_dims"]
    return linear.FullyConnected(activation=decoding.activation(site), keep_dims=keep_dims)


def _batch_matmul(site: NodeSite) -> Op:
    factors = [site.operand(index) for index in site.inputs]
    if site.operand(site.outputs[0]).dtype == np.int32 and all(x.dtype == np.int8 for x in factors):
        # The result is the sums themselves, whatever the scales.
        if any(x.quantization and any(x.quantization.zero_points) for x in factors):
            raise BadData("the zero points of its inputs must be 0, since its output is int32")
        site.inputs = [site.stored(index) for index in site.inputs]
    else:
        site.check_result(0, "like")
    return linear.BatchMatMul(adj_x=site.options["adj_x"], adj_y=site.options["adj_y"])


def _pooling(record: type[Op]) -> OperatorRule:
    def translate(site: NodeSite) -> Op:
        x = site.operand(site.inputs[0])
        if x.dtype.kind in "iu" and x.quantization is None:  # Plain integers are steps of 1.
            steps = x._replace(quantization=Quantization.uniform(1))
            site.inputs, site.outputs = [site.apply(Cast(), site.inputs, steps)], [site.temporary(steps)]
        return record(window=decoding.pooling_window(site), **decoding.window_options(site))

    return OperatorRule((record,), translate, results=("moved",))


def _l2_normalization(site: NodeSite) -> Op:
    decoding.choice(site, "fused_activation_function", ["none"])
    return normalization.L2Normalization(axis=-1)


_REDUCTIONS = {
    "MEAN": reduction.Mean, "SUM": reduction.ReduceSum, "REDUCE_PROD": reduction.ReduceProd,
    "REDUCE_MAX": reduction.ReduceMax, "REDUCE_MIN": reduction.ReduceMin, "REDUCE_ANY": reduction.ReduceAny,
    "REDUCE_ALL": reduction.ReduceAll,
}  # fmt: skip
_RESIZES = {"RESIZE_BILINEAR": resize.ResizeBilinear, "RESIZE_NEAREST_NEIGHBOR": resize.ResizeNearestNeighbor}

RULES = {
    "CONV_2D": _convolution(convolution.Conv2D),
    "DEPTHWISE_CONV_2D": _convolution(convolution.DepthwiseConv2D),
    "CONV_3D": _convolution(convolution.Conv3D, "dhw"),
    "TRANSPOSE_CONV": OperatorRule(
        (convolution.TransposeConv2D,), _transpose_conv, 3, 1, ("like",), (2, 1, 3, 0)
    ),
    "FULLY_CONNECTED": OperatorRule((linear.FullyConnected,), _fully_connected, 2, 1, ("like",)),
    "BATCH_MATMUL": OperatorRule((linear.BatchMatMul,), _batch_matmul, 2, results=("any",)),
    "AVERAGE_POOL_2D": _pooling(pooling.AveragePool2D),
    "MAX_POOL_2D": _pooling(pooling.MaxPool2D),
    "L2_POOL_2D": _pooling(pooling.L2Pool2D),
    **{
        name: mapped(record, 1, ("same",), {"axes": integers}, "keep_dims")
        for name, record in _REDUCTIONS.items()
    },
    "ARG_MAX": mapped(reduction.ArgMax, 1, ("integer",), {"axis": integer}),
    "ARG_MIN": mapped(reduction.ArgMin, 1, ("integer",), {"axis": integer}),
    "CUMSUM": mapped(reduction.Cumsum, 1, ("same",), {"axis": integer}, "exclusive reverse"),
    "TOPK_V2": mapped(reduction.TopK, 1, ("moved", "integer"), {"k": integer}),
    "SOFTMAX": mapped(normalization.Softmax, 1, ("like",), options="beta", axis=-1),
    "LOG_SOFTMAX": mapped(normalization.LogSoftmax, 1, ("same",), beta=1.0, axis=-1),
    "L2_NORMALIZATION": OperatorRule((normalization.L2Normalization,), _l2_normalization),
    "LOCAL_RESPONSE_NORMALIZATION": mapped(
        normalization.LocalResponseNormalization, 1, ("same",), options="radius bias alpha beta", axis=-1
    ),
    **{
        name: mapped(record, tensors={"size": pair}, options="align_corners half_pixel_centers", scale=None)
        for name, record in _RESIZES.items()
    },
}

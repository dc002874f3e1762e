"""Operators that reshape, slice, join and index."""

from functools import partial

import numpy as np

from nnapy.graph import Op, Operand
from nnapy.ops import blocks, indexing, joining, padding, shaping, slicing
from nnapy.tflite.convert.operators.decoding import choice, deferred, integer, integers, mapped, number, pairs
from nnapy.tflite.convert.operators.layers import sign_old_weights
from nnapy.tflite.convert.operators.rule import ANY_NUMBER, NodeSite, OperatorRule, plain

_SHAPE = {"shape": integers}
_PADDINGS = {"paddings": pairs}
_mirror_mode = partial(choice, option="mode", values=("reflect", "symmetric"))
_split = partial(mapped, joining.Split, results="moved", count=lambda site: len(site.outputs))


def _reshape(site: NodeSite) -> Op:
    """The shape is the second input if that is a vector of integers, and otherwise an option."""
    if site.inputs[1] is not None:
        shape = site.scope.tensors[site.node.inputs[1]]
        if len(shape.shape) == 1 and shape.dtype.kind == "i":
            return deferred(shaping.Reshape, _SHAPE)
    del site.inputs[1]
    stated = tuple(site.options["new_shape"])
    # Old converters wrote a scalar's shape as [0].
    return shaping.Reshape(shape=() if stated == (0,) else stated)


def _zeros_like(site: NodeSite) -> Op:
    output = site.operand(site.outputs[0])
    shape = site.apply(shaping.ShapeOf(), site.inputs, Operand(np.dtype(np.int64), None))
    site.inputs = [site.constant(np.zeros((), output.dtype), output), shape]
    return deferred(shaping.Fill, _SHAPE)


def _concatenation(site: NodeSite) -> Op:
    choice(site, "fused_activation_function", ["none"])
    return joining.Concatenation(axis=site.options["axis"])


def _pad(site: NodeSite) -> Op:
    if site.inputs[1] is not None:
        return deferred(padding.PadV2, _PADDINGS)
    del site.inputs[1]
    return deferred(padding.Pad, _PADDINGS)


def _embedding_lookup(site: NodeSite) -> Op:
    if site.operand(site.outputs[0]).dtype.kind != "f":
        site.check_result(0, "same", source=1)
    sign_old_weights(site)
    return indexing.EmbeddingLookup()


RULES = {
    "RESHAPE": OperatorRule((shaping.Reshape,), _reshape, 1, 1, ("moved",)),
    "SQUEEZE": mapped(shaping.Squeeze, axes=lambda site: tuple(site.options["squeeze_dims"]) or None),
    "EXPAND_DIMS": mapped(shaping.ExpandDims, tensors={"axis": integer}),
    "TRANSPOSE": mapped(shaping.Transpose, tensors={"permutation": integers}),
    "REVERSE_V2": mapped(shaping.Reverse, tensors={"axes": integers}),
    "TILE": mapped(shaping.TileOp, tensors={"multiples": integers}),
    "BROADCAST_TO": mapped(shaping.BroadcastTo, tensors=_SHAPE),
    "FILL": mapped(shaping.Fill, tensors=_SHAPE, order=(1, 0)),
    "ZEROS_LIKE": OperatorRule((shaping.Fill,), _zeros_like),
    "SHAPE": plain(shaping.ShapeOf, result="integer"),
    "RANK": plain(shaping.RankOf, result="integer"),
    "RANGE": mapped(shaping.Range, 0, ("same",), {"start": number, "limit": number, "delta": number}),
    "DEPTH_TO_SPACE": mapped(blocks.DepthToSpace, options="block=block_size"),
    "SPACE_TO_DEPTH": mapped(blocks.SpaceToDepth, options="block=block_size"),
    "SPACE_TO_BATCH_ND": mapped(blocks.SpaceToBatch, tensors={"block": integers, "paddings": pairs}),
    "BATCH_TO_SPACE_ND": mapped(blocks.BatchToSpace, tensors={"block": integers, "crops": pairs}),
    "SLICE": mapped(slicing.Slice, tensors={"begin": integers, "size": integers}),
    "STRIDED_SLICE": mapped(
        slicing.StridedSlice,
        tensors={"begin": integers, "end": integers, "strides": integers},
        options="begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask offset",
    ),
    "CONCATENATION": OperatorRule((joining.Concatenation,), _concatenation, 1, ANY_NUMBER),
    "PACK": mapped(joining.Pack, 1, ("same",), options="axis")._replace(optional=ANY_NUMBER),
    "UNPACK": mapped(joining.Unpack, results="moved", options="axis"),
    "SPLIT": _split(tensors={"axis": integer}, order=(1, 0)),
    "SPLIT_V": _split(tensors={"sizes": integers, "axis": integer}),
    "PAD": OperatorRule((padding.Pad,), _pad, 2, 1, ("moved",), (0, 2, 1)),
    "PADV2": OperatorRule((padding.PadV2,), _pad, 2, 1, ("moved",), (0, 2, 1)),
    "MIRROR_PAD": mapped(padding.MirrorPad, tensors=_PADDINGS, mode=_mirror_mode),
    "GATHER": mapped(indexing.Gather, 2, options="axis batch_dims"),
    "GATHER_ND": plain(indexing.GatherNd, 2, "moved"),
    "EMBEDDING_LOOKUP": OperatorRule((indexing.EmbeddingLookup,), _embedding_lookup, 2, results=("any",)),
    "SCATTER_ND": mapped(indexing.ScatterNd, 2, ("same",), _SHAPE, source=1),
    "ONE_HOT": mapped(indexing.OneHot, 3, ("same",), {"depth": integer}, "axis", (0, 2, 3, 1), source=1),
    "DYNAMIC_UPDATE_SLICE": plain(indexing.DynamicUpdateSlice, 3, "moved"),
}

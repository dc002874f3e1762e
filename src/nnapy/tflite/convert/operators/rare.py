"""Operators that few models use."""

import secrets

import numpy as np

from nnapy.graph import Op, Operand
from nnapy.ops import lookup, rearranging, sampling, searching, segments, spectral, upsampling
from nnapy.ops.arithmetic import Add, Maximum
from nnapy.ops.reduction import ReduceMax
from nnapy.tflite.convert.operators import decoding
from nnapy.tflite.convert.operators.decoding import deferred, integer, integers, mapped, number, pair
from nnapy.tflite.convert.operators.rule import NodeSite, OperatorRule, ResultKind, plain
from nnapy.tflite.file.description import Tensor

_STREAM_POSITION = Tensor("", "INT64", ())
_SUPPRESSION = {"limit": integer, "iou_threshold": number, "score_threshold": number}


def _conv_3d_transpose(site: NodeSite) -> Op:
    attributes = decoding.window_options(site, "dhw") | {"dilation": decoding.dilation(site, "dhw")}
    return deferred(upsampling.TransposeConv3D, {"output_shape": integers}, **attributes)


def _suppression_v4(site: NodeSite) -> None:
    indexes, count = site.outputs
    scores = site.temporary(Operand(np.dtype(np.float32), None))
    site.emit(deferred(searching.NonMaxSuppression, _SUPPRESSION), site.inputs, [indexes, scores, count])


def _segment_sum(site: NodeSite) -> None:
    """The highest segment number decides how many there are."""
    numbers = site.operand(site.inputs[1])
    count = site.apply(ReduceMax(axes=(0,)), site.inputs[1:], numbers)
    for record, value in ((Maximum, -1), (Add, 1)):
        count = site.apply(record(), [count, site.constant(np.array(value, numbers.dtype))], numbers)
    site.emit(deferred(segments.UnsortedSegmentSum, {"count": integer}), [*site.inputs, count], site.outputs)


def _bitcast(site: NodeSite) -> Op:
    return rearranging.Bitcast(width=site.operand(site.outputs[0]).dtype.itemsize)


def _lsh_projection(site: NodeSite) -> Op:
    site.options["type"] -= 1  # 0 is an unknown type.
    return lookup.LshProjection(kind=decoding.choice(site, "type", ("sparse", "dense")))


def _random(record: type[Op], data: int, result: ResultKind, tensors: decoding.Decoders) -> OperatorRule:
    """The position in the stream of random numbers is a variable."""

    def translate(site: NodeSite) -> None:
        # LiteRT keeps only 32 bits of each seed.
        seeds = tuple(np.array([site.options["seed"], site.options["seed2"]]).astype(np.int32).tolist())
        if not any(seeds):
            seeds = (secrets.randbits(63), secrets.randbits(63))
        state = site.scope.state
        key = f"stream of tensor {site.node.outputs[0]} of subgraph {site.scope.number}"
        site.inputs.insert(data, state.read(key, _STREAM_POSITION))
        following = site.temporary(site.operand(site.inputs[data]))
        state.write(key, _STREAM_POSITION, following)
        site.emit(deferred(record, tensors, seeds=seeds), site.inputs, [*site.outputs, following])

    return OperatorRule((record,), translate, data + 1, results=(result,))


_SEGMENTS = {
    "SUM": segments.UnsortedSegmentSum, "PROD": segments.UnsortedSegmentProd,
    "MAX": segments.UnsortedSegmentMax, "MIN": segments.UnsortedSegmentMin,
}  # fmt: skip

RULES = {
    "RFFT2D": mapped(spectral.Rfft2D, 1, ("complex",), {"lengths": pair}),
    "REAL": plain(spectral.Real, result="float"),
    "IMAG": plain(spectral.Imag, result="float"),
    "COMPLEX_ABS": plain(spectral.ComplexAbs, result="float"),
    "WHERE": plain(searching.Where, result="integer"),
    "UNIQUE": mapped(searching.Unique, results=("moved", "integer")),
    "BUCKETIZE": mapped(searching.Bucketize, 1, ("integer",), options="boundaries"),
    "NON_MAX_SUPPRESSION_V4": OperatorRule(
        (searching.NonMaxSuppression,), _suppression_v4, 5, results=("integer",) * 2
    ),
    "NON_MAX_SUPPRESSION_V5": mapped(
        searching.NonMaxSuppression, 2, ("integer", "float", "integer"), _SUPPRESSION | {"sigma": number}
    ),
    "SEGMENT_SUM": OperatorRule((segments.UnsortedSegmentSum,), _segment_sum, 2),
    **{
        f"UNSORTED_SEGMENT_{name}": mapped(record, 2, ("same",), {"count": integer})
        for name, record in _SEGMENTS.items()
    },
    "SPARSE_TO_DENSE": mapped(segments.SparseToDense, 3, tensors={"shape": integers}, order=(2, 0, 3, 1)),
    "MATRIX_DIAG": plain(rearranging.MatrixDiag, result="moved"),
    "MATRIX_SET_DIAG": plain(rearranging.MatrixSetDiag, 2, "moved"),
    "REVERSE_SEQUENCE": mapped(rearranging.ReverseSequence, 2, options="axis=seq_dim batch_axis=batch_dim"),
    "DILATE": mapped(rearranging.Dilate, 2, tensors={"dilations": integers}, order=(0, 2, 1)),
    "BITCAST": OperatorRule((rearranging.Bitcast,), _bitcast, results=("any",)),
    "BROADCAST_ARGS": plain(rearranging.BroadcastArgs, 2),
    "FAKE_QUANT": mapped(rearranging.FakeQuant, options="low=min high=max bits=num_bits narrow_range"),
    "CONV_3D_TRANSPOSE": OperatorRule(
        (upsampling.TransposeConv3D,), _conv_3d_transpose, 3, 1, order=(2, 1, 3, 0)
    ),
    "HASHTABLE_LOOKUP": mapped(lookup.HashtableLookup, 3, ("same", "integer"), source=2),
    "LSH_PROJECTION": OperatorRule((lookup.LshProjection,), _lsh_projection, 2, 1, ("integer",)),
    "RANDOM_UNIFORM": _random(sampling.RandomUniform, 0, "float", {"shape": integers}),
    "RANDOM_STANDARD_NORMAL": _random(sampling.RandomStandardNormal, 0, "float", {"shape": integers}),
    "MULTINOMIAL": _random(sampling.Multinomial, 1, "integer", {"samples": integer}),
}

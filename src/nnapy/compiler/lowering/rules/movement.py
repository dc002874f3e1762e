"""Operations that only move data. Most are a new view of the same buffer, and so cost nothing."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from nnapy.compiler.ir.emitter import Emitter
from nnapy.compiler.ir.expr import const, coordinate, load
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering.held import Held, Lowering, Rule, Rules
from nnapy.compiler.opening.records import Placing, SizeTensor
from nnapy.graph import Op, Operand, Shape
from nnapy.graph.size import as_ruled, is_open
from nnapy.ops import blocks, joining, padding, shaping, slicing

Record = TypeVar("Record", bound=Op)


def _moving(move: Callable[[Record, Emitter, View], View]) -> Rule:
    def rule(op: Record, emit: Lowering, out: Operand, x: Held) -> Held:
        return emit.converted(x.seen_as(move(op, emit, x.view)), out)

    return rule


def _slice(op: slicing.Slice | slicing.StridedSlice, emit: Emitter, x: View) -> View:
    return x.select(*as_ruled(op.index, x.shape))


def _transpose(op: shaping.Transpose, emit: Emitter, x: View) -> View:
    return x.transpose(op.order(x.rank))


def _broadcast(op: shaping.BroadcastTo, emit: Emitter, x: View) -> View:
    return x.broadcast(op.shape)


def _fill(op: shaping.Fill, emit: Emitter, x: View) -> View:
    return x.restride(op.shape, (0,) * len(op.shape))


def _reverse(op: shaping.Reverse, emit: Emitter, x: View) -> View:
    for axis in op.axes:
        x = x.along(axis, slice(None, None, -1))
    return x


def _tile(op: shaping.TileOp, emit: Emitter, x: View) -> View:
    for axis in reversed(range(x.rank)):
        x = x.expand(axis, op.multiples[axis])
    return x


def _shuffle(op: shaping.ChannelShuffle, emit: Emitter, x: View) -> View:
    grouped = (math.prod(x.shape[: op.axis]), op.groups, x.shape[op.axis] // op.groups)
    return emit.reshape(x, (*grouped, x.size // math.prod(grouped))).transpose((0, 2, 1, 3))


def _depth_to_space(op: blocks.DepthToSpace, emit: Emitter, x: View) -> View:
    return x.regroup(3, 4, (op.block, op.block, x.shape[3] // op.block**2)).transpose((0, 1, 3, 2, 4, 5))


def _in_blocks(x: View, block: Shape) -> View:
    """[batch, rows, block height, columns, block width, channels]"""
    for axis, side in reversed(list(enumerate(block, 1))):
        x = x.regroup(axis, axis + 1, (x.shape[axis] // side, side))
    return x


def _space_to_depth(op: blocks.SpaceToDepth, emit: Emitter, x: View) -> View:
    return _in_blocks(x, (op.block,) * 2).transpose((0, 1, 3, 2, 4, 5))


def _space_to_batch(op: blocks.SpaceToBatch, emit: Lowering, out: Operand, x: Held) -> Held:
    x = emit.converted(x, out)
    padded = emit.pad(x.view, [(0, 0), *op.paddings, (0, 0)], x.zero)
    return x.seen_as(_in_blocks(padded, op.block).transpose(op.batch_first()))


def _batch_to_space(op: blocks.BatchToSpace, emit: Emitter, x: View) -> View:
    images = x.shape[0] // math.prod(op.block)
    spread = x.regroup(0, 1, (*op.block, images)).transpose(np.argsort(op.batch_first()).tolist())
    size = [length * side for length, side in zip(x.shape[1:-1], op.block, strict=True)]
    kept = (slice(before, length - after) for length, (before, after) in zip(size, op.crops, strict=True))
    return emit.reshape(spread, (images, *size, x.shape[-1])).select(slice(None), *kept)


def _regions(axis: int, lengths: Sequence[int]) -> list[tuple[slice, ...]]:
    edges = itertools.accumulate(lengths, initial=0)
    return [(*[slice(None)] * axis, slice(start, stop)) for start, stop in itertools.pairwise(edges)]


def joined(emit: Emitter, parts: Sequence[View], axis: int) -> View:
    lengths = [part.shape[axis] for part in parts]
    shape = (*parts[0].shape[:axis], sum(lengths), *parts[0].shape[axis + 1 :])
    return emit.assemble(shape, list(zip(_regions(axis, lengths), map(load, parts), strict=True)))


def _join(op: joining.Join, emit: Lowering, out: Operand, *parts: Held) -> Held:
    axis = op.axis % out.rank
    alike = emit.alike(parts, out)
    views = [part.view.expand(axis, 1) if isinstance(op, joining.Pack) else part.view for part in alike]
    return alike[0].seen_as(joined(emit, views, axis))


def _part(op: joining.Parting, emit: Lowering, outs: list[Operand], x: Held) -> list[Held]:
    regions = _regions(op.axis % x.view.rank, as_ruled(op.lengths, x.shape[op.axis]))
    return [emit.converted(x.seen_as(x.view.select(*at)), out) for at, out in zip(regions, outs, strict=True)]


def _pad(op: padding.Pad, emit: Lowering, out: Operand, x: Held) -> Held:
    x = emit.converted(x, out)
    return x.seen_as(emit.pad(x.view, op.paddings, x.zero))._replace(unpadded=(x.view, op.paddings))


def _pad_with_value(op: padding.PadV2, emit: Lowering, out: Operand, x: Held, value: Held) -> Held:
    x, value = emit.alike([x, value], out)
    return x.seen_as(emit.pad(x.view, op.paddings, value.view.restride((), ())))


def _mirror(op: padding.MirrorPad, emit: Emitter, x: View) -> View:
    edge = int(op.mode == "reflect")
    for axis, (before, after) in enumerate(op.paddings):
        if before or after:
            mirrored, end = x.along(axis, slice(None, None, -1)), x.shape[axis] - edge
            parts = [
                mirrored.along(axis, slice(end - before, end)),
                x,
                mirrored.along(axis, slice(edge, edge + after)),
            ]
            x = joined(emit, parts, axis)
    return x


def _range(op: shaping.Range, emit: Lowering, out: Operand) -> Held:
    """For one that is open, or was too long to fold."""
    if not is_open(op.start, op.delta, *out.dims):
        return Held.of(View.constant(op.reference([], [out])[0]), out)
    start, delta = (const(number, out.dtype) for number in (op.start, op.delta))
    return Held.of(emit.map(coordinate(out.dims, 0).cast(out.dtype) * delta + start, out.dims), out)


def _sizes(op: SizeTensor, emit: Lowering, out: Operand) -> Held:
    parts = [((slice(at, at + 1),), const(size, out.dtype)) for at, size in enumerate(op.sizes)]
    return Held.of(emit.assemble((len(parts),), parts), out)


def _place(op: Placing, emit: Lowering, out: Operand, x: Held, piece: Held) -> Held:
    x, piece = emit.alike([x, piece], out)
    axes = zip(op.start, piece.shape, x.shape, strict=True)
    widths = [(first, length - first - part) for first, part, length in axes]
    return x.seen_as(emit.pad(piece.view, widths, x.view))


RULES: Rules = {
    shaping.Range: _range,
    SizeTensor: _sizes,
    Placing: _place,
    **dict.fromkeys((shaping.Reshape, shaping.Squeeze, shaping.ExpandDims), _moving(lambda op, emit, x: x)),
    **dict.fromkeys((slicing.Slice, slicing.StridedSlice), _moving(_slice)),
    shaping.Transpose: _moving(_transpose),
    shaping.Reverse: _moving(_reverse),
    shaping.TileOp: _moving(_tile),
    shaping.BroadcastTo: _moving(_broadcast),
    shaping.Fill: _moving(_fill),
    shaping.ChannelShuffle: _moving(_shuffle),
    blocks.DepthToSpace: _moving(_depth_to_space),
    blocks.SpaceToDepth: _moving(_space_to_depth),
    blocks.SpaceToBatch: _space_to_batch,
    blocks.BatchToSpace: _moving(_batch_to_space),
    joining.Concatenation: _join,
    joining.Pack: _join,
    joining.Split: _part,
    joining.Unpack: _part,
    padding.Pad: _pad,
    padding.PadV2: _pad_with_value,
    padding.MirrorPad: _moving(_mirror),
}

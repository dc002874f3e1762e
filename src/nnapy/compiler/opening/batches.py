"""Runs an open batch of large images one image at a time, where no operation mixes them.

Code for a single image is banded and shared among threads by its lines, which an open batch is not.
"""

import math

from nnapy.compiler.opening.records import Inlined, Measuring, with_sizes
from nnapy.graph import Graph, Op, Operand, Operation
from nnapy.graph.size import Unknown, divided, same, size_of, typical, unknowns_of
from nnapy.ops import (
    blocks,
    joining,
    linear,
    normalization,
    padding,
    pooling,
    reduction,
    resize,
    shaping,
    slicing,
)
from nnapy.ops.base.function import Elementwise
from nnapy.ops.base.weighted import Weighted
from nnapy.ops.control.scan import Scan

# Smaller images gain more from sharing each read of the weights.
LEAST_PIXELS = 96 * 96
# These keep the order of the elements, or of the rows, so the first axis may take others in.
_REGROUPING = (shaping.Reshape, shaping.Squeeze, shaping.ExpandDims, linear.FullyConnected)
# These treat the items of the first axis apart, if it keeps its length and is not their `axis`.
_APART = (
    *(Elementwise, Weighted, linear.BatchMatMul, pooling.Pool2D, resize.Resize, padding.Padded, slicing.Cut),
    *(joining.Join, joining.Parting, reduction.Reducing, reduction.ArgExtreme, normalization.AlongAxis),
    *(normalization.InstanceNormalization, blocks.DepthToSpace, blocks.SpaceToDepth),
    *(shaping.Transpose, shaping.TileOp, shaping.BroadcastTo, shaping.Fill),
)


def image_by_image(graph: Graph, measures: list[Measuring]) -> Graph:
    """`graph` has been opened, and reads no size from data."""
    images = [x.dims for x in graph.parameters if x.is_static and x.rank >= 4 and unknowns_of(x.dims[0])]
    if not images or typical(math.prod(images[0][1:-1])) < LEAST_PIXELS:
        return graph
    batch = unknowns_of(images[0][0]).pop()
    stepped = [index for index in graph.inputs if _is_batched(graph.operands[index], batch)]
    ends = [graph.operands[index].dims[:1] for index in (*stepped, *graph.outputs)]
    if (
        set(ends) != {(size_of(batch),)}
        or set(graph.outputs) & set(graph.inputs)
        or not _keeps_apart(graph, batch)
    ):
        return graph
    shared = (index for index in graph.inputs if index not in stepped and graph.operands[index].is_static)
    body = _for_one(graph, batch)._replace(inputs=(*stepped, *shared))
    scan = Operation(Scan(body=body, carried=0, stepped=len(stepped)), body.inputs, graph.outputs)
    return graph._replace(operations=(*(Operation(measure, (), ()) for measure in measures), scan))


def _is_batched(operand: Operand, batch: Unknown) -> bool:
    return operand.is_static and any(batch in unknowns_of(length) for length in operand.dims)


def _keeps_apart(graph: Graph, batch: Unknown) -> bool:
    for operation in graph.pruned().operations:
        op, operands = operation.op, [graph.operands[i] for i in (*operation.reads, *operation.outputs)]
        batched = [x.dims for x in operands if _is_batched(x, batch)]
        for first, *rest in batched:
            each, left = divided(first, size_of(batch))
            if left or any(batch in unknowns_of(length) for length in (each, *rest)):
                return False
        if isinstance(op, Inlined):
            is_apart = _keeps_apart(op.body, batch)
        elif not batched:
            is_apart = with_sizes(op, lambda u: 1 if u == batch else size_of(u)) == op and not any(
                op.subgraphs()
            )
        else:
            outputs = graph.outputs_of(operation)
            is_apart = all(_is_batched(x, batch) for x in outputs) and _is_apart(op, operands, batched, batch)
        if not is_apart:
            return False
    return True


def _is_apart(op: Op, operands: list[Operand], batched: list[tuple[int, ...]], batch: Unknown) -> bool:
    if isinstance(op, Weighted) and any(_is_batched(x, batch) for x in operands[1:-1]):
        return False
    if isinstance(op, _REGROUPING):
        return True
    is_along = (
        getattr(op, "axis", 1) in (0, -len(batched[0])) or min(getattr(op, "strides", ()), default=1) < 0
    )
    is_product = isinstance(op, linear.BatchMatMul) and min(map(len, batched)) < 3
    return (
        isinstance(op, _APART)
        and not (is_along or is_product)
        and all(same(x[0], batched[0][0]) for x in batched)
    )


def _for_one(graph: Graph, batch: Unknown) -> Graph:
    def one(unknown: Unknown) -> int:
        return 1 if unknown == batch else size_of(unknown)

    def single(op: Op) -> Op:
        return op.replace(body=_for_one(op.body, batch)) if isinstance(op, Inlined) else with_sizes(op, one)

    return graph._replace(
        operands=tuple(with_sizes(operand, one) for operand in graph.operands),
        operations=tuple(each._replace(op=single(each.op)) for each in graph.pruned().operations),
    )

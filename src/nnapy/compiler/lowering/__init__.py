"""Turns a graph into a program."""

import itertools
from collections.abc import Sequence

import numpy as np

from nnapy.compiler.ir.expr import const, load
from nnapy.compiler.ir.steps import Branch, Item, Loop, Measure, Program, Step, live
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering import control
from nnapy.compiler.lowering.held import Held, Lowering
from nnapy.compiler.lowering.rules import RULES
from nnapy.compiler.opening import opened
from nnapy.compiler.opening.records import Inlined, Measuring
from nnapy.compiler.passes.cropping import crop
from nnapy.compiler.passes.fusion import fuse
from nnapy.compiler.passes.in_place import in_place
from nnapy.compiler.passes.tables import tabulate
from nnapy.graph import DType, Graph, Op, Operand, Shape
from nnapy.graph.size import NotOpen, Unknown, is_open
from nnapy.ops.attributes import nhwc_shape
from nnapy.ops.base.counted import WithRoom
from nnapy.ops.control import If, While
from nnapy.ops.control.scan import Scan
from nnapy.ops.convolution import TransposeConv2D
from nnapy.ops.joining import Parting


def lower(graph: Graph, byte_type: DType | None = None, lookup_cost: int = 0) -> Program:
    """The fused program of a graph that has been specialised, and that `support` has accepted.

    Quantized bytes are held as `byte_type` between steps. A table replaces any formula from byte to
    byte that takes more than `lookup_cost` operations. Raises NotOpen if a length cannot stay open.
    """
    operands = len(graph.operands)
    graph, given, unknowns, _ = opened(graph)
    emit, declared = Lowering(byte_type, given), graph.parameters
    emit.steps.append(emit.gate)
    inputs = [control.external(x) if x.is_static and x.value is None else None for x in declared]
    tensors = [view and Held.of(view, operand) for view, operand in zip(inputs, declared, strict=True)]
    results = _walk(emit, graph, tensors, _owners(graph, operands))
    emit.operands = ()
    outputs = [
        emit.write(
            control.external(out) if emit.is_foreseen(*out.dims) else control.kept(out), result.stored()
        )
        for result, out in zip(results, graph.results, strict=True)
    ]
    last, numbers = Measure(assigned=[]), itertools.count(unknowns)

    def reported(length: int) -> int:
        if not is_open(length):
            return length
        unknown = Unknown(next(numbers), 0, 0)
        (emit.gate if emit.is_foreseen(length) else last).assigned.append((unknown, length))
        return ~unknown.number

    shapes: list[Shape] = [tuple(map(reported, view.shape)) for view in outputs]
    return Program(_optimised([*emit.steps, last], lookup_cost), inputs, outputs, shapes, next(numbers))


def _owners(graph: Graph, operands: int) -> list[tuple[int, ...]]:
    """For each operation, those of the first `operands` that it computes, or else that the next one does."""
    owners: list[tuple[int, ...]] = [()]
    for operation in reversed(graph.operations):
        owners.append(tuple(index for index in operation.outputs if index < operands) or owners[-1])
    return owners[::-1]


def _optimised(items: list[Item], lookup_cost: int) -> list[Item]:
    def each(item: Item) -> Item:
        if isinstance(item, Loop):
            return item._replace(body=_optimised(item.body, lookup_cost))
        if isinstance(item, Branch):
            test, then, otherwise = (_optimised(part, lookup_cost) for part in item.parts)
            return item._replace(
                test=test, then=in_place(then) if item.repeats else then, otherwise=otherwise
            )
        return item

    return [
        item.with_formulas(lambda formula: tabulate(formula, lookup_cost)) if isinstance(item, Step) else item
        for item in crop(fuse(live(list(map(each, items)))))
    ]


def _walk(
    emit: Lowering, graph: Graph, inputs: Sequence[Held | None], owners: Sequence[tuple[int, ...]] = ()
) -> list[Held]:
    tensors = {index: tensor for index, tensor in zip(graph.inputs, inputs, strict=True) if tensor}

    def tensor_of(index: int) -> Held:
        if index not in tensors:
            operand = graph.operands[index]
            tensors[index] = Held.of(View.constant(operand.data), operand)
        return tensors[index]

    for position, operation in enumerate(graph.operations):
        if owners:
            emit.operands = owners[position]
        outs = graph.outputs_of(operation)
        sources = [None if index is None else tensor_of(index) for index in operation.inputs]
        is_foldable = outs and not is_open(*(out.size for out in outs)) and not any(operation.op.subgraphs())
        if (
            owners
            and is_foldable
            and all(tensors[i].view.is_constant and not tensors[i].view.is_open for i in operation.reads)
        ):
            sources = _at_run_time(emit, sources)
        results = _lowered(emit, operation.op, outs, sources)
        for index, result, out in zip(operation.outputs, results, outs, strict=True):
            if result.shape != out.dims:
                result = result.seen_as(emit.reshape(result.view, out.dims))
            tensors[index] = result._replace(declared=out)
    return [tensor_of(index) for index in graph.outputs]


def _at_run_time(emit: Lowering, constants: list[Held | None]) -> list[Held | None]:
    """With the first as a temporary. Folding left their operation as too costly, so lowering must as well."""
    if not constants or (first := constants[0]) is None:
        return constants
    copy = emit.write(View.new(first.view.dtype, first.shape), load(first.view))
    return [Held(copy, first.quantization, first.declared._replace(value=None)), *constants[1:]]


def _lowered(emit: Lowering, op: Op, outs: list[Operand], inputs: list[Held | None]) -> list[Held]:
    given = list(filter(None, inputs))
    if isinstance(op, Measuring):
        elements = [x.view.select(*index) for x in given for index in np.ndindex(x.shape)]
        emit.measure(op.number, list(zip(op.unknowns, elements, strict=True)), list(op.requirements.sizes))
        return []
    if isinstance(op, Inlined):
        results = control.called(_walk, emit, op.body, given)
        return [control.passed(emit, *pair) for pair in zip(results, outs, strict=True)]
    if isinstance(op, If):
        return control.branched(_walk, emit, op, outs, given)
    if isinstance(op, While):
        return control.repeated(_walk, emit, op, outs, given)
    if not any(out.size for out in outs):
        return [Held.of(emit.map(const(0, out.dtype), out.dims), out) for out in outs]
    if isinstance(op, Scan):
        return control.scanned(_walk, emit, op, outs, given)
    if getattr(op, "layout", None) == "NCHW" and len(outs) == 1:
        return [_channels_last(emit, op, outs[0], inputs)]
    op = op.op if isinstance(op, WithRoom) else op
    if type(op) not in RULES:
        raise NotOpen(f"{op.name} is compiled only where it can be folded")
    lowered = RULES[type(op)](
        op, emit, outs if len(outs) > 1 or isinstance(op, Parting) else outs[0], *inputs
    )
    return lowered if isinstance(lowered, list) else [lowered]


def _channels_last(emit: Lowering, op: Op, out: Operand, inputs: list[Held | None]) -> Held:
    """Rules see only NHWC. The transposes are views, which cancel between one operation and the next."""
    x, *rest = inputs
    assert x is not None
    op = op.replace(layout="NHWC")
    if isinstance(op, TransposeConv2D) and op.output_shape:
        op = op.replace(output_shape=nhwc_shape(op.output_shape, "NCHW"))
    inner = out._replace(shape=nhwc_shape(out.dims, "NCHW"))
    image = Held(x.view.transpose((0, 2, 3, 1)), x.quantization, x.declared)
    (result,) = _lowered(emit, op, [inner], [image, *rest])
    return result.seen_as(emit.reshape(result.view, inner.dims).transpose((0, 3, 1, 2)))

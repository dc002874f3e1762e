"""Turns a graph of static shapes into a program."""

from collections.abc import Sequence

from nnapy.compiler.ir.expr import const, load
from nnapy.compiler.ir.steps import Loop, Port, Program, Step, live
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering.held import Held, Lowering
from nnapy.compiler.lowering.rules import RULES
from nnapy.compiler.passes.cropping import crop
from nnapy.compiler.passes.fusion import fuse
from nnapy.compiler.passes.tables import tabulate
from nnapy.graph import DType, Graph, GraphBuilder, Op, Operand
from nnapy.ops.attributes import nhwc_shape
from nnapy.ops.base.counted import Padded
from nnapy.ops.composite import Composite
from nnapy.ops.control.scan import Scan
from nnapy.ops.convolution import TransposeConv2D
from nnapy.ops.evaluate import specialize
from nnapy.ops.joining import Parting


def lower(graph: Graph, byte_type: DType | None = None, lookup_cost: int = 0) -> Program:
    """The fused program of a graph that `specialize` has made static, and `support` has accepted.

    Quantized bytes are held as `byte_type` between steps. A table replaces any formula from byte to
    byte that takes more than `lookup_cost` operations.
    """
    emit = Lowering(byte_type)
    declared = graph.parameters
    inputs = [
        _external(operand) if operand.is_static and operand.value is None else None for operand in declared
    ]
    given = [view and Held.of(view, operand) for view, operand in zip(inputs, declared, strict=True)]
    outputs = _outputs(emit, graph, given, is_outermost=True)
    return Program(_optimised(emit.steps, lookup_cost), inputs, outputs)


def _external(operand: Operand) -> View:
    return View.new(operand.dtype, operand.dims, external=True)


def _optimised(steps: list[Step | Loop], lookup_cost: int) -> list[Step | Loop]:
    return [
        step._replace(body=_optimised(step.body, lookup_cost))
        if isinstance(step, Loop)
        else step.with_formulas(lambda formula: tabulate(formula, lookup_cost))
        for step in crop(fuse(live(steps)))
    ]


def _outputs(emit: Lowering, graph: Graph, inputs: Sequence[Held | None], is_outermost: bool) -> list[View]:
    """Lowers `graph`, writing its results to new external buffers."""
    results = _walk(emit, graph, inputs, is_outermost)
    if is_outermost:
        emit.operands = ()
    return [emit.write(_external(result.declared), result.stored()) for result in results]


def _walk(emit: Lowering, graph: Graph, inputs: Sequence[Held | None], is_outermost: bool) -> list[Held]:
    tensors = {index: tensor for index, tensor in zip(graph.inputs, inputs, strict=True) if tensor}

    def tensor_of(index: int) -> Held:
        if index not in tensors:
            operand = graph.operands[index]
            tensors[index] = Held.of(View.constant(operand.data), operand)
        return tensors[index]

    for operation in graph.operations:
        if is_outermost:
            emit.operands = operation.outputs
        outs = graph.outputs_of(operation)
        sources = [None if index is None else tensor_of(index) for index in operation.inputs]
        if is_outermost and all(tensors[index].view.is_constant for index in operation.reads):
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
    if not any(out.size for out in outs):
        return [Held.of(emit.map(const(0, out.dtype), out.dims), out) for out in outs]
    if isinstance(op, Composite):
        return _decomposed(emit, op, outs, inputs)
    if isinstance(op, Scan):
        return _scanned(emit, op, outs, list(filter(None, inputs)))
    if getattr(op, "layout", None) == "NCHW" and len(outs) == 1:
        return [_channels_last(emit, op, outs[0], inputs)]
    op = op.op if isinstance(op, Padded) else op
    results = RULES[type(op)](
        op, emit, outs if len(outs) > 1 or isinstance(op, Parting) else outs[0], *inputs
    )
    return results if isinstance(results, list) else [results]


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


def _decomposed(emit: Lowering, op: Composite, outs: list[Operand], inputs: list[Held | None]) -> list[Held]:
    builder = GraphBuilder()
    sources = [None if tensor is None else builder.add(tensor.declared) for tensor in inputs]
    results = [builder.add(out) for out in outs]
    op.decompose(builder, sources, results)
    graph = specialize(builder.build([index for index in sources if index is not None], results))
    return _walk(emit, graph, list(filter(None, inputs)), is_outermost=False)


def _scanned(emit: Lowering, op: Scan, outs: list[Operand], inputs: list[Held]) -> list[Held]:
    """Each state has a row for every step and one more: the body reads one row and writes the next."""
    length = inputs[op.carried].shape[0]
    order = slice(None, None, -1 if op.reverse else 1)
    histories = [View.new(state.declared.dtype, (length + 1, *state.shape)) for state in inputs[: op.carried]]
    for history, state in zip(histories, inputs, strict=False):
        emit.write(history.select(0), state.stored())
    stacks = [View.new(out.dtype, out.dims) for out in outs[op.carried :]]

    body, ports, given = Lowering(emit.byte_type), [], []
    body.operands = emit.operands
    for place, tensor in enumerate(inputs):
        operand = op.body.operands[op.body.inputs[place]]
        if place >= op.carried + op.stepped and tensor.view.is_constant:
            given.append(tensor)
            continue
        if place < op.carried:
            outer = histories[place].select(slice(length))
        else:
            whole = emit.dense(emit.map(tensor.stored(), tensor.shape))
            outer = whole.select(order) if place < op.carried + op.stepped else whole.expand(0, length)
        given.append(Held.of(_external(operand), operand))
        ports.append(Port(given[-1].view.buffer, outer))
    results = _outputs(body, specialize(op.body), given, is_outermost=False)
    targets = [history.select(slice(1, None)) for history in histories] + [
        stack.select(order) for stack in stacks
    ]
    written = (Port(result.buffer, target) for result, target in zip(results, targets, strict=True))
    emit.steps.append(Loop(length, body.steps, tuple(ports), tuple(written)))
    views = [history.select(length) for history in histories] + stacks
    return [Held.of(view, out) for view, out in zip(views, outs, strict=True)]

"""Lowers the operations that call graphs. Their bodies read the tensors around them where they lie."""

from collections.abc import Callable, Sequence

from nnapy.compiler.ir.expr import load
from nnapy.compiler.ir.steps import Branch, Loop, Measure, Port, Step
from nnapy.compiler.ir.view import RawBuffer, View
from nnapy.compiler.lowering.held import Held, Lowering
from nnapy.compiler.opening.hoisting import unchanged_inputs
from nnapy.graph import Graph, Operand
from nnapy.graph.size import same, unknowns_of
from nnapy.ops.control import If, While
from nnapy.ops.control.scan import Scan

# Lowers a graph, given its inputs.
Walk = Callable[[Lowering, Graph, Sequence[Held]], list[Held]]


def external(operand: Operand) -> View:
    return View.new(operand.dtype, operand.dims, external=True)


def kept(operand: Operand) -> View:
    view = View.new(operand.dtype, operand.dims)
    view.buffer.is_kept = True
    return view


def passed(emit: Lowering, tensor: Held, operand: Operand) -> Held:
    """Stored numbers cross the edge of a graph, whatever either side takes them to mean."""
    if tensor.declared.quantization == operand.quantization:
        return tensor._replace(declared=operand)
    return Held.of(emit.map(tensor.stored(), tensor.shape), operand)


def called(walk: Walk, emit: Lowering, graph: Graph, inputs: Sequence[Held]) -> list[Held]:
    return walk(emit, graph, [passed(emit, *pair) for pair in zip(inputs, graph.parameters, strict=True)])


def branched(walk: Walk, emit: Lowering, op: If, outs: list[Operand], inputs: list[Held]) -> list[Held]:
    homes, (condition, *arguments) = list(map(kept, outs)), inputs
    arms = emit.nested(), emit.nested()
    for arm, graph in zip(arms, op.subgraphs(), strict=True):
        _deliver(arm, called(walk, arm, graph, arguments), homes)
    emit.steps.append(Branch([], condition.view, arms[0].steps, arms[1].steps, repeats=False))
    return list(map(Held.of, homes, outs))


def repeated(walk: Walk, emit: Lowering, op: While, outs: list[Operand], inputs: list[Held]) -> list[Held]:
    changing = sorted(set(range(len(inputs))) - unchanged_inputs(op.body))
    homes = [kept(op.body.parameters[position]) for position in changing]
    _deliver(emit, [inputs[position] for position in changing], homes)
    for position, home in zip(changing, homes, strict=True):
        inputs[position] = Held.of(home, op.body.parameters[position])
    test, body = emit.nested(), emit.nested()
    (verdict,) = called(walk, test, op.condition, inputs)
    condition = test.write(kept(verdict.declared), verdict.stored())
    results = called(walk, body, op.body, inputs)
    # All of the new state is computed before any of the old is replaced.
    _deliver(body, [_set_aside(body, results[position]) for position in changing], homes)
    emit.steps.append(Branch(test.steps, condition, body.steps, [], repeats=True))
    return [passed(emit, tensor, out) for tensor, out in zip(inputs, outs, strict=False)]


def _set_aside(emit: Lowering, result: Held) -> Held:
    view = emit.map(result.stored(), result.shape)
    is_own = any(isinstance(step, Step) and step.out.buffer is view.buffer for step in emit.steps)
    if not (is_own and view.buffer.is_temporary and view.is_whole):
        view = emit.write(View.new(view.dtype, view.shape), load(view))
    view.buffer.is_kept = True
    return Held.of(view, result.declared)


def _deliver(emit: Lowering, results: Sequence[Held], homes: Sequence[View]) -> None:
    """Copies each result to its home, and gives the unknowns of the home's shape their values."""
    assigned = []
    for result, home in zip(results, homes, strict=True):
        emit.write(
            View.of(RawBuffer(home.dtype, result.view.size, shares=home.buffer), result.shape),
            result.stored(),
        )
        lengths = zip(home.shape, result.shape, strict=True)
        assigned += [(unknowns_of(own).pop(), length) for own, length in lengths if not same(own, length)]
    emit.steps.append(Measure(assigned=assigned))


def scanned(walk: Walk, emit: Lowering, op: Scan, outs: list[Operand], inputs: list[Held]) -> list[Held]:
    """Each state has a row for every step and one more: the body reads one row and writes the next."""
    length = inputs[op.carried].shape[0]
    order = slice(None, None, -1 if op.reverse else 1)
    histories = [View.new(state.declared.dtype, (length + 1, *state.shape)) for state in inputs[: op.carried]]
    for history, state in zip(histories, inputs, strict=False):
        emit.write(history.select(0), state.stored())
    stacks = [View.new(out.dtype, out.dims) for out in outs[op.carried :]]

    body, ports, given = emit.nested(), [], []
    for place, tensor in enumerate(inputs):
        operand = op.body.operands[op.body.inputs[place]]
        if place >= op.carried + op.stepped and tensor.view.buffer.value is not None:
            given.append(tensor)
            continue
        if place < op.carried:
            outer = histories[place].select(slice(length))
        else:
            whole = emit.dense(emit.map(tensor.stored(), tensor.shape))
            outer = whole.select(order) if place < op.carried + op.stepped else whole.expand(0, length)
        given.append(Held.of(external(operand), operand))
        ports.append(Port(given[-1].view.buffer, outer))
    results = [
        body.write(external(result.declared), result.stored()) for result in walk(body, op.body, given)
    ]
    targets = [history.select(slice(1, None)) for history in histories] + [
        stack.select(order) for stack in stacks
    ]
    written = (Port(result.buffer, target) for result, target in zip(results, targets, strict=True))
    emit.steps.append(Loop(length, body.steps, tuple(ports), tuple(written)))
    views = [history.select(length) for history in histories] + stacks
    return [Held.of(view, out) for view, out in zip(views, outs, strict=True)]

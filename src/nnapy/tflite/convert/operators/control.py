"""Calls of other subgraphs, and resource variables."""

from collections.abc import Sequence

from nnapy.graph import BadData, Graph, GraphBuilder, Op
from nnapy.ops.control import If, While
from nnapy.tflite.convert.operators.rule import ANY_NUMBER, NodeSite, OperatorRule
from nnapy.tflite.convert.scope import GraphState, SubgraphScope


def _check_count(subject: str, declared: Sequence[int], given: Sequence[int]) -> None:
    if len(declared) != len(given):
        raise BadData(f"{subject} number {len(declared)}, but the operator has {len(given)}")


def _values(scope: SubgraphScope, tensors: Sequence[int]) -> list[int]:
    """The tensors that are not handles. A handle is followed during conversion, and never computed."""
    return [index for index in tensors if scope.tensors[index].type != "RESOURCE"]


def _pass(
    source: SubgraphScope, tensors: Sequence[int], target: SubgraphScope, receivers: Sequence[int]
) -> None:
    """Hands over the handles among `tensors`, and the values too if both scopes are in one graph."""
    for index, receiver in zip(tensors, receivers, strict=True):
        given, wanted = source.tensors[index].type, target.tensors[receiver].type
        if given != wanted and "RESOURCE" in (given, wanted):
            raise BadData(f"{target.describe(receiver)} is declared {wanted}, but receives {given}")
        if given == "RESOURCE":
            target.handles[receiver] = source.handle(index)
        elif source.state is target.state:
            target.bind(receiver, source.read(index))


def _entered(site: NodeSite, option: str, arguments: Sequence[int], state: GraphState) -> SubgraphScope:
    callee = site.scope.enter(site.options[option], state)
    _check_count(f"the inputs of subgraph {callee.number}", callee.subgraph.inputs, arguments)
    _pass(site.scope, arguments, callee, callee.subgraph.inputs)
    return callee


def _return(site: NodeSite, callee: SubgraphScope) -> None:
    _check_count(f"the outputs of subgraph {callee.number}", callee.subgraph.outputs, site.node.outputs)
    _pass(callee, callee.subgraph.outputs, site.scope, site.node.outputs)


def _composite(site: NodeSite) -> None:
    callee = _entered(site, "decomposition_subgraph_index", site.node.inputs, site.scope.state)
    callee.run()
    _return(site, callee)


def _called(site: NodeSite, options: Sequence[str], arguments: Sequence[int]) -> list[Graph]:
    """A graph for each subgraph, of which the last gives the node's outputs.

    The variables that any of them touches become further inputs and outputs, theirs and the site's.
    """
    scope, callees = site.scope, []
    for option in options:
        callee = _entered(site, option, arguments, GraphState(GraphBuilder()))
        inputs = [callee.define(index) for index in _values(callee, callee.subgraph.inputs)]
        callee.run()
        outputs = [callee.read(index) for index in _values(callee, callee.subgraph.outputs)]
        callees.append((callee, inputs, outputs))
    _return(site, callee)
    site.inputs = [scope.read(index) for index in _values(scope, site.node.inputs)]
    site.outputs = [scope.define(index) for index in _values(scope, site.node.outputs)]
    for result, output in zip(outputs, site.outputs, strict=True):
        given, wanted = callee.builder.operands[result], site.operand(output)
        if given.dtype != wanted.dtype:
            raise BadData(
                f"its output {wanted.name!r} is declared {wanted.dtype}, but receives {given.dtype}"
            )
    variables = {key: tensor for callee, _, _ in callees for key, tensor in callee.state.declared.items()}
    for key, tensor in variables.items():
        for callee, _, _ in callees:
            callee.state.read(key, tensor)
        site.inputs.append(scope.state.read(key, tensor))
        site.outputs.append(site.temporary(site.operand(site.inputs[-1])))
        scope.state.write(key, tensor, site.outputs[-1])
    return [callee.state.graph(inputs, outputs, list(variables)) for callee, inputs, outputs in callees]


def _if(site: NodeSite) -> Op:
    then, otherwise = _called(site, ("then_subgraph_index", "else_subgraph_index"), site.node.inputs[1:])
    return If(then_graph=then, else_graph=otherwise)


def _while(site: NodeSite) -> Op:
    _check_count("its inputs", site.node.inputs, site.node.outputs)
    condition, body = _called(site, ("cond_subgraph_index", "body_subgraph_index"), site.node.inputs)
    hidden = len(site.inputs) - len(_values(site.scope, site.node.inputs))
    if hidden and condition.outputs[-hidden:] != condition.inputs[-hidden:]:
        raise BadData("its condition assigns to a variable, which is not supported")
    condition = condition._replace(outputs=condition.outputs[: len(condition.outputs) - hidden])
    return While(condition=condition, body=body, count=len(site.outputs))


def _var_handle(site: NodeSite) -> None:
    key = f"variable {site.options['shared_name']!r} of container {site.options['container']!r}"
    site.scope.handles[site.node.outputs[0]] = key


def _read_variable(site: NodeSite) -> None:
    scope, (handle,), (output,) = site.scope, site.node.inputs, site.node.outputs
    scope.bind(output, scope.state.read(scope.handle(handle), scope.tensors[output]))


def _assign_variable(site: NodeSite) -> None:
    scope, (handle, value) = site.scope, site.node.inputs
    scope.state.write(scope.handle(handle), scope.tensors[value], scope.read(value))


RULES = {
    "IF": OperatorRule((If,), _if, 1, ANY_NUMBER, "any", manual=True),
    "WHILE": OperatorRule((While,), _while, 0, ANY_NUMBER, "any", manual=True),
    "STABLEHLO_COMPOSITE": OperatorRule((), _composite, 0, ANY_NUMBER, "any", manual=True),
    "VAR_HANDLE": OperatorRule((), _var_handle, 0, manual=True),
    "READ_VARIABLE": OperatorRule((), _read_variable, manual=True),
    "ASSIGN_VARIABLE": OperatorRule((), _assign_variable, 2, results=(), manual=True),
    # Its subgraph gives the variables their initial values.
    "CALL_ONCE": OperatorRule((), lambda site: None, 0, results=(), manual=True),
}

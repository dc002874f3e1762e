"""Converts a subgraph of a .tflite model into a Graph."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnapy.graph import Array, BadData, Graph, GraphBuilder, limits
from nnapy.loading import StateVariable
from nnapy.ops.evaluate import evaluate
from nnapy.tflite.convert.operators import rule_for
from nnapy.tflite.convert.scope import GraphState, SubgraphScope
from nnapy.tflite.file import storage
from nnapy.tflite.file.description import ModelFile, Node

_ADVICE = {
    "Flex": "a Flex operator needs TensorFlow itself: convert the model without SELECT_TF_OPS",
    "edgetpu": "the model was compiled for an Edge TPU: use the file that it was compiled from",
    "": "a custom operator can be supplied with nnapy.tflite.register_custom_op",
}


class Converted(NamedTuple):
    """Each variable is a further input and a further output of the graph, after the subgraph's own."""

    graph: Graph
    variables: tuple[StateVariable, ...]


def convert(model: ModelFile, subgraph: int = 0, outputs: Sequence[int] | None = None) -> Converted:
    """The graph whose operand indexes are the subgraph's tensor indexes. Raises BadData.

    Only constants have shapes: `specialize` infers the rest from those of the inputs.
    """
    check_supported(model, subgraph)
    scope, graph = _converted(model, subgraph, outputs)
    state = scope.state
    initial = _initial_values(model) if state.entering else {}
    variables = []
    for key, tensor in state.declared.items():
        value = np.array(initial[key]) if key in initial else storage.cleared(tensor)
        if value.dtype != tensor.dtype:
            raise BadData(f"the variable {key!r} starts as {value.dtype}, but is used as {tensor.dtype}")
        variables.append(StateVariable(key, value, scope.variable_tensors.get(key)))
    return Converted(graph, tuple(variables))


def check_supported(model: ModelFile, subgraph: int | None = None) -> None:
    """Refuses, all in one message, the operators that cannot run.

    They are looked for in `subgraph`, by default in the first and those with a signature, and in
    all that these call. Calls that form a cycle, or go too deep or too wide, are refused too.
    """
    entries = [0, *(s.subgraph for s in model.signatures)] if subgraph is None else [subgraph]
    costs: dict[int, _Cost] = {}
    for number in entries:
        _measure(model, (number,), costs)
    nodes = [node for number in costs for node in model.subgraphs[number].nodes if rule_for(node) is None]
    if not nodes:
        return
    names = sorted({node.name if node.custom_options is None else repr(node.name) for node in nodes})
    advice = {
        next(text for prefix, text in _ADVICE.items() if node.name.startswith(prefix))
        for node in nodes
        if node.custom_options is not None
    }
    raise BadData("; ".join([f"the model has unsupported operators: {', '.join(names)}", *sorted(advice)]))


class _Cost(NamedTuple):
    """Of a subgraph with every call written out."""

    depth: int
    size: int


def _measure(model: ModelFile, path: tuple[int, ...], costs: dict[int, _Cost]) -> _Cost:
    *callers, number = path
    if not 0 <= number < len(model.subgraphs):
        raise BadData(f"subgraph {number} is called, but the model has {len(model.subgraphs)}")
    if number in callers:
        raise BadData(f"subgraphs call each other in a cycle: {' → '.join(map(str, path))}")
    limits.NESTING.check(len(callers))
    if number not in costs:
        subgraph = model.subgraphs[number]
        called = [
            _measure(model, (*path, callee), costs) for node in subgraph.nodes for callee in node.callees
        ]
        own = max(len(subgraph.nodes), len(subgraph.tensors) // 4, 1)
        cost = _Cost(max((c.depth + 1 for c in called), default=0), own + sum(c.size for c in called))
        limits.NESTING.check(cost.depth)
        limits.OPERATIONS.check(cost.size)
        costs[number] = cost
    return costs[number]


def _translate(scope: SubgraphScope, node: Node) -> None:
    rule = rule_for(node)
    assert rule is not None, "check_supported comes first"
    rule.apply(scope, node)


def _converted(model: ModelFile, number: int, outputs: Sequence[int] | None) -> tuple[SubgraphScope, Graph]:
    scope = SubgraphScope(model, number, GraphState(GraphBuilder()), _translate)
    inputs = [scope.define(index) for index in scope.subgraph.inputs]
    scope.run()
    results = [scope.read(index) for index in (scope.subgraph.outputs if outputs is None else outputs)]
    return scope, scope.state.graph(inputs, results, list(scope.state.declared))


def _initial_values(model: ModelFile) -> dict[str, Array]:
    """What the subgraphs that CALL_ONCE names leave in the resource variables."""
    nodes = (node for subgraph in model.subgraphs for node in subgraph.nodes if node.name == "CALL_ONCE")
    values: dict[str, Array] = {}
    for number in dict.fromkeys(callee for node in nodes for callee in node.callees):
        check_supported(model, number)
        if model.subgraphs[number].inputs:
            raise BadData(f"subgraph {number} is run by CALL_ONCE, so it cannot have inputs")
        scope, graph = _converted(model, number, ())
        declared = scope.state.declared
        before = [values[key] if key in values else storage.cleared(declared[key]) for key in declared]
        values.update(zip(declared, evaluate(graph, before), strict=True))
    return values

"""What Android makes of an output whose declared scale or zero point its operation does not allow."""

from nnapy.graph import Graph
from nnapy.ops.base.deferred import Deferred
from nnapy.ops.nnapi.forms import forms
from nnapy.ops.nnapi.rules import Implied, wrong_quantization


def with_implied_quantization(graph: Graph) -> Graph:
    """A temporary silently takes the right quantization. For an output of the graph, this raises BadData."""
    operands, results = list(graph.operands), set(graph.outputs)
    for number, (op, reads, writes) in enumerate(graph.operations):
        for body in op.subgraphs():
            with_implied_quantization(body)
        known = forms(op.record if isinstance(op, Deferred) else type(op))
        # NNAPI's rules do not bind what another format declared.
        if not known or any(operands[index].code is None for index in writes):
            continue
        inputs = [None if index is None else operands[index] for index in reads]
        for scope in known[0].signature.scope:
            if not isinstance(scope, Implied):
                continue
            for position, wanted in scope.conflicts(inputs, [operands[index] for index in writes]):
                index = writes[position]
                if index in results:
                    raise wrong_quantization(position, operands[index], wanted).within(
                        f"operation {number} ({op.name})"
                    )
                operands[index] = operands[index]._replace(quantization=wanted)
    return graph._replace(operands=tuple(operands))

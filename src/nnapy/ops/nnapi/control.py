"""What NNAPI demands of IF and WHILE. The subgraphs' slots are None when a graph is only classified."""

from collections.abc import Sequence

from nnapy.graph import BadData, Inputs, Operand
from nnapy.ops.base.agreement import check_same_type, combined
from nnapy.ops.nnapi.rules import graph_of
from nnapy.ops.nnapi.signature import BOOL8, MODEL, Attribute, Data, Signature, since


def _check_condition(operand: Operand | None) -> None:
    if operand is None or operand.dtype != bool or operand.shape != (1,):
        raise BadData(f"the condition must be bool[1], not {operand}")


def _check_fit(subject: str, inner: Sequence[Operand], outer: Inputs) -> None:
    if len(inner) != len(outer):
        raise BadData(f"{subject} must number {len(outer)}, not {len(inner)}")
    for position, (operand, other) in enumerate(zip(inner, outer, strict=True)):
        if other is not None:
            with BadData.raised_in(f"number {position} of {subject}"):
                check_same_type(operand, other)
                combined(operand.shape, other.shape)


def _branches_fit(inputs: Inputs, outputs: Sequence[Operand]) -> None:
    _check_condition(inputs[0])
    for role, model in zip(("then", "else"), inputs[1:3], strict=True):
        if model is not None:
            _check_fit(f"the {role} model's inputs", graph_of(model).parameters, inputs[3:])
            _check_fit(f"the {role} model's outputs", graph_of(model).results, outputs)


def _loop_fits(inputs: Inputs, outputs: Sequence[Operand]) -> None:
    if len(inputs) < 3:
        raise BadData("it needs at least one value to loop over")
    if inputs[0] is None or inputs[1] is None:
        return
    condition, body = graph_of(inputs[0]), graph_of(inputs[1])
    _check_fit("the condition model's inputs", condition.parameters, inputs[2:])
    if len(condition.outputs) != 1:
        raise BadData(f"the condition model must have one output, not {len(condition.outputs)}")
    _check_condition(condition.results[0])
    parameters, carried = body.parameters, body.results
    _check_fit("the body model's inputs", parameters, inputs[2:])
    if not len(outputs) <= len(carried) <= len(parameters):
        counts = f"{len(outputs)} to {len(parameters)} outputs, not {len(carried)}"
        raise BadData(f"the body model must have {counts}")
    _check_fit("the body model's outputs", carried[: len(outputs)], outputs)
    _check_fit("the body model's outputs", carried, parameters[: len(carried)])


_VALUES, _OUTPUTS = Data("values", None, optional=True, many=True), Data("outputs", None, many=True)
_BRANCHES = Attribute("then_graph", MODEL), Attribute("else_graph", MODEL)
_LOOP = Attribute("condition", MODEL), Attribute("body", MODEL)

IF = Signature(
    96, [Data("condition", BOOL8), *_BRANCHES, _VALUES], since(4, BOOL8), [_OUTPUTS], rules=[_branches_fit]
)
WHILE = Signature(
    97, [*_LOOP, _VALUES], since(4, BOOL8), [_OUTPUTS], rules=[_loop_fits], counts_outputs="count"
)

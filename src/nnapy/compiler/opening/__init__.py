"""Gives every tensor of a graph a shape, in terms of unknowns where only a run can tell.

The unknowns are the open lengths of the inputs, the integers that are read from data to serve as attributes
or counts, and the lengths that a loop or a branch changes. The records' own shape rules run on them, and
whatever a rule takes for granted becomes a requirement of the `Measuring` before it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from nnapy.compiler.opening.batches import image_by_image
from nnapy.compiler.opening.calls import CallingScope
from nnapy.compiler.opening.records import Measuring, with_sizes
from nnapy.compiler.opening.scope import Refused
from nnapy.compiler.opening.unknowns import Unknowns
from nnapy.graph import BadData, Graph, Operand
from nnapy.graph.size import NotOpen, Unknown, size_of
from nnapy.ops.evaluate import inferred

MOST_PASSES = 48
# The guesses that cost models start from. An image's side is a multiple of the usual strides.
TYPICAL_BATCH, TYPICAL_LENGTH, TYPICAL_SIDE = 2, 128, 224


class Opened(NamedTuple):
    graph: Graph
    # The first unknowns are the inputs' open lengths, in order.
    given: int
    unknowns: int
    measures: list[Measuring]


def opened(graph: Graph) -> Opened:
    """`graph` has been specialised, and the ranks of the inputs that it uses are known. Raises NotOpen."""
    unknowns = Unknowns()
    for _ in range(MOST_PASSES):
        measures: list[Measuring] = []
        try:
            result = _outermost(graph, unknowns, measures)
        except Refused as refusal:
            unknowns.adjust(refusal.comparisons)
            continue
        equated = [unknowns.equate(each) for measure in measures for each in measure.requirements.equal]
        if not any(equated):
            if unknowns.count == unknowns.given:
                result = image_by_image(result, measures)
            return Opened(result, unknowns.given, unknowns.count, measures)
    raise NotOpen("no sizes were found that the shape rules accept")


def check_sizes(measure: Measuring, lengths: Sequence[int]) -> None:
    """Applies the rules that `measure` guards to the values that the unknowns had, for their errors."""

    def value_of(unknown: Unknown) -> int:
        return lengths[unknown.number]

    for place, operation, operands in measure.guarded:
        actual = [with_sizes(operand, value_of) for operand in operands]
        with BadData.raised_in(place):
            inferred(operation._replace(op=with_sizes(operation.op, value_of)), actual)


def _outermost(graph: Graph, unknowns: Unknowns, measures: list[Measuring]) -> Graph:
    unknowns.count = 0
    unknowns.given = sum((operand.shape or ()).count(None) for operand in graph.parameters)
    scope = CallingScope(graph, unknowns, measures, "", is_repeated=False)
    for index in graph.inputs:
        operand, lengths = graph.operands[index], []
        for axis, length in enumerate(operand.shape or ()):
            if length is None:
                unknown = unknowns.new(1, _guess(operand, axis))
                length = unknowns.solved(unknown)
                scope.require(length - size_of(unknown), size_of(unknown) - length, size_of(unknown) - 1)
            lengths.append(length)
        if operand.shape is not None:
            scope.operands[index] = operand._replace(shape=None)
            scope.give(index, tuple(lengths))
    return scope.finished(is_specialised=True)


def _guess(operand: Operand, axis: int) -> int:
    assert operand.shape is not None
    is_image = len(operand.shape) >= 4
    if axis == 0 and (is_image or None in operand.shape[1:]):
        return TYPICAL_BATCH
    return TYPICAL_SIDE if is_image else TYPICAL_LENGTH

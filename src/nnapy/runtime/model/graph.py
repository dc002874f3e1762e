"""What `Model.finish` does: checks the model as a whole, sorts it and decodes it into a graph."""

from collections.abc import Sequence
from enum import Enum
from functools import partial
from typing import NamedTuple

import numpy as np

from nnapy.graph import BadData, Graph, GraphBuilder, Op, Operand, OperandType
from nnapy.ops.base.deferred import Deferred
from nnapy.ops.conversion import Cast
from nnapy.ops.nnapi.decode import Rejected, decode, shortest_form
from nnapy.ops.nnapi.forms import Match
from nnapy.ops.nnapi.signature import Data
from nnapy.runtime.planning.placement import run_order


class Lifetime(Enum):
    """Where an operand's value comes from. The values complete the sentence "it is ..."."""

    TEMPORARY = "a temporary"
    INPUT = "a model input"
    OUTPUT = "a model output"
    COPIED = "a constant"
    BORROWED = "a large constant"
    IN_MEMORY = "a constant in memory"
    OMITTED = "omitted"
    MODEL = "a reference to a model"


_COMPUTED = (Lifetime.TEMPORARY, Lifetime.OUTPUT)


class Added(NamedTuple):
    """An operation as it was added: by NNAPI's positions, or already with its attributes."""

    what: Match | Op
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.what.form.record.name if isinstance(self.what, Match) else self.what.name


class Draft:
    """The contents of a model that is not finished."""

    def __init__(self) -> None:
        self.operands: list[Operand] = []
        self.lifetimes: list[Lifetime] = []
        self.operations: list[Added] = []
        self.inputs: list[int] = []
        self.outputs: list[int] = []
        self.relaxed = False
        # Faults of operands that NNAPI reports only at the end.
        self.faults: dict[int, str] = {}

    def build(self) -> tuple[Graph, tuple[int, ...]]:
        """The graph, and for each of its operations the position at which it was added."""
        if not self.operations:
            raise BadData("a model needs at least one operation")
        self._check_arguments(self.inputs, Lifetime.INPUT)
        self._check_arguments(self.outputs, Lifetime.OUTPUT)
        builder = GraphBuilder([self._final_operand(index) for index in range(len(self.operands))])
        order: list[int] = []
        for position in self._run_order():
            added = self.operations[position]
            with BadData.raised_in(f"operation {position} ({added.name})"):
                self._emit(builder, added)
            order += [position] * (len(builder.operations) - len(order))
        return builder.build(self.inputs, self.outputs, self.relaxed), tuple(order)

    def _check_arguments(self, indexes: Sequence[int], lifetime: Lifetime) -> None:
        marked = {index for index, own in enumerate(self.lifetimes) if own is lifetime}
        for index in marked.symmetric_difference(indexes):
            if index in marked:
                raise BadData(f"operand {index} was made {lifetime.value}, and then left off their list")
            raise BadData(
                f"operand {index} is listed as {lifetime.value}, but is {self.lifetimes[index].value}"
            )

    def _final_operand(self, index: int) -> Operand:
        operand, lifetime = self.operands[index], self.lifetimes[index]
        if index in self.faults:
            raise BadData(f"operand {index}: {self.faults[index]}")
        if (operand.code == OperandType.MODEL) != (lifetime is Lifetime.MODEL):
            raise BadData(
                f"operand {index} is {lifetime.value}, but MODEL operands, and no others, refer to models"
            )
        if operand.code == OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL and operand.quantization is None:
            raise BadData(f"operand {index} is quantized per channel, but was given no scales")
        if operand.value is None:
            return operand
        if lifetime is Lifetime.MODEL:
            return operand._replace(value=None)
        value = operand.value
        if value.dtype == np.bool_:
            # C code may pass any byte but 0 for true.
            value = np.asarray(value.view(np.uint8) != 0)
        elif lifetime is Lifetime.BORROWED or not value.flags.aligned:
            value = value.copy()
        value.flags.writeable = False
        return operand.holding(value)

    def _run_order(self) -> list[int]:
        """The positions of the operations, as close as possible to the order in which they came."""
        writers = self._writers()
        needs = [{writers[index] for index in added.inputs if index in writers} for added in self.operations]
        order = run_order(needs, kinds=[None] * len(needs))
        if len(order) < len(needs):
            stuck = min(set(range(len(needs))).difference(order))
            raise BadData(f"operation {stuck} ({self.operations[stuck].name}) depends on a cycle")
        return order

    def _writers(self) -> dict[int, int]:
        """For each computed operand, the position of the one operation that must write it."""
        writers: dict[int, int] = {}
        for position, added in enumerate(self.operations):
            for index in added.outputs:
                if index in writers or self.lifetimes[index] not in _COMPUTED:
                    fault = f"operation {position} ({added.name}) writes operand {index}, which is"
                    if index in writers:
                        raise BadData(f"{fault} written by operation {writers[index]}")
                    raise BadData(f"{fault} {self.lifetimes[index].value}")
                writers[index] = position
        for index, lifetime in enumerate(self.lifetimes):
            if lifetime in _COMPUTED and index not in writers:
                raise BadData(f"operand {index} is {lifetime.value} that no operation writes")
        return writers

    def _emit(self, builder: GraphBuilder, added: Added) -> None:
        inputs = [None if i is None or self.lifetimes[i] is Lifetime.OMITTED else i for i in added.inputs]
        match = added.what
        if not isinstance(match, Match):
            builder.emit(match, inputs, added.outputs)
            return
        # Operands can change after the operation is added.
        declared = [None if index is None else self.operands[index] for index in added.inputs]
        match.check_rules(declared, [self.operands[index] for index in added.outputs])
        try:
            op, inputs = self._decoded(builder, match, inputs)
        except BadData as error:
            op = Rejected(record=match.form.record, reason=str(error), output_count=len(added.outputs))
            inputs = [index for index in inputs if index is not None and self.operands[index].value is None]
        builder.emit(op, inputs, added.outputs)

    def _decoded(
        self, builder: GraphBuilder, match: Match, inputs: Sequence[int | None]
    ) -> tuple[Op, list[int | None]]:
        """The record's instance and its inputs."""
        data: list[int | None] = []
        parameters = []
        for position, (slot, index) in enumerate(zip(match.inputs, inputs, strict=True)):
            if not isinstance(slot, Data):
                parameters.append(index)
            elif index is None and not slot.optional:
                raise BadData(f"input {position} ({slot.name}) cannot be omitted")
            elif slot.like_first and index is not None and data[0] is not None:
                data.append(_retyped(builder, index, builder.operands[data[0]]))
            else:
                data.append(index)
        data += [None] * match.form.absent
        record, outputs = match.form.record, len(match.outputs)
        given = [None if index is None else self.operands[index] for index in parameters]
        if all(operand is None or operand.value is not None for operand in given):
            return decode(record, match.form.number, outputs, *(o.value if o else None for o in given)), data
        form = shortest_form(match.form, given)
        make, count = partial(decode, record, form.number, outputs), form.parameter_count
        return Deferred(record=record, make=make, count=count), data + parameters[:count]


def _retyped(builder: GraphBuilder, index: int, like: Operand) -> int:
    """The scalar at `index`, taken as a stored value of the type of `like`."""
    scalar = builder.operands[index]
    if scalar.dtype == like.dtype:
        return index
    retyped = Operand(like.dtype, (), like.quantization)
    if scalar.value is None:
        return builder.apply(Cast(saturate=True), [index], retyped)
    value = scalar.value.astype(like.dtype)
    if value != scalar.value:
        raise BadData(f"the value {scalar.value} does not fit in {like.dtype}")
    return builder.add(retyped.holding(value))

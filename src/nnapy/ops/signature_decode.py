"""Turns the values of NNAPI's positional parameters into a record's attributes."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from nnapy.graph import Array, BadData, Inputs, Op, Operand, Shape
from nnapy.ops.signature import Attribute
from nnapy.ops.signature_forms import forms


class Rejected(Op):
    """An operation with a bad parameter. NNAPI accepts it in a model, and fails when it runs."""

    pure = False
    record: type[Op]
    reason: str
    output_count: int

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.record.name

    def shapes(self, inputs: Inputs) -> Sequence[Shape | None]:
        return [None] * self.output_count

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        raise BadData(self.reason)


def decode(record: type[Op], form_number: int, output_count: int, *values: Array | None) -> Op:
    """The instance of `record` that the values of a form's attribute slots describe."""
    form, remaining = forms(record)[form_number], iter(values)
    attributes = dict(form.signature.fixed)
    if form.signature.counts_outputs:
        attributes[form.signature.counts_outputs] = output_count
    for slot in form.attributes:
        own = list(islice(remaining, slot.width))
        if slot.name:
            attributes[slot.name] = _attribute(slot, own)
    return record(**attributes)


def frozen(value: Any) -> Any:
    """`value` with its lists, at any depth, made tuples."""
    return tuple(map(frozen, value)) if type(value) in (list, tuple) else value


def _attribute(slot: Attribute, values: Sequence[Array | None]) -> Any:
    given = [value for value in values if value is not None]
    if len(given) < len(values):
        if slot.optional:
            return None
        raise BadData(f"the parameter {slot.name} cannot be omitted")
    for value in given:
        if value.ndim not in (0, slot.rank):
            raise BadData(f"the parameter {slot.name} must have rank {slot.rank}, not {value.ndim}")
    return slot.decode(*(frozen(value.tolist()) for value in given))

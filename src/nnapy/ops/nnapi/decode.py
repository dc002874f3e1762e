"""Turns the values of NNAPI's positional parameters into a record's attributes."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from nnapy.graph import Array, BadData, Inputs, Op, Operand, Shape
from nnapy.ops.nnapi.forms import Form, forms
from nnapy.ops.nnapi.signature import Attribute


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
    form = forms(record)[form_number]
    attributes = dict(form.signature.fixed)
    if form.signature.counts_outputs:
        attributes[form.signature.counts_outputs] = output_count
    return record(**attributes | _attributes(form.attributes, values))


def shortest_form(form: Form, parameters: Inputs) -> Form:
    """`form` without the tails that only spell out the defaults, so that an earlier level covers it."""
    for shorter in reversed(forms(form.record)[: form.number]):
        if shorter.signature is not form.signature or shorter.absent != form.absent:
            break
        tail = parameters[shorter.parameter_count : form.parameter_count]
        values = [operand.value for operand in tail if operand and operand.value is not None]
        if len(values) < len(tail):
            break
        attributes = _attributes(form.attributes[len(shorter.attributes) :], values)
        if any(value != getattr(form.record, name) for name, value in attributes.items()):
            break
        form = shorter
    return form


def frozen(value: Any) -> Any:
    """`value` with its lists, at any depth, made tuples."""
    return tuple(map(frozen, value)) if type(value) in (list, tuple) else value


def _attributes(slots: Sequence[Attribute], values: Sequence[Array | None]) -> dict[str, Any]:
    remaining = iter(values)
    grouped = [(slot, list(islice(remaining, slot.width))) for slot in slots]
    return {slot.name: _attribute(slot, own) for slot, own in grouped if slot.name}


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

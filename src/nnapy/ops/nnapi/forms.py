"""Matches operands against signatures. A form is a signature with one choice of its optional tails."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple, TypeAlias, TypeVar, cast

from nnapy.graph import BadData, Inputs, Op, Operand, OperandType
from nnapy.ops.nnapi.operand_types import type_name
from nnapy.ops.nnapi.signature import Attribute, Data, Signature, Slot, SlotType, T

Codes: TypeAlias = tuple[int, ...]
# The types that an operand can pass as. None passes as any.
Candidates: TypeAlias = Codes | None
AnySlot = TypeVar("AnySlot", bound=Slot)


class Form(NamedTuple):
    record: type[Op]
    # Its position in `forms(record)`.
    number: int
    signature: Signature
    inputs: tuple[Slot, ...]
    # The level that its tails need.
    level: int
    # The record's inputs that are in the tails left off.
    absent: int

    @property
    def data(self) -> list[Data]:
        return [slot for slot in self.inputs if isinstance(slot, Data)]

    @property
    def attributes(self) -> list[Attribute]:
        return [slot for slot in self.inputs if isinstance(slot, Attribute)]

    @property
    def parameter_count(self) -> int:
        return sum(slot.width for slot in self.attributes)


class Match(NamedTuple):
    """A form, with the slot at each position."""

    form: Form
    inputs: tuple[Slot, ...]
    outputs: tuple[Data, ...]

    def check_rules(self, inputs: Inputs, outputs: Sequence[Operand]) -> int:
        """The level that the signature's rules ask for these operands."""
        return max((rule(inputs, outputs) or 1 for rule in self.form.signature.rules), default=1)


class Mismatch(BadData):
    """Why a form does not fit. Of several, the one with the most `progress` is the one to report."""

    def __init__(self, message: str, progress: int = 0) -> None:
        super().__init__(message)
        self.progress = progress


def closest(mismatches: Iterable[Mismatch]) -> BadData:
    return BadData(str(max(mismatches, key=lambda mismatch: mismatch.progress)))


def _forms(record: type[Op]) -> tuple[Form, ...]:
    stated = vars(record).get("nnapi", [])
    found: list[Form] = []
    for signature in [stated] if isinstance(stated, Signature) else stated:
        inputs, level = tuple(signature.inputs), 1
        absent = sum(isinstance(slot, Data) for tail in signature.tails for slot in tail)
        found.append(Form(record, len(found), signature, inputs, level, absent))
        for tail in signature.tails:
            inputs, level = inputs + tail[1:], max(level, tail[0])
            absent -= sum(isinstance(slot, Data) for slot in tail)
            found.append(Form(record, len(found), signature, inputs, level, absent))
    return tuple(found)


# The casts restore the parameters' types, which the caches erase.
forms = cast(Callable[[type[Op]], tuple[Form, ...]], cache(_forms))


def spread(slots: Sequence[AnySlot], count: int) -> tuple[AnySlot, ...] | None:
    """The slot at each of `count` positions, or None if the slots cannot take that many."""
    spare = count - sum(map(_width, slots))
    laid = tuple(slot for slot in slots for _ in range(_width(slot) + spare * _is_many(slot)))
    least = -any(isinstance(slot, Data) and slot.many and slot.optional for slot in slots)
    return laid if spare >= least and len(laid) == count else None


def allowed(slot_type: SlotType, bound: OperandType) -> tuple[OperandType, ...] | None:
    """The types that a slot takes when T is `bound`, or None for any."""
    choice = slot_type[bound] if isinstance(slot_type, Mapping) else slot_type
    return (choice,) if isinstance(choice, OperandType) else choice


def bind(match: Match, inputs: Sequence[Candidates], outputs: Sequence[Candidates]) -> OperandType:
    """The value of T with which these operands fit their slots. Raises Mismatch."""
    places = [
        (f"{side} {position}" + f" ({slot.name})" * bool(slot.name), slot, given)
        for side, slots, operands in (("input", match.inputs, inputs), ("output", match.outputs, outputs))
        for position, (slot, given) in enumerate(zip(slots, operands, strict=True))
        if given is not None
    ]
    options = list(match.form.signature.types)
    for place, slot, given in places:
        if slot.type is T:
            options = _require(place, options, given, 0)
            break
    for progress, (place, slot, given) in enumerate(places, 1):
        if (choices := allowed(slot.type, options[0])) is not None:
            _require(place, choices, given, progress)
    return options[0]


def _match_types(record: type[Op], inputs: Codes, outputs: Codes) -> Match:
    """The form of `record` that takes operands of these NNAPI types."""
    mismatches = []
    for form in forms(record):
        laid = spread(form.inputs, len(inputs)), spread(form.signature.outputs, len(outputs))
        if laid[0] is None or laid[1] is None:
            continue
        match = Match(form, laid[0], laid[1])
        try:
            bind(match, [(code,) for code in inputs], [(code,) for code in outputs])
        except Mismatch as mismatch:
            mismatches.append(mismatch)
        else:
            return match
    if mismatches:
        raise closest(mismatches)
    raise BadData(
        f"it takes {_counts(form.inputs for form in forms(record))} inputs and "
        f"{_counts(form.signature.outputs for form in forms(record))} outputs, "
        f"not {len(inputs)} and {len(outputs)}"
    )


match_types = cast(Callable[[type[Op], Codes, Codes], Match], lru_cache(1024)(_match_types))


def _require(
    place: str, choices: Sequence[OperandType], given: tuple[int, ...], progress: int
) -> list[OperandType]:
    if fitting := [choice for choice in choices if choice in given]:
        return fitting
    wanted = " or ".join(choice.name for choice in choices)
    raise Mismatch(f"{place} must be {wanted}, not {type_name(given[0])}", progress)


def _width(slot: Slot) -> int:
    return slot.width if isinstance(slot, Attribute) else 1


def _is_many(slot: Slot) -> bool:
    return isinstance(slot, Data) and slot.many


def _counts(alternatives: Iterable[Sequence[Slot]]) -> str:
    counts = sorted({(sum(map(_width, slots)), any(map(_is_many, slots))) for slots in alternatives})
    return " or ".join(f"at least {count}" if many else str(count) for count, many in counts)

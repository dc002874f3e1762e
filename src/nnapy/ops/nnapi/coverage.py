"""Which NNAPI feature level, if any, covers an operation of a graph, wherever the graph came from."""

from collections.abc import Sequence
from functools import partial

from nnapy.graph import BadData, FeatureLevel, Graph, Inputs, Op, Operand, OperandType, Operation
from nnapy.ops.base.deferred import Deferred
from nnapy.ops.extension import OEM, Extension, ExtensionOp, find_extension, is_extension
from nnapy.ops.nnapi.decode import Rejected, decode
from nnapy.ops.nnapi.forms import Candidates, Form, Match, Mismatch, allowed, bind, closest, forms, spread
from nnapy.ops.nnapi.operand_types import OPERAND_TYPES, types_of
from nnapy.ops.nnapi.signature import Data, Slot

LEVELS = dict(enumerate(FeatureLevel, 1))
# Unknown ranks, empty tensors and extensions all came with this level.
_OPEN_SHAPES_LEVEL = _EXTENSIONS_LEVEL = 3
# A form that fails on a rule came closer than any that fails on a type.
_PAST_THE_TYPES = 1 << 30


def least_level(
    graph: Graph, operation: Operation, extensions: Sequence[Extension] = ()
) -> FeatureLevel | str:
    """The first feature level that has `operation`, given `extensions`, or else why none has."""
    try:
        return LEVELS[_level_in(graph, operation, extensions, set())]
    except BadData as error:
        return f"NNAPI does not cover this {operation.op.name}: {error}"


def level_of(op: Op, inputs: Inputs, outputs: Sequence[Operand]) -> int:
    """The least level, from 1 to 8, of the forms that express `op` on these operands. Raises BadData."""
    candidates = forms(type(op))
    if isinstance(op, Rejected):
        raise BadData(op.reason)
    if isinstance(op, Deferred):
        if not (isinstance(op.make, partial) and op.make.func is decode):
            raise BadData("its parameters are computed")
        candidates, inputs = (forms(op.record)[op.make.args[1]],), inputs[: -op.count]
    if not candidates:
        raise BadData("it has no such operation")
    levels, mismatches = [], []
    for form in candidates:
        try:
            levels.append(_level_as(form, op, inputs, outputs))
        except Mismatch as mismatch:
            mismatches.append(mismatch)
        except BadData as error:
            mismatches.append(Mismatch(str(error), _PAST_THE_TYPES))
    if not levels:
        # The last forms are the fullest, so their complaints are about more than a missing tail.
        raise closest(reversed(mismatches))
    return min(levels)


def _level_in(graph: Graph, operation: Operation, extensions: Sequence[Extension], seen: set[int]) -> int:
    """`seen` holds the ids of the subgraphs already counted, which can be shared many times over."""
    op, inputs, outputs = operation.op, graph.inputs_of(operation), graph.outputs_of(operation)
    operands = [operand for operand in (*inputs, *outputs) if operand is not None]
    levels = [_operand_level(operand, extensions) for operand in operands]
    if isinstance(op, ExtensionOp):
        if all(extension.name != op.extension for extension in extensions):
            raise BadData(f"it needs the extension {op.extension!r}")
        levels.append(1 if op.extension == OEM else _EXTENSIONS_LEVEL)
    else:
        levels.append(level_of(op, inputs, outputs))
    for body in op.subgraphs():
        if id(body) not in seen:
            seen.add(id(body))
            levels += (_level_in(body, inner, extensions, seen) for inner in body.operations)
    return max(levels, default=1)


def _operand_level(operand: Operand, extensions: Sequence[Extension]) -> int:
    if operand.code is not None and is_extension(operand.code):
        find_extension(operand.code, extensions)
        return _EXTENSIONS_LEVEL
    level = min(OPERAND_TYPES[code].level for code in _candidates(operand))
    return max(level, _OPEN_SHAPES_LEVEL) if operand.shape is None or 0 in operand.shape else level


def _level_as(form: Form, op: Op, inputs: Inputs, outputs: Sequence[Operand]) -> int:
    match, by_position = _laid_out(form, inputs, len(outputs))
    slots: list[Slot] = [*match.inputs, *match.outputs]
    given = [_passes_as(slot, operand) for slot, operand in zip(slots, [*by_position, *outputs], strict=True)]
    bound = bind(match, given[: len(by_position)], given[len(by_position) :])
    levels = [form.level, form.signature.types[bound], match.check_rules(by_position, outputs)]
    levels += (_slot_level(slot, bound, codes) for slot, codes in zip(slots, given, strict=True))
    if not isinstance(op, Deferred):
        check_attributes(form, op)
        for check in form.signature.scope:
            check(op, inputs, outputs)
    return max(levels)


def _laid_out(form: Form, inputs: Inputs, output_count: int) -> tuple[Match, list[Operand | None]]:
    """The slot and the operand at each NNAPI position. Attribute slots have no operand."""
    data = list(inputs) + [None] * (len(form.data) - len(inputs))
    while len(data) > len(form.data) and data[-1] is None:
        data.pop()
    input_slots = spread(form.inputs, len(data) + form.parameter_count)
    output_slots = spread(form.signature.outputs, output_count)
    if input_slots is None or output_slots is None:
        raise Mismatch(f"it does not take {len(data)} input tensors and {output_count} outputs", -1)
    remaining = iter(data)
    by_position = [next(remaining) if isinstance(slot, Data) else None for slot in input_slots]
    return Match(form, input_slots, output_slots), by_position


def _candidates(operand: Operand) -> tuple[int, ...]:
    if codes := types_of(operand):
        return codes
    raise BadData(f"it has no type for {operand}" + " with this quantization" * bool(operand.quantization))


def _passes_as(slot: Slot, operand: Operand | None) -> Candidates:
    if operand is None or (isinstance(slot, Data) and slot.like_first):
        return None
    codes = _candidates(operand)
    if operand.shape == () and operand.value is None and operand.code is None:
        # NNAPI has no tensor of rank 0. A constant one can stand as one of a single element.
        codes = tuple(code for code in codes if not OPERAND_TYPES[code].is_tensor)
        if not codes:
            raise BadData(f"it has no type for the scalar {operand}")
    return codes


def _slot_level(slot: Slot, bound: OperandType, given: Candidates) -> int:
    fitting = (code for code in allowed(slot.type, bound) or () if given is None or code in given)
    return min((OPERAND_TYPES[code].level for code in fitting), default=1)


def check_attributes(form: Form, op: Op) -> None:
    """Raises Mismatch unless `form` can express every attribute of `op`."""
    slots = {slot.name: slot for slot in form.attributes}
    for name, value in op.attributes.items():
        if name in slots:
            fits = slots[name].optional if value is None else slots[name].accepts(value)
        else:
            usual = form.signature.fixed.get(name, getattr(form.record, name, None))
            fits = name in (*form.signature.free, form.signature.counts_outputs) or value == usual
        if not fits:
            # A form with a slot for the attribute is the nearer miss.
            raise Mismatch(f"it cannot express {name}={value!r}", _PAST_THE_TYPES - (name not in slots) - 1)

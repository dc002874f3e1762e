"""Works out, from a record's signatures, what a call in the short form leaves unsaid."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nnapy.graph import Array, BadData, Inputs, Op, Operand, OperandType, Quantization, Shape
from nnapy.ops.nnapi.coverage import check_attributes
from nnapy.ops.nnapi.decode import frozen
from nnapy.ops.nnapi.forms import Candidates, Match, Mismatch, allowed, bind, closest, forms, spread
from nnapy.ops.nnapi.operand_types import OPERAND_TYPES, types_of
from nnapy.ops.nnapi.rules import keeps_quantization
from nnapy.ops.nnapi.signature import EXPLICIT_PADDING, I32, INT, MODEL, Attribute, Data
from nnapy.runtime.model.indexed import IndexedModel, Tensor
from nnapy.runtime.model.operands import as_array, declare, stored_value

TypeLike = OperandType | DTypeLike


class Wanted(NamedTuple):
    """What the caller said about the outputs. A scale or zero point may be a list of one for each."""

    type: TypeLike | None = None
    scale: Any = None
    zero_point: Any = 0

    def for_each(self, count: int) -> list["Wanted"]:
        lists = [
            list(value) if np.ndim(value) else [value] * count for value in (self.scale, self.zero_point)
        ]
        if any(len(values) != count for values in lists):
            raise BadData(f"output_scale and output_zero_point need one value, or {count}")
        return [Wanted(self.type, scale, zero_point) for scale, zero_point in zip(*lists, strict=True)]


def tensor_type(type: TypeLike) -> int:
    """An operand type as it is, or the tensor type that a NumPy type stands for."""
    if isinstance(type, int):
        return type
    dtype = np.dtype(type)
    # Python's own numbers are 64 bits wide, and NNAPI has no such types.
    dtype = np.dtype(f"{dtype.kind}4") if dtype in (np.float64, np.int64) else dtype
    codes = types_of(Operand(dtype, None)) or types_of(Operand(dtype, None, Quantization.uniform(1.0)))
    if not codes:
        raise BadData(f"NNAPI has no tensors of {dtype}")
    return codes[0]


def instantiate(record: type[Op], attributes: Mapping[str, Any]) -> Op:
    """The record with NNAPI's behaviour. One number stands for all the parts of a pair or a padding."""
    values = {name: value for form in forms(record) for name, value in form.signature.fixed.items()}
    values |= {name: _attribute(record, name, value) for name, value in attributes.items()}
    counted = forms(record)[0].signature.counts_outputs
    if counted and values.get(counted) is None:
        # A loop returns by default all that its body does.
        *_, body = record(**values | {counted: 0}).subgraphs()
        values[counted] = len(body.outputs)
    return record(**values)


def input_operands(op: Op, arguments: Sequence[Any], wanted: Wanted) -> list[Operand | None]:
    """The operand of each tensor, and a constant of the fitting type for each array or number."""
    given: list[Candidates] = [types_of(a.operand) if isinstance(a, Tensor) else None for a in arguments]
    match, bound = _match(op, given, None, wanted)
    operands: list[Operand | None] = []
    for position, (slot, argument) in enumerate(zip(match.inputs, arguments, strict=True)):
        with BadData.raised_in(f"input {position} ({slot.name})"):
            assert isinstance(slot, Data)
            operands.append(_input(slot, bound, argument, operands[0] if operands else None))
    return operands


def output_operands(op: Op, inputs: Inputs, wanted: Wanted) -> list[Operand]:
    static = all(operand is None or operand.is_static for operand in inputs)
    shapes = op.shapes(inputs) if static else None
    count = getattr(op, "count", None) if shapes is None else len(shapes)
    if bodies := list(op.subgraphs()):
        body = bodies[-1]
        results = [body.operands[index]._replace(name="", value=None) for index in body.outputs[:count]]
        known = shapes or [None] * len(results)
        return [result._replace(shape=shape) for result, shape in zip(results, known, strict=True)]
    match, bound = _match(op, [None if o is None else types_of(o) for o in inputs], count, wanted)
    inherited = inputs[0] if keeps_quantization in match.form.signature.scope else None
    count = len(match.outputs)
    described = zip(match.outputs, shapes or [None] * count, wanted.for_each(count), strict=True)
    return [_output(slot, bound, shape, own, inherited) for slot, shape, own in described]


def constant_operand(code: int, value: Any, scale: float = 0.0, zero_point: int = 0) -> Operand:
    info = OPERAND_TYPES[code]
    shape = (as_array(value).shape or (1,)) if info.is_tensor else ()
    if 0 in shape:
        raise BadData("a constant cannot be empty")
    operand = declare(code, info, shape, scale, zero_point)
    return operand.holding(stored_value(operand, value).copy())


def _attribute(record: type[Op], name: str, value: Any) -> Any:
    slots = [slot for form in forms(record) for slot in form.attributes if slot.name == name]
    if isinstance(value, IndexedModel):
        return value.graph
    if isinstance(value, Tensor):
        raise BadData(f"{name} must be a value: use add_operation to pass an operand for it")
    if any(slot.type is MODEL for slot in slots):
        raise BadData(f"{name} must be a finished Model, not {value!r}")
    if value is None and not all(slot.optional for slot in slots) and getattr(record, name, 0) is not None:
        raise BadData(f"{name} cannot be None")
    if value is None or not slots:
        return value
    if isinstance(value, str) or all(slot.choices for slot in slots):
        if not any(frozen(value) in slot.choices for slot in slots):
            raise BadData(f"{name} cannot be {value!r}" + _suggestion(slots))
        return value
    array = as_array(value)
    whole = all(slot.type in (INT, I32) for slot in slots)
    if array.dtype.kind not in ("biu" if whole else "biuf") and array.size:
        raise BadData(f"{name} must hold {'integers' if whole else 'numbers'}, not {value!r}")
    return frozen(_laid_out(name, array, slots[-1]).tolist())


def _suggestion(slots: Sequence[Attribute]) -> str:
    choices = dict.fromkeys(choice for slot in slots for choice in slot.choices)
    return f": choose from {', '.join(map(repr, choices))}" if choices else ""


def _laid_out(name: str, array: Array, slot: Attribute) -> Array:
    if slot.type is I32:
        array = np.atleast_1d(array)
        if array.ndim != slot.rank:
            raise BadData(f"{name} must have rank {slot.rank}, not {array.ndim}")
        return array
    shape = (2, 2) if slot is EXPLICIT_PADDING else (slot.width,) if slot.width > 1 else ()
    if array.shape != shape[: array.ndim]:
        alternative = f" or have the shape {list(shape)}" if shape else ""
        raise BadData(f"{name} must be one number{alternative}")
    return np.broadcast_to(array.T, shape).T


def _match(
    op: Op, inputs: Sequence[Candidates], output_count: int | None, wanted: Wanted
) -> tuple[Match, OperandType]:
    """A form that takes these data tensors, laid out without its attributes, and the value of T."""
    mismatches = [Mismatch(f"it does not take {len(inputs)} input tensors", -1)]
    for form in forms(type(op)):
        slots = spread(form.data, len(inputs))
        outputs = spread(form.signature.outputs, output_count or len(form.signature.outputs))
        if slots is None or outputs is None:
            continue
        results: list[Candidates] = [None] * len(outputs)
        if wanted.type is not None:
            results[0] = (tensor_type(wanted.type),)
        given = [None if slot.like_first else codes for slot, codes in zip(slots, inputs, strict=True)]
        match = Match(form, slots, outputs)
        try:
            bound = bind(match, given, results)
            check_attributes(form, op)
        except Mismatch as mismatch:
            mismatches.append(mismatch)
        else:
            return match, bound
    raise closest(mismatches)


def _input(slot: Data, bound: OperandType, argument: Any, first: Operand | None) -> Operand | None:
    if argument is None:
        if not slot.optional:
            raise BadData("it cannot be omitted")
        return None
    if isinstance(argument, Tensor):
        return argument.operand
    if slot.like_first and first is not None and isinstance(argument, numbers.Real):
        scalar = Operand(first.dtype, (), first.quantization)
        return scalar.holding(stored_value(scalar, argument))
    choices = allowed(slot.type, bound) or ()
    own = choices[0] if len(choices) == 1 else tensor_type(as_array(argument).dtype)
    code = own if own in choices or not choices else choices[0]
    if OPERAND_TYPES[code].zero_points is not None:
        raise BadData("a quantized constant needs its scale: make it with model.constant(value, scale=...)")
    return constant_operand(code, argument)


def _output(
    slot: Data, bound: OperandType, shape: Shape | None, wanted: Wanted, inherited: Operand | None
) -> Operand:
    choices = allowed(slot.type, bound) or (bound,)
    asked = None if wanted.type is None else tensor_type(wanted.type)
    code = asked if asked in choices else choices[0]
    info = OPERAND_TYPES[code]
    dimensions = () if shape is None or not info.is_tensor else shape or (1,)
    if info.zero_points is None:
        return declare(code, info, dimensions)
    if wanted.scale is not None:
        return declare(code, info, dimensions, wanted.scale, wanted.zero_point)
    if inherited is None or inherited.quantization is None:
        raise BadData("a quantized output needs output_scale")
    return declare(code, info, dimensions, inherited.quantization.scale, inherited.quantization.zero_point)

"""`Model`: NNAPI's index-based calls, and a short form with one method for each record."""

import keyword
from collections.abc import Callable, Iterable, Sequence
from inspect import Parameter, Signature, cleandoc
from typing import TYPE_CHECKING, Any

import numpy as np

from nnapy.graph import BadData, Op, OperandType
from nnapy.ops.nnapi.coverage import level_of
from nnapy.ops.nnapi.forms import forms
from nnapy.ops.nnapi.signature import Data
from nnapy.ops.registry import NNAPI_RECORDS
from nnapy.runtime.model import short
from nnapy.runtime.model.graph import Added, Lifetime
from nnapy.runtime.model.indexed import IndexedModel, Tensor
from nnapy.runtime.model.operands import as_array, per_channel
from nnapy.runtime.model.short import TypeLike, Wanted

__all__ = ["Model", "Tensor", "method_name"]


class Model(IndexedModel):
    """A graph of NNAPI operations. The two forms can be mixed.

    model = Model()
    x = model.input([1, 224, 224, 3])
    model.output(model.conv_2d(x, weights, bias, stride=2, activation="relu6"))
    model.finish()
    """

    def input(
        self,
        shape: Iterable[int | None] = (),
        type: TypeLike = np.float32,
        scale: float = 0.0,
        zero_point: int = 0,
        name: str = "",
    ) -> Tensor:
        """Adds the next model input."""
        tensor = self.add_operand(short.tensor_type(type), shape, scale, zero_point, name)
        self._mark_arguments([tensor], [])
        self._draft.inputs.append(int(tensor))
        return tensor

    def constant(
        self,
        value: Any,
        type: TypeLike | None = None,
        scale: float | Sequence[float] = 0.0,
        zero_point: int = 0,
        channel_dim: int = 0,
    ) -> Tensor:
        """Adds a copy of the stored values in `value`. A sequence of scales quantizes it per channel."""
        self._open()
        if np.ndim(scale):
            code = OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL if type is None else short.tensor_type(type)
            operand = short.constant_operand(code, value, 0.0, zero_point)
            operand = per_channel(operand, channel_dim, np.asarray(scale))
        else:
            code = short.tensor_type(as_array(value).dtype if type is None else type)
            operand = short.constant_operand(code, value, np.asarray(scale).item(), zero_point)
        return self._append(operand, Lifetime.COPIED)

    def output(self, *tensors: int) -> None:
        """Makes these operands the next model outputs."""
        draft = self._open()
        indexes = self._indexes(tensors, "model output")
        self._mark_arguments([], indexes)
        draft.outputs += indexes

    def _apply(
        self, record: type[Op], arguments: Sequence[Any], attributes: dict[str, Any], wanted: Wanted
    ) -> list[Tensor]:
        op = short.instantiate(record, attributes)
        for value in attributes.values():
            if isinstance(value, IndexedModel):
                self._nest(value)
        for position, argument in enumerate(arguments):
            if isinstance(argument, Tensor):
                self._index(argument, f"input {position}")
        inputs = short.input_operands(op, arguments, wanted)
        outputs = short.output_operands(op, inputs, wanted)
        if wanted.scale is not None and not any(output.quantization for output in outputs):
            raise BadData("it has no quantized output for output_scale")
        level_of(op, inputs, outputs)
        # Nothing is added until all is checked, so a refused call leaves the model as it was.
        indexes = [
            None
            if operand is None
            else int(given if isinstance(given, Tensor) else self._append(operand, Lifetime.COPIED))
            for given, operand in zip(arguments, inputs, strict=True)
        ]
        results = [self._append(operand) for operand in outputs]
        self._add(Added(op, tuple(indexes), tuple(map(int, results))))
        return results

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...


def method_name(record: type[Op]) -> str:
    name = record.name.lower()
    return f"{name}_" if keyword.iskeyword(name) else name


def _tensors(record: type[Op]) -> list[Data]:
    return max((form.data for form in forms(record)), key=len)


def _keywords(record: type[Op]) -> dict[str, Any]:
    """The default of each attribute that NNAPI lets a caller choose, by a slot or by a signature."""
    signatures = [form.signature for form in forms(record)]
    slotted = {slot.name for form in forms(record) for slot in form.attributes}
    keywords: dict[str, Any] = {}
    for field in record.fields:
        default = getattr(record, field, Parameter.empty)
        fixed = [signature.fixed.get(field, default) for signature in signatures]
        if field == signatures[0].counts_outputs:
            keywords[field] = None
        elif field in slotted or len(set(fixed)) > 1:
            keywords[field] = fixed[0]
    return keywords


def _signature(record: type[Op]) -> Signature:
    """The data tensors by position or name, and then the attributes by name."""
    tensors = _tensors(record)
    always = min(len(form.data) for form in forms(record))
    required = max((i + 1 for i, slot in enumerate(tensors[:always]) if not slot.optional), default=0)
    parameters = [Parameter("self", Parameter.POSITIONAL_ONLY)]
    for position, slot in enumerate(tensors):
        kind = Parameter.VAR_POSITIONAL if slot.many else Parameter.POSITIONAL_OR_KEYWORD
        default = Parameter.empty if position < required or slot.many else None
        parameters.append(Parameter(slot.name, kind, default=default))
    keywords = _keywords(record) | {f"output_{field}": value for field, value in Wanted()._asdict().items()}
    parameters += (Parameter(name, Parameter.KEYWORD_ONLY, default=value) for name, value in keywords.items())
    return Signature(parameters)


def _method(record: type[Op]) -> Callable[..., Any]:
    signature, tensors = _signature(record), _tensors(record)
    outputs = [form.signature.outputs for form in forms(record)]
    single = all(len(slots) == 1 and not slots[0].many for slots in outputs)

    def method(self: Model, *arguments: Any, **keywords: Any) -> Tensor | list[Tensor]:
        position = len(self._open().operations)
        # An optional tensor can be left out even where a required one follows it.
        omitted = {slot.name: None for slot in tensors[len(arguments) :] if slot.optional and not slot.many}
        with BadData.raised_in(f"operation {position} ({record.name})"):
            try:
                call = signature.bind(self, *arguments, **omitted | keywords)
            except TypeError as error:
                raise BadData(str(error)) from None
            call.apply_defaults()
            wanted = Wanted(*(call.kwargs[f"output_{field}"] for field in Wanted._fields))
            attributes = {name: value for name, value in keywords.items() if name in record.fields}
            results = self._apply(record, call.args[1:], attributes, wanted)
        return results[0] if single else results

    method.__name__ = method_name(record)
    method.__qualname__ = f"Model.{method.__name__}"
    method.__doc__ = f"Adds {record.name}. {cleandoc(vars(record).get('__doc__') or '')}".strip()
    vars(method)["__signature__"] = signature
    return method


for _record in NNAPI_RECORDS.values():
    setattr(Model, method_name(_record), _method(_record))

"""`Model`: NNAPI's index-based calls, and a short form with one method for each record."""

import inspect
import keyword
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnapy.graph import BadData, Op, OperandType
from nnapy.ops.coverage import level_of
from nnapy.ops.registry import NNAPI_RECORDS
from nnapy.ops.signature_forms import forms
from nnapy.runtime import model_short
from nnapy.runtime.model_graph import Added, Lifetime
from nnapy.runtime.model_indexed import IndexedModel, Tensor
from nnapy.runtime.model_operands import as_array, per_channel
from nnapy.runtime.model_short import TypeLike, Wanted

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
        tensor = self.add_operand(model_short.tensor_type(type), shape, scale, zero_point, name)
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
            code = (
                OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL if type is None else model_short.tensor_type(type)
            )
            operand = model_short.constant_operand(code, value, 0.0, zero_point)
            operand = operand._replace(quantization=per_channel(operand, channel_dim, np.asarray(scale)))
        else:
            code = model_short.tensor_type(as_array(value).dtype if type is None else type)
            operand = model_short.constant_operand(code, value, np.asarray(scale).item(), zero_point)
        return self._append(operand, Lifetime.COPIED)

    def output(self, *tensors: int) -> None:
        """Makes these operands the next model outputs."""
        draft = self._open()
        indexes = self._indexes(tensors, "model output")
        self._mark_arguments([], indexes)
        draft.outputs += indexes

    def _apply(self, op: Op, arguments: Sequence[Any], wanted: Wanted) -> list[Tensor]:
        for position, argument in enumerate(arguments):
            if isinstance(argument, Tensor):
                self._index(argument, f"input {position}")
        inputs = model_short.input_operands(op, arguments, wanted)
        outputs = model_short.output_operands(op, inputs, wanted)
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


def _signature(record: type[Op]) -> inspect.Signature:
    """The data tensors by position or name, and then the attributes by name."""
    parameter, empty = inspect.Parameter, inspect.Parameter.empty
    data = max((form.data for form in forms(record)), key=len)
    least = min(len(form.data) for form in forms(record))
    required = max((i + 1 for i, slot in enumerate(data[:least]) if not slot.optional), default=0)
    parameters = [parameter("self", parameter.POSITIONAL_ONLY)]
    for position, slot in enumerate(data):
        kind = parameter.VAR_POSITIONAL if slot.many else parameter.POSITIONAL_OR_KEYWORD
        parameters.append(parameter(slot.name, kind, default=empty if position < required else None))
    settable = {slot.name for form in forms(record) for slot in form.attributes}
    counted = {form.signature.counts_outputs for form in forms(record)}
    keywords = {
        field: None if field in counted else getattr(record, field, empty)
        for field in record.fields
        if field in settable or not hasattr(record, field)
    } | {f"output_{field}": default for field, default in Wanted()._asdict().items()}
    parameters += (parameter(name, parameter.KEYWORD_ONLY, default=value) for name, value in keywords.items())
    return inspect.Signature(parameters)


def _method(record: type[Op]) -> Callable[..., Any]:
    signature = _signature(record)
    single = all(
        len(form.signature.outputs) == 1 and not form.signature.outputs[0].many for form in forms(record)
    )

    def method(self: Model, *arguments: Any, **keywords: Any) -> Tensor | list[Tensor]:
        position = len(self._open().operations)
        try:
            try:
                call = signature.bind(self, *arguments, **keywords)
            except TypeError as error:
                raise BadData(str(error)) from None
            call.apply_defaults()
            wanted = Wanted(*(call.kwargs[f"output_{field}"] for field in Wanted._fields))
            op = model_short.instantiate(record, {k: v for k, v in keywords.items() if k in record.fields})
            for value in keywords.values():
                if isinstance(value, IndexedModel):
                    self._nest(value)
            results = self._apply(op, call.args[1:], wanted)
        except BadData as error:
            raise error.within(f"operation {position} ({record.name})") from None
        return results[0] if single else results

    method.__name__ = method_name(record)
    method.__qualname__ = f"Model.{method.__name__}"
    method.__doc__ = f"Adds {record.name}. {inspect.cleandoc(vars(record).get('__doc__') or '')}".strip()
    vars(method)["__signature__"] = signature
    return method


for _record in NNAPI_RECORDS.values():
    setattr(Model, method_name(_record), _method(_record))

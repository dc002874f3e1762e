"""NNAPI's calls that build a model, operand by operand. Each fails exactly where Android's does."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from nnapy.graph import Array, BadData, BadState, Error, Graph, Operand, OperandType, limits
from nnapy.ops.extension import (
    OEM,
    OEM_OPERATION,
    Extension,
    ExtensionOp,
    extension_code,
    find_extension,
    is_extension,
)
from nnapy.ops.nnapi.forms import match_types
from nnapy.ops.nnapi.operand_types import type_name
from nnapy.ops.registry import NNAPI_RECORDS
from nnapy.runtime.checks import integer, wrong_kind
from nnapy.runtime.discovery import devices
from nnapy.runtime.memory import Memory
from nnapy.runtime.model.graph import Added, Draft, Lifetime
from nnapy.runtime.model.operands import declare, from_bytes, per_channel, stored_value, type_info

MAX_SIZE_OF_IMMEDIATELY_COPIED_VALUES = 128


class Tensor(int):
    """The index of an operand. The short form tells it from a number by its class."""

    operands: Sequence[Operand]

    @property
    def operand(self) -> Operand:
        return self.operands[self]


class IndexedModel:
    def __init__(self, extensions: Iterable[Extension] = ()) -> None:
        """`extensions` adds to those of the installed devices."""
        self._draft = Draft()
        self._extensions = list(extensions)
        self._graph: Graph | None = None
        # For each operation of `graph`, the position at which it was added. One may become two.
        self.order: tuple[int, ...] = ()
        self._failure: str | None = None
        # Of the models that it refers to.
        self._nesting = 0

    def add_operand(
        self,
        type: int,
        dimensions: Iterable[int | None] = (),
        scale: float = 0.0,
        zero_point: int = 0,
        name: str = "",
    ) -> Tensor:
        """Returns the operand's index. A dimension of 0 is unknown, as is the rank of a tensor with none."""
        draft = self._open()
        index = len(draft.operands)
        with BadData.raised_in(f"operand {index}"):
            code = integer(type, "the type")
            operand = declare(code, type_info(code, self._known_extensions), dimensions, scale, zero_point)
        if code == OperandType.TENSOR_INT32 and (zero_point or not scale >= 0):
            draft.faults[index] = (
                f"TENSOR_INT32 needs a scale of 0 or more and a zero point of 0, not {scale} and {zero_point}"
            )
        return self._append(operand._replace(name=name))

    def set_operand_value(self, index: int, value: Any) -> None:
        """Makes the operand a constant, from stored values or raw bytes. None omits it.

        Up to 128 bytes are copied now. A larger value is read at `finish`.
        """
        operand = self._operand(index)
        if value is None:
            self._set(index, None, Lifetime.OMITTED)
            return
        with BadData.raised_in(f"operand {index}"):
            stored = stored_value(operand, value)
        if stored.nbytes <= MAX_SIZE_OF_IMMEDIATELY_COPIED_VALUES:
            self._set(index, stored.copy(), Lifetime.COPIED)
        else:
            self._set(index, stored, Lifetime.BORROWED)

    def set_operand_value_from_memory(
        self, index: int, memory: Memory, offset: int = 0, length: int | None = None
    ) -> None:
        """Makes the operand a constant that stays in `memory`, which must not change afterwards."""
        if not isinstance(memory, Memory):
            raise wrong_kind("the memory", "a Memory", memory)
        operand = self._operand(index)
        with Error.raised_in(f"operand {index}"):
            value = from_bytes(operand, memory.view(offset, operand.nbytes if length is None else length))
        self._set(index, value, Lifetime.IN_MEMORY)

    def set_operand_value_from_model(self, index: int, model: "IndexedModel") -> None:
        """Makes a MODEL operand refer to a finished model, for IF and WHILE."""
        if not isinstance(model, IndexedModel):
            raise wrong_kind("the referenced model", "a Model", model)
        self._open()
        reference = np.empty((), object)
        reference[()] = model.graph
        self._operand(index)
        self._nest(model)
        self._set(index, reference, Lifetime.MODEL)

    def set_operand_symm_per_channel_quant_params(
        self, index: int, channel_dim: int, scales: Iterable[float] | None
    ) -> None:
        operand = self._operand(index)
        with BadData.raised_in(f"the per-channel parameters of operand {index}"):
            self._draft.operands[index] = per_channel(operand, channel_dim, scales)

    def get_extension_operand_type(self, extension: str, type: int) -> int:
        """The code for `add_operand` of an extension's operand type."""
        return extension_code(extension, type)

    def get_extension_operation_type(self, extension: str, type: int) -> int:
        """The code for `add_operation` of an extension's operation."""
        return extension_code(extension, type)

    def set_operand_extension_data(self, index: int, data: bytes | None) -> None:
        """Gives an operand of an extension type its parameters. None removes them."""
        operand = self._operand(index)
        if not is_extension(code := operand.code or 0):
            raise BadData(f"operand {index}: only extension types take extension data, not {type_name(code)}")
        if data is not None and not len(data):
            raise BadData(f"operand {index}: the extension data is empty: pass None to remove it")
        self._draft.operands[index] = operand._replace(extension_data=b"" if data is None else bytes(data))

    def add_operation(self, type: int, inputs: Iterable[int], outputs: Iterable[int]) -> None:
        draft = self._open()
        code = integer(type, "the operation type")
        name = NNAPI_RECORDS[code].name if code in NNAPI_RECORDS else f"type {code}"
        with BadData.raised_in(f"operation {len(draft.operations)} ({name})"):
            self._add(self._checked(code, self._indexes(inputs, "input"), self._indexes(outputs, "output")))

    def identify_inputs_and_outputs(self, inputs: Iterable[int], outputs: Iterable[int]) -> None:
        draft = self._open()
        listed = self._indexes(inputs, "model input"), self._indexes(outputs, "model output")
        self._mark_arguments(*listed)
        draft.inputs, draft.outputs = map(list, listed)

    def relax_computation_float32_to_float16(self, allow: bool = True) -> None:
        self._open().relaxed = bool(allow)

    def finish(self) -> Self:
        """Checks and sorts the model, after which it cannot change. A failure is final too."""
        draft = self._open()
        try:
            self._graph, self.order = draft.build()
        except BadData as error:
            self._failure = str(error)
            raise
        # Lets go of the borrowed values, which the graph has copied.
        draft.operands[:] = self._graph.operands
        return self

    @property
    def graph(self) -> Graph:
        """Operands keep their indexes in it."""
        if self._graph is None:
            self._open()
            raise BadState("the model must be finished first")
        return self._graph

    def by_added_operation(self, flags: Iterable[bool]) -> list[bool]:
        """For each operation as added, whether the flags of all its operations in `graph` are set."""
        folded = [True] * len(self._draft.operations)
        for position, flag in zip(self.order, flags, strict=True):
            folded[position] &= flag
        return folded

    def _open(self) -> Draft:
        if self._graph is not None:
            raise BadState("the model is finished, so it cannot change")
        if self._failure is not None:
            raise BadState(f"the model is invalid: {self._failure}")
        return self._draft

    def _known_extensions(self) -> list[Extension]:
        return [*self._extensions, *installed_extensions()]

    def _append(self, operand: Operand, lifetime: Lifetime = Lifetime.TEMPORARY) -> Tensor:
        tensor = Tensor(len(self._draft.operands))
        tensor.operands = self._draft.operands
        self._draft.operands.append(operand)
        self._draft.lifetimes.append(lifetime)
        return tensor

    def _nest(self, inner: "IndexedModel") -> None:
        limits.NESTING.check(inner._nesting + 1)
        self._nesting = max(self._nesting, inner._nesting + 1)

    def _add(self, added: Added) -> None:
        limits.OPERATIONS.check(len(self._draft.operations) + 1)
        self._draft.operations.append(added)

    def _operand(self, index: int) -> Operand:
        return self._open().operands[self._index(index, "the index")]

    def _index(self, given: int, what: str) -> int:
        index, count = int(integer(given, what)), len(self._draft.operands)
        if isinstance(given, Tensor) and given.operands is not self._draft.operands:
            raise BadData(f"{what} is operand {index} of another model")
        if not 0 <= index < count:
            raise BadData(f"{what} is operand {index}, but the model has {count} operands")
        return index

    def _indexes(self, given: Iterable[int], what: str) -> tuple[int, ...]:
        if not np.iterable(given):
            raise wrong_kind(f"the list of {what}s", "a sequence", given)
        return tuple(self._index(index, f"{what} {position}") for position, index in enumerate(given))

    def _set(self, index: int, value: Array | None, lifetime: Lifetime) -> None:
        self._draft.operands[index] = self._draft.operands[index]._replace(value=value)
        self._draft.lifetimes[index] = lifetime

    def _mark_arguments(self, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        marks: dict[int, Lifetime] = {}
        for indexes, lifetime in ((inputs, Lifetime.INPUT), (outputs, Lifetime.OUTPUT)):
            for index in indexes:
                present = marks.get(index, self._draft.lifetimes[index])
                if present is not Lifetime.TEMPORARY:
                    raise BadData(
                        f"operand {index} cannot be {lifetime.value}: it is already {present.value}"
                    )
                marks[index] = lifetime
        for index, lifetime in marks.items():
            self._draft.lifetimes[index] = lifetime

    def _checked(self, code: int, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> Added:
        if code == OEM_OPERATION:
            return Added(ExtensionOp(extension=OEM, code=code, output_count=len(outputs)), inputs, outputs)
        if is_extension(code):
            owner, number = find_extension(code, self._known_extensions())
            op = ExtensionOp(extension=owner.name, code=number, output_count=len(outputs))
            return Added(op, inputs, outputs)
        if code not in NNAPI_RECORDS:
            raise BadData("NNAPI has no such operation")
        read, written = ([self._draft.operands[index] for index in side] for side in (inputs, outputs))
        codes = (tuple(operand.code or 0 for operand in side) for side in (read, written))
        match = match_types(NNAPI_RECORDS[code], *codes)
        match.check_rules(read, written)
        return Added(match, inputs, outputs)


def installed_extensions() -> list[Extension]:
    return [extension for device in devices() for extension in device.extensions]

"""Access to the tensors of all of a model's subgraphs, with LiteRT's checks and exception types."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnapy.graph import Array, BadData, BadState, Error, Shape, limits
from nnapy.graph.backing import held
from nnapy.loading.opened import OpenModel
from nnapy.loading.options import ModelOptions
from nnapy.loading.session import Session
from nnapy.loading.source import Source
from nnapy.tflite.convert import check_supported
from nnapy.tflite.file import storage
from nnapy.tflite.file.description import Tensor
from nnapy.tflite.front_end import TfliteFrontEnd
from nnapy.tflite.interpreter.details import Details, tensor_details


def as_runtime_error(error: Error) -> Error:
    """`error` as a RuntimeError, which is what LiteRT raises from allocating and invoking."""
    if isinstance(error, RuntimeError):
        return error
    return BadDataAtRun(*error.args) if isinstance(error, BadData) else RunFailed(error)


class BadDataAtRun(BadData, RuntimeError):
    """Bad data that LiteRT would only have met in allocating or invoking."""


class RunFailed(Error, RuntimeError):
    """Keeps the message and the result code of its cause."""

    def __init__(self, cause: Error) -> None:
        super().__init__(cause)
        vars(self)["code"] = cause.code


class Tensors:
    """What an interpreter and its signature runners share."""

    def __init__(
        self, source: Source, options: ModelOptions, preserve_all: bool, compress_zero_points: bool
    ) -> None:
        front_end = source.read(lambda content: TfliteFrontEnd(content, preserve_all, keep_inputs=True))
        try:
            check_supported(front_end.file)
        except Error as error:
            raise as_runtime_error(error) from None
        self.model, self.file = OpenModel(source, front_end, options), front_end.file
        self.preserve_all, self.compress_zero_points = preserve_all, compress_zero_points
        self.sessions: dict[int, Session] = {}

    def session(self, subgraph: int) -> Session:
        if subgraph not in self.sessions:
            self.sessions[subgraph] = self.model.new_session(subgraph)
        return self.sessions[subgraph]

    def details(self, index: int, subgraph: int) -> Details:
        tensor = self._declared(index, subgraph)
        return tensor_details(tensor, index, self._shape(index, subgraph), self.compress_zero_points)

    def _shape(self, index: int, subgraph: int) -> Shape:
        """As set or inferred, or else as in the file."""
        if session := self.sessions.get(subgraph):
            if index in session.input_shapes:
                return session.input_shapes[index]
            if (array := session.array(index)) is not None:
                return array.shape
            if (operand := session.operands()[index]).is_static:
                return operand.dims
        return self.file.subgraphs[subgraph].tensors[index].shape

    def resize(self, index: int, size: Sequence[int] | Array, subgraph: int, strict: bool = False) -> None:
        dimensions = np.array(size, np.int32)
        if dimensions.ndim != 1:
            raise BadData(f"Shape should be 1D instead of {dimensions.ndim}.")
        session, shape = self.session(subgraph), tuple(dimensions.tolist())
        try:
            tensor = self._declared(index, subgraph)
            if index not in session.input_shapes and index not in session.variable_tensors:
                # LiteRT lets a computed tensor be resized, and allocation then overrules it.
                if tensor.data is None:
                    return
                raise BadData(f"Attempting to resize a fixed-size tensor: {tensor.name!r} is a constant")
            _check_resize(tensor, index, shape, strict)
        except Error as error:
            raise as_runtime_error(error) from None
        session.resize(index, shape)

    def allocate(self, subgraph: int) -> None:
        """As in LiteRT, it zeroes the variable tensors unless there was nothing to allocate."""
        try:
            if not (session := self.session(subgraph)).is_ready:
                session.allocate()
                session.reset_variable_tensors()
        except Error as error:
            raise as_runtime_error(error) from None

    def set(self, index: int, value: Any, subgraph: int) -> None:
        tensor, array = self._declared(index, subgraph), np.asarray(value)
        if array.dtype.newbyteorder("=") != tensor.dtype:
            raise BadData(
                f"Cannot set tensor: Got value of type {array.dtype.name.upper()} but expected type "
                f"{tensor.type} for input {index}, name: {tensor.name!r}"
            )
        session = self.session(subgraph)
        _check_shape(array.shape, self._shape(index, subgraph), index)
        if (target := session.array(index)) is not None:
            target[...] = array
        elif session.is_ready:
            raise BadData(f"Cannot set tensor {index} ({tensor.name!r}): it is not an input or a variable")
        else:
            raise BadData("Cannot set tensor: Tensor is unallocated. Try calling allocate_tensors() first")

    def get(self, index: int, subgraph: int) -> Any:
        array = self.memory(index, subgraph)
        return array.copy() if array.ndim else array[()]

    def memory(self, index: int, subgraph: int) -> Array:
        """A tensor's own array, or a copy of a constant."""
        tensor, session = self._declared(index, subgraph), self.sessions.get(subgraph)
        if session and (array := session.array(index)) is not None:
            return array
        if tensor.data is not None:
            with held(self.file.content):
                return np.array(storage.operand(tensor, self.file.subgraphs[subgraph].tensors).data)
        if not session or not session.is_ready:
            raise BadData("Tensor data is null. Run allocate_tensors() first")
        if any(port.tensor == index for port in session.procedure.outputs):
            raise BadData(f"Tensor data is null: the shape of {tensor.name!r} is only known after invoke()")
        raise BadData(
            f"Tensor data is null: tensor {index} ({tensor.name!r}) is "
            + (
                "never computed"
                if self.preserve_all
                else "kept only with experimental_preserve_all_tensors=True"
            )
        )

    def _declared(self, index: int, subgraph: int) -> Tensor:
        subgraphs = self.file.subgraphs
        if not 0 <= operator.index(subgraph) < len(subgraphs):
            raise BadData(f"Invalid subgraph index {subgraph} exceeds max subgraph index {len(subgraphs)}")
        tensors = subgraphs[subgraph].tensors
        if not 0 <= operator.index(index) < len(tensors):
            raise BadData(f"Invalid tensor index {index} exceeds max tensor index {len(tensors)}")
        return tensors[index]


def _check_resize(tensor: Tensor, index: int, shape: Shape, strict: bool) -> None:
    limits.RANK.check(len(shape), f"tensor {index}")
    if min(shape, default=0) < 0:
        raise BadData(f"tensor {index} cannot take the shape {list(shape)}: a dimension is negative")
    allowed = tensor.shape_signature or tensor.shape
    if strict and (
        len(shape) != len(allowed) or any(a not in (-1, n) for a, n in zip(allowed, shape, strict=True))
    ):
        raise BadState(
            f"Attempting to resize tensor {index} to {list(shape)}. ResizeInputTensorStrict only allows "
            f"mutating unknown dimensions identified by -1, and its signature is {list(allowed)}"
        )


def _check_shape(given: Shape, expected: Shape, index: int) -> None:
    mismatch = "Cannot set tensor: Dimension mismatch. Got {} but expected {} for {}input {}."
    if len(given) != len(expected):
        raise BadData(mismatch.format(len(given), len(expected), "", index))
    for axis, (length, wanted) in enumerate(zip(given, expected, strict=True)):
        if length != wanted:
            raise BadData(mismatch.format(length, wanted, f"dimension {axis} of ", index))

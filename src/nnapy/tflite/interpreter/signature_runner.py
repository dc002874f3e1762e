"""LiteRT's way to call one of a model's named functions."""

from typing import Any, Protocol

from nnapy.graph import Array, BadData, Error
from nnapy.tflite.interpreter.checks import as_runtime_error
from nnapy.tflite.interpreter.details import Details
from nnapy.tflite.interpreter.tensors import Tensors


class HasTensors(Protocol):
    """An `Interpreter`."""

    _tensors: Tensors


class SignatureRunner:
    """Made by `Interpreter.get_signature_runner`. It shares its interpreter's tensors and variables."""

    def __init__(self, interpreter: HasTensors | None = None, signature_key: str | None = None) -> None:
        if not interpreter:
            raise BadData("None interpreter provided.")
        if not signature_key:
            raise BadData("None signature_key provided.")
        self._tensors = interpreter._tensors
        signatures = {signature.key: signature for signature in self._tensors.file.signatures}
        if signature_key not in signatures:
            raise BadData(f"Invalid signature_key provided: {signature_key!r}. There are {list(signatures)}")
        _, self._subgraph, inputs, outputs = signatures[signature_key]
        self._inputs, self._outputs = dict(sorted(inputs.items())), dict(sorted(outputs.items()))

    def __call__(self, /, **kwargs: Any) -> dict[str, Array]:
        """The outputs by name, for the inputs by name. Tensors are resized and allocated as needed."""
        tensors, subgraph = self._tensors, self._subgraph
        if len(kwargs) != len(self._inputs):
            raise BadData(
                "Invalid number of inputs provided for running a SignatureDef, "
                f"expected {len(self._inputs)} vs provided {len(kwargs)}"
            )
        session = tensors.sessions.get(subgraph)
        for name, value in kwargs.items():
            if name not in self._inputs:
                raise BadData(f"Invalid Input name ({name}) for SignatureDef: it has {list(self._inputs)}")
            if not session or value.shape != session.input_shapes.get(self._inputs[name]):
                tensors.resize(self._inputs[name], value.shape, subgraph)
        tensors.allocate(subgraph)
        session = tensors.sessions[subgraph]
        for name, value in kwargs.items():
            if not session.fill(self._inputs[name], value):
                tensors.set(self._inputs[name], value, subgraph)
        try:
            session.run()
        except Error as error:
            raise as_runtime_error(error) from None
        return {name: tensors.get(index, subgraph) for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._tensors.details(index, self._subgraph) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._tensors.details(index, self._subgraph) for name, index in self._outputs.items()}

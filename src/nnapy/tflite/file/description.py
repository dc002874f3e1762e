"""What a .tflite file says, in its own terms. The reader makes it, and so does the LiteRT delegate."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nnapy.graph import Array, DType
from nnapy.tflite.file.schema import OPTIONS

# The types that NumPy names differently or lacks. A narrow number is held in the next wider type.
_HELD_AS = {
    "STRING": "bytes", "RESOURCE": "object", "VARIANT": "object", "INT4": "int8", "INT2": "int8",
    "UINT4": "uint8", "BFLOAT16": "float32", "FLOAT8_E4M3FN": "float32", "FLOAT8_E5M2": "float32",
}  # fmt: skip
_CALLERS = ("IF", "WHILE", "CALL_ONCE", "STABLEHLO_COMPOSITE")


class Dimension(NamedTuple):
    """One level of a sparse tensor: all of `dense_size` positions, or compressed sparse rows."""

    sparse: bool
    dense_size: int = 0
    segments: tuple[int, ...] = ()
    indices: tuple[int, ...] = ()


class Sparsity(NamedTuple):
    traversal_order: tuple[int, ...]
    block_map: tuple[int, ...]
    dimensions: tuple[Dimension, ...]


class Blocks(NamedTuple):
    """Each `size` values along the last axis have their own entry in two tensors; -1 is no tensor."""

    scales: int
    zero_points: int
    size: int


class Tensor(NamedTuple):
    name: str
    type: str
    shape: tuple[int, ...]
    shape_signature: tuple[int, ...] = ()
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()
    quantized_dimension: int = 0
    is_variable: bool = False
    # A constant's bytes, as they are stored.
    data: Array | None = None
    sparsity: Sparsity | None = None
    blocks: Blocks | None = None

    @property
    def dtype(self) -> DType:
        return np.dtype(_HELD_AS.get(self.type) or self.type.lower())


class Node(NamedTuple):
    """An operator applied to tensors. -1 is an omitted input, and a missing option has its default."""

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Mapping[str, Any] = {}
    # None for a builtin.
    custom_options: bytes | None = None
    intermediates: tuple[int, ...] = ()

    @property
    def settings(self) -> dict[str, Any]:
        """The options, with the defaults of those that are missing."""
        fields = OPTIONS.get(self.name, ()) if self.custom_options is None else ()
        return {field.name: field.default for field in fields} | dict(self.options)

    @property
    def callees(self) -> list[int]:
        """The subgraphs that this node runs."""
        if self.name not in _CALLERS:
            return []
        return [index for option, index in self.settings.items() if option.endswith("_subgraph_index")]


class Subgraph(NamedTuple):
    name: str
    tensors: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class SignatureDef(NamedTuple):
    key: str
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class ModelFile(NamedTuple):
    content: memoryview
    subgraphs: tuple[Subgraph, ...]
    signatures: tuple[SignatureDef, ...] = ()
    metadata: Mapping[str, memoryview] = {}
    description: str = ""

    @staticmethod
    def of(*subgraphs: Subgraph) -> "ModelFile":
        """A model that no file holds."""
        return ModelFile(memoryview(b""), subgraphs)

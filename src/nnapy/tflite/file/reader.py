"""Reads a .tflite file into its description, checking every index on the way."""

import mmap
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from nnapy.graph import Array, BadData, limits
from nnapy.graph.backing import SMALL_BYTES
from nnapy.loading import format_of
from nnapy.tflite.file import schema
from nnapy.tflite.file.description import (
    Blocks,
    Dimension,
    ModelFile,
    Node,
    SignatureDef,
    Sparsity,
    Subgraph,
    Tensor,
)
from nnapy.tflite.file.flatbuffer import Flatbuffer, Table
from nnapy.tflite.file.retyping import retyped

T = TypeVar("T")


class _Unsupported(BadData):
    """A form that a sound file may have, and that we cannot read."""


def read(content: bytes | bytearray | memoryview | mmap.mmap) -> ModelFile:
    """The description of a model, whose constants are views of `content`. Raises BadData."""
    view = memoryview(content).toreadonly().cast("B")
    limits.FILE_BYTES.check(len(view))
    format_of(view, ".tflite")
    try:
        return _Reader(view).model()
    except _Unsupported as error:
        raise BadData(f"the .tflite model is not supported: {error}") from None
    except BadData as error:
        raise error.within("the .tflite model is truncated or corrupt") from None


def _at(items: Sequence[T], index: int, kind: str) -> T:
    if not 0 <= index < len(items):
        raise BadData(f"it names {kind} {index}, but there are {len(items)}")
    return items[index]


def _each(kind: str, decode: Callable[[Table], T], tables: Iterable[Table]) -> tuple[T, ...]:
    decoded: list[T] = []
    try:
        for table in tables:
            decoded.append(decode(table))
    except BadData as error:
        raise error.within(f"{kind} {len(decoded)}") from None
    return tuple(decoded)


class _Reader:
    def __init__(self, content: memoryview) -> None:
        self.content = content
        self.file = Flatbuffer(content, schema.LAYOUTS)
        self.root = self.file.root("Model")
        self.buffers = _each("buffer", self.buffer, self.root["buffers"])

    def model(self) -> ModelFile:
        if self.root["version"] != schema.VERSION:
            raise _Unsupported(f"its schema version is {self.root['version']}, not {schema.VERSION}")
        subgraphs = _each("subgraph", self.subgraph, self.root["subgraphs"])
        if not subgraphs:
            raise BadData("it has no subgraph")
        signatures = _each(
            "signature", lambda table: _signature(table, subgraphs), self.root["signature_defs"]
        )
        metadata = dict(_each("metadata", self.metadata, self.root["metadata"]))
        return ModelFile(self.content, subgraphs, signatures, metadata, self.root["description"])

    def buffer(self, table: Table) -> Array | None:
        # Buffers of large models follow the flatbuffer. An offset of 1 is the writer's placeholder.
        data = (
            self.file.span(table["offset"], table["size"], "its data")
            if table["offset"] > 1
            else table["data"]
        )
        if data is None or not data.size:
            return None
        return data if data.size > SMALL_BYTES else np.frombuffer(self.file.copy(data, "its data"), np.uint8)

    def metadata(self, table: Table) -> tuple[str, memoryview]:
        data = _at(self.buffers, table["buffer"], "buffer")
        return table["name"], memoryview(b"") if data is None else data.data

    def subgraph(self, table: Table) -> Subgraph:
        limits.OPERATIONS.check(len(table["operators"]))
        tensors = _each("tensor", self.tensor, table["tensors"])
        nodes = _each("operator", lambda operator: self.node(operator, tensors), table["operators"])
        for index in (*table["inputs"], *table["outputs"]):
            _at(tensors, index, "tensor")
        return Subgraph(table["name"], retyped(tensors, nodes), nodes, table["inputs"], table["outputs"])

    def tensor(self, table: Table) -> Tensor:
        shape, quantization, sparsity = table["shape"], table["quantization"], table["sparsity"]
        limits.RANK.check(len(shape), "it")
        if shape and min(shape) < 0:
            raise BadData(f"its shape {list(shape)} has a negative dimension")
        if table["external_buffer"]:
            raise _Unsupported("its data is in another file")
        if not 0 <= table["type"] < len(schema.TENSOR_TYPES):
            raise _Unsupported(f"its element type {table['type']} is unknown, and may be newer than nnapy")
        return Tensor(
            table["name"],
            schema.TENSOR_TYPES[table["type"]],
            shape,
            table["shape_signature"],
            quantization["scale"] if quantization else (),
            quantization["zero_point"] if quantization else (),
            quantization["quantized_dimension"] if quantization else 0,
            table["is_variable"],
            _at(self.buffers, table["buffer"], "buffer") if table["buffer"] else None,
            self.sparsity(sparsity) if sparsity else None,
            self.blocks(quantization) if quantization and quantization["details"] else None,
        )

    def blocks(self, quantization: Table) -> Blocks:
        if (kind := quantization["details_type"]) != schema.BLOCKWISE_QUANTIZATION:
            name = schema.OTHER_QUANTIZATIONS.get(kind, f"of the unknown kind {kind}")
            raise _Unsupported(f"its quantization is {name}")
        table = self.file.table(quantization["details"], "BlockwiseQuantization")
        return Blocks(table["scales"], table["zero_points"], table["block_size"])

    def sparsity(self, table: Table) -> Sparsity:
        dimensions = _each("sparse dimension", self.dimension, table["dim_metadata"])
        return Sparsity(table["traversal_order"], table["block_map"], dimensions)

    def dimension(self, table: Table) -> Dimension:
        if not table["format"]:
            return Dimension(False, table["dense_size"])
        arrays = []
        for field in ("array_segments", "array_indices"):
            kind = schema.SPARSE_INDEX_VECTORS.get(table[f"{field}_type"])
            if kind is None or table[field] is None:
                raise BadData(f"it lacks its {field}")
            arrays.append(self.file.table(table[field], kind)["values"])
        return Dimension(True, table["dense_size"], *arrays)

    def node(self, table: Table, tensors: Sequence[Tensor]) -> Node:
        inputs, outputs, intermediates = table["inputs"], table["outputs"], table["intermediates"]
        for index in (*(index for index in inputs if index != -1), *outputs, *intermediates):
            _at(tensors, index, "tensor")
        code = _at(self.root["operator_codes"], table["opcode_index"], "operator code")
        # Old files have only the one-byte code; new ones stop it at 127.
        number = max(code["builtin_code"], code["deprecated_builtin_code"])
        name = schema.BUILTINS[number] if 0 <= number < len(schema.BUILTINS) else f"builtin {number}"
        if name == "CUSTOM":
            return Node(code["custom_code"], inputs, outputs, {}, self.custom_options(table), intermediates)
        return Node(name, inputs, outputs, self.options(name, table), None, intermediates)

    def options(self, builtin: str, operator: Table) -> Table:
        table = schema.OPTIONS_TABLES.get(builtin)
        if table is None or operator[f"{table.union}_type"] != table.code or operator[table.union] is None:
            return {}
        return self.file.table(operator[table.union], table.name)

    def custom_options(self, operator: Table) -> bytes:
        offset, size = operator["large_custom_options_offset"], operator["large_custom_options_size"]
        data = self.file.span(offset, size, "its options") if offset > 1 else operator["custom_options"]
        return b"" if data is None else self.file.copy(data, "its options")


def _signature(table: Table, subgraphs: Sequence[Subgraph]) -> SignatureDef:
    tensors = _at(subgraphs, table["subgraph_index"], "subgraph").tensors
    inputs, outputs = ({e["name"]: e["tensor_index"] for e in table[side]} for side in ("inputs", "outputs"))
    for index in (*inputs.values(), *outputs.values()):
        _at(tensors, index, "tensor")
    return SignatureDef(table["signature_key"], table["subgraph_index"], inputs, outputs)

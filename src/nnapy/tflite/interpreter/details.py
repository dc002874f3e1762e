"""The dictionaries in which LiteRT describes tensors and operators."""

from typing import Any

import numpy as np

from nnapy.graph import BadData, Shape
from nnapy.tflite.file.description import Dimension, Sparsity, Subgraph, Tensor

Details = dict[str, Any]


def tensor_details(tensor: Tensor, index: int, shape: Shape, compress_zero_points: bool) -> Details:
    scales, zero_points = tensor.scales, tensor.zero_points
    if len(zero_points) <= 1:
        zero_points = (zero_points or (0,)) * len(scales)
    if compress_zero_points and len(set(zero_points)) == 1:
        zero_points = zero_points[:1]
    return {
        "name": tensor.name,
        "index": index,
        "shape": _integers(shape),
        "shape_signature": _integers(tensor.shape_signature or shape),
        "dtype": tensor.dtype.type,
        "quantization": (scales[0], zero_points[0]) if len(scales) == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": np.array(scales, np.float32),
            "zero_points": _integers(zero_points),
            "quantized_dimension": tensor.quantized_dimension if scales else 0,
            "block_size": tensor.blocks.size if tensor.blocks else 0,
        },
        "sparsity_parameters": _sparsity(tensor.sparsity) if tensor.sparsity else {},
    }


def operator_details(subgraph: Subgraph, index: int) -> Details:
    def types(indexes: tuple[int, ...]) -> list[type]:
        return [subgraph.tensors[each].dtype.type for each in indexes if each != -1]

    if not 0 <= index < len(subgraph.nodes):
        raise BadData(f"Invalid node index {index}: there are {len(subgraph.nodes)}")
    node = subgraph.nodes[index]
    return {
        "index": index,
        "op_name": node.name,
        "inputs": _integers(node.inputs),
        "outputs": _integers(node.outputs),
        "operand_types": types(node.inputs),
        "result_types": types(node.outputs),
    }


def _sparsity(sparsity: Sparsity) -> Details:
    return {
        "traversal_order": _integers(sparsity.traversal_order),
        **({"block_map": _integers(sparsity.block_map)} if sparsity.block_map else {}),
        "dim_metadata": [_dimension(dimension) for dimension in sparsity.dimensions],
    }


def _dimension(dimension: Dimension) -> Details:
    if not dimension.sparse:
        return {"format": 0, "dense_size": dimension.dense_size}
    return {
        "format": 1,
        "array_segments": _integers(dimension.segments),
        "array_indices": _integers(dimension.indices),
    }


def _integers(values: tuple[int, ...]) -> np.ndarray[Any, np.dtype[np.int32]]:
    return np.array(values, np.int64).astype(np.int32)

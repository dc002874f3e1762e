"""Turns a tensor, in whichever form it is stored, into an operand."""

import math
from collections.abc import Sequence

import numpy as np

from nnapy.graph import Array, BadData, Operand, Quantization, Shape, limits
from nnapy.tflite.file.description import Blocks, Sparsity, Tensor

_PACKED_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}
# Held in whole bytes, where LiteRT packs them.
NARROW_RANGES = {"INT4": (-8, 7), "UINT4": (0, 15), "INT2": (-2, 1)}
_UNSUPPORTED = {"STRING", "VARIANT", "FLOAT8_E4M3FN", "FLOAT8_E5M2"}
_QUANTIZED_RANGES = {
    "INT8": (-128, 127), "UINT8": (0, 255), "INT16": (-32768, 32767), "UINT16": (0, 65535),
    "INT4": (-128, 127), "INT2": (-128, 127), "UINT4": (0, 255),
}  # fmt: skip


def operand(tensor: Tensor, tensors: Sequence[Tensor]) -> Operand:
    """A constant with its value; any other tensor with its shape left to be inferred."""
    if tensor.type in _UNSUPPORTED or (tensor.data is None and tensor.type == "BFLOAT16"):
        raise BadData(f"its type, {tensor.type}, is not supported")
    if tensor.data is None:
        return Operand(tensor.dtype, None, quantization(tensor), None, tensor.name)
    value = _value(tensor, tensor.data)
    if tensor.blocks is not None:
        return Operand.constant(_unblocked(value, tensor.blocks, tensors), None, tensor.name)
    return Operand.constant(value, quantization(tensor), tensor.name)


def elements(tensor: Tensor) -> Array:
    """A constant's stored numbers, one to an element. Those of a sparse tensor are a flat list."""
    assert tensor.data is not None
    if tensor.sparsity is None:
        return _value(tensor, tensor.data)
    return _elements(
        tensor, tensor.data, _sparse_positions(tensor.shape, tensor.sparsity, 8 * tensor.data.size).size
    )


def packed(tensor: Tensor, numbers: Array) -> Array:
    """The bytes of a constant with these `elements`."""
    flat = np.ascontiguousarray(numbers).reshape(-1)
    if tensor.type == "BFLOAT16":
        return (flat.view(np.uint32) >> 16).astype(np.uint16).view(np.uint8)
    if bits := _PACKED_BITS.get(tensor.type):
        digits = np.unpackbits(flat.view(np.uint8)[:, None], axis=1, count=bits, bitorder="little")
        return np.packbits(digits, bitorder="little")
    return flat.view(np.uint8)


def quantization(tensor: Tensor) -> Quantization | None:
    """The parameters that count: LiteRT ignores those of floats and of wide integers such as biases."""
    return _quantization(tensor, _QUANTIZED_RANGES.get(tensor.type))


def uniform_quantization(tensor: Tensor) -> Quantization:
    """The one scale and zero point that a tensor must have, even if it is int32."""
    parameters = _quantization(
        tensor, (_QUANTIZED_RANGES | {"INT32": (-(2**31), 2**31 - 1)}).get(tensor.type)
    )
    if parameters is None or parameters.axis is not None:
        raise BadData(f"the tensor {tensor.name!r}, of {tensor.type}, must hold integers with one scale")
    return parameters


def _quantization(tensor: Tensor, bounds: tuple[int, int] | None) -> Quantization | None:
    scales = tensor.scales
    if bounds is None or not any(scales):
        return None
    zero_points = tensor.zero_points or (0,)
    if len(zero_points) == 1:
        zero_points *= len(scales)
    if len(zero_points) != len(scales):
        raise BadData(f"it has {len(scales)} scales but {len(zero_points)} zero points")
    # Converters give a scale of zero to a channel of weights that are all zero.
    if not math.isfinite(sum(scales)) or min(scales) < 0:
        wrong = next(scale for scale in scales if not 0 <= scale < math.inf)
        raise BadData(f"its scale must be positive and finite, not {wrong}")
    if any(zero_points) and not bounds[0] <= min(zero_points) <= max(zero_points) <= bounds[1]:
        raise BadData(f"its zero point {max(zero_points, key=abs)} is outside the range of {tensor.type}")
    if len(scales) == 1:
        return Quantization(scales, zero_points)
    axis = 0 if len(tensor.shape) == 1 else tensor.quantized_dimension
    if not 0 <= axis < len(tensor.shape) or tensor.shape[axis] != len(scales):
        raise BadData(f"it has {len(scales)} scales for dimension {axis} of the shape {list(tensor.shape)}")
    return Quantization(scales, zero_points, axis)


def cleared(tensor: Tensor) -> Array:
    """The value of a variable after a reset: zero, in its stored form."""
    _check_size(tensor)
    parameters = quantization(tensor)
    if parameters is None or not parameters.zero_point:
        return np.zeros(tensor.shape, tensor.dtype)
    return np.full(tensor.shape, parameters.zero_point, tensor.dtype)


def _check_size(tensor: Tensor) -> None:
    # An empty axis does not excuse the others: NumPy could not describe the array.
    limits.TENSOR_BYTES.check(math.prod(filter(None, tensor.shape)) * tensor.dtype.itemsize, "it")


def _value(tensor: Tensor, data: Array) -> Array:
    _check_size(tensor)
    if tensor.sparsity is None:
        return _elements(tensor, data, math.prod(tensor.shape)).reshape(tensor.shape)
    positions = _sparse_positions(tensor.shape, tensor.sparsity, 8 * data.size)
    dense = np.zeros(tensor.shape, tensor.dtype)
    dense.reshape(-1)[positions] = _elements(tensor, data, positions.size)
    return dense


def _elements(tensor: Tensor, data: Array, count: int) -> Array:
    """The first `count` elements. Where NumPy has their type they are not copied."""
    dtype = tensor.dtype
    if dtype.hasobject:
        raise BadData(f"a constant cannot have the type {tensor.type}")
    bits = 16 if tensor.type == "BFLOAT16" else _PACKED_BITS.get(tensor.type, 8 * dtype.itemsize)
    size = -(-count * bits // 8)
    if data.size < size:
        raise BadData(f"{count:,} elements of {tensor.type} need {size:,} bytes, but it has {data.size:,}")
    data = data[:size]
    if bits < 8:  # Lowest bits first. Shifting up and then down extends the sign.
        raised = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        return (raised.view(dtype) >> (8 - bits)).reshape(-1)[:count]
    if tensor.type == "BFLOAT16":
        return (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if tensor.type == "BOOL":
        return data.astype(np.bool_)
    elements = data.view(dtype)
    return elements if elements.flags.aligned else elements.copy()


def _unblocked(value: Array, blocks: Blocks, tensors: Sequence[Tensor]) -> Array:
    """The real numbers that blockwise quantized weights stand for."""
    if blocks.size <= 0 or not value.ndim or value.shape[-1] % blocks.size:
        raise BadData(f"blocks of {blocks.size} do not divide the shape {list(value.shape)}")
    limits.TENSOR_BYTES.check(4 * value.size, "it")
    rows = value.reshape(-1, blocks.size).astype(np.float32)

    def per_block(index: int) -> Array:
        tensor = tensors[index] if 0 <= index < len(tensors) else None
        if tensor is None or tensor.data is None or math.prod(tensor.shape) != len(rows):
            raise BadData(f"tensor {index} must be a constant with a value for each of {len(rows)} blocks")
        return _value(tensor, tensor.data).reshape(-1, 1).astype(np.float32)

    if blocks.zero_points != -1:
        rows -= per_block(blocks.zero_points)
    rows *= per_block(blocks.scales)
    return rows.reshape(value.shape)


def _sparse_levels(shape: Shape, sparsity: Sparsity) -> list[tuple[int, int]]:
    """The length of each level in the order of traversal, and its stride in the dense tensor."""
    order, blocked, dimensions = sparsity
    count = len(shape) + len(blocked)
    if sorted(order) != list(range(count)) or len(dimensions) != count:
        raise BadData(f"its sparse traversal order {list(order)} does not cover {count} dimensions")
    levels = [(length, math.prod(shape[axis + 1 :])) for axis, length in enumerate(shape)]
    for number, axis in enumerate(blocked, len(shape)):
        block = dimensions[order.index(number)].dense_size
        if not 0 <= axis < len(shape) or block <= 0 or levels[axis][0] % block:
            raise BadData(f"sparse blocks of {block} do not divide axis {axis} of the shape {list(shape)}")
        length, stride = levels[axis]
        levels[axis] = (length // block, stride * block)
        levels.append((block, stride))
    return [levels[number] for number in order]


def _sparse_positions(shape: Shape, sparsity: Sparsity, most: int) -> Array:
    """Where in the flattened dense tensor each stored value belongs. There are at most `most`."""
    positions = np.zeros(1, np.int64)
    most += sum(len(dimension.segments) for dimension in sparsity.dimensions)
    for (length, stride), dimension in zip(_sparse_levels(shape, sparsity), sparsity.dimensions, strict=True):
        if not dimension.sparse:
            if max(positions.size, 1) * length > most:
                raise BadData("its sparse dimensions describe more values than it stores")
            positions = (positions[:, None] + stride * np.arange(length)).reshape(-1)
            continue
        segments, indices = np.array(dimension.segments, np.int64), np.array(dimension.indices, np.int64)
        counts = np.diff(segments)
        if segments.size != positions.size + 1 or (counts < 0).any() or counts.sum() != indices.size:
            raise BadData(
                f"its sparse segments do not split {indices.size} indices into {positions.size} rows"
            )
        if ((indices < 0) | (indices >= length)).any():
            raise BadData(f"a sparse index lies outside a dimension of {length}")
        positions = np.repeat(positions, counts) + stride * indices
    return positions

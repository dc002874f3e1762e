"""NNAPI's rules for one operand: its declaration, its per-channel parameters and its value."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nnapy.graph import Array, BadData, Operand, OperandType, Quantization, limits
from nnapy.ops.extension import Extension, find_extension, is_extension
from nnapy.ops.nnapi.operand_types import OPERAND_TYPES, TypeInfo, type_name
from nnapy.runtime.checks import converted, integer

MAX_BYTES = 0xFFFFFFFF
_ANY_QUANTIZATION = (OperandType.TENSOR_INT32, OperandType.OEM_SCALAR, OperandType.TENSOR_OEM_BYTE)


def as_array(value: Any) -> Array:
    try:
        return np.asarray(value)
    except ValueError:
        raise BadData("a value must be an array, but its rows differ in length") from None


def type_info(code: int, extensions: Callable[[], Sequence[Extension]]) -> TypeInfo:
    if code in OPERAND_TYPES:
        return OPERAND_TYPES[code]
    if not is_extension(code):
        raise BadData(f"{code} is not an operand type")
    extension, number = find_extension(code, extensions())
    if number not in extension.operand_types:
        raise BadData(f"the extension {extension.name!r} has no operand type {number}")
    declared = extension.operand_types[number]
    return TypeInfo(np.dtype((np.void, declared.nbytes)), declared.is_tensor, 3)


def declare(
    code: int, info: TypeInfo, dimensions: Iterable[int | None], scale: float = 0.0, zero_point: int = 0
) -> Operand:
    """The graph's form of an NNAPI operand type, in which 0 and no dimensions mean unknown."""
    if not np.iterable(dimensions):
        raise BadData(f"the dimensions must be a sequence, not {dimensions!r}")
    shape = tuple(None if size is None else integer(size, "a dimension") or None for size in dimensions)
    if shape:
        _check_dimensions(code, info, shape)
    quantization = None
    if info.zero_points is not None:
        quantization = _uniform(code, info.zero_points, scale, zero_point)
    elif (scale or zero_point) and code not in _ANY_QUANTIZATION:
        raise BadData(f"{type_name(code)} takes no scale or zero point, but has {scale} and {zero_point}")
    return Operand(info.dtype, shape or (None if info.is_tensor else ()), quantization, code=code)


def per_channel(operand: Operand, dimension: int, scales: Iterable[float] | None) -> Operand:
    if operand.code != OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL:
        raise BadData(f"only TENSOR_QUANT8_SYMM_PER_CHANNEL has them, not {type_name(operand.code or 0)}")
    shape = operand.shape or ()
    if not 0 <= integer(dimension, "the channel dimension") < len(shape):
        raise BadData(f"the channel dimension must be below the rank, {len(shape)}, not {dimension}")
    if shape[dimension] is None:
        raise BadData(f"the size of the channel dimension, {dimension}, must be known")
    rounded = tuple(map(_positive_scale, () if scales is None else scales))
    if len(rounded) != shape[dimension]:
        raise BadData(f"dimension {dimension} needs {shape[dimension]} scales, not {len(rounded)}")
    return operand._replace(quantization=Quantization(rounded, (0,) * len(rounded), int(dimension)))


def stored_value(operand: Operand, value: Any) -> Array:
    """`value` in the operand's type and shape, without a copy where possible. Bytes are taken raw."""
    if isinstance(value, bytes | bytearray | memoryview):
        view = memoryview(value)
        return from_bytes(operand, np.frombuffer(view if view.c_contiguous else bytes(view), np.uint8))
    array = as_array(value)
    if operand.dtype.kind == "V" or operand.code == OperandType.OEM_SCALAR:
        return stored_value(operand, array.tobytes())
    # A flat list may fill any shape; other shapes of the same size are likely a wrong layout.
    if array.size != operand.size or (array.ndim > 1 and array.squeeze().shape != _squeezed(operand)):
        raise BadData(f"the value must have the shape {list(operand.dims)}, not {list(array.shape)}")
    return converted(array, operand.dtype).reshape(operand.dims)


def from_bytes(operand: Operand, raw: Array) -> Array:
    if not raw.size:
        raise BadData("the value is empty: pass None to omit an operand")
    if operand.code == OperandType.OEM_SCALAR:
        return raw
    if raw.size != operand.nbytes:
        raise BadData(f"the value must have {operand.nbytes} bytes, not {raw.size}")
    return raw.view(operand.dtype).reshape(operand.dims)


def _squeezed(operand: Operand) -> tuple[int, ...]:
    return tuple(size for size in operand.dims if size != 1)


def _check_dimensions(code: int, info: TypeInfo, shape: Sequence[int | None]) -> None:
    if not info.is_tensor:
        raise BadData(f"{type_name(code)} is a scalar, so it cannot have {len(shape)} dimensions")
    limits.RANK.check(len(shape), "it")
    known = [size for size in shape if size is not None]
    if min(known, default=0) < 0:
        raise BadData(f"a dimension cannot be {min(known)}: an unknown one is 0 or None")
    if (size := math.prod(known) * info.dtype.itemsize) > MAX_BYTES:
        raise BadData(f"a tensor may have at most {MAX_BYTES:,} bytes, not {size:,}")


def _uniform(code: int, zero_points: range, scale: float, zero_point: int) -> Quantization:
    if integer(zero_point, "the zero point") not in zero_points:
        wanted = f"from {zero_points[0]} to {zero_points[-1]}" if len(zero_points) > 1 else "0"
        raise BadData(f"the zero point of {type_name(code)} must be {wanted}, not {zero_point}")
    return Quantization((_positive_scale(scale),), (int(zero_point),))


def _positive_scale(scale: float) -> float:
    if np.ndim(scale) or np.asarray(scale).dtype.kind not in "iuf":
        raise BadData(f"a scale must be a number, not {scale!r}")
    with np.errstate(over="ignore"):
        rounded = float(np.float32(scale))
    if not rounded > 0:
        raise BadData(f"a scale must be positive, not {scale}")
    return rounded

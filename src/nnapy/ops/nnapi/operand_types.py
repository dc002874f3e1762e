"""What each NNAPI operand type stores, and which of them can stand for an operand of a graph."""

from typing import NamedTuple

import numpy as np

from nnapy.graph import DType, Operand, OperandType


class TypeInfo(NamedTuple):
    dtype: DType
    is_tensor: bool
    level: int
    # The zero points allowed, for a type that has one scale and zero point.
    zero_points: range | None = None


OPERAND_TYPES: dict[int, TypeInfo] = {
    OperandType.FLOAT32: TypeInfo(np.dtype("float32"), False, 1),
    OperandType.INT32: TypeInfo(np.dtype("int32"), False, 1),
    OperandType.UINT32: TypeInfo(np.dtype("uint32"), False, 1),
    OperandType.BOOL: TypeInfo(np.dtype("bool"), False, 3),
    OperandType.FLOAT16: TypeInfo(np.dtype("float16"), False, 3),
    OperandType.TENSOR_FLOAT32: TypeInfo(np.dtype("float32"), True, 1),
    OperandType.TENSOR_FLOAT16: TypeInfo(np.dtype("float16"), True, 3),
    OperandType.TENSOR_INT32: TypeInfo(np.dtype("int32"), True, 1),
    OperandType.TENSOR_BOOL8: TypeInfo(np.dtype("bool"), True, 3),
    OperandType.TENSOR_QUANT8_ASYMM: TypeInfo(np.dtype("uint8"), True, 1, range(256)),
    OperandType.TENSOR_QUANT8_ASYMM_SIGNED: TypeInfo(np.dtype("int8"), True, 4, range(-128, 128)),
    OperandType.TENSOR_QUANT8_SYMM: TypeInfo(np.dtype("int8"), True, 3, range(1)),
    OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL: TypeInfo(np.dtype("int8"), True, 3),
    OperandType.TENSOR_QUANT16_ASYMM: TypeInfo(np.dtype("uint16"), True, 3, range(65536)),
    OperandType.TENSOR_QUANT16_SYMM: TypeInfo(np.dtype("int16"), True, 3, range(1)),
    OperandType.MODEL: TypeInfo(np.dtype("uint8"), False, 4),
    OperandType.OEM_SCALAR: TypeInfo(np.dtype("uint8"), False, 1),
    OperandType.TENSOR_OEM_BYTE: TypeInfo(np.dtype("uint8"), True, 1),
}

# Tensors come before scalars. NNAPI has no plain integers of 8 or 16 bits.
_PLAIN_TYPES = sorted(
    (code for code, info in OPERAND_TYPES.items() if info.dtype.kind not in "iu" or info.dtype.itemsize == 4),
    key=lambda code: not OPERAND_TYPES[code].is_tensor,
)


def type_name(code: int) -> str:
    return OperandType(code).name if code in OPERAND_TYPES else f"extension type {code:#x}"


def types_of(operand: Operand) -> tuple[int, ...]:
    """The type that `operand` was declared with, or else every type that can hold it."""
    if operand.code is not None:
        return (operand.code,)
    quantization = operand.quantization
    # NNAPI has no quantized int32: the scale of a bias follows from its operation.
    if quantization is None or operand.dtype == np.int32:
        plain = (code for code in _PLAIN_TYPES if OPERAND_TYPES[code].dtype == operand.dtype)
        return tuple(code for code in plain if OPERAND_TYPES[code].is_tensor or operand.shape == ())
    if quantization.axis is not None:
        symmetric = operand.dtype == np.int8 and not any(quantization.zero_points)
        return (OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL,) if symmetric else ()
    return tuple(
        code
        for code, info in OPERAND_TYPES.items()
        if info.dtype == operand.dtype and quantization.zero_point in (info.zero_points or ())
    )

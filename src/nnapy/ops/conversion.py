"""Changes of element type."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnapy.graph import Array, BadData, DType, Inputs, Operand, OperandType, Shape
from nnapy.ops.base.checks import Kind, check_channel_axis
from nnapy.ops.base.function import Elementwise
from nnapy.ops.base.rounding import (
    LARGE_RATIO,
    are_bytes,
    fixed_point,
    high_product,
    precise_ratio,
    ratio,
    rescaled_up,
    scale32,
    stored,
    suits_16_bits,
)
from nnapy.ops.nnapi import signature as sig
from nnapy.ops.nnapi.rules import max_rank
from nnapy.ops.nnapi.signature import Data, Signature, SlotType, T, X, since


def _same_shape(inputs: Inputs, outputs: Sequence[Operand]) -> None:
    x, output = inputs[0], outputs[0]
    if x is not None and x.shape is not None and output.is_static and x.shape != output.shape:
        raise BadData(f"the output, {output}, must have the shape of the input, {x}")


def _cast(types: dict[OperandType, int], output: SlotType, free: Sequence[str]) -> Signature:
    outputs = [Data("output", output)]
    return Signature(45, [X], types, outputs, rules=[_same_shape], fixed={"saturate": True}, free=free)


class Conversion(Elementwise):
    """The same real numbers, stored as the output stores them."""

    gives = Kind.REAL | Kind.PER_CHANNEL
    takes = {"input": gives}

    def output_dims(self, *operands: Operand) -> Shape:
        check_channel_axis("input", operands[0])
        return operands[0].dims

    def result(self, output: Operand, x: Operand) -> Array:
        check_channel_axis("output", output)
        if are_bytes(output) and x.dtype.kind == "f":
            return stored(x.real().astype(np.float32) * (1 / scale32(output)), output)
        return super().result(output, x)

    def compute(self, x: Array) -> Array:
        return x

    def in_steps(self, out: Operand, inputs: Sequence[Operand], *steps: Any) -> Any:
        (x,), factor = inputs, ratio(out, *inputs)
        if x.dtype == out.dtype and suits_16_bits(factor):
            return rescaled_up(steps[0], factor, 15 - max(math.frexp(factor)[1], 0))
        if not factor < LARGE_RATIO:
            return None
        # TFLite's vector code, unlike `rescaled`, takes the ties of its second rounding upwards too.
        fraction, exponent = fixed_point(precise_ratio(out, x))
        high = high_product(steps[0] << max(exponent, 0), fraction)
        return high if exponent >= 0 else (high + (1 << (-exponent - 1))) >> -exponent


class QuantizeOp(Conversion):
    name = "QUANTIZE"
    nnapi = Signature(72, [X], since(3, *sig.FLOATS), outputs=[Data("output", sig.QUANTIZED)])


class Dequantize(Conversion):
    name = "DEQUANTIZE"
    nnapi = Signature(
        6,
        [X],
        since(1, *sig.QUANTIZED, sig.Q8_SYMM, sig.Q8_CHANNEL),
        outputs=[Data("output", sig.FLOATS)],
        rules=[max_rank(4)],
    )


class Cast(Elementwise):
    """Converts stored values, whatever their quantization. Floats are truncated and clamped.

    With `saturate`, as in NNAPI, an integer is clamped too, and NaN gives 0. Without it, as in LiteRT,
    an integer wraps around, and NaN gives the greatest value.
    """

    name = "CAST"
    takes = {"input": (Kind.ANY | Kind.PER_CHANNEL) & ~Kind.OPAQUE}
    saturate: bool = False
    nnapi = [
        _cast(since(3, *sig.FLOATS, sig.I32, sig.Q8), (*sig.FLOATS, sig.I32), free=["saturate"]),
        _cast(since(3, *sig.FLOATS, sig.I32, sig.Q8), sig.Q8, free=[]),
        _cast(since(4, sig.BOOL8, sig.Q8_SIGNED, sig.Q8_SYMM, sig.Q16, sig.Q16_SYMM), T, free=["saturate"]),
    ]

    def result(self, output: Operand, x: Operand) -> Array:
        values, target = x.data, output.dtype
        if values.dtype.kind == "c" and target.kind not in "cb":
            values = values.real
        if target.kind in "iu" and values.dtype.kind == "f":
            values = _truncated(values, target, nan=0 if self.saturate else np.inf)
        elif target.kind in "iu" and values.dtype.kind in "iu" and self.saturate:
            values = np.clip(values, np.iinfo(target).min, np.iinfo(target).max)
        return np.asarray(values).astype(target)


def _truncated(floats: Array, target: DType, nan: float) -> Array:
    limits = np.iinfo(target)
    wide = np.nan_to_num(floats.astype(np.float64), nan=nan)
    # The largest 64-bit integers are not floats, so clipping alone would overflow.
    too_large = wide >= limits.max
    inside = np.where(too_large, 0, np.maximum(wide, limits.min)).astype(target)
    return np.where(too_large, target.type(limits.max), inside)

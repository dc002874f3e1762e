"""Changes of element type."""

import numpy as np

from nnapy.graph import Array, DType, Operand, Shape
from nnapy.ops.checks import Kind, check_channel_axis
from nnapy.ops.function import Elementwise


class Conversion(Elementwise):
    """The same real numbers, stored as the output stores them."""

    takes = {"input": Kind.REAL | Kind.PER_CHANNEL}

    def output_dims(self, *operands: Operand) -> Shape:
        check_channel_axis("input", operands[0])
        return operands[0].dims

    def result(self, output: Operand, x: Operand) -> Array:
        check_channel_axis("output", output)
        return output.store(x.real())


class Quantize(Conversion):
    name = "QUANTIZE"


class Dequantize(Conversion):
    name = "DEQUANTIZE"


class Cast(Elementwise):
    """Converts stored values, whatever their quantization. Floats are truncated, and NaN gives 0.

    With `saturate`, a value outside an integer type is clamped. Without it, an integer wraps
    around, and a float is clamped to 32 or 64 bits first.
    """

    name = "CAST"
    takes = {"input": Kind.ANY & ~Kind.OPAQUE}
    saturate: bool = False

    def result(self, output: Operand, x: Operand) -> Array:
        values, target = x.data, output.dtype
        if values.dtype.kind == "c" and target.kind not in "cb":
            values = values.real
        if target.kind in "iu" and values.dtype.kind == "f":
            narrow = target.itemsize < 4 and not self.saturate
            values = _truncated(values, np.dtype(np.int32) if narrow else target)
        elif target.kind in "iu" and values.dtype.kind in "iu" and self.saturate:
            values = np.clip(values, np.iinfo(target).min, np.iinfo(target).max)
        return np.asarray(values).astype(target)


def _truncated(floats: Array, target: DType) -> Array:
    limits = np.iinfo(target)
    wide = np.nan_to_num(floats.astype(np.float64))
    # The largest 64-bit integers are not floats, so clipping alone would overflow.
    too_large = wide >= limits.max
    inside = np.where(too_large, 0, np.maximum(wide, limits.min)).astype(target)
    return np.where(too_large, target.type(limits.max), inside)

"""Requantization in integers, for int32, which float32 cannot hold."""

from collections.abc import Sequence

import numpy as np

from nnapy.graph import BadData, Inputs, Operand, Shape
from nnapy.ops.base.checks import fixed_count
from nnapy.ops.composite import Composite, Symbols, required
from nnapy.ops.composite.tracing import Symbol
from nnapy.ops.recurrent.fixed_point import integers, rescale


class Rescale(Composite):
    """(x − `input_zero`) × `ratio` + `output_zero` of stored numbers, rounded and saturated as in LiteRT."""

    name = "RESCALE"
    ratio: float
    input_zero: int = 0
    output_zero: int = 0

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        (x,) = fixed_count(inputs, 1)
        if x is None or not np.can_cast(x.dtype, np.int32):
            raise BadData(f"the input must hold integers of up to 32 bits, not {x}")
        return [x.dims]

    def compose(self, inputs: Symbols, outputs: Sequence[Operand]) -> Sequence[Symbol]:
        bounds = np.iinfo(outputs[0].dtype)
        steps = rescale(integers(required(inputs[0])) - self.input_zero, self.ratio)
        return [(steps + self.output_zero).clip(bounds.min, bounds.max)]

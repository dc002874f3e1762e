"""The Fourier transform of audio front ends, and the parts of its complex results."""

import numpy as np

from nnapy.graph import Array, Operand, Shape
from nnapy.ops.base.checks import Kind, check_at_least, check_rank
from nnapy.ops.base.function import Elementwise, Function


class Rfft2D(Function):
    """Transforms the last two axes, which are first cropped or padded with zeros to `lengths`."""

    name = "RFFT2D"
    compiled = is_complex = True
    takes = {"input": Kind.FLOAT}
    lengths: tuple[int, int]

    def output_dims(self, x: Operand) -> Shape:
        check_at_least("the lengths", self.lengths, 1, count=2)
        return (*check_rank("input", x, 2, or_more=True)[:-2], self.lengths[0], self.lengths[1] // 2 + 1)

    def compute(self, x: Array) -> Array:
        return np.fft.rfft2(x.astype(np.float64), self.lengths)


class ComplexPart(Elementwise):
    is_complex = True
    takes = {"input": Kind.COMPLEX}


class Real(ComplexPart):
    name = "REAL"
    formula = staticmethod(np.real)


class Imag(ComplexPart):
    name = "IMAG"
    formula = staticmethod(np.imag)


class ComplexAbs(ComplexPart):
    name = "COMPLEX_ABS"
    formula = np.absolute

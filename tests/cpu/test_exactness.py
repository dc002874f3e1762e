"""Values at the ends of their ranges, which random data does not reach."""

import numpy as np
import pytest
from cpu.harness import ALL_TARGETS, checked
from cpu.sketch import Sketch

from nnapy.drivers.cpu.processor import Processor
from nnapy.graph import Operand, Quantization
from nnapy.ops.conversion import Cast, QuantizeOp
from nnapy.ops.convolution import Conv2D, DepthwiseConv2D
from nnapy.ops.linear import FullyConnected

pytestmark = pytest.mark.parametrize("target", ALL_TARGETS)
PRODUCTS = {
    "fully connected": (FullyConnected(), (5, 1024), (17, 1024)),
    "convolution": (Conv2D(padding="same"), (1, 5, 5, 33), (17, 3, 3, 33)),
    "depthwise": (DepthwiseConv2D(padding="same"), (1, 7, 7, 33), (1, 5, 5, 33)),
}


def at_the_ends(s, shape, dtype, zero, is_input):
    """Mostly as far from the zero point as can be, so that the products add up."""
    limits = np.iinfo(dtype)
    near, far = sorted((limits.min, limits.max), key=lambda end: abs(end - zero))
    values = s.rng.choice(np.array([far, near], dtype), shape, p=[0.9, 0.1])
    return s.add(Operand.constant(values, Quantization.uniform(1, zero)), is_input)


@pytest.mark.parametrize("kind", PRODUCTS)
@pytest.mark.parametrize(
    ("form", "x_zero", "weights_zero"),
    [("int8", -128, 0), ("int8", 127, 0), ("uint8", 0, 0), ("uint8", 255, 255), ("int16", 0, 0)],
)
def test_sums_of_the_largest_products_never_saturate(kind, form, x_zero, weights_zero, target):
    s, (op, x_shape, weights_shape) = Sketch(0, form), PRODUCTS[kind]
    x = at_the_ends(s, x_shape, form, x_zero, is_input=True)
    weights = at_the_ends(
        s, weights_shape, "uint8" if form == "uint8" else "int8", weights_zero, is_input=False
    )
    s.tolerance = 2e-5 if form == "int16" else 2e-7
    s.apply(op, x, weights, None, dtype="float32")
    checked(s, Processor(target))


def test_every_float16_widens_exactly(target):
    s = Sketch(0, "float16")
    s.tolerance = 0
    s.apply(Cast(), s.plain(np.arange(1 << 16).astype(np.uint16).view(np.float16)), dtype="float32")
    checked(s, Processor(target))


def test_float32_narrows_to_the_nearest_float16_with_ties_to_even(target):
    s, finite = Sketch(0, "float16"), np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    s.tolerance, ties = 0, (finite + np.append(finite[1:], np.float32(65536))) / 2
    values = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [1e38, np.inf, np.nan]])
    s.apply(Cast(), s.plain(np.float32([values, -values])))
    checked(s, Processor(target))


@pytest.mark.parametrize("form", ["int8", "uint8", "int16"])
def test_quantization_saturates_whatever_the_value(form, target):
    s, sizes = Sketch(0, form), np.float32([1e4, 2**31, 1e20, 3e38, np.inf, np.nan])
    s.steps, stored = 0, s.tensor((1,), is_input=False)
    s.apply(QuantizeOp(), s.plain(np.tile([*sizes, *-sizes], 11)), like=stored)
    checked(s, Processor(target))

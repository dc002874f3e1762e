"""Whole ranges over 255 give ratios that lie a rounding from a tie. LiteRT's precision decides those."""

import numpy as np
import pytest
from support.tflite.oracle import XNNPACK, assert_agree, litert, on_x86, ours
from support.tflite.writer import Net, write

from nnapy.ops.evaluate import evaluate, specialize
from nnapy.tflite.convert import convert
from nnapy.tflite.file.reader import read

pytestmark = on_x86
SHAPE = (1, 16, 16, 1)
RAMP = np.arange(-128, 128, dtype=np.int8).reshape(SHAPE)
RELU_1 = {"fused_activation_function": 2}


def check(name, scale, out, second=None, **options):
    net = Net()
    inputs = [net.input(SHAPE, "int8", *scale)]
    if second:
        inputs.append(net.constant(np.int8([100]), scale=second))
    net.outputs = [net.op(name, inputs, net.tensor(SHAPE, "int8", *out), **options)]
    content = write(net)
    expected = litert(content, XNNPACK)(RAMP)
    assert_agree(ours(content)(RAMP), expected)
    assert_agree(evaluate(specialize(convert(read(content)).graph, [SHAPE]), [RAMP]), expected)


@pytest.mark.parametrize("name", ["RELU", "RELU6", "RELU_N1_TO_1", "ABS", "QUANTIZE", "PRELU", "LEAKY_RELU"])
def test_a_ratio_just_short_of_a_half(name):
    options = {"PRELU": {"second": 1 / 255}, "LEAKY_RELU": {"alpha": 0.001}}.get(name, {})
    check(name, (5 / 255, -26), (2 / 255, -1), **options)


@pytest.mark.parametrize("zero", [-16, -15])
@pytest.mark.parametrize("width", [6, 10])
def test_a_bound_between_two_steps(width, zero):
    scale, window = (width / 255, zero), {"filter_height": 2, "filter_width": 2, "stride_h": 1, "stride_w": 1}
    for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        check(name, scale, scale, **window, **RELU_1)
    for second in (1e-6, 1e-3):
        check("ADD", scale, scale, second, **RELU_1)

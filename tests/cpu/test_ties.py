"""Where ties are common they must fall as in LiteRT, or a whole network drifts."""

import numpy as np
import pytest
from support.tflite.oracle import XNNPACK, assert_matches_litert
from support.tflite.writer import Net, write


@pytest.mark.parametrize("scale", [2 / 255, 0.00784301, 0.00784313, 0.0078432])
def test_pixels_are_quantized_alike(scale):
    pixels = (np.arange(256) / 255 * 2 - 1).astype(np.float32)
    net = Net()
    net.outputs = [net.op("QUANTIZE", [net.input(pixels.shape)], net.tensor(pixels.shape, "int8", scale, -1))]
    assert_matches_litert(write(net), [pixels], resolver=XNNPACK)


@pytest.mark.parametrize(("dtype", "zero"), [("int8", -128), ("int8", -20), ("int8", 7), ("uint8", 120)])
def test_means_of_four_are_rounded_alike(dtype, zero):
    image = np.random.default_rng(0).integers(0, 256, (1, 16, 16, 9)).astype(dtype)
    net = Net()
    x, y = net.input(image.shape, dtype, 0.05, zero), net.tensor((1, 8, 8, 9), dtype, 0.05, zero)
    net.outputs = [net.op("AVERAGE_POOL_2D", [x], y, filter_height=2, filter_width=2, stride_h=2, stride_w=2)]
    assert_matches_litert(write(net), [image])

"""Depthwise convolution with no padded copy. A thread's neighbouring pixels share their loads."""

import itertools
import math

from nnapy.compiler.ir.steps import Depthwise, Step
from nnapy.drivers.vulkan.shaders.builder import Variable
from nnapy.drivers.vulkan.shaders.formulas import Site
from nnapy.drivers.vulkan.shaders.reduction import each_element, lanes_for
from nnapy.drivers.vulkan.shaders.shader import Shader, register_type

# A row of the window is unrolled.
WIDEST_WINDOW = 16
MOST_PIXELS = 4


def suits(core: Depthwise) -> bool:
    return core.weights.shape[1] <= WIDEST_WINDOW and core.x.size > 0


def convolve(f: Shader, step: Step[Depthwise]) -> None:
    core = step.core
    (batch, height, width, channels), (window_height, window_width, _) = step.out.shape, core.weights.shape
    lanes = lanes_for(channels)
    pixels = min(MOST_PIXELS, width, math.ceil(step.out.size / lanes / f.target.busy_threads))
    shape = (batch, height, -(-width // pixels), channels // lanes)
    with each_element(f, shape) as (item, y, strip, quad):
        first, channel = f.lifted(strip * pixels), quad * lanes
        zero = f.constant(register_type(core.x.dtype).times(lanes), 0)
        totals = [Variable(zero) for _ in range(pixels)]
        with f.loop(window_height) as tap_y:
            row = f.lifted(y * core.stride[0] + tap_y * core.dilation[0] - core.margin[0])
            with f.when(row < core.x.shape[1]):
                for tap_x, (pixel, total) in itertools.product(range(window_width), enumerate(totals)):
                    skip = pixel * core.stride[1] + tap_x * core.dilation[1] - core.margin[1]
                    column = first * core.stride[1] + skip
                    x = Site(f, [item, row, column.min(core.x.shape[2] - 1), channel], 3, lanes).read(core.x)
                    weight = Site(f, [tap_y, tap_x, channel], 2, lanes).read(core.weights)
                    before = total.get()
                    after = f.multiply_add(x - core.x_zero, weight - core.weights_zero, before)
                    total.set(after.where(column < core.x.shape[2], before))
        for pixel, total in enumerate(totals):
            with f.when(first + pixel < width if width % pixels else None):
                Site(f, [item, y, first + pixel, channel], 3, lanes).finish(step, total.get())

"""Depthwise convolution with no padded copy. A thread's neighbouring pixels share their loads."""

import itertools
import math

from nnapy.compiler.ir.steps import Depthwise, Step
from nnapy.drivers.vulkan.shaders.builder import Value, Variable
from nnapy.drivers.vulkan.shaders.formulas import Site
from nnapy.drivers.vulkan.shaders.reduction import each_element, lanes_for
from nnapy.drivers.vulkan.shaders.shader import Shader, register_type
from nnapy.drivers.vulkan.target import Target
from nnapy.graph.operand import ceil_div

# A row of the window is unrolled, and so is all of a small window, whose loads then wait together.
WIDEST_WINDOW, MOST_UNROLLED_TAPS = 16, 25
MOST_PIXELS = 4


def suits(core: Depthwise) -> bool:
    return core.weights.shape[1] <= WIDEST_WINDOW and core.x.size > 0


def _block(target: Target, core: Depthwise, threads: int) -> tuple[int, int]:
    """The rows and columns of pixels for each thread, given how many threads single pixels would make."""
    return 1, min(MOST_PIXELS, math.ceil(threads / target.busy_threads))


def convolve(f: Shader, step: Step[Depthwise]) -> None:
    core = step.core
    (batch, height, width, channels), (window_height, window_width, _) = step.out.shape, core.weights.shape
    lanes = lanes_for(channels)
    down, across = map(min, _block(f.target, core, step.out.size // lanes), (height, width))
    pixels = list(itertools.product(range(down), range(across)))
    unrolled = window_height if window_height * window_width <= MOST_UNROLLED_TAPS else 1
    blocks = (batch, ceil_div(height, down), ceil_div(width, across), channels // lanes)
    with each_element(f, blocks) as (item, band, strip, quad):
        top, left, channel = f.lifted(band * down), f.lifted(strip * across), quad * lanes
        sites = [
            Site(f, [item, (top + y).min(height - 1), (left + x).min(width - 1), channel], 3, lanes)
            for y, x in pixels
        ]
        sites[0].preload(step.result)

        def source(row: Value, column: Value) -> Value:
            rows, columns = core.x.shape[1:3]
            site = Site(f, [item, row.min(rows - 1), column.min(columns - 1), channel], 3, lanes)
            return (site.read(core.x) - core.x_zero).where((row < rows) & (column < columns), 0)

        totals = [Variable(f.constant(register_type(core.x.dtype).times(lanes), 0)) for _ in pixels]
        with f.loop(window_height // unrolled) as line:
            row = top * core.stride[0] + line * core.dilation[0]
            for tap in itertools.product(range(unrolled), range(window_width)):
                weight = Site(f, [line + tap[0], tap[1], channel], 2, lanes).read(core.weights)
                for pixel, total in zip(pixels, totals, strict=True):
                    y, x = (
                        pixel[n] * core.stride[n] + tap[n] * core.dilation[n] - core.margin[n] for n in (0, 1)
                    )
                    value = source(row + y, left * core.stride[1] + x)
                    total.set(f.multiply_add(value, weight - core.weights_zero, total.get()))
        values = [site.evaluate(step.result, total.get()) for site, total in zip(sites, totals, strict=True)]
        for (y, x), site, value in zip(pixels, sites, values, strict=True):
            is_ragged = y >= (height % down or down) or x >= (width % across or across)
            with f.when((top + y < height) & (left + x < width) if is_ragged else None):
                site.write(step.out, value)

"""Depthwise convolution. A strip walks down the image, adding each line to all the outputs that need it.

Bytes use the dot product, with the taps of a line interleaved. Everything else is summed in float32,
which is exact for 8-bit integers.
"""

import math
from contextlib import nullcontext

from nnapy.compiler.ir.steps import Depthwise, Step
from nnapy.compiler.ir.view import View
from nnapy.drivers.cpu.codegen.ir import I64
from nnapy.drivers.cpu.codegen.kernels.depthwise.arrangement import Arrangement
from nnapy.drivers.cpu.codegen.kernels.depthwise.strips import pixel_stride
from nnapy.drivers.cpu.codegen.kernels.depthwise.walk import Walk
from nnapy.drivers.cpu.codegen.kernels.job import Access, Job, accesses
from nnapy.drivers.cpu.codegen.targets import TARGETS
from nnapy.drivers.cpu.codegen.vectors.routine import Routine
from nnapy.drivers.cpu.processor import Processor
from nnapy.graph.size import NotOpen, at_most, is_open, least, typical

MOST_TAPS = 81
# Addresses this far apart compete for one set of the first-level cache, which holds this many of them.
CACHE_PERIOD, CACHE_WAYS = 4096, 8


def suits(core: Depthwise, processor: Processor) -> bool:
    """Whether the sums in flight fit in registers, and the lines that they need are evenly spaced."""
    height, width, _ = core.weights.shape
    return (
        core.weights.is_constant
        and not is_open(*core.weights.shape)
        and core.x.size != 0
        and height * width <= MOST_TAPS
        and math.ceil(height / core.stride[0]) <= TARGETS[processor.target].registers // 3
        and 1 in (core.stride[0], core.dilation[0])
    )


def reads_in_place(x: View, processor: Processor) -> bool:
    """Lines and pixels must follow one another, and without masks there must be memory around them."""
    (_, _, width, depth), (_, line, pixel, channel) = x.shape, x.strides
    is_ordered = x.is_dense or (
        not is_open(pixel, channel) and pixel >= depth * channel > 0 and at_most(width * pixel, line)
    )
    return is_ordered and (TARGETS[processor.target].masks_memory or not x.buffer.external)


class Convolve(Job):
    """Rows are the lines of a single image, or else the images of the batch. A column is a strip."""

    name = "depthwise"

    def __init__(self, step: Step[Depthwise], processor: Processor) -> None:
        super().__init__(step, processor)
        self.core = core = step.core
        self.is_single = self.shape[0] == 1
        self.rows = self.shape[1] if self.is_single else self.shape[0]
        self.plan = plan = Arrangement(step, self.target)
        self.weights = plan.taps.buffer
        self.columns = plan.strips.count
        self.multiply_adds = typical(step.out.size) * plan.height * plan.width
        self.arithmetic = "int8" if plan.uses_dot else "float32"
        beyond = (self.shape[2] - 1) * core.stride[1] + plan.width * core.dilation[1] - core.x.shape[2]
        pixels = max(-least(-core.margin[1]), -least(core.margin[1] - beyond), 0)
        if pixels == math.inf:
            raise NotOpen("the padding of a depthwise convolution has no bound")
        self.overread = int(pixels) * pixel_stride(core) * core.x.dtype.itemsize
        self.overreads_constant = core.x.is_constant
        line = typical(self.columns) * (
            len(plan.products) * self.costs.depthwise_product
            + plan.vectors * self.formula_cycles(plan.result)
        )
        self.cycles = line * typical(self.shape[0] * self.shape[1])
        # A call first fills the sums in flight, for each of the lines that lie within one dilation.
        self.call_cycles += line * min(core.dilation[0], typical(self.shape[1])) * (plan.in_flight / 2 + 0.5)

    def written(self) -> Access:
        return Access.of(self.step.out.select(0) if self.is_single else self.step.out)

    def read(self) -> list[Access]:
        core = self.core
        if not self.is_single:
            return [*super().read(), Access.of(core.x)]
        line, size = Access.of(core.x.select(0)), core.x.dtype.itemsize
        step, below = core.x.strides[1] * size, (self.plan.height - 1) * core.dilation[0]
        window = Access(
            line.buffer, line.start - core.margin[0] * step, core.stride[0] * step, below * step + line.extent
        )
        return [*accesses(self.step.result.with_views(lambda view: view.select(0))), window]

    def emit(self, f: Routine) -> None:
        core = self.core
        first, stop = f.rows(self.rows) if self.is_single else (0, f.size(self.shape[1]))
        spacing, lines = core.dilation[0], self._lines_at_a_time()
        with (
            f.loop(*((0, 1) if self.is_single else f.rows(self.rows))) as image,
            f.loop(first, stop, lines) if lines != self.shape[1] else nullcontext() as part,
            f.loop(*f.columns(self.columns)) as strip,
        ):
            if part:
                first, stop = part.index, f.intrinsic("smin", f.constant(I64, part.index + lines), stop)
            walk = Walk(self.plan, f, image.index, self.plan.strips.at(f, strip.index))
            # The lines that are a dilation apart share their inputs.
            last = stop if spacing == 1 else f.intrinsic("smin", f.constant(I64, stop), first + spacing)
            with f.loop(*((0, 1) if spacing == 1 else (first, last))) as start:
                walk.emit(first if spacing == 1 else start.index, stop)

    def _lines_at_a_time(self) -> int:
        """How far a strip may walk, for the next strip to find its inputs still in the cache."""
        core, total = self.core, self.shape[1]
        if self.plan.uses_dot or self.plan.height > 3 or is_open(total, core.x.strides[1]):
            return total  # starting again would cost them more
        sets = CACHE_PERIOD // math.gcd(core.x.strides[1] * core.x.dtype.itemsize, CACHE_PERIOD)
        most = max(CACHE_WAYS * sets * core.dilation[0] // core.stride[0], 1)
        return math.ceil(total / math.ceil(total / most))

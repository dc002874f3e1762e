"""Depthwise convolution. A strip walks down the image, adding each line to all the outputs that need it.

Bytes use the dot product, with the taps of a line interleaved. Everything else is summed in float32,
which is exact for 8-bit integers.
"""

import math
from contextlib import nullcontext

import numpy as np

from nnapy.compiler.ir.expr import FLOAT32, INT8, INT32, Expr, accumulator
from nnapy.compiler.ir.steps import Depthwise, Step
from nnapy.compiler.ir.view import View
from nnapy.drivers.cpu.codegen.ir import I32, I64
from nnapy.drivers.cpu.codegen.kernels.depthwise.strips import pixel_stride, strips_of
from nnapy.drivers.cpu.codegen.kernels.depthwise.walk import Walk
from nnapy.drivers.cpu.codegen.kernels.job import Access, Job, accesses, without_bias
from nnapy.drivers.cpu.codegen.targets import TARGETS
from nnapy.drivers.cpu.codegen.vectors.bundle import VECTORS
from nnapy.drivers.cpu.codegen.vectors.function import Function
from nnapy.drivers.cpu.processor import Processor
from nnapy.graph import Array

MOST_TAPS = 81
# Addresses this far apart compete for one set of the first-level cache, which holds this many of them.
CACHE_PERIOD, CACHE_WAYS = 4096, 8


def suits(core: Depthwise, processor: Processor) -> bool:
    """Whether the sums in flight fit in registers, and the lines that they need are evenly spaced."""
    height, width, _ = core.weights.shape
    return (
        core.weights.is_constant
        and core.x.size > 0
        and height * width <= MOST_TAPS
        and math.ceil(height / core.stride[0]) <= TARGETS[processor.target].registers // 3
        and 1 in (core.stride[0], core.dilation[0])
    )


def reads_in_place(x: View, processor: Processor) -> bool:
    """Lines and pixels must follow one another, and without masks there must be memory around them."""
    (_, _, width, depth), (_, line, pixel, channel) = x.shape, x.strides
    is_ordered = x.is_dense or line >= width * pixel >= width * depth * channel > 0
    return is_ordered and (TARGETS[processor.target].masks_memory or not x.buffer.external)


def _in_bytes(weights: Array) -> tuple[list[int], Array]:
    """Which tap of a line each slot of the dot products holds, and int8 weights [layer, line, slot, channel].

    Weights with a zero point need nine bits. The rare ones that do spill into spare slots, then new layers.
    """
    width = weights.shape[1]
    outliers = np.count_nonzero(weights != weights.clip(-128, 127), axis=(0, 2))
    neediest = max(reversed(range(width)), key=outliers.__getitem__)
    slots = [*range(width), *[neediest] * (-width % 4)]
    rest = weights.copy()
    layers: list[Array] = []
    while rest.any() or not layers:
        layers.append(np.zeros((len(rest), len(slots), rest.shape[2]), INT8))
        for slot, tap in enumerate(slots):
            layers[-1][:, slot] = rest[:, tap].clip(-128, 127)
            rest[:, tap] -= layers[-1][:, slot]
    return slots, np.array(layers)


class Convolve(Job):
    """Rows are the lines of a single image, or else the images of the batch. A column is a strip."""

    name = "depthwise"

    def __init__(self, step: Step, processor: Processor) -> None:
        assert isinstance(step.core, Depthwise)
        super().__init__(step, processor)
        self.core = core = step.core
        self.is_single = self.shape[0] == 1
        self.rows = self.shape[1] if self.is_single else self.shape[0]
        self.height, self.width, _ = core.weights.shape
        self.in_flight = math.ceil(self.height / core.stride[0])
        self.vectors = self._strip_vectors()
        self.uses_dot = self.vectors == VECTORS
        self.lanes = self.vectors * self.target.lanes
        self.strips = strips_of(step, core, self.lanes)
        self.result, weights, self.bias = self._arithmetic()
        self.taps = View.constant(weights.reshape(*weights.shape[:5], -1))
        self.weights = self.taps.buffer
        # The (line, group, layer, vector) of each product. Further layers are mostly empty.
        self.products = [
            at for at in np.ndindex(weights.shape[1:5]) if not at[2] or weights[:, *at[:3]].any()
        ]
        self.columns = len(self.strips.starts)
        self.multiply_adds = step.out.size * self.height * self.width
        self.arithmetic = "int8" if self.uses_dot else "float32"
        pixels = abs(core.margin[1]) + self.shape[2] * core.stride[1] + self.width * core.dilation[1]
        self.overread = pixels * pixel_stride(core) * core.x.dtype.itemsize
        line = self.columns * (len(self.products) * 0.6 + self.vectors * self.formula_cycles(self.result))
        self.cycles = line * self.shape[0] * self.shape[1]
        self.call_cycles = 30 + line * min(core.dilation[0], self.shape[1]) * (self.in_flight / 2 + 0.5)

    def _strip_vectors(self) -> int:
        """Four, for the dot product of bytes; or else one or two of floats."""
        core, target = self.core, self.target
        is_bytes = core.x.dtype.itemsize == core.weights.dtype.itemsize == 1
        has_dot = is_bytes and target.byte_type is not None and core.x.dtype == target.byte_type
        if has_dot and VECTORS * self.in_flight + 4 <= target.registers:
            return VECTORS
        if 2 * (self.in_flight + 1) + 4 > target.registers:
            return 1
        # A second vector shares the cost of packing bytes, or of a line's address if the weights fit.
        holds_weights = 2 * (self.height * self.width + self.in_flight + 2) <= target.registers
        is_filled = self.shape[3] % (2 * target.lanes) == 0 or core.stride[1] == 1
        return 2 if is_bytes or (holds_weights and is_filled) else 1

    def written(self) -> Access:
        return Access.of(self.step.out.select(0) if self.is_single else self.step.out)

    def read(self) -> list[Access]:
        core = self.core
        if not self.is_single:
            return [*super().read(), Access.of(core.x)]
        line, size = Access.of(core.x.select(0)), core.x.dtype.itemsize
        step, below = core.x.strides[1] * size, (self.height - 1) * core.dilation[0]
        window = Access(
            line.buffer, line.start - core.margin[0] * step, core.stride[0] * step, below * step + line.extent
        )
        return [*accesses(self.step.result.with_views(lambda view: view.select(0))), window]

    def _arithmetic(self) -> tuple[Expr, Array, Array]:
        """The result, weights [phase, line, group, layer, vector, ...] and bias [phase, vector, lane]."""
        core, is_float = self.core, self.core.x.dtype == FLOAT32
        result, bias = without_bias(self.step.result, FLOAT32 if is_float else INT32, [3])
        weights = core.weights.array().astype(FLOAT32 if is_float else INT32) - core.weights_zero
        starts = np.zeros(self.shape[3], weights.dtype) + (0 if bias is None else bias.ravel())
        if not is_float:
            starts = starts - core.x_zero * weights.sum((0, 1), dtype=INT32)
        channels = self.by_vector(np.arange(self.shape[3]))
        if not self.uses_dot:
            exact, total = accumulator(FLOAT32), accumulator(INT32)
            result = result.substitute({total.cast(FLOAT32): exact}).substitute({total: exact.cast(INT32)})
            by_phase = weights[:, :, None, channels].transpose(3, 0, 1, 2, 4, 5)
            return result, by_phase.astype(FLOAT32), starts[channels].astype(FLOAT32)
        self.slots, layers = _in_bytes(weights)
        grouped = layers.reshape(len(layers), self.height, -1, 4, self.shape[3])
        return result, grouped[..., channels].transpose(4, 1, 2, 0, 5, 6, 3), starts[channels]

    def by_vector(self, values: Array, interleaved: bool = True) -> Array:
        """A value for each channel as [phase, vector, lane], in the order that the sums have."""
        spread = values[self.strips.channels]
        if self.uses_dot and interleaved:
            spread = spread.reshape(len(spread), -1, VECTORS, 4).swapaxes(1, 2)
        return spread.reshape(len(spread), self.vectors, -1)

    def emit(self, f: Function) -> None:
        strips, core = self.strips, self.core
        masks, mask_of = self._masks()
        table = View.constant(np.column_stack([strips.starts, strips.phases, mask_of]).astype(INT32))
        first, stop = f.rows(self.rows) if self.is_single else (0, self.shape[1])
        spacing, lines = core.dilation[0], self._lines_at_a_time()
        with (
            f.loop(*((0, 1) if self.is_single else f.rows(self.rows))) as image,
            f.loop(first, stop, lines) if lines < self.shape[1] else nullcontext() as part,
            f.loop(*f.columns(self.columns)) as strip,
        ):
            if part:
                first, stop = part.index, f.intrinsic("smin", f.constant(I64, part.index + lines), stop)
            x, channel, phase, mask = (
                f.convert("sext", f.load(I32, f.element(table, [strip.index, field])), I64)
                for field in range(4)
            )
            walk = Walk(self, f, [image.index, 0, x, channel], phase, masks, mask)
            # The lines that are a dilation apart share their inputs.
            last = stop if spacing == 1 else f.intrinsic("smin", f.constant(I64, stop), first + spacing)
            with f.loop(*((0, 1) if spacing == 1 else (first, last))) as start:
                walk.emit(first if spacing == 1 else start.index, stop)

    def _lines_at_a_time(self) -> int:
        """How far a strip may walk, for the next strip to find its inputs still in the cache."""
        core, total = self.core, self.shape[1]
        if self.uses_dot or self.height > 3:
            return total  # starting again would cost them more
        sets = CACHE_PERIOD // math.gcd(core.x.strides[1] * core.x.dtype.itemsize, CACHE_PERIOD)
        most = max(CACHE_WAYS * sets * core.dilation[0] // core.stride[0], 1)
        return math.ceil(total / math.ceil(total / most))

    def _masks(self) -> tuple[Array, Array]:
        """Which elements lie in the image, as [kind, tap, element of the window]; and each strip's kind."""
        core, strips, stride = self.core, self.strips, pixel_stride(self.core)
        window, end = int(strips.reach.max()) + 1, (core.x.shape[2] - 1) * stride + core.x.shape[3]
        pixels = (
            strips.starts[:, :1] * core.stride[1] - core.margin[1] + np.arange(self.width) * core.dilation[1]
        )
        firsts = pixels * stride + strips.starts[:, 1:]
        bounds = np.stack([-firsts, end - firsts], axis=2).clip(0, window).reshape(len(firsts), -1)
        kinds: dict[tuple[int, ...], int] = {}
        kind_of = [kinds.setdefault(tuple(row), len(kinds)) for row in bounds.tolist()]
        low, high = np.array(list(kinds)).reshape(len(kinds), self.width, 2, 1).transpose(2, 0, 1, 3)
        elements = np.arange(-(-window // self.lanes) * self.lanes)
        return (elements >= low) & (elements < high), np.array(kind_of)

"""Depthwise convolution. A strip walks down the image, adding each line to all the outputs that need it.

Bytes use the dot product, with the taps of a line interleaved. Everything else is summed in float32,
which is exact for 8-bit integers.
"""

import math

import numpy as np

from nnapy.compiler.builder import I1, I32, I64, Index, Type, Value
from nnapy.compiler.expr import FLOAT32, INT8, INT32, Expr, accumulator
from nnapy.compiler.steps import Depthwise, Step
from nnapy.compiler.view import View
from nnapy.drivers.cpu.codegen import lanes
from nnapy.drivers.cpu.codegen.bundle import BYTEWISE, VECTORS, Bundle
from nnapy.drivers.cpu.codegen.function import Function
from nnapy.drivers.cpu.codegen.operations import cast
from nnapy.drivers.cpu.kernels.job import Access, Job, accesses, without_bias
from nnapy.drivers.cpu.kernels.strips import channel_constants, pixel_stride, strips_of
from nnapy.drivers.cpu.processor import Processor
from nnapy.drivers.cpu.targets import TARGETS
from nnapy.drivers.cpu.targets.base import concatenate, pairs, split
from nnapy.graph import Array

MOST_TAPS = 81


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


def _in_bytes(weights: Array) -> tuple[list[int], Array]:
    """Which tap of a line each slot of the dot products holds, and int8 weights [layer, line, slot, channel].

    Weights with a zero point need nine bits. The rare ones that do spill into spare slots, then new layers.
    """
    width = weights.shape[1]
    outliers = np.count_nonzero(weights != weights.clip(-128, 127), axis=(0, 2))
    neediest = max(reversed(range(width)), key=outliers.__getitem__)
    slots = [*range(width), *[neediest] * (-width % 4)]
    rest, layers = weights.copy(), []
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
        room = (self.target.registers - 6) // (self.in_flight + 1)
        is_bytes = core.x.dtype.itemsize == core.weights.dtype.itemsize == 1
        self.uses_dot = (
            is_bytes and self.target.byte_type is not None and core.x.dtype == self.target.byte_type
        )
        self.uses_dot &= self.target.registers >= VECTORS * self.in_flight + 4
        self.vectors = (
            VECTORS if self.uses_dot else 2 if room >= 2 and (is_bytes or self.target.lanes == 4) else 1
        )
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
        self.overread = (
            (abs(core.margin[1]) + self.shape[2] * core.stride[1] + self.width * core.dilation[1])
            * pixel_stride(core)
            * core.x.dtype.itemsize
        )
        line = self.columns * (len(self.products) * 0.6 + self.vectors * self.formula_cycles(self.result))
        self.cycles = line * self.shape[0] * self.shape[1]
        self.call_cycles = 30 + line * min(core.dilation[0], self.shape[1]) * (self.in_flight / 2 + 0.5)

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
        spacing = core.dilation[0]
        with (
            f.loop(*((0, 1) if self.is_single else f.rows(self.rows))) as image,
            f.loop(*f.columns(self.columns)) as strip,
        ):
            x, channel, phase, mask = (
                f.convert("sext", f.load(I32, f.element(table, [strip.index, field])), I64)
                for field in range(4)
            )
            walk = _Walk(self, f, [image.index, 0, x, channel], phase, masks, mask)
            # The lines that are a dilation apart share their inputs.
            last = stop if spacing == 1 else f.intrinsic("smin", f.constant(I64, stop), first + spacing)
            with f.loop(*((0, 1) if spacing == 1 else (first, last))) as start:
                walk.emit(first if spacing == 1 else start.index, stop)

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


class _Walk:
    """The code of one strip."""

    def __init__(
        self, job: Convolve, f: Function, origin: list[Index], phase: Value, masks: Array, kind: Value
    ) -> None:
        self.job, self.f, self.origin, self.phase, self.kind = job, f, origin, phase, kind
        core = job.core
        self.element = Type.of(core.x.dtype)
        self.tap_stride = core.dilation[1] * pixel_stride(core)
        self.masks = masks.reshape(len(masks), job.width, -1, job.lanes)
        bits = np.packbits(self.masks, axis=-1, bitorder="little")
        self.mask_table = View.constant(
            bits if f.target.masks_memory else -self.masks.astype(f"i{core.x.dtype.itemsize}")
        )
        self.outside = View.constant(
            np.full(self.tap_stride * (job.width - 1) + 2 * job.lanes, core.x_zero, core.x.dtype)
        )
        self.interleaved = job.uses_dot and _keeps_any_order(job.result)
        self.bias = self._vectors(job.bias)
        self.constants = {
            node: self._vectors(job.by_vector(node.payload.array()[0, 0, 0], self.interleaved))
            for node in channel_constants(job.result)
        }
        # What is loaded here stays in a register for the whole walk.
        bundle = Bundle(f, origin, job.strips.places)
        numbers = [bundle.vectors(node) for node in job.result.walk() if node.op == "const"][
            : f.target.registers // 8
        ]
        busy = job.vectors * (job.in_flight + 2 + len(self.constants)) + len(numbers) + 3 * job.uses_dot
        for index in job.products[: max(f.target.registers - busy, 0)]:
            self._weight(*index)
        if f.target.masks_memory:
            for tap, part in np.argwhere(~self.masks.all((0, 3))).tolist():
                self._mask(tap, part)

    def _vectors(self, by_phase: Array) -> list[Value]:
        view = View.constant(by_phase)
        type = Type.of(view.dtype, self.f.target.lanes)
        return [
            self.f.load(type, self.f.element(view, [self.phase, vector]))
            for vector in range(self.job.vectors)
        ]

    def _weight(self, *index: int) -> Value:
        table = self.job.taps
        return self.f.load(Type.of(table.dtype, table.shape[-1]), self.f.element(table, [self.phase, *index]))

    def _mask(self, tap: int, part: int) -> Value:
        f, count = self.f, self.job.lanes
        address = f.element(self.mask_table, [self.kind, tap, part])
        if f.target.masks_memory:
            return f.bitcast(f.load(Type(f"i{count}"), address), I1.times(count))
        return f.load(Type.of(self.mask_table.dtype, count), address)

    def emit(self, first: Index, stop: Index) -> None:
        job, f, stride = self.job, self.f, self.job.core.stride[0]
        kept = max(job.height - stride, 0)
        totals = self.bias * (job.in_flight - 1)
        for line in range(kept):
            totals = self._add_line(totals, first, line)
        with f.loop(first, stop, job.core.dilation[0], totals) as loop:
            totals = loop.values + self.bias
            for line in range(kept, job.height):
                totals = self._add_line(totals, loop.index, line)
            self._write(loop.index, totals[: job.vectors])
            loop.values = totals[job.vectors :]

    def _add_line(self, totals: list[Value], y: Index, line: int) -> list[Value]:
        """Adds the input that is `line` of output y's window, to that output and those after it."""
        job, f, core = self.job, self.f, self.job.core
        image, _, x, channel = self.origin
        row = f.constant(I64, y * core.stride[0] + (line * core.dilation[0] - core.margin[0]))
        across = (x * core.stride[1] - core.margin[1]) * pixel_stride(core) + channel
        inside = f.address(
            f.address(f.element(core.x, [image]), across, self.element), row * core.x.strides[1], self.element
        )
        pointer = f.select(f.compare("ult", row, core.x.shape[1]), inside, f.element(self.outside, []))
        totals = totals.copy()
        for group in range(job.taps.shape[2]):
            inputs = self._inputs(pointer, group)
            for output, layer, vector in np.ndindex(len(totals) // job.vectors, *job.taps.shape[3:5]):
                index = (line - output * core.stride[0], group, layer, vector)
                if index in job.products:
                    place, weight = output * job.vectors + vector, self._weight(*index)
                    totals[place] = f.target.dot(f, totals[place], inputs[vector], weight)
        return totals

    def _inputs(self, pointer: Value, group: int) -> list[Value]:
        """One tap as floats, or four as bytes with the taps of each channel side by side."""
        job, f = self.job, self.f
        if not job.uses_dot:
            return split(cast(f, self._tap(pointer, group), job.core.x.dtype, FLOAT32), f.target.lanes)
        taps = [self._tap(pointer, tap) for tap in job.slots[4 * group : 4 * group + 4]]
        front, back = (lanes.zipped(*pair, 1, 16) for pair in pairs(taps))
        return [vector for pair in zip(front, back, strict=True) for vector in lanes.zipped(*pair, 2, 16)]

    def _tap(self, pointer: Value, tap: int) -> Value:
        job, f, type = self.job, self.f, self.element.times(self.job.lanes)
        zero, parts = f.constant(type, job.core.x_zero), []
        for part in range(self.masks.shape[2]):
            address = f.address(pointer, tap * self.tap_stride + part * job.lanes, self.element)
            if self.masks[:, tap, part].all():
                parts.append(f.load(type, address))
            elif f.target.masks_memory:
                parts.append(lanes.read_masked(f, address, self._mask(tap, part), zero))
            else:
                mask = self._mask(tap, part)
                loaded = f.load(mask.type, address)
                parts.append(
                    f.select(mask < 0, loaded, zero) if job.core.x_zero else f.bitcast(loaded & mask, type)
                )
        reach = job.strips.reach.tolist()
        return f.shuffle(reach + [-1] * (job.lanes - len(reach)), *parts)

    def _write(self, y: Index, totals: list[Value]) -> None:
        job, f, width = self.job, self.f, self.f.target.lanes
        if job.uses_dot and not self.interleaved:
            order = np.argsort(np.arange(job.lanes).reshape(-1, VECTORS, 4).swapaxes(0, 1).ravel())
            totals = split(f.shuffle(order.tolist(), concatenate(totals)), width)
        places = job.strips.places
        bundle = Bundle(
            f,
            [self.origin[0], y, *self.origin[2:]],
            np.resize(places, (job.lanes, 4)),
            np.arange(job.lanes) < len(places),
        )
        bundle.interleaved = self.interleaved
        bundle.known |= self.constants | {accumulator(job.bias.dtype): totals}
        bundle.write(job.step.out, job.result)


def _keeps_any_order(result: Expr) -> bool:
    """Whether the lanes may stay interleaved until the packing into bytes puts them right."""
    while result.op in ("lookup", "bitcast") or (result.op in BYTEWISE and result.args[1].op == "const"):
        result = result.args[0]
    inside, constants = result.walk()[:-1], channel_constants(result)
    is_plain = all(
        node.op not in ("load", "position", "lookup", "require") or node in constants for node in inside
    )
    return result.op == "quantize" and result.is_byte and is_plain

"""The code of one strip of a depthwise convolution, as it walks down the image."""

import numpy as np

from nnapy.compiler.ir.expr import FLOAT32, Expr, accumulator
from nnapy.compiler.ir.view import View
from nnapy.drivers.cpu.codegen.ir import I64, Index, Type, Value
from nnapy.drivers.cpu.codegen.kernels.depthwise.arrangement import Arrangement
from nnapy.drivers.cpu.codegen.kernels.depthwise.strips import Strip, channel_constants, pixel_stride
from nnapy.drivers.cpu.codegen.targets.base import concatenate, pairs, split
from nnapy.drivers.cpu.codegen.vectors import lanes
from nnapy.drivers.cpu.codegen.vectors.bundle import BYTEWISE, VECTORS, Bundle
from nnapy.drivers.cpu.codegen.vectors.operations import cast
from nnapy.drivers.cpu.codegen.vectors.routine import Routine


class Walk:
    def __init__(self, plan: Arrangement, f: Routine, image: Index, strip: Strip) -> None:
        self.plan, self.f, self.strip, self.phase = plan, f, strip, strip.phase
        self.origin = [image, 0, strip.x, strip.channel]
        core = plan.core
        self.element = Type.of(core.x.dtype)
        self.tap_stride = core.dilation[1] * pixel_stride(core)
        self.outside = View.constant(
            np.full(self.tap_stride * (plan.width - 1) + 2 * plan.lanes, core.x_zero, core.x.dtype)
        )
        self.interleaved = plan.uses_dot and _keeps_any_order(plan.result)
        self.bias = View.constant(plan.bias)
        self.constants = {
            node: View.constant(plan.by_vector(node.view.array()[0, 0, 0], self.interleaved))
            for node in channel_constants(plan.result)
        }
        self._hoist()

    def _hoist(self) -> None:
        """Loads what there is room to keep in registers for the whole walk. The rest is read each time."""
        plan, f = self.plan, self.f
        spare = f.target.registers - plan.vectors * (plan.in_flight + 1) - 3 - plan.uses_dot
        for tap, part in np.ndindex(plan.width, plan.strips.parts):
            if (f.target.masks_memory or plan.strips.is_open) and not self.strip.is_inside(tap, part):
                self.strip.mask(tap, part)
        numbers = [node for node in plan.result.walk() if node.op == "const"][: min(spare, 4)]
        for number in numbers:
            Bundle(f, self.origin, plan.strips.places).vectors(number)
        spare -= len(numbers)
        for table in [self.bias, *self.constants.values()][: max(spare, 0) // plan.vectors]:
            spare -= len(self._vectors(table))
        for index in plan.products[: max(spare, 0)]:
            self._weight(*index)

    def _vectors(self, view: View) -> list[Value]:
        type = Type.of(view.dtype, self.f.target.lanes)
        return [
            self.f.load(type, self.f.element(view, [self.phase, vector]))
            for vector in range(self.plan.vectors)
        ]

    def _weight(self, *index: int) -> Value:
        table = self.plan.taps
        return self.f.load(Type.of(table.dtype, table.shape[-1]), self.f.element(table, [self.phase, *index]))

    def emit(self, first: Index, stop: Index) -> None:
        plan, f, stride = self.plan, self.f, self.plan.core.stride[0]
        kept = max(plan.height - stride, 0)
        with f.scope():
            totals = self._vectors(self.bias) * (plan.in_flight - 1)
            for line in range(kept):
                totals = self._add_line(totals, first, line)
        with f.loop(first, stop, plan.core.dilation[0], totals) as loop:
            totals = loop.values + self._vectors(self.bias)
            for line in range(kept, plan.height):
                totals = self._add_line(totals, loop.index, line)
            self._write(loop.index, totals[: plan.vectors])
            loop.values = totals[plan.vectors :]

    def _add_line(self, totals: list[Value], y: Index, line: int) -> list[Value]:
        """Adds the input that is `line` of output y's window, to that output and those after it."""
        plan, f, core = self.plan, self.f, self.plan.core
        image, _, x, channel = self.origin
        row = f.constant(I64, y * core.stride[0] + f.size(line * core.dilation[0] - core.margin[0]))
        across = (x * core.stride[1] - f.size(core.margin[1])) * pixel_stride(core) + channel
        inside = f.address(
            f.address(f.element(core.x, [image]), across, self.element),
            row * f.size(core.x.strides[1]),
            self.element,
        )
        pointer = f.select(
            f.compare("ult", row, f.size(core.x.shape[1])), inside, f.element(self.outside, [])
        )
        totals = totals.copy()
        for group in range(plan.taps.shape[2]):
            inputs = self._inputs(pointer, group)
            for output, layer, vector in np.ndindex(len(totals) // plan.vectors, *plan.taps.shape[3:5]):
                index = (line - output * core.stride[0], group, layer, vector)
                if index in plan.products:
                    place, weight = output * plan.vectors + vector, self._weight(*index)
                    totals[place] = f.target.dot(f, totals[place], inputs[vector], weight)
        return totals

    def _inputs(self, pointer: Value, group: int) -> list[Value]:
        """One tap as floats, or four as bytes with the taps of each channel side by side."""
        plan, f = self.plan, self.f
        if not plan.uses_dot:
            return split(cast(f, self._tap(pointer, group), plan.core.x.dtype, FLOAT32), f.target.lanes)
        taps = [self._tap(pointer, tap) for tap in plan.slots[4 * group : 4 * group + 4]]
        front, back = (lanes.zipped(*pair, 1, 16) for pair in pairs(taps))
        return [vector for pair in zip(front, back, strict=True) for vector in lanes.zipped(*pair, 2, 16)]

    def _tap(self, pointer: Value, tap: int) -> Value:
        plan, f, type = self.plan, self.f, self.element.times(self.plan.lanes)
        zero, parts = f.constant(type, plan.core.x_zero), []
        for part in range(plan.strips.parts):
            address = f.address(pointer, tap * self.tap_stride + part * plan.lanes, self.element)
            if self.strip.is_inside(tap, part):
                parts.append(f.load(type, address))
            elif f.target.masks_memory:
                parts.append(lanes.read_masked(f, address, self.strip.mask(tap, part), zero))
            else:
                mask = self.strip.mask(tap, part)
                loaded = f.load(mask.type, address)
                parts.append(
                    f.select(mask < 0, loaded, zero) if plan.core.x_zero else f.bitcast(loaded & mask, type)
                )
        reach = plan.strips.reach.tolist()
        return f.shuffle(reach + [-1] * (plan.lanes - len(reach)), *parts)

    def _write(self, y: Index, totals: list[Value]) -> None:
        plan, f, width = self.plan, self.f, self.f.target.lanes
        if plan.uses_dot and not self.interleaved:
            order = np.argsort(np.arange(plan.lanes).reshape(-1, VECTORS, 4).swapaxes(0, 1).ravel())
            totals = split(f.shuffle(order.tolist(), concatenate(totals)), width)
        if self.strip.is_short is None:
            self._store(y, totals, len(plan.strips.places))
            return
        with f.when(self.strip.is_short):
            self._store(y, totals, plan.shape[3])
        with f.when(self.strip.is_short ^ 1):
            self._store(y, totals, len(plan.strips.places))

    def _store(self, y: Index, totals: list[Value], count: int) -> None:
        plan, places = self.plan, np.resize(self.plan.strips.places, (self.plan.lanes, 4))
        bundle = Bundle(self.f, [self.origin[0], y, *self.origin[2:]], places, np.arange(plan.lanes) < count)
        bundle.interleaved = self.interleaved
        bundle.known = {node: self._vectors(table) for node, table in self.constants.items()}
        bundle.known[accumulator(plan.bias.dtype)] = totals
        if plan.core.sum_type.kind == "i":  # even if it is summed in floats
            bundle.magnitudes[accumulator(plan.bias.dtype)] = 2**31
        bundle.write(plan.step.out, plan.result)


def _keeps_any_order(result: Expr) -> bool:
    """Whether the lanes may stay interleaved until the packing into bytes puts them right."""
    while result.op in ("lookup", "bitcast") or (result.op in BYTEWISE and result.args[1].op == "const"):
        result = result.args[0]
    inside, constants = result.walk()[:-1], channel_constants(result)
    is_plain = all(node.op not in ("load", "position", "lookup") or node in constants for node in inside)
    return result.op == "quantize" and result.is_byte and is_plain

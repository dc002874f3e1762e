"""Divides a line of a depthwise convolution's output into strips, each one vector wide."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from nnapy.compiler.ir.expr import INT32, Expr, Load, constant_view
from nnapy.compiler.ir.steps import Depthwise, Step
from nnapy.compiler.ir.view import View
from nnapy.drivers.cpu.codegen.ir import I1, I32, I64, Index, Type, Value, greater, lesser, pick
from nnapy.drivers.cpu.codegen.vectors.bundle import grid
from nnapy.drivers.cpu.codegen.vectors.routine import Routine
from nnapy.graph.operand import ceil_div
from nnapy.graph.size import at_most, is_negative, is_open

# Strips that run across pixels start at different channels, and each such phase needs its own weights.
MOST_PHASES = 32


class Strip(ABC):
    """One strip, as the generated code comes to it.

    Each tap reads a window of the line as if it had no ends. Near an end, part of that is padding:

        line           a b c d e f g h
        tap 0       [. a b c]              mask 0 1 1 1
        tap 1         [a b c d]            mask 1 1 1 1
        tap 2           [b c d e]          mask 1 1 1 1
    """

    # Where it starts. The channel may run on into later pixels.
    x: Index
    channel: Index
    phase: Index
    # Whether the line is shorter than a strip, which then holds only its first pixel.
    is_short: Value | None = None

    @abstractmethod
    def is_inside(self, tap: int, part: int) -> bool:
        """Whether this part of the tap's window is in the image, in every strip."""

    @abstractmethod
    def mask(self, tap: int, part: int) -> Value:
        """Bits, on a processor that masks memory, or else integers that are all ones or 0."""


class Strips:
    """A line is covered by strips of several pixels, or of some channels, or that run across pixels."""

    def __init__(self, step: Step, core: Depthwise, lanes: int) -> None:
        self.core, self.lanes, (_, _, self.width, self.depth) = core, lanes, step.out.shape
        width, depth, hop = self.width, self.depth, core.stride[1] * pixel_stride(core)
        period = depth // math.gcd(depth, lanes)
        self.is_across = _may_run_across_pixels(step, core) and depth % lanes > 0 and period <= MOST_PHASES
        self.is_open = is_open(width, core.x.shape[2], core.margin[1])
        fitting = math.inf if is_open(width) else width
        self.elements = int(min(lanes, fitting * depth if self.is_across else depth))
        self.pixels = 1
        if not self.is_across:
            self.pixels = int(min(lanes // self.elements, fitting, (2 * lanes - self.elements) // hop + 1))
        # For each lane in use, its index from the start of the strip, and its offset in the input.
        self.places = grid(4, {2: self.pixels, 3: self.elements})
        self.reach = self.places[:, 2] * hop + self.places[:, 3]
        self.window = int(self.reach.max()) + 1
        self.parts = ceil_div(self.window, lanes)
        # The line, in the units that strips step along it by; and how many of those a strip takes.
        self.length, self.stride = (width * depth, self.elements) if self.is_across else (width, self.pixels)
        # The channel that each phase starts at. Across pixels, the last serves a strip that was moved back.
        self.firsts = _covering(depth, min(self.elements, depth))
        self.columns = 1 if self.is_across else len(self.firsts)
        along = ceil_div(self.length, self.stride)
        if self.is_across:
            regular = range(period if is_open(width) else min(period, along))
            self.firsts = [*(turn * lanes % depth for turn in regular), -self.elements % depth]
        self.count = (along + is_negative(self.length - self.stride) * (width - 1)) * self.columns
        self.channels = (np.array(self.firsts)[:, None] + np.resize(self.places[:, 3], lanes)) % depth

    def start(self, number: Index, length: Index) -> tuple[Index, Index, Index]:
        """The pixel, the channel and the phase of a strip, in a line of `length`."""
        turn, column = number // self.columns, number % self.columns
        last, is_short = length - self.stride, length < self.stride
        if not self.is_across:
            x = pick(is_short, turn, lesser(turn * self.stride, last))
            return x, lesser(column * self.elements, self.depth - self.elements), column
        regular = len(self.firsts) - 1
        phase = pick(last < turn * self.stride, regular, turn % regular)
        return (
            0,
            pick(is_short, turn * self.depth, lesser(turn * self.stride, last)),
            pick(is_short, 0, phase),
        )

    def inside(self, x: Index, channel: Index, tap: int, size: Callable[[int], Index]) -> tuple[Index, Index]:
        """The elements of a tap's window that lie in the image."""
        core, stride = self.core, pixel_stride(self.core)
        first = (x * core.stride[1] + size(tap * core.dilation[1] - core.margin[1])) * stride + channel
        end = size((core.x.shape[2] - 1) * stride + core.x.shape[3])
        return -first, lesser(end - first, self.window)

    def at(self, f: Routine, number: Index) -> Strip:
        return (_Computed if self.is_open else _Tabled)(self, f, number)


class _Tabled(Strip):
    """Strips whose taps are cut alike are of one kind, so all those in the middle share one set of masks."""

    def __init__(self, strips: Strips, f: Routine, number: Index) -> None:
        self.f, taps = f, range(strips.core.weights.shape[1])
        kinds: dict[tuple[Index, ...], int] = {}
        rows = []
        for each in range(strips.count):
            x, channel, phase = strips.start(each, strips.length)
            bounds = tuple(greater(n, 0) for tap in taps for n in strips.inside(x, channel, tap, int))
            rows.append((x, channel, phase, kinds.setdefault(bounds, len(kinds))))
        table = View.constant(np.array(rows, INT32))
        self.x, self.channel, self.phase, self._kind = (
            f.convert("sext", f.load(I32, f.element(table, [number, field])), I64) for field in range(4)
        )
        low, high = np.array(list(kinds)).reshape(len(kinds), len(taps), 2, 1, 1).transpose(2, 0, 1, 3, 4)
        elements = np.arange(strips.parts * strips.lanes).reshape(strips.parts, -1)
        self._masks = masks = (elements >= low) & (elements < high)
        bits = np.packbits(masks, axis=-1, bitorder="little")
        self._table = View.constant(
            bits if f.target.masks_memory else -masks.astype(f"i{strips.core.x.dtype.itemsize}")
        )

    def is_inside(self, tap: int, part: int) -> bool:
        return bool(self._masks[:, tap, part].all())

    def mask(self, tap: int, part: int) -> Value:
        f, count = self.f, self._masks.shape[-1]
        address = f.element(self._table, [self._kind, tap, part])
        if f.target.masks_memory:
            return f.bitcast(f.load(Type(f"i{count}"), address), I1.times(count))
        return f.load(Type.of(self._table.dtype, count), address)


class _Computed(Strip):
    def __init__(self, strips: Strips, f: Routine, number: Index) -> None:
        self.strips, self.f = strips, f
        self.x, self.channel, self.phase = strips.start(number, f.size(strips.length))
        if not at_most(strips.stride, strips.length) and strips.stride > (
            strips.depth if strips.is_across else 1
        ):
            self.is_short = f.constant(I64, f.size(strips.length)) < strips.stride

    def is_inside(self, tap: int, part: int) -> bool:
        strips, core = self.strips, self.strips.core
        first = tap * core.dilation[1] - core.margin[1]
        is_within = at_most(0, first) and at_most(
            first + (strips.width - 1) * core.stride[1], core.x.shape[2] - 1
        )
        return is_within and self.is_short is None and (part + 1) * strips.lanes <= strips.window

    def mask(self, tap: int, part: int) -> Value:
        f, count = self.f, self.strips.lanes
        type = Type(f"i{8 * self.strips.core.x.dtype.itemsize}", count)
        bounds = self.strips.inside(self.x, self.channel, tap, f.size)
        clamped = (f.constant(I64, lesser(greater(bound - part * count, 0), count)) for bound in bounds)
        low, high = (f.splat(f.convert("trunc", bound, type), count) for bound in clamped)
        elements = f.constant(type, range(count))
        bits = (elements >= low) & (elements < high)
        return bits if f.target.masks_memory else f.convert("sext", bits, type)


def pixel_stride(core: Depthwise) -> int:
    return core.x.strides[2] or core.x.shape[3]


def channel_constants(result: Expr) -> list[Load]:
    """The loads that depend on the channel alone, which a strip reads once."""
    numbers = (node for node in result.loads() if constant_view(node) and node.dtype.kind != "b")
    return [node for node in numbers if not any(node.view.strides[:3])]


def _may_run_across_pixels(step: Step, core: Depthwise) -> bool:
    constants = {node.view for node in channel_constants(step.result)}
    views = [step.out, core.x, *(view for view in step.result.views() if view not in constants)]
    is_dense = all(view.strides[2] == view.strides[3] * view.shape[3] for view in views)
    return core.stride[1] == 1 and is_dense


def _covering(length: int, size: int) -> list[int]:
    return [min(first, length - size) for first in range(0, length, size)]

"""Winograd's 3×3 convolution: tiles of 2×2 or 4×4 outputs from 16 or 36 products, in place of 36 or 144.

A tile of the input and the weights are read as polynomials and evaluated at a few points. There one
contraction multiplies them, and the products are turned back into outputs. See also `outliers`.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from nnapy.compiler.ir.emitter import Emitter
from nnapy.compiler.ir.expr import FLOAT32, accumulator, load
from nnapy.compiler.ir.steps import Contraction, Step
from nnapy.compiler.ir.view import View
from nnapy.drivers.cpu.codegen.ir import Index, Value
from nnapy.drivers.cpu.codegen.kernels.contraction.outliers import (
    Guard,
    Guarded,
    energies,
    guarding,
    is_guardable,
)
from nnapy.drivers.cpu.codegen.kernels.contraction.packing import pack
from nnapy.drivers.cpu.codegen.kernels.job import Access, Job, accesses, without_bias
from nnapy.drivers.cpu.codegen.targets import TARGETS
from nnapy.drivers.cpu.codegen.vectors.bundle import Bundle, grid
from nnapy.drivers.cpu.codegen.vectors.routine import Routine
from nnapy.drivers.cpu.processor import Processor
from nnapy.graph import Array
from nnapy.graph.operand import ceil_div
from nnapy.graph.size import is_open, typical

# These round about three times better than the usual 1 and 2.
P, Q = 0.625, 1.5
POINTS = {2: (0, 1, -1), 4: (0, P, -P, Q, -Q)}
# The transforms work on vectors in a kernel, and on the rows of a matrix to find their own coefficients.
Term = TypeVar("Term", Value, Array)
Line = Sequence[Value]


def _add(x: Term, factor: float, y: Term) -> Term:
    """x + factor × y"""
    return x.builder.intrinsic("fmuladd", y, factor, x) if isinstance(x, Value) else x + factor * y


def _evaluate(d: Sequence[Term]) -> Sequence[Term]:
    if len(d) == 4:
        return d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]
    values = [_add(_add(d[i + 4], -(P * P + Q * Q), d[i + 2]), (P * Q) ** 2, d[i]) for i in (0, 1)]
    for point, other in (P, Q), (Q, P):
        even, odd = _add(d[4], -other * other, d[2]), _add(d[3], -other * other, d[1])
        values[-1:-1] = [_add(even, point, odd), _add(even, -point, odd)]
    return values


def _interpolate(m: Sequence[Term]) -> Sequence[Term]:
    even, odd = m[1] + m[2], m[1] - m[2]
    if len(m) == 4:
        return m[0] + even, odd + m[3]
    far_even, far_odd = m[3] + m[4], m[3] - m[4]
    last = _add(_add(m[5], P**3, odd), Q**3, far_odd)
    return m[0] + even + far_even, _add(odd * P, Q, far_odd), _add(even * P**2, Q**2, far_even), last


def _weight_matrix(side: int) -> Array:
    points = POINTS[side]
    rows = [np.array([1, x, x * x]) / math.prod(x - other for other in points if other != x) for x in points]
    return np.array([*rows, (0, 0, 1)], FLOAT32)


def _gains(side: int) -> Array:
    """See `Guard.gains`."""
    unit: list[Array] = list(np.eye(side + 2))
    spread, gather = np.square(_evaluate(unit)), np.square(_interpolate(unit))
    return np.asarray(gather * np.square(_weight_matrix(side)).sum(1) @ spread)


class Transform(NamedTuple):
    """`function` applied down and across each tile of x[batch, tile row, y, tile column, x, channel]."""

    x: View
    function: Callable[[Line], Line]
    guard: Guard | None = None

    def reads(self) -> list[View]:
        return [self.x, *(self.guard[:3] if self.guard else ())]


def best_side(step: Step, core: Contraction, processor: Processor) -> int | None:
    """The size of tile that beats the direct way, if this is a 3×3 convolution of stride 1 and one does."""
    x, weights = core.x, core.weights
    if x.dtype != FLOAT32 or not weights.is_constant or x.rank != 7 or x.shape[3:6] != (1, 3, 3):
        return None
    if x.strides[1:3] != x.strides[4:6] or x.strides[6] != 1 or any(weights.strides[:3]):
        return None
    if is_open(*weights.shape[3:]) or not np.isfinite(weights.select(0, 0, 0).array()).all():
        return None
    (batch, height, width), target = map(typical, x.shape[:3]), TARGETS[processor.target]
    # Code for any batch then has the same weights as that for one image, and shares them.
    batch = 1 if is_open(x.shape[0]) else batch
    lanes, costs = target.lanes, target.costs
    depth, channels = x.shape[6], ceil_div(step.out.shape[-1], lanes) * lanes

    def cycles(tiles: int, products: int, transforms: float) -> float:
        arithmetic = tiles * products * (depth + 4) * channels / (costs.products_per_cycle * lanes)
        streaming = max(4 * products * depth * channels - processor.second_cache, 0) * costs.streamed_byte
        moving = tiles * products * transforms * (max(depth, lanes) + channels) / lanes
        return max(arithmetic, streaming) + costs.unhidden_share * min(arithmetic, streaming) + moving

    direct = costs.winograd_margin * cycles(batch * height * width, 9, 0) - costs.winograd_setup
    ways: dict[int | None, float] = {None: direct}
    for side in (side for side in POINTS if is_guardable(_gains(side), depth)):
        tiles = batch * ceil_div(height, side) * ceil_div(width, side)
        ways[side] = cycles(tiles, (side + 2) ** 2, costs.winograd_move)
    return min(ways, key=ways.__getitem__)


def convolve(emit: Emitter, step: Step, core: Contraction, side: int, processor: Processor) -> None:
    batch, height, width, _, channels = step.out.shape
    depth, span = core.x.shape[6], side + 2
    down, across = ceil_div(height, side), ceil_div(width, side)
    image = core.x.restride((batch, height + 2, width + 2, depth), (core.x.strides[0], *core.x.strides[4:]))
    image = emit.pad(image, [(0, 0), (0, down * side - height), (0, across * side - width), (0, 0)], 0)

    def in_tiles(whole: View) -> View:
        return whole.windows((down, across), (span, span), (side, side), (1, 1)).transpose((0, 1, 3, 2, 4, 5))

    def by_point(length: int) -> View:
        """[tile, point, channel]. The spare cache line keeps the tiles from sharing the sets of the cache."""
        tiles = View.new(FLOAT32, (batch * down * across, span * span * length + 16))
        return tiles.select(slice(None), slice(-16)).regroup(1, 2, (span * span, length))

    def as_image(tiles: View) -> View:
        return tiles.regroup(0, 2, (batch, down, across, span, span)).transpose((0, 1, 3, 2, 4, 5))

    values, products, total = by_point(depth), by_point(channels), accumulator(FLOAT32)
    taps = core.weights.select(0, 0, 0, 0).array()
    energy = energies(emit, image, taps)
    emit.write(as_image(values), total, Transform(in_tiles(image), _evaluate))
    matrix = _weight_matrix(side)
    weights = View.constant(
        (np.kron(matrix, matrix) @ taps.reshape(9, -1)).reshape(span * span, depth, channels)
    )
    pack(emit, Step(products, total, Contraction(values, weights.expand(0, values.shape[0]))), processor)
    sums = View.new(FLOAT32, (batch, down, side, across, side, channels))
    _, bias = without_bias(step.result, FLOAT32, [4])
    floor = 0 if bias is None else float(np.median(np.square(np.nan_to_num(bias).clip(-1e18, 1e18))))
    guard = Guard(in_tiles(image), in_tiles(energy), View.constant(taps), _gains(side), floor)
    emit.write(sums, total, Transform(as_image(products), _interpolate, guard))
    wanted = sums.regroup(1, 5, (down * side, across * side)).select(slice(None), slice(height), slice(width))
    emit.write(step.out, step.result.substitute({total: load(wanted.expand(3, 1))}))


class TransformTiles(Job):
    """Rows are the rows of tiles of a single image, or else the images of the batch."""

    name = "winograd"

    def __init__(self, step: Step[Transform], processor: Processor) -> None:
        super().__init__(step, processor)
        self.core = step.core
        self.order = (1, 0, 2, 3, 4, 5) if self.shape[0] == 1 else (0, 1, 2, 3, 4, 5)
        self.x, self.out = self.core.x.transpose(self.order), step.out.transpose(self.order)
        self.guard = self.core.guard and self.core.guard._replace(
            x=self.core.guard.x.transpose(self.order), energies=self.core.guard.energies.transpose(self.order)
        )
        self.result = step.result.with_views(lambda view: view.transpose(self.order))
        self.rows = self.out.shape[0]
        reading = self.costs.winograd_transform * typical(self.x.size)
        self.cycles = (
            reading + typical(step.out.size) * self.formula_cycles(step.result)
        ) / self.target.lanes

    def written(self) -> Access:
        return Access.of(self.out)

    def read(self) -> list[Access]:
        return [*accesses(self.result), *map(Access.of, (self.x, *(self.guard[:2] if self.guard else ())))]

    def emit(self, f: Routine) -> None:
        count = min(f.target.lanes, self.shape[5])
        for tile, _ in f.tiles(self.out.shape, {0: 1, 1: 1, 3: 1}):
            guarded = guarding(f, self.guard, tile) if self.guard else None
            for channel, _ in f.tiles(self.out.shape, {5: count}):
                self._emit_tile(f, [*tile[:5], channel[5]], count, guarded)

    def _emit_tile(self, f: Routine, origin: list[Index], count: int, guarded: Guarded | None) -> None:
        def at(y: int, x: int) -> Bundle:
            return Bundle(f, origin, grid(6, {5: count}) + np.array([0, 0, y, 0, x, 0]))

        span, side, transform = range(self.x.shape[2]), self.out.shape[2], self.core.function
        lines = [transform([at(y, x).vectors(load(self.x))[0] for x in span]) for y in span]
        outputs = [value for column in zip(*lines, strict=True) for value in transform(column)]
        outputs = guarded(outputs, at(0, 0)) if guarded else outputs
        for (x, y), value in zip(np.ndindex(side, side), outputs, strict=True):
            bundle = at(y, x)
            bundle.known[accumulator(FLOAT32)] = [value]
            bundle.write(self.out, self.result)

"""Keeps a large pixel, a NaN or an infinity out of the outputs of a Winograd tile whose windows lack it.

The method adds every pixel of a tile into every output and cancels it again, which leaves its rounding
behind. So each pixel gets an energy: the mean square that one tap of it adds to an output. A channel counts
by its weights, so one that is large everywhere hides nothing. For each output of a tile, two sums follow:

    signal   the energies in its window, and the bias's: the square of its expected size
    noise    all the tile's energies, each by how much the transforms amplify its rounding on the way here

A tile in which some noise is too large for its signal, or is not finite, is computed directly. An output with
no signal at all, as is common after a ReLU, is known to be zero, and does not send its tile the slow way. Nor
does one with a NaN in its window, which is NaN either way: in a network, one NaN soon fills whole layers.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnapy.compiler.ir.emitter import Emitter
from nnapy.compiler.ir.expr import load, table
from nnapy.compiler.ir.view import View
from nnapy.drivers.cpu.codegen.ir import FLOAT, Index, Type, Value
from nnapy.drivers.cpu.codegen.kernels.reduction.kernel import over
from nnapy.drivers.cpu.codegen.vectors.bundle import Bundle
from nnapy.drivers.cpu.codegen.vectors.routine import Routine
from nnapy.graph import Array

# The most that rounding may move an output, as a share of its expected size. The median size is 2/3 of that.
TOLERANCE = 1e-4 * 2 / 3
# The worst error, measured, for each unit of √(noise × depth). A sum rounds again with each channel.
ROUNDING = 4.3 * 2.0**-24
# In a tile with less noise than this, a signal of zero may only be one whose squares were too small to hold.
FAINT = 2.0**-60
Guarded = Callable[[list[Value], Bundle], list[Value]]


class Guard(NamedTuple):
    """The views are of the input's tiles, as [batch, tile row, y, tile column, x, channel]."""

    x: View
    energies: View
    weights: View  # [3, 3, depth, channel]
    # [output, pixel] along one axis: the variance that a pixel's rounding reaches the output with.
    gains: Array
    bias_energy: float


def _allowed(depth: int) -> float:
    """The greatest √(noise / signal) that is within the tolerance."""
    return TOLERANCE / (ROUNDING * math.sqrt(depth))


def _ordinary(gains: Array) -> float:
    """What an image of even energy has, doubled to leave room for the contrast of a real one."""
    return 2 * float(gains.sum(1).max()) / 3


def is_guardable(gains: Array, depth: int) -> bool:
    """Whether ordinary tiles can pass while the error stays within 1e-4 of the expected size."""
    return _ordinary(gains) * 2 / 3 <= _allowed(depth)


def energies(emit: Emitter, image: View, weights: Array) -> View:
    # A channel without weights can still overflow in a transform.
    # Shares are finite, so that only a NaN has an energy of NaN.
    shares = np.fmin(np.square(weights).mean((0, 1, 3)), 2.0**127).clip(min=2.0**-80)
    x = load(image)
    return emit.reduce("add", x * table(shares, image.shape) * x, image.shape, [3])


def guarding(f: Routine, guard: Guard, tile: list[Index]) -> Guarded:
    """Judges a tile. What it gives takes the tile's outputs, column by column, for a bundle of channels."""
    side, span = guard.gains.shape
    type = FLOAT.times(side * side)

    def weighted(matrix: Array, measure: Callable[[Value], Value] = lambda energy: energy) -> Value:
        """A lane for each output: the energies, weighted by `matrix` along each axis."""
        total = f.constant(type, 0)
        for y in range(span):
            line = f.constant(type, 0)
            for x in range(span):
                energy = measure(f.load(FLOAT, f.element(guard.energies, [*tile[:2], y, tile[3], x])))
                across = f.constant(type, matrix[:, x].repeat(side).tolist())
                line = f.intrinsic("fmuladd", f.splat(energy, type.lanes), across, line)
            total = f.intrinsic(
                "fmuladd", line, f.constant(type, np.tile(matrix[:, y], side).tolist()), total
            )
        return total

    def anywhere(lanes: Value) -> Value:
        return f.bitcast(lanes, Type(f"i{type.lanes}")).differs(0)

    windows = np.sum([np.eye(side, span, tap) for tap in range(3)], axis=0)
    signal, noise = weighted(windows), weighted(guard.gains)
    limit = max(_allowed(guard.weights.shape[2]), _ordinary(guard.gains)) ** 2
    floor = f.splat(f.lane(f.number(guard.bias_energy + 2.0**-126), 0), type.lanes)
    is_zero = f.compare("oeq", signal, 0) & f.compare("ogt", noise, FAINT)
    is_bad = anywhere(f.compare("uge", noise * (1 / limit), signal + floor) & (is_zero ^ 1))

    def mark(energy: Value) -> Value:
        """A window's marks add up to less than zero if it holds a NaN, and to zero if it is empty."""
        plain = f.select(f.compare("oeq", energy, 0), energy, 1)
        return f.select(f.compare("uno", energy, 0), f.constant(FLOAT, -9), plain)

    def reconsidered() -> list[Value]:
        marks = weighted(windows, mark)
        return [anywhere(f.compare("ogt", marks, 0)), f.compare("oeq", marks, 0)]

    is_bad, is_zero = f.seldom(is_bad, [is_bad, is_zero], reconsidered)
    is_unusual = is_bad | anywhere(is_zero)

    def guarded(outputs: list[Value], channels: Bundle) -> list[Value]:
        def repaired() -> list[Value]:
            zero = f.constant(outputs[0].type, 0)
            masked = [f.select(f.lane(is_zero, place), zero, value) for place, value in enumerate(outputs)]
            return f.seldom(is_bad, masked, lambda: _directly(f, guard, tile, channels))

        return f.seldom(is_unusual, outputs, repaired)

    return guarded


def _directly(f: Routine, guard: Guard, tile: list[Index], channels: Bundle) -> list[Value]:
    side, lanes = len(guard.gains), f.target.lanes

    def visit(tap: list[Index], totals: list[Value]) -> list[Value]:
        (weights,) = Bundle(f, [*tap, channels.origin[5]], channels.places[:, 2:]).vectors(
            load(guard.weights)
        )
        corner = f.element(guard.x, [*tile[:2], tap[0], tile[3], *tap[1:]])
        places = (
            f.address(corner, f.offset([0, 0, y, 0, x], guard.x.strides), FLOAT)
            for x, y in np.ndindex(side, side)
        )
        inputs = (f.splat(f.load(FLOAT, place), lanes) for place in places)
        return [f.target.dot(f, total, x, weights) for total, x in zip(totals, inputs, strict=True)]

    return over(f, guard.weights.shape[:3], 1, [f.constant(FLOAT.times(lanes), 0)] * side**2, visit)

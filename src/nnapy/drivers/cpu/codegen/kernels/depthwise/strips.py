"""Divides a line of a depthwise convolution's output into strips, each one vector wide."""

import math
from typing import NamedTuple

import numpy as np

from nnapy.compiler.ir.expr import Expr, Load, constant_view
from nnapy.compiler.ir.steps import Depthwise, Step
from nnapy.drivers.cpu.codegen.vectors.bundle import grid
from nnapy.graph import Array

# Strips that run across pixels start at different channels, and each such phase needs its own weights.
MOST_PHASES = 32


class Strips(NamedTuple):
    # For each lane in use, its index relative to the start of the strip.
    places: Array
    # For each strip, the pixel and channel that it starts at. The channel may run on into later pixels.
    starts: Array
    # For each strip, its phase; and for each phase, the channel of every lane.
    phases: Array
    channels: Array
    # For each lane, its offset in the input relative to the first lane's.
    reach: Array


def pixel_stride(core: Depthwise) -> int:
    return core.x.strides[2] or core.x.shape[3]


def strips_of(step: Step, core: Depthwise, lanes: int) -> Strips:
    _, _, width, depth = step.out.shape
    hop = core.stride[1] * pixel_stride(core)
    if (
        _may_run_across_pixels(step, core)
        and depth % lanes
        and depth // math.gcd(depth, lanes) <= MOST_PHASES
    ):
        pixels, count = 1, min(lanes, width * depth)
        starts = [(0, first) for first in _covering(width * depth, count)]
    else:
        count = min(lanes, depth)
        pixels = min(lanes // count, width, (2 * lanes - count) // hop + 1)
        starts = [(x, first) for x in _covering(width, pixels) for first in _covering(depth, count)]
    places, origins = grid(4, {2: pixels, 3: count}), np.array(starts)
    firsts, phases = np.unique(origins[:, 1] % depth, return_inverse=True)
    channels = (firsts[:, None] + np.resize(places[:, 3], lanes)) % depth
    return Strips(places, origins, phases, channels, places[:, 2] * hop + places[:, 3])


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

"""Convolution one tap of the window at a time, so that no padded or unfolded copy is made."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from nnapy.graph import Array, Shape
from nnapy.ops.attributes import Padding, window_geometry

Taps = Iterator[tuple[Shape, tuple[slice, ...], tuple[slice, ...]]]


def convolve(x: Array, weights: Array, stride: Shape, dilation: Shape, padding: Padding) -> Array:
    """A grouped convolution over any number of axes, with the channels last."""
    channels, depth = len(weights), weights.shape[-1]
    groups = x.shape[-1] // depth
    size, overlaps = sliding(x, weights.shape[1:-1], stride, dilation, padding)
    sums = np.zeros((len(x), *size, channels), x.dtype)
    by_tap = np.moveaxis(weights, 0, -2)
    for tap, targets, sources in overlaps:
        patch = x[:, *sources]
        rows = patch.reshape(-1, groups, depth).swapaxes(0, 1)
        columns = np.ascontiguousarray(by_tap[tap]).reshape(groups, -1, depth).swapaxes(1, 2)
        sums[:, *targets] += (rows @ columns).swapaxes(0, 1).reshape(*patch.shape[:-1], channels)
    return sums


def scatter(x: Array, weights: Array, size: Shape, stride: Shape, dilation: Shape, cut: Shape) -> Array:
    """A transposed convolution. The weights end in the input's channels and then the output's."""
    sums = np.zeros((len(x), *size, weights.shape[-1]), x.dtype)
    for tap, sources, targets in _taps(x.shape[1:-1], size, weights.shape[:-2], stride, dilation, cut):
        sums[:, *targets] += np.tensordot(x[:, *sources], weights[tap], 1)
    return sums


def sliding(x: Array, window: Shape, stride: Shape, dilation: Shape, padding: Padding) -> tuple[Shape, Taps]:
    """The output size and the taps of a window that slides over `x`."""
    output, margins = window_geometry(x.shape[1:-1], window, stride, dilation, padding)
    return output, _taps(output, x.shape[1:-1], window, stride, dilation, [before for before, _ in margins])


def _taps(*per_axis: Sequence[int]) -> Taps:
    """Each tap of a window, the positions at which it falls inside the image, and where it falls."""
    for combination in itertools.product(*map(_axis_taps, *per_axis)):
        tap, positions, pixels = zip(*combination, strict=True)
        yield tap, positions, pixels


def _axis_taps(
    positions: int, pixels: int, window: int, stride: int, dilation: int, before: int
) -> Iterator[tuple[int, slice, slice]]:
    for tap in range(window):
        offset = tap * dilation - before
        first = max(0, -(offset // stride))
        last = min(positions - 1, (pixels - 1 - offset) // stride)
        if first <= last:
            landings = slice(first * stride + offset, last * stride + offset + 1, stride)
            yield tap, slice(first, last + 1), landings

"""Features and keypoints of regions of interest. Boxes are (x1, y1, x2, y2)."""

import math
from collections.abc import Sequence

import numpy as np

from nnapy.graph import Array, Inputs, Op, Operand, Shape, limits
from nnapy.ops.attributes import Layout, to_nhwc
from nnapy.ops.base.boxes import (
    BATCHES,
    BOXES,
    COORDINATES,
    COORDINATES_OF_T,
    check_corners,
    floats,
    image_axes,
)
from nnapy.ops.base.checks import check_positive, fixed_count, given
from nnapy.ops.base.complaints import batch_outside, box_outside, check_indexes
from nnapy.ops.base.function import stored_in
from nnapy.ops.base.sizes import INT32, Sizes
from nnapy.ops.nnapi.rules import keeps_quantization, quantized_as
from nnapy.ops.nnapi.signature import FLOAT_OF_T, LAYOUT, REAL, Attribute, Data, Signature, X, since

REGION_SLOTS = (X, BOXES, BATCHES, Attribute("size", width=2), Attribute("stride", FLOAT_OF_T, 2))
# How far a refined keypoint may lie from the heatmap's highest cell.
MOST_REFINEMENT = 1.5


class RegionPool(Op):
    """feature maps, boxes, batch indexes -> for each box, its features on a grid of `size`."""

    compiled = True
    size: tuple[int, int]
    # The image's pixels per step of the feature map, as (height, width).
    stride: tuple[float, float]
    layout: Layout = "NHWC"

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        x, boxes, batches = fixed_count(inputs, 3)
        sizes = Sizes()
        sizes.match("input", x, *image_axes(self.layout, "batch", "height", "width", "depth"))
        sizes.match("boxes", boxes, "boxes", 4, kind=COORDINATES)
        sizes.match("batch indexes", batches, "boxes", kind=INT32)
        sizes.at_least(1, "batch", "height", "width", "depth")
        check_positive("output size", *self.size)
        check_positive("stride", *self.stride)
        return [image_axes(self.layout, sizes["boxes"], *self.size, sizes["depth"])]

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        x, boxes, batches = given(inputs)
        features = to_nhwc(floats(x), self.layout)
        check_indexes(batches.data, len(features), batch_outside)
        check_corners(floats(boxes))
        regions = floats(boxes) * (1 / np.array(self.stride[::-1] * 2, np.float32))
        height, width = features.shape[1:3]
        outside = ~((regions >= 0) & (regions <= (width, height) * 2)).all(axis=1)
        if outside.any():
            raise box_outside(*floats(boxes)[outside][0].tolist())
        limits.TENSOR_BYTES.check(self.size[0] * features[0, 0].nbytes, "the pooling of a box")
        result = np.empty(outputs[0].dims, np.float32)
        grids = to_nhwc(result, self.layout)
        for grid, batch, (x1, y1, x2, y2) in zip(grids, batches.data, regions, strict=True):
            columns = self.pool(features[batch], y1, y2, axis=0).swapaxes(0, 1)
            grid[...] = self.pool(columns, x1, x2, axis=1).swapaxes(0, 1)
        return stored_in(outputs, result)

    def pool(self, lines: Array, start: np.float32, stop: np.float32, axis: int) -> Array:
        """Pools `lines` between two coordinates of its first axis, which is the image's `axis`."""
        raise NotImplementedError


class RoiAlign(RegionPool):
    """The mean of bilinear samples in each cell of the grid."""

    name = "ROI_ALIGN"
    # Samples per cell, as (height, width). 0 takes one for each step of the feature map.
    sampling: tuple[int, int] = (0, 0)

    nnapi = Signature(81, [*REGION_SLOTS, Attribute("sampling", width=2), LAYOUT], since(3, *REAL))

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        check_positive("sampling ratio", *self.sampling, or_zero=True)
        return super().shapes(inputs)

    def pool(self, lines: Array, start: np.float32, stop: np.float32, axis: int) -> Array:
        cells = self.size[axis]
        step = np.maximum(stop - start, 1) / np.float32(cells)
        samples = self.sampling[axis] or math.ceil(step)
        limits.TENSOR_BYTES.check(cells * samples * lines[0].nbytes, "the sampling of a box")
        offsets = (np.arange(samples, dtype=np.float32) + 0.5) * (step / samples)
        points = np.minimum(
            start + step * np.arange(cells, dtype=np.float32)[:, None] + offsets, len(lines) - 1
        )
        low = points.astype(np.intp)
        fraction = (points - np.floor(points))[..., None, None]
        values = lines[low] * (1 - fraction) + lines[np.minimum(low + 1, len(lines) - 1)] * fraction
        return np.asarray(values.mean(axis=1))


class RoiPooling(RegionPool):
    """The maximum in each cell of the grid, or 0 if it is empty."""

    name = "ROI_POOLING"
    nnapi = Signature(82, [*REGION_SLOTS, LAYOUT], since(3, *REAL), scope=[keeps_quantization])

    def pool(self, lines: Array, start: np.float32, stop: np.float32, axis: int) -> Array:
        cells = self.size[axis]
        first, last = math.floor(start + 0.5), math.floor(stop + 0.5)
        edges = np.float32(last - first + 1) / cells * np.arange(cells + 1, dtype=np.float32) + first
        spans = zip(np.floor(edges[:-1]).astype(int), np.ceil(edges[1:]).astype(int), strict=True)
        empty = np.zeros_like(lines[0])
        return np.stack([lines[low:high].max(axis=0) if low < len(lines) else empty for low, high in spans])


class HeatmapMaxKeypoint(Op):
    """square heatmaps, boxes -> the score and the (x, y) of each keypoint of each box.

    The highest cell is refined by the peak of a quadratic through its neighbours.
    """

    name = "HEATMAP_MAX_KEYPOINT"
    compiled = True
    layout: Layout = "NHWC"

    nnapi = Signature(
        56,
        [Data("heatmaps"), BOXES, LAYOUT],
        since(3, *REAL),
        outputs=[Data("scores"), Data("keypoints", COORDINATES_OF_T)],
        scope=[quantized_as(0.125, position=1)],
    )

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        heatmaps, boxes = fixed_count(inputs, 2)
        sizes = Sizes()
        sizes.match("heatmaps", heatmaps, *image_axes(self.layout, "boxes", "side", "side", "keypoints"))
        sizes.match("boxes", boxes, "boxes", 4, kind=COORDINATES)
        sizes.at_least(2, "side")
        return [(sizes["boxes"], sizes["keypoints"]), (sizes["boxes"], sizes["keypoints"], 2)]

    @staticmethod
    def tolerance(heatmaps: Operand) -> float:
        """The curvature below which a peak is too flat to refine."""
        return 1e-3 if heatmaps.dtype == np.float16 else 1e-5

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        heatmaps, boxes = given(inputs)
        corners = floats(boxes)[:, None]
        check_corners(corners)
        maps = to_nhwc(floats(heatmaps), self.layout)
        count, side, _, keypoints = maps.shape
        y, x = np.divmod(maps.reshape(count, side * side, keypoints).argmax(axis=1), side)
        mirrored = np.pad(np.arange(side), 1, "reflect")
        box, keypoint = np.indices((count, keypoints))
        grid = np.array(
            [[maps[box, mirrored[y + i], mirrored[x + j], keypoint] for j in range(3)] for i in range(3)]
        )
        shift, scores = _peak(grid, self.tolerance(heatmaps))
        relative = (np.stack([x, y], axis=-1).astype(np.float32) + shift + 0.5) / side
        return stored_in(outputs, scores, relative * (corners[..., 2:] - corners[..., :2]) + corners[..., :2])


def _peak(grid: Array, tolerance: float) -> tuple[Array, Array]:
    """One Newton step from the centre of each 3×3 `grid`: the (x, y) shift, and the value there."""
    centre = grid[1, 1]
    gx, gy = (grid[1, 2] - grid[1, 0]) / 2, (grid[2, 1] - grid[0, 1]) / 2
    hxx, hyy = grid[1, 0] - 2 * centre + grid[1, 2], grid[0, 1] - 2 * centre + grid[2, 1]
    hxy = (grid[2, 2] - grid[2, 0] - grid[0, 2] + grid[0, 0]) / 4
    determinant = hxx * hyy - hxy * hxy
    is_flat = np.abs(determinant) < tolerance + tolerance * hxx * hyy
    shift = np.where(is_flat, 0, np.array([hxy * gy - hyy * gx, hxy * gx - hxx * gy]) / determinant)
    dx, dy = shift * (MOST_REFINEMENT / np.maximum(np.abs(shift).max(axis=0), MOST_REFINEMENT))
    value = centre + gx * dx + gy * dy + ((hxx * dx + hxy * dy) * dx + (hxy * dx + hyy * dy) * dy) / 2
    return np.stack([dx, dy], axis=-1), value

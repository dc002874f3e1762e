"""Image resizing. Source coordinates are computed in float32, as Android and TFLite do."""

import numpy as np

from nnapy.graph import Array, BadData, Operand, Shape
from nnapy.ops.attributes import Layout, Pair, image_dims, layout_shape
from nnapy.ops.base.checks import Kind, check_at_least
from nnapy.ops.base.function import Function, converted
from nnapy.ops.base.rounding import are_alike_bytes, steps_of, stored
from nnapy.ops.nnapi import signature as sig
from nnapy.ops.nnapi.rules import moving
from nnapy.ops.nnapi.signature import Attribute, X, since, width_then_height

# XNNPACK blends bytes with weights that are whole parts of this, and rounds once, half up.
BYTE_WEIGHT = 2**11
_SIZE = width_then_height("size")
_SCALE = width_then_height("scale", sig.FLOAT_OF_T)
_FLAGS = [(4, Attribute("align_corners", sig.BOOL)), (4, Attribute("half_pixel_centers", sig.BOOL))]


class Resize(Function):
    """To a `size` or by a `scale`, each as (height, width)."""

    compiled = takes_sizes = True
    takes = {"input": Kind.NUMBER}
    size: Pair | None = None
    scale: tuple[float, float] | None = None
    align_corners: bool = False
    half_pixel_centers: bool = False
    layout: Layout = "NHWC"

    @property
    def image_axes(self) -> Pair:
        return (1, 2) if self.layout == "NHWC" else (2, 3)

    def output_dims(self, x: Operand) -> Shape:
        batch, *source, channels = image_dims(x, self.layout)
        check_at_least("the input's height and width", source, 1)
        size = self._output_size(source)
        check_at_least("the output's height and width", size, 1, count=2)
        return layout_shape((batch, *size, channels), self.layout)

    def _output_size(self, source: list[int]) -> Shape:
        if self.size is not None and self.scale is None:
            return self.size
        if self.scale is None or self.size is not None:
            raise BadData(f"it needs either a size or a scale, not {self.size} and {self.scale}")
        with np.errstate(over="ignore"):
            scaled = np.array(source, np.float32) * np.array(self.scale, np.float32)
        if not np.isfinite(scaled).all():
            raise BadData(f"the scale {self.scale} must give a finite size")
        return tuple(map(int, scaled))

    def shrinking_first(self, x: Operand, output: Operand) -> list[int]:
        """The image axes, in the order that keeps the image between the two passes small."""
        return sorted(self.image_axes, key=lambda axis: output.dims[axis] > x.dims[axis])

    def step(self, input_length: int, output_length: int) -> np.float32:
        """How far apart neighbouring output positions fall in the input."""
        corners = int(self.align_corners and output_length > 1)
        return np.float32(input_length - corners) / np.float32(output_length - corners)

    def coordinates(self, input_length: int, output_length: int) -> Array:
        """Where each output position falls in the input, measured from its edge or first pixel."""
        step = self.step(input_length, output_length)
        return np.asarray((np.arange(output_length, dtype=np.float32) + 0.5 * self.half_pixel_centers) * step)


class ResizeBilinear(Resize):
    name = "RESIZE_BILINEAR"
    nnapi = [
        moving(23, [X, target], since(level, *sig.FLOATS) | since(3, *sig.QUANTIZED))._replace(
            tails=[(3, sig.LAYOUT), *_FLAGS]
        )
        for level, target in ((1, _SIZE), (3, _SCALE))
    ]

    def output_dims(self, x: Operand) -> Shape:
        if self.align_corners and self.half_pixel_centers:
            raise BadData("align_corners and half_pixel_centers must not both be set")
        return super().output_dims(x)

    def sources(self, input_length: int, output_length: int) -> tuple[Array, Array, Array]:
        """For each output position: the two neighbours, and the weight of the second."""
        step = self.step(input_length, output_length)
        # In XNNPACK's order, which decides the last bit of the weights of bytes.
        offset = (0.5 * step - 0.5) * self.half_pixel_centers
        coordinates = np.clip(np.arange(output_length, dtype=np.float32) * step + offset, 0, input_length - 1)
        below = np.floor(coordinates)
        low, high = (np.minimum(n.astype(np.int64), input_length - 1) for n in (below, np.ceil(coordinates)))
        return low, high, coordinates - below

    def result(self, output: Operand, x: Operand) -> Array:
        is_bytes = are_alike_bytes(output, x)
        image = steps_of(x) if is_bytes else x.real()
        for axis in self.shrinking_first(x, output):
            low, high, fraction = self.sources(x.dims[axis], output.dims[axis])
            fraction = fraction.reshape(-1, *[1] * (3 - axis))
            fraction = np.rint(fraction * BYTE_WEIGHT) / np.float64(BYTE_WEIGHT) if is_bytes else fraction
            image = image.take(low, axis) * (1 - fraction) + image.take(high, axis) * fraction
        return stored(np.floor(image + 0.5), output) if is_bytes else output.store(image)


class ResizeNearestNeighbor(Resize):
    name = "RESIZE_NEAREST_NEIGHBOR"
    exact = True
    nnapi = [
        moving(94, [X, target, sig.LAYOUT], since(3, *sig.REAL))._replace(tails=_FLAGS)
        for target in (_SIZE, _SCALE)
    ]

    def sources(self, input_length: int, output_length: int) -> Array:
        """The input position that each output position copies."""
        coordinates = self.coordinates(input_length, output_length).astype(np.float64)
        nearest = np.floor(coordinates + 0.5 * self.align_corners).astype(np.int64)
        return np.asarray(np.minimum(nearest, input_length - 1))

    def result(self, output: Operand, x: Operand) -> Array:
        image = converted(x, output)
        for axis in self.shrinking_first(x, output):
            image = image.take(self.sources(x.dims[axis], output.dims[axis]), axis)
        return image

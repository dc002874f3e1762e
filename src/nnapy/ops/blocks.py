"""Operations that move blocks of pixels to or from the channels or the batch."""

import math
from collections.abc import Sequence

import numpy as np

from nnapy.graph import Array, Operand, Shape
from nnapy.ops.attributes import Layout, Margins, from_nhwc, image_dims, layout_shape, to_nhwc
from nnapy.ops.base.checks import check_at_least, check_divisible, check_margins, check_rank
from nnapy.ops.base.function import Movement, converted, stored_zero
from nnapy.ops.nnapi.rules import moving, zero_point_needs_level_3
from nnapy.ops.nnapi.signature import I32, LAYOUT, MARGINS, REAL, Attribute, Rule, Signature, Slot, X, since

_BLOCK = Attribute("block", I32, accepts=lambda block: len(block) == 2)


def _with_layout(code: int, level: int, slots: Sequence[Slot], *rules: Rule) -> Signature:
    return moving(code, [X, *slots], since(level, *REAL), *rules)._replace(tails=[(3, LAYOUT)])


class DepthToSpace(Movement):
    name = "DEPTH_TO_SPACE"
    block: int
    layout: Layout = "NHWC"
    nnapi = _with_layout(5, 1, [Attribute("block")])

    def output_dims(self, x: Operand) -> Shape:
        batch, height, width, depth = image_dims(x, self.layout)
        check_at_least("the block size", [self.block], 1)
        channels = check_divisible("the channels", depth, "block area", self.block**2)
        return layout_shape((batch, height * self.block, width * self.block, channels), self.layout)

    def move(self, x: Array) -> Array:
        image = to_nhwc(x, self.layout)
        batch, height, width, _ = image.shape
        blocks = image.reshape(batch, height, width, self.block, self.block, -1).swapaxes(2, 3)
        return from_nhwc(blocks.reshape(batch, height * self.block, width * self.block, -1), self.layout)


class SpaceToDepth(Movement):
    name = "SPACE_TO_DEPTH"
    block: int
    layout: Layout = "NHWC"
    nnapi = _with_layout(26, 1, [Attribute("block")])

    def output_dims(self, x: Operand) -> Shape:
        batch, *size, depth = image_dims(x, self.layout)
        blocks = (check_divisible("the height and width", n, "block size", self.block) for n in size)
        return layout_shape((batch, *blocks, depth * self.block**2), self.layout)

    def move(self, x: Array) -> Array:
        image = to_nhwc(x, self.layout)
        batch, rows, columns = len(image), image.shape[1] // self.block, image.shape[2] // self.block
        blocks = image.reshape(batch, rows, self.block, columns, self.block, -1).swapaxes(2, 3)
        return from_nhwc(blocks.reshape(batch, rows, columns, -1), self.layout)


class BatchBlocks(Movement):
    """`block` has a length for each axis between the batch and the channels: usually height and width."""

    block: tuple[int, ...]
    layout: Layout = "NHWC"

    def channels_last(self, x: Operand) -> Shape:
        check_at_least("the block", self.block, 1)
        dims = check_rank("input", x, len(self.block) + 2)
        return dims if self.layout == "NHWC" else image_dims(x, self.layout)

    def batch_first(self) -> list[int]:
        """Reorders [batch, rows, block height, columns, block width, channels] to put the block first."""
        rank = 2 * len(self.block) + 2
        return [*range(2, rank - 1, 2), 0, *range(1, rank, 2)]


class SpaceToBatch(BatchBlocks):
    name = "SPACE_TO_BATCH_ND"
    paddings: Margins
    nnapi = _with_layout(33, 2, [_BLOCK, MARGINS], zero_point_needs_level_3)

    def output_dims(self, x: Operand) -> Shape:
        batch, *size, channels = self.channels_last(x)
        check_margins("paddings", self.paddings, len(size))
        blocks = (
            check_divisible("each padded length", n + sum(margins), "block", block)
            for n, margins, block in zip(size, self.paddings, self.block, strict=True)
        )
        return layout_shape((batch * math.prod(self.block), *blocks, channels), self.layout)

    def result(self, output: Operand, x: Operand) -> Array:
        image = to_nhwc(converted(x, output), self.layout)
        padded = np.pad(image, ((0, 0), *self.paddings, (0, 0)), constant_values=stored_zero(output))
        counts = [n // block for n, block in zip(padded.shape[1:-1], self.block, strict=True)]
        split = [n for pair in zip(counts, self.block, strict=True) for n in pair]
        blocks = padded.reshape(len(image), *split, -1).transpose(self.batch_first())
        return from_nhwc(blocks.reshape(-1, *counts, image.shape[-1]), self.layout)


class BatchToSpace(BatchBlocks):
    name = "BATCH_TO_SPACE_ND"
    crops: Margins = ((0, 0), (0, 0))
    nnapi = _with_layout(29, 2, [_BLOCK])

    def output_dims(self, x: Operand) -> Shape:
        batch, *size, channels = self.channels_last(x)
        check_margins("crops", self.crops, len(size))
        images = check_divisible("the batch", batch, "block area", math.prod(self.block))
        cropped = [n * block - sum(crop) for n, block, crop in zip(size, self.block, self.crops, strict=True)]
        check_at_least("the cropped size", cropped, 0)
        return layout_shape((images, *cropped, channels), self.layout)

    def move(self, x: Array) -> Array:
        image = to_nhwc(x, self.layout)
        blocks = image.reshape(*self.block, -1, *image.shape[1:]).transpose(np.argsort(self.batch_first()))
        size = [n * block for n, block in zip(image.shape[1:-1], self.block, strict=True)]
        kept = (slice(before, n - after) for n, (before, after) in zip(size, self.crops, strict=True))
        return from_nhwc(blocks.reshape(len(blocks), *size, -1)[:, *kept], self.layout)

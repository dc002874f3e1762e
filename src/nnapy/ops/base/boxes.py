"""What the detection records share. A box is its low corner and then its high corner."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from nnapy.graph import Array, Operand, Quantization
from nnapy.ops.attributes import Layout, layout_shape
from nnapy.ops.base.checks import Item
from nnapy.ops.base.complaints import box_reversed
from nnapy.ops.base.sizes import Elements
from nnapy.ops.nnapi.signature import F16, F32, I32, Q8, Q8_SIGNED, Q16, Data, SlotType

# Beside 8-bit tensors, NNAPI's coordinates are 16-bit, in eighths of a pixel.
EIGHTHS = Quantization.uniform(0.125)
COORDINATES = Elements(
    "floating-point, or quantized with scale 0.125 and zero point 0",
    lambda x: x.dtype.kind == "f" or x.quantization == EIGHTHS,
)
COORDINATES_OF_T: SlotType = {F32: F32, F16: F16, Q8: Q16, Q8_SIGNED: Q16, Q16: Q16}
BOXES = Data("boxes", COORDINATES_OF_T)
BATCHES = Data("batches", I32)

# Candidates are compared a block at a time: few at first, since few are usually needed.
FIRST_BLOCK, LARGEST_BLOCK = 64, 256


def image_axes(layout: Layout, batch: Item, height: Item, width: Item, depth: Item) -> tuple[Item, ...]:
    return tuple((batch, height, width, depth)[axis] for axis in layout_shape((0, 1, 2, 3), layout))


def floats(operand: Operand, stored: Array | None = None) -> Array:
    """The float32 numbers that `stored`, by default the whole value, stands for in `operand`."""
    values = (operand.data if stored is None else stored).astype(np.float32, copy=False)
    if operand.quantization is None:
        return values
    return (values - operand.quantization.zero_point) * np.float32(operand.quantization.scale)


def descending(scores: Array) -> Array:
    """The indexes from the highest score to the lowest along the last axis, the first of equals first."""
    return (-scores).argsort(kind="stable")


def check_corners(boxes: Array) -> None:
    wrong = ~(boxes[..., :2] <= boxes[..., 2:]).all(axis=-1)
    if wrong.any():
        raise box_reversed(*boxes[wrong][0].tolist())


def overlaps(first: Array, second: Array) -> Array:
    """The intersection over union of each box of `first` with each of `second`; NaN if both are empty."""
    # Copied so that NumPy's inner loops run along contiguous coordinates.
    a, b = first.T.copy()[:, :, None], second.T.copy()[:, None, :]
    shared = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    np.maximum(shared, 0, out=shared)
    intersection = shared[0] * shared[1]
    a_sides, b_sides = a[2:] - a[:2], b[2:] - b[:2]
    return np.asarray(intersection / (a_sides[0] * a_sides[1] + b_sides[0] * b_sides[1] - intersection))


def suppress(
    boxes_of: Callable[[Array], Array],
    order: Array,
    limit: int,
    threshold: float,
    groups: Array | None = None,
    group_limit: int = 0,
) -> tuple[Array, Array]:
    """Greedy non-maximum suppression: the positions in `order` that are kept, and their boxes.

    A candidate is dropped if its overlap with one already kept exceeds `threshold`. `boxes_of` is
    asked only for the entries of `order` that are reached before `limit` are kept. With `groups`,
    one per position, only members of a group compete, and each keeps at most `group_limit`.
    """
    kept, kept_boxes = np.empty(0, np.intp), np.empty((0, 4), np.float32)
    members: Counter[int] = Counter()
    start, block = 0, FIRST_BLOCK
    while start < len(order) and len(kept) < limit:
        stop = min(start + block, len(order))
        positions = np.concatenate([kept, np.arange(start, stop)])
        boxes = np.concatenate([kept_boxes, boxes_of(order[start:stop])])
        clashes = overlaps(boxes[len(kept) :], boxes) > threshold
        if groups is not None:
            clashes &= groups[start:stop, None] == groups[positions]
        # Sets of rows are the bits of an integer, so that the greedy pass makes no NumPy calls.
        rivals, width = np.packbits(clashes, axis=1, bitorder="little").tobytes(), (len(boxes) + 7) // 8
        chosen, chosen_bits = list(range(len(kept))), (1 << len(kept)) - 1
        for row in range(stop - start):
            if int.from_bytes(rivals[row * width : (row + 1) * width], "little") & chosen_bits:
                continue
            if groups is not None:
                members[groups[start + row]] += 1
                if members[groups[start + row]] > group_limit:
                    continue
            chosen.append(len(kept) + row)
            chosen_bits |= 1 << chosen[-1]
            if len(chosen) == limit:
                break
        kept, kept_boxes = positions.take(chosen), boxes.take(chosen, axis=0)
        start, block = stop, min(2 * block, LARGEST_BLOCK)
    return kept, kept_boxes


def just_below(threshold: float) -> float:
    """The float32 that turns `x >= threshold` into `x > just_below(threshold)`."""
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))


def just_above(threshold: float) -> float:
    """The float32 that turns `x > threshold` into `x >= just_above(threshold)`."""
    return -just_below(-threshold)

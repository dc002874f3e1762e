"""The errors for values that only a run can check. The reference and generated code both raise them."""

from collections.abc import Callable

from nnapy.graph import Array, BadData


def index_outside(index: int, length: int) -> BadData:
    return BadData(f"index {index} is outside an axis of length {length}")


def batch_outside(index: int, count: int) -> BadData:
    return BadData(f"a box's batch index must be from 0 to {count - 1}, not {index}")


def segment_outside(number: int, count: int) -> BadData:
    return BadData(f"segment {number} is not among the {count} segments")


def length_outside(length: int, stop: int) -> BadData:
    return BadData(f"the lengths must be from 0 to {stop - 1}, not {length}")


def box_reversed(*corners: float) -> BadData:
    return BadData(f"a box must have x1 <= x2 and y1 <= y2, unlike {list(corners)}")


def box_outside(*corners: float) -> BadData:
    return BadData(f"the box {list(corners)} must lie within the image")


def check_indexes(
    indexes: Array, length: int, complaint: Callable[[int, int], BadData] = index_outside
) -> None:
    outside = indexes[(indexes < 0) | (indexes >= length)]
    if outside.size:
        raise complaint(outside[0], length)

"""The attributes that several families share: activations, layouts and the geometry of windows."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias, get_args

import numpy as np

from nnapy.graph import Array, BadData, Operand, Shape
from nnapy.graph.operand import ceil_div
from nnapy.graph.size import larger
from nnapy.ops.base.checks import check_at_least, check_choice, check_margins, check_rank

Activation: TypeAlias = Literal["none", "relu", "relu1", "relu6", "tanh", "sigmoid"]
Layout: TypeAlias = Literal["NHWC", "NCHW"]
# (height, width)
Pair: TypeAlias = tuple[int, int]
# (before, after) for each axis
Margins: TypeAlias = tuple[tuple[int, int], ...]
Padding: TypeAlias = Literal["same", "valid"] | Margins


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


ACTIVATIONS: dict[Activation, Callable[[Array], Array]] = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu1": lambda x: np.clip(x, -1, 1),
    "relu6": lambda x: np.clip(x, 0, 6),
    "tanh": np.tanh,
    "sigmoid": sigmoid,
}


def activate(activation: Activation, x: Array) -> Array:
    return ACTIVATIONS[activation](x)


def check_activation(activation: Activation) -> None:
    check_choice("activation", activation, ACTIVATIONS)


def image_dims(x: Operand, layout: Layout) -> Shape:
    """(batch, height, width, channels) of `x`, which must have rank 4."""
    check_choice("layout", layout, get_args(Layout))
    dims = check_rank("input", x, 4)
    return nhwc_shape(dims, layout)


def nhwc_shape(shape: Shape, layout: Layout) -> Shape:
    return shape if layout == "NHWC" else (shape[0], *shape[2:], shape[1])


def layout_shape(nhwc: Shape, layout: Layout) -> Shape:
    return nhwc if layout == "NHWC" else (nhwc[0], nhwc[-1], *nhwc[1:-1])


def to_nhwc(x: Array, layout: Layout) -> Array:
    return x if layout == "NHWC" else np.moveaxis(x, 1, -1)


def from_nhwc(x: Array, layout: Layout) -> Array:
    return x if layout == "NHWC" else np.moveaxis(x, -1, 1)


def window_geometry(
    size: Sequence[int],
    window: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    padding: Padding,
) -> tuple[Shape, Margins]:
    """The output size and the explicit padding of a window that slides over `size`, axis by axis."""
    for what, values in ("the window", window), ("the stride", stride), ("the dilation", dilation):
        check_at_least(what, values, 1, count=len(size))
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(window, dilation, strict=True)]
    if isinstance(padding, str):
        check_choice("padding", padding, ("same", "valid"))
        padding = (
            tuple(map(_same_padding, size, spans, stride)) if padding == "same" else ((0, 0),) * len(size)
        )
    check_margins("paddings", padding, len(size))
    output = tuple(
        (length + sum(margins) - span) // step + 1
        for length, margins, span, step in zip(size, padding, spans, stride, strict=True)
    )
    if any(length < 0 for length in output):
        raise BadData(f"a window that spans {spans} does not fit in {list(size)} with the padding {padding}")
    return output, padding


def _same_padding(length: int, span: int, stride: int) -> tuple[int, int]:
    outputs = ceil_div(length, stride)
    total = larger(0, (outputs - 1) * stride + span - length)
    return total // 2, total - total // 2

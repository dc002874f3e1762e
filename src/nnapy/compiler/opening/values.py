"""The arithmetic that models do on shapes: small tensors of integers, whose elements may be sizes."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from nnapy.graph import Array, Op, Operand, limits
from nnapy.graph.size import at_most, is_negative, is_open, larger, smaller
from nnapy.ops import (
    arithmetic,
    conversion,
    indexing,
    joining,
    logic,
    rearranging,
    reduction,
    segments,
    shaping,
)
from nnapy.ops.base.checks import broadcast_shape
from nnapy.ops.base.function import Movement

# The paddings of a tensor of the greatest rank.
MOST_SIZES = 2 * limits.RANK.most


def _truncated(x: int, y: int) -> int:
    return (x + is_negative(x) * (y - 1)) // y


_ELEMENTWISE: dict[type[Op], Callable[..., int]] = {
    arithmetic.Add: operator.add,
    arithmetic.Sub: operator.sub,
    arithmetic.Mul: operator.mul,
    arithmetic.Neg: operator.neg,
    arithmetic.Abs: abs,
    arithmetic.Maximum: larger,
    arithmetic.Minimum: smaller,
    arithmetic.FloorDiv: operator.floordiv,
    arithmetic.FloorMod: operator.mod,
    arithmetic.Div: operator.floordiv,
    conversion.Cast: lambda x: x,
    logic.Less: lambda x, y: is_negative(x - y),
    logic.Greater: lambda x, y: is_negative(y - x),
    logic.LessEqual: lambda x, y: 1 - is_negative(y - x),
    logic.GreaterEqual: lambda x, y: 1 - is_negative(x - y),
    logic.Equal: lambda x, y: 1 - is_negative(x - y) - is_negative(y - x),
    logic.NotEqual: lambda x, y: is_negative(x - y) + is_negative(y - x),
    logic.LogicalAnd: operator.mul,
    logic.LogicalOr: larger,
    logic.LogicalNot: lambda x: 1 - x,
    logic.Select: lambda chosen, x, y: chosen * (x - y) + y,
}
_DIVISIONS = (arithmetic.FloorDiv, arithmetic.FloorMod, arithmetic.Div)
_REDUCTIONS: dict[type[Op], np.ufunc] = {reduction.ReduceSum: np.add, reduction.ReduceProd: np.multiply}
_MOVEMENTS = (Movement, joining.Join, joining.Parting, indexing.Gather, shaping.Fill)


def is_small(operand: Operand) -> bool:
    return operand.is_static and not is_open(*operand.dims) and operand.size <= MOST_SIZES


def may_hold_sizes(operand: Operand) -> bool:
    return is_small(operand) and operand.dtype.kind in "biu" and not operand.quantization


def is_followed(op: Op, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> bool:
    """Whether `followed` knows what the operation does to sizes."""
    if not all(map(may_hold_sizes, (*inputs, *outputs))) or getattr(op, "activation", "none") != "none":
        return False
    # Narrow integers wrap or saturate.
    is_wide = all(out.dtype.kind == "i" and out.dtype.itemsize >= 4 for out in outputs)
    if isinstance(op, indexing.Gather):
        return inputs[1].value is not None
    if isinstance(op, segments.UnsortedSegmentProd):
        # As einsum merges axes.
        places = inputs[1].value
        return (
            is_wide
            and inputs[0].rank == 1
            and places is not None
            and set(places.flat) <= set(range(op.count))
        )
    if type(op) in _ELEMENTWISE or type(op) in _REDUCTIONS:
        return is_wide or type(op).__module__ == logic.__name__
    is_plain = not any(is_open(*np.ravel(np.array(value, object))) for value in op.attributes.values())
    return is_plain and isinstance(op, (*_MOVEMENTS, rearranging.BroadcastArgs))


def followed(
    op: Op, inputs: Sequence[Operand], values: Sequence[Array], outputs: Sequence[Operand]
) -> list[Array] | None:
    """The outputs' values, given the inputs'. None for a division that may be by zero or less."""
    if isinstance(op, _DIVISIONS) and not all(at_most(1, divisor) for divisor in values[1].flat):
        return None
    if isinstance(op, _MOVEMENTS):
        return _moved(op, inputs, values, outputs)
    if isinstance(op, rearranging.BroadcastArgs):
        results: object = np.array(broadcast_shape(*map(tuple, values)), object)
    elif isinstance(op, segments.UnsortedSegmentProd):
        results = [math.prod(values[0][values[1] == place]) for place in range(op.count)]
    elif isinstance(op, reduction.Reducing):
        results = _REDUCTIONS[type(op)].reduce(values[0], op.reduced_axes(values[0].ndim), keepdims=True)
    else:
        is_truncated = isinstance(op, arithmetic.Div) and op.rounding == "trunc"
        results = np.frompyfunc(_truncated if is_truncated else _ELEMENTWISE[type(op)], len(values), 1)(
            *values
        )
    return [np.array(results, object).reshape(outputs[0].dims)]


def _moved(
    op: Op, inputs: Sequence[Operand], values: Sequence[Array], outputs: Sequence[Operand]
) -> list[Array]:
    """The reference moves each element's number in its place."""
    count = 1 if isinstance(op, indexing.Gather) else len(inputs)
    elements = np.concatenate([value.ravel() for value in values[:count]])
    numbers = iter(range(len(elements)))
    numbered = functools.partial(np.fromiter, numbers, np.int64)
    stand_ins = [Operand.constant(numbered(value.size).reshape(value.shape)) for value in values[:count]]
    results = [Operand(np.dtype(np.int64), out.shape) for out in outputs]
    return [
        elements[moved.ravel()].reshape(moved.shape)
        for moved in op.reference([*stand_ins, *inputs[count:]], results)
    ]

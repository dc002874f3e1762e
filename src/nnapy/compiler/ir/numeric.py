"""Evaluates a formula with NumPy, to fold constants and to fill lookup tables."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from nnapy.compiler.ir.expr import Const, Expr, Load, Lookup, Opcode, Position, Quantize
from nnapy.compiler.ir.view import View
from nnapy.graph import Array
from nnapy.ops.base.rounding import high_product

COMBINES: dict[Opcode, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
}
FUNCTIONS: dict[Opcode, Callable[..., ArrayLike]] = {
    **COMBINES,
    "sub": np.subtract,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "rem": np.fmod,
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "rint": np.rint,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "high_product": high_product,
    "select": np.where,
    "cast": lambda x: x,
    "exp": np.exp,
    "exp_below_zero": np.exp,
    "log": np.log,
    "pow": np.power,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "atan2": np.arctan2,
    "mod": np.mod,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, otypes=[float]),
}


def is_constant(expr: Expr) -> bool:
    """Whether `evaluate` can compute `expr` with nothing given."""
    return all(_is_known(node) for node in expr.walk())


def _is_known(node: Expr) -> bool:
    if isinstance(node, Position):
        return not node.view.closed().is_open
    return (
        node.view.is_constant if isinstance(node, Load) else node.op not in ("accumulator", "fail", "length")
    )


def evaluate(expr: Expr, given: dict[Expr, Array] | None = None) -> Array:
    """The value of `expr`, broadcastable to its iteration's shape. `given` holds nodes' values."""
    values = dict(given or {})

    def value(node: Expr) -> Array:
        if node not in values:
            values[node] = np.asarray(_computed(node, [value(arg) for arg in node.args]))
            values[node] = values[node].astype(node.dtype, copy=False)
        return values[node]

    with np.errstate(all="ignore"):
        return value(expr)


def _computed(node: Expr, args: list[Array]) -> ArrayLike:
    match node:
        case Const(value=value):
            return value
        case Load(view=view):
            return view.buffer.data.take(_positions(view) + args[0]) if args else view.array()
        case Position(view=view):
            return _positions(view)
        case Lookup(entries=entries):
            return entries.data.take(args[0].view(np.uint8))
        case Quantize(bounds=(low, high)):
            return np.asarray(np.fmax(np.rint(args[0], dtype=np.float64) + node.zero, low).clip(max=high))
    return args[0].view(node.dtype) if node.op == "bitcast" else FUNCTIONS[node.op](*args)


def _positions(view: View) -> Array | int:
    indexes = np.indices(view.closed().shape, sparse=True)
    return view.offset + sum(index * step for index, step in zip(indexes, view.strides, strict=True) if step)

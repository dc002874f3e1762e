"""Evaluates a formula with NumPy, to fold constants and to fill lookup tables."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnapy.compiler.ir.expr import Expr
from nnapy.compiler.ir.view import View
from nnapy.graph import Array

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "rem": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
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
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "select": np.where,
    "cast": lambda x: x,
    # A device without these of its own gets them from `elementary.expand`.
    "exp": np.exp,
    "exp_below_zero": np.exp,
    "log": np.log,
    "pow": np.power,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, otypes=[float]),
}


def is_constant(expr: Expr) -> bool:
    """Whether `evaluate` can compute `expr` with nothing given."""
    return all(
        node.payload.is_constant if node.op == "load" else node.op not in ("accumulator", "require")
        for node in expr.walk()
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


def _computed(node: Expr, args: list[Array]) -> Any:
    match node.op:
        case "const":
            return node.payload
        case "load":
            view = node.payload
            return view.buffer.value[_positions(view) + args[0]] if args else view.array()
        case "position":
            return _positions(node.payload)
        case "lookup":
            return node.payload.value[args[0].view(np.uint8)]
        case "quantize":
            return np.clip(np.rint(np.nan_to_num(args[0], nan=-np.inf)), *node.payload)
        case "bitcast":
            return args[0].view(node.dtype)
        case _:
            return FUNCTIONS[node.op](*args)


def _positions(view: View) -> Any:
    indexes = np.indices(view.shape, sparse=True)
    return view.offset + sum(index * step for index, step in zip(indexes, view.strides, strict=True) if step)

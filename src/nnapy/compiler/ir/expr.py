"""Elementwise formulas. One formula serves as a kernel, an epilogue, a lookup table and a shader.

| op | meaning |
| --- | --- |
| const | the number in `payload` |
| load | the element of the view in `payload`, moved by as many elements as the argument, if any |
| position | where in its buffer that element would lie |
| accumulator | what the step's core computed for this element |
| lookup | the entry of the 256-entry constant in `payload` at the argument's byte, read as unsigned |
| quantize | a float rounded to nearest even and clamped to the bounds in `payload`; NaN gives the lower |
| cast | a conversion: integers wrap, floats are truncated and must fit, non-zero is true |
| require | the first argument; the run is void unless the second holds everywhere |
| div, rem | of integers: truncating, and the divisor may be neither 0 nor -1 |
| min, max | NaN if either argument is |

The rest are named in `numeric.FUNCTIONS`. Equal formulas are the same object.
"""

import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from nnapy.compiler.ir.view import Buffer, View
from nnapy.graph import Array, DType, Shape

Operand: TypeAlias = "Expr | float"
BOOL, UINT8, INT8, INT16, INT32, INT64 = map(np.dtype, ("?", "u1", "i1", "i2", "i4", "i8"))
FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("f2", "f4", "f8"))
COMPARISONS = ("lt", "le", "eq", "ne")
# The right argument that leaves the left unchanged.
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "shl": 0, "shr": 0, "xor": 0}


def _operator(op: str, reflected: bool = False) -> Callable[["Expr", Operand], "Expr"]:
    return lambda self, other: apply(op, other, self) if reflected else apply(op, self, other)


class Expr:
    __slots__ = ("__weakref__", "args", "dtype", "op", "payload")

    def __init__(self, op: str, dtype: DType, args: tuple["Expr", ...], payload: Any) -> None:
        self.op, self.dtype, self.args, self.payload = op, dtype, args, payload

    __add__, __radd__ = _operator("add"), _operator("add")
    __mul__, __rmul__ = _operator("mul"), _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    equals, differs = _operator("eq"), _operator("ne")
    min, max = _operator("min"), _operator("max")

    def __neg__(self) -> "Expr":
        return apply("neg", self)

    def __abs__(self) -> "Expr":
        return apply("abs", self)

    def __invert__(self) -> "Expr":
        return self ^ True

    def clamp(self, low: Operand, high: Operand) -> "Expr":
        return self.max(low).min(high)

    def cast(self, dtype: DTypeLike) -> "Expr":
        return self if self.dtype == dtype else node("cast", dtype, (self,))

    def bitcast(self, dtype: DTypeLike) -> "Expr":
        return self if self.dtype == dtype else node("bitcast", dtype, (self,))

    def require(self, condition: "Expr") -> "Expr":
        return node("require", self.dtype, (self, condition))

    @property
    def is_byte(self) -> bool:
        return self.dtype in (UINT8, INT8)

    @property
    def is_constant_load(self) -> bool:
        return self.op == "load" and not self.args and self.payload.is_constant

    def walk(self) -> list["Expr"]:
        """Every distinct node, arguments first."""
        seen: dict[Expr, None] = {}

        def visit(expr: Expr) -> None:
            if expr not in seen:
                for arg in expr.args:
                    visit(arg)
                seen[expr] = None

        visit(self)
        return list(seen)

    def loads(self) -> Iterator["Expr"]:
        return (expr for expr in self.walk() if expr.op == "load")

    def views(self) -> list[View]:
        """Everything that follows the iteration: the views of loads and of positions."""
        return [expr.payload for expr in self.walk() if expr.op in ("load", "position")]

    def rewrite(self, rule: Callable[["Expr"], "Expr"]) -> "Expr":
        """With `rule` applied to every node, after its arguments."""
        done: dict[Expr, Expr] = {}
        for expr in self.walk():
            args = tuple(done[arg] for arg in expr.args)
            done[expr] = rule(expr if args == expr.args else node(expr.op, expr.dtype, args, expr.payload))
        return done[self]

    def substitute(self, replacements: dict["Expr", "Expr"]) -> "Expr":
        return self.rewrite(lambda expr: replacements.get(expr, expr))

    def with_views(self, change: Callable[[View], View]) -> "Expr":
        return self.rewrite(
            lambda e: node(e.op, e.dtype, e.args, change(e.payload)) if e.op in ("load", "position") else e
        )


class _Interned(threading.local):
    """Each thread has its own: two that filled one entry at once would each hold a different object."""

    def __init__(self) -> None:
        self.nodes: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()


_interned = _Interned()
_NOWHERE = Buffer(INT32, 0)


def node(op: str, dtype: DTypeLike, args: tuple[Expr, ...] = (), payload: Any = None) -> Expr:
    dtype = np.dtype(dtype)
    # By its text, so that -0.0 is not 0.0 and NaN is itself.
    key = (op, dtype, args, repr(payload) if op == "const" else payload)
    return _interned.nodes.setdefault(key, Expr(op, dtype, args, payload))


def const(value: float, dtype: DTypeLike) -> Expr:
    with np.errstate(over="ignore"):
        return node("const", dtype, payload=np.asarray(value).astype(dtype).item())


def load(view: View, offset: Expr | None = None) -> Expr:
    if offset is None and view.is_constant and view.size and not any(view.strides):
        return const(view.array().flat[0], view.dtype)
    return node("load", view.dtype, () if offset is None else (offset,), view)


def table(values: Array, shape: Shape) -> Expr:
    """A constant array, broadcast to `shape`."""
    if values.size and values.min() == values.max():
        return const(values.flat[0], values.dtype)
    return load(View.constant(values).broadcast(shape))


def position(shape: Shape, strides: Shape) -> Expr:
    return node("position", INT32, payload=View(_NOWHERE, (), ()).restride(shape, strides))


def coordinate(shape: Shape, axis: int) -> Expr:
    return position(shape, tuple(int(other == axis) for other in range(len(shape))))


def accumulator(dtype: DTypeLike) -> Expr:
    return node("accumulator", dtype)


def _lifted(*operands: Operand) -> tuple[Expr, ...]:
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Expr))
    args = tuple(o if isinstance(o, Expr) else const(o, dtype) for o in operands)
    assert all(arg.dtype == dtype for arg in args), [arg.dtype for arg in args]
    return args


def apply(op: str, *operands: Operand) -> Expr:
    args = _lifted(*operands)
    if op in _NEUTRAL and args[1].op == "const" and args[1].payload == _NEUTRAL[op]:
        return args[0]
    return node(op, BOOL if op in COMPARISONS else args[0].dtype, args)


def select(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    args = _lifted(chosen, otherwise)
    return node("select", args[0].dtype, (condition, *args))


def extremes(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value of `dtype`."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype == BOOL else (-np.inf, np.inf)

"""Elementwise formulas. One formula serves as a kernel, an epilogue, a lookup table and a shader.

Equal formulas are the same object. A node that holds more than its arguments has a class of its own.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from nnapy.compiler.ir.interning import Interned
from nnapy.compiler.ir.view import RawBuffer, View
from nnapy.graph import Array, DType, Shape
from nnapy.graph.size import Size

ExprLike: TypeAlias = "Expr | float"
BOOL, UINT8, INT8, INT16, INT32, INT64 = map(np.dtype, ("?", "u1", "i1", "i2", "i4", "i8"))
FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("f2", "f4", "f8"))
# What a reduction can combine with. Min and max give NaN if either argument is.
Combine: TypeAlias = Literal["add", "mul", "min", "max", "and", "or"]
Opcode: TypeAlias = Literal[
    "const", "length", "load", "position", "lookup", "quantize",  # see the classes of these names
    "accumulator",  # what the step's core computed for this element
    "cast",  # integers wrap, floats are truncated and must fit, non-zero is true
    "fail",  # its first argument; if that holds, the run fails with the rest, which are a `Fault`
    "div", "rem",  # of integers: truncating, and the divisor may be neither 0 nor -1
    "high_product",  # of int32: (a × b + 2^30) >> 31
    Combine, "sub", "neg", "abs", "sqrt", "floor", "ceil", "rint", "xor", "shl", "shr",
    "lt", "le", "eq", "ne", "select", "bitcast",
    # `elementary.expand` builds these from the others.
    "exp", "exp_below_zero", "log", "pow", "sin", "cos", "tanh", "logistic", "erf", "atan2", "mod",
]  # fmt: skip
Node = TypeVar("Node", bound="Expr")
COMPARISONS = ("lt", "le", "eq", "ne")
# The right argument that leaves the left unchanged. Adding a positive zero would change a negative one.
_NEUTRAL = {"add": -0.0, "sub": 0, "mul": 1, "div": 1, "shl": 0, "shr": 0, "xor": 0}


def _operator(op: Opcode, reflected: bool = False) -> Callable[["Expr", ExprLike], "Expr"]:
    return lambda self, other: apply(op, other, self) if reflected else apply(op, self, other)


@dataclass(eq=False, repr=False)
class Expr:
    op: Opcode
    dtype: DType
    args: tuple["Expr", ...]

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

    def clamp(self, low: ExprLike, high: ExprLike) -> "Expr":
        return self.max(low).min(high)

    def cast(self, dtype: DTypeLike) -> "Expr":
        return self if self.dtype == dtype else node("cast", dtype, (self,))

    def bitcast(self, dtype: DTypeLike) -> "Expr":
        return self if self.dtype == dtype else node("bitcast", dtype, (self,))

    @property
    def is_byte(self) -> bool:
        return self.dtype in (UINT8, INT8)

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

    def loads(self) -> list["Load"]:
        return [expr for expr in self.walk() if isinstance(expr, Load)]

    def views(self) -> list[View]:
        """Everything that follows the iteration."""
        return [expr.view for expr in self.walk() if isinstance(expr, Viewing)]

    def detail(self) -> Hashable:
        """What tells it from another node of the same opcode, type and arguments."""
        return None

    def with_args(self, args: tuple["Expr", ...]) -> Self:
        return self if args == self.args else _unique(replace(self, args=args))

    def rewrite(self, rule: Callable[["Expr"], "Expr"]) -> "Expr":
        """With `rule` applied to every node, after its arguments."""
        done: dict[Expr, Expr] = {}
        for expr in self.walk():
            done[expr] = rule(expr.with_args(tuple(done[arg] for arg in expr.args)))
        return done[self]

    def substitute(self, replacements: dict["Expr", "Expr"]) -> "Expr":
        return self.rewrite(lambda expr: replacements.get(expr, expr))

    def with_views(self, change: Callable[[View], View]) -> "Expr":
        return self.rewrite(
            lambda e: _unique(replace(e, view=change(e.view))) if isinstance(e, Viewing) else e
        )


@dataclass(eq=False, repr=False)
class Const(Expr):
    value: float

    def detail(self) -> Hashable:
        return repr(self.value)  # so that -0.0 is not 0.0, and NaN is itself


@dataclass(eq=False, repr=False)
class Length(Expr):
    """The value that an open size has in this run, as an int64."""

    size: Size

    def detail(self) -> Hashable:
        return self.size


@dataclass(eq=False, repr=False)
class Viewing(Expr):
    view: View

    def detail(self) -> Hashable:
        return id(self.view.buffer), self.view[1:]


class Load(Viewing):
    """The element of the view, moved by as many elements as the argument, if there is one."""


class Position(Viewing):
    """Where in its buffer the element of the view would lie."""


@dataclass(eq=False, repr=False)
class Lookup(Expr):
    """One of 256 constant entries, at the argument's byte, read as unsigned."""

    entries: RawBuffer

    def detail(self) -> Hashable:
        return id(self.entries)


@dataclass(eq=False, repr=False)
class Quantize(Expr):
    """An int32, or a float32 rounded to nearest even, plus `zero` and clamped. NaN gives the lower bound.

    No multiplication in the argument is fused with an addition, so every processor gives the same result.
    """

    bounds: tuple[int, int]
    zero: int

    def detail(self) -> Hashable:
        return self.bounds, self.zero


_interned = Interned[Expr]()
_NOWHERE = RawBuffer(INT32, 0)


def _unique(expr: Node) -> Node:
    return cast(Node, _interned((expr.op, expr.dtype, *map(id, expr.args), expr.detail()), lambda: expr))


def node(op: Opcode, dtype: DTypeLike, args: tuple[Expr, ...] = ()) -> Expr:
    return _unique(Expr(op, np.dtype(dtype), args))


def const(value: float, dtype: DTypeLike) -> Expr:
    if np.dtype(dtype).kind == "c":
        return const(np.asarray(value).astype(dtype).view(INT64).item(), INT64).bitcast(dtype)
    if isinstance(value, Size):
        return _unique(Length("length", INT64, (), value)).cast(dtype)
    with np.errstate(over="ignore"):
        return _unique(Const("const", np.dtype(dtype), (), np.asarray(value).astype(dtype).item()))


def load(view: View, offset: Expr | None = None) -> Expr:
    if offset is None and view.is_constant and view.size and not any(view.strides):
        return const(view.array().flat[0], view.dtype)
    return _unique(Load("load", view.dtype, () if offset is None else (offset,), view))


def constant_view(expr: Expr) -> View | None:
    """The view, if `expr` is a load of a constant from no computed position."""
    return expr.view if isinstance(expr, Load) and not expr.args and expr.view.is_constant else None


def lookup(entries: Array, byte: Expr) -> Expr:
    return _unique(Lookup("lookup", entries.dtype, (byte,), View.constant(entries).buffer))


def quantize(steps: Expr, dtype: DType, low: float, high: float, zero: int = 0) -> Expr:
    # The greatest int32 is not a float32: stop at the greatest one that is.
    return _unique(Quantize("quantize", dtype, (steps,), (int(low), int(min(high, 2**31 - 128))), zero))


def table(values: Array, shape: Shape) -> Expr:
    """A constant array, broadcast to `shape`."""
    if values.size and values.tobytes() == values.flat[0].tobytes() * values.size:
        return const(values.flat[0], values.dtype)
    return load(View.constant(values).broadcast(shape))


def position(shape: Shape, strides: Shape) -> Expr:
    return _unique(Position("position", INT32, (), View(_NOWHERE, (), ()).restride(shape, strides)))


def coordinate(shape: Shape, axis: int) -> Expr:
    return position(shape, tuple(int(other == axis) for other in range(len(shape))))


def accumulator(dtype: DTypeLike) -> Expr:
    return node("accumulator", dtype)


def _lifted(*operands: ExprLike) -> tuple[Expr, ...]:
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Expr))
    args = tuple(o if isinstance(o, Expr) else const(o, dtype) for o in operands)
    assert all(arg.dtype == dtype for arg in args), [arg.dtype for arg in args]
    return args


def apply(op: Opcode, *operands: ExprLike) -> Expr:
    args = _lifted(*operands)
    if op in _NEUTRAL and args[1] is const(_NEUTRAL[op], args[1].dtype):
        return args[0]
    return node(op, BOOL if op in COMPARISONS else args[0].dtype, args)


def select(condition: Expr, chosen: ExprLike, otherwise: ExprLike) -> Expr:
    args = _lifted(chosen, otherwise)
    return node("select", args[0].dtype, (condition, *args))


def extremes(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value of `dtype`."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype == BOOL else (-np.inf, np.inf)

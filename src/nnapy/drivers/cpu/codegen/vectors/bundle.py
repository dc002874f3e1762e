"""Evaluates a formula for up to four vectors at once, which is as many as pack into one of bytes."""

import math
from collections.abc import Sequence

import numpy as np

from nnapy.compiler.ir.expr import (
    BOOL,
    FLOAT32,
    INT16,
    INT32,
    Const,
    Expr,
    Length,
    Load,
    Lookup,
    Opcode,
    Position,
    Quantize,
    constant_view,
    extremes,
)
from nnapy.compiler.ir.view import View
from nnapy.drivers.cpu.codegen.ir import I1, I8, I16, I32, I64, Index, Type, Value
from nnapy.drivers.cpu.codegen.targets.base import concatenate, gather, split
from nnapy.drivers.cpu.codegen.vectors import lanes
from nnapy.drivers.cpu.codegen.vectors.operations import cast, operate, register_type
from nnapy.drivers.cpu.codegen.vectors.routine import Routine
from nnapy.graph import Array
from nnapy.graph.operand import ceil_div
from nnapy.graph.size import is_open

VECTORS = 4
# Larger integers are a layer's own, like its scales, and so are arguments of its code.
LARGEST_IMMEDIATE = 1 << 12
CLAMPS: tuple[Opcode, ...] = ("max", "min")
# Operations that work on a vector of bytes as well as on its quarters.
BYTEWISE = ("min", "max", "and", "or", "xor", "add", "sub")


def grid(rank: int, sizes: dict[int, int]) -> Array:
    """The index of each element of a tile, with the last axis in `sizes` running fastest."""
    places = np.zeros((math.prod(sizes.values()), rank), np.int64)
    places[:, list(sizes)] = np.indices(tuple(sizes.values())).reshape(len(sizes), -1).T
    return places


class Bundle:
    """Lane i stands for the index `origin + places[i]`, if it is `used`."""

    def __init__(self, f: Routine, origin: Sequence[Index], places: Array, used: Array | None = None) -> None:
        self.f, self.origin, self.places, self.width = f, origin, places, f.target.lanes
        self.used: list[bool] = [True] * len(places) if used is None else used.tolist()
        self._moves = np.asarray(places.any(0)).tolist()
        self.count = ceil_div(len(places), self.width)
        self.used += [False] * (VECTORS * self.width - len(places))
        # The values of nodes, as vectors of `width` lanes and as one vector of bytes. Kernels add their own.
        self.known: dict[Expr, list[Value]] = {}
        self.known_bytes: dict[Expr, Value] = {}
        # Whether the vectors that are quantized come in the order that `Target.pack` calls interleaved.
        self.interleaved = False
        # Bounds on the absolute values of floats, where the kernel knows them.
        self.magnitudes: dict[Expr, float] = {}
        self._unfused: set[Expr] = set()

    def write(self, view: View, expr: Expr) -> None:
        pointer, offsets = self.f.element(view, self.origin), self._offsets(view)
        if expr.is_byte:
            lanes.write(self.f, pointer, self.packed(expr), offsets)
            return
        for vector, part in zip(self.vectors(expr), self._parts(offsets), strict=True):
            lanes.write(
                self.f, pointer, self.f.convert("zext", vector, I8) if expr.dtype == BOOL else vector, part
            )

    def vectors(self, expr: Expr) -> list[Value]:
        if expr not in self.known:
            is_packed = expr in self.known_bytes or expr.op == "lookup"
            self.known[expr] = (
                split(self.packed(expr), self.width)[: self.count] if is_packed else self._computed(expr)
            )
        return self.known[expr]

    def packed(self, expr: Expr) -> Value:
        if expr not in self.known_bytes:
            self.known_bytes[expr] = self._computed_bytes(expr)
        return self.known_bytes[expr]

    def mask(self, vector: int) -> Value:
        return self.f.constant(I1.times(self.width), self.used[vector * self.width :][: self.width])

    def _offsets(self, view: View) -> lanes.Offsets:
        strides = [stride if moves else 0 for stride, moves in zip(view.strides, self._moves, strict=True)]
        offsets = (self.places @ np.array(strides, object if is_open(*strides) else np.int64)).tolist()
        return [offsets[lane] if used else None for lane, used in enumerate(self.used)]

    def _parts(self, offsets: lanes.Offsets) -> list[lanes.Offsets]:
        return [
            offsets[first : first + self.width] for first in range(0, self.count * self.width, self.width)
        ]

    def _computed(self, expr: Expr) -> list[Value]:
        f = self.f
        match expr:
            case Const(value=value):
                is_number = expr.dtype == FLOAT32 or (expr.dtype == INT32 and abs(value) > LARGEST_IMMEDIATE)
                type = register_type(expr.dtype, self.width)
                return [f.number(value, expr.dtype) if is_number else f.constant(type, value)] * self.count
            case Length(size=size):
                return [f.splat(f.constant(I64, f.size(size)), self.width)] * self.count
            case Load(view=view):
                loaded = [
                    self._read(expr, part, place)
                    for place, part in enumerate(self._parts(self._offsets(view)))
                ]
                return [vector.differs(0) for vector in loaded] if expr.dtype == BOOL else loaded
            case Position(view=view):
                start = f.constant(I64, f.offset(self.origin, view.strides) + f.size(view.offset))
                first = f.splat(f.convert("trunc", start, I32), self.width)
                return [first + lanes.numbers(f, I32, part) for part in self._parts(self._offsets(view))]
            case Quantize():
                return [
                    f.convert("trunc", vector + expr.zero, Type.of(expr.dtype))
                    for vector in self._rounded(expr, clamp=True)
                ]
            case Expr(op="fail"):
                f.fail_if(*(f.lane(self.vectors(arg)[0], 0) for arg in expr.args))
                return self.vectors(expr.args[0])
            case Expr(op="add") if self._may_fuse(expr):
                product, addend = expr.args if expr.args[0].op == "mul" else expr.args[::-1]
                triples = zip(*map(self.vectors, (*product.args, addend)), strict=True)
                return [f.intrinsic("fmuladd", *triple) for triple in triples]
        return [self._applied(expr, *args) for args in zip(*map(self.vectors, expr.args), strict=True)]

    def _may_fuse(self, total: Expr) -> bool:
        has_product = any(term.op == "mul" for term in total.args)
        return total.dtype.kind == "f" and has_product and total not in self._unfused

    def _applied(self, expr: Expr, *args: Value) -> Value:
        f, last = self.f, expr.args[-1]
        match expr.op:
            case "div" | "rem" if isinstance(last, Const) and last.dtype == INT32:
                # LLVM turns a division by a number that it can see into a product.
                return operate(f, expr.op, INT32, args[0], f.constant(args[0].type, last.value))
            case "select":
                return f.select(*args)
            case "cast":
                return cast(f, args[0], last.dtype, expr.dtype)
            case "bitcast":
                return f.bitcast(args[0], Type.of(expr.dtype, self.width))
            case "min" | "max" if (
                last.dtype.kind == "f" and isinstance(last, Const) and not math.isnan(last.value)
            ):
                return f.target.bounded(f, expr.op, *args)
        return operate(f, expr.op, last.dtype, *args)

    def _computed_bytes(self, expr: Expr) -> Value:
        f, type = self.f, I8.times(VECTORS * self.width)
        if isinstance(expr, Const):
            return f.constant(type, expr.value)
        if (
            isinstance(expr, Load)
            and expr not in self.known
            and all(self._is_uniform(arg, range(len(self.places))) for arg in expr.args)
        ):
            return self._read(expr, self._offsets(expr.view), 0)
        if expr.op == "bitcast":
            return self.packed(expr.args[0])
        if expr.op in BYTEWISE:
            return operate(f, expr.op, expr.dtype, *map(self.packed, expr.args))
        if isinstance(expr, Lookup):
            return f.target.lookup(f, f.table(expr.entries), self.packed(expr.args[0]), len(self.places))
        if not isinstance(expr, Quantize):
            return concatenate(_filled(self.vectors(expr)))
        both_halves = np.full(2, expr.zero, INT16).view(INT32).item()
        zeros = f.bitcast(f.number(both_halves, INT32), I16.times(2 * self.width)) if expr.zero else None
        vectors = _filled(self._rounded(expr, clamp=False))
        packed = f.target.pack(f, vectors, zeros, expr.dtype, self.interleaved)
        for op, bound, limit in zip(CLAMPS, expr.bounds, extremes(expr.dtype), strict=True):
            if bound != limit:
                packed = operate(f, op, expr.dtype, packed, f.constant(type, bound))
        return packed

    def _rounded(self, expr: Quantize, clamp: bool) -> list[Value]:
        """A quantization as int32, less its zero. It is within bounds if asked, or if it might not fit."""
        f, (steps,) = self.f, expr.args
        self._unfused.update(steps.walk())
        vectors = self.vectors(steps)
        if steps.dtype == INT32:
            for op, bound in zip(CLAMPS, expr.bounds, strict=True) if clamp else ():
                vectors = [operate(f, op, INT32, x, f.number(bound - expr.zero, INT32)) for x in vectors]
            return vectors
        if clamp or not fits_int32(steps, self.magnitudes):
            low, high = (f.number(bound - expr.zero) for bound in expr.bounds)
            if clamp or not f.target.rounds_failures_down:
                vectors = [f.select(f.compare("ogt", x, low), x, low) for x in vectors]
            vectors = [f.target.bounded(f, "min", x, high) for x in vectors]
        return [f.target.rounded(f, vector) for vector in vectors]

    def _read(self, expr: Load, offsets: lanes.Offsets, vector: int) -> Value:
        f, view, element = self.f, expr.view, Type.of(expr.dtype)
        pointer = f.element(view, self.origin)
        if all(offset is None for offset in offsets):
            return f.constant(element.times(len(offsets)), 0)
        if expr.args:
            own = [vector * self.width + lane for lane, offset in enumerate(offsets) if offset is not None]
            if not self._is_uniform(expr.args[0], own):
                moves = f.convert("sext", self.vectors(expr.args[0])[vector], I64)
                addresses = f.address(pointer, moves + lanes.numbers(f, I64, offsets), element)
                return gather(f, element.times(self.width), addresses, [at is not None for at in offsets])
            move = f.lane(Bundle(f, self.origin, self.places[own[:1]]).vectors(expr.args[0])[0], 0)
            pointer = f.address(pointer, f.convert("sext", move, I64), element)
        return lanes.read(f, pointer, element, offsets, may_overread=not view.buffer.external)

    def _is_uniform(self, expr: Expr, among: Sequence[int]) -> bool:
        if any(node.op == "accumulator" for node in expr.walk()):
            return False
        return all(
            len({offsets[lane] for lane in among} - {None}) <= 1
            for offsets in map(self._offsets, expr.views())
        )


def _filled(vectors: list[Value]) -> list[Value]:
    return (vectors * VECTORS)[:VECTORS]


def fits_int32(expr: Expr, known: dict[Expr, float]) -> bool:
    return _magnitude(expr, known) < 2**31


def _magnitude(expr: Expr, known: dict[Expr, float]) -> float:
    """A bound on the absolute value, which is infinite or NaN where none is known."""
    bounds: dict[Expr, float] = {}
    for node in expr.walk():
        args = [bounds[arg] for arg in node.args]
        if node in known:
            bounds[node] = known[node]
        elif isinstance(node, Const):
            bounds[node] = abs(node.value)
        elif node.dtype.kind != "f":
            bounds[node] = max(map(abs, extremes(node.dtype)))
        elif view := constant_view(node):
            bounds[node] = float(np.abs(view.buffer.data).max())
        elif node.op == "mul":
            bounds[node] = math.prod(args)
        else:
            bounds[node] = (
                sum(args) if node.op in ("add", "sub", "cast", "rint", "select", "min", "max") else math.inf
            )
    return bounds[expr]

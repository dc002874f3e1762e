"""Evaluates the compiler's formulas in a shader, for one element or for four neighbours."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nnapy.compiler.ir.expr import FLOAT16, Const, Expr, Load, Lookup, Position, Quantize
from nnapy.compiler.ir.steps import Step
from nnapy.compiler.ir.view import View
from nnapy.drivers.vulkan.shaders import rounding
from nnapy.drivers.vulkan.shaders.builder import Index, Value
from nnapy.drivers.vulkan.shaders.shader import FAULT, QUAD, Shader, register_type
from nnapy.drivers.vulkan.shaders.spirv import BOOLEAN, F32, I32, U32
from nnapy.graph import DType

_MAY_OVERFLOW = ("add", "sub", "mul", "neg", "abs", "shl", "cast", "bitcast")


class Site(NamedTuple):
    """`lanes` elements of an iteration, from `start` on along `axis`. Four start at a multiple of four."""

    f: Shader
    start: Sequence[Index]
    axis: int
    lanes: int

    def read(self, view: View, offset: Value | None = None) -> Value:
        f, first = self.f, self.f.address(view, self.start)
        if offset is None and self.lanes == QUAD and f.is_aligned(view, self.axis):
            return f.element(view.buffer, first >> 2, QUAD)
        places = self._places(view)
        if offset is not None:
            places = [place + offset.lane(lane).to(U32) for lane, place in enumerate(places)]
        return f.vector([f.element(view.buffer, place) for place in places])

    def finish(self, step: Step, total: Value | None = None) -> None:
        """Writes the step's result, given what its core came to."""
        self.write(step.out, self.evaluate(step.result, total))

    def preload(self, formula: Expr) -> None:
        """Starts the loads that evaluating `formula` will need, so that other work hides their wait."""
        for node in formula.loads():
            if not node.args:
                self.read(node.view)

    def write(self, out: View, value: Value) -> None:
        f = self.f
        if self.lanes == QUAD and f.is_aligned(out, self.axis):
            f.set_element(out.buffer, f.address(out, self.start) >> 2, value)
        else:
            for lane, place in enumerate(self._places(out)):
                f.set_element(out.buffer, place, value.lane(lane))

    def evaluate(self, formula: Expr, total: Value | None = None) -> Value:
        values: dict[Expr, Value] = {}
        for node in formula.walk():
            if total is not None and node.op == "accumulator":
                values[node] = total
            else:
                values[node] = self._node(node, [values[arg] for arg in node.args])
        return values[formula]

    def _places(self, view: View) -> list[Value]:
        first = self.f.address(view, self.start)
        return [first + lane * view.strides[self.axis] for lane in range(self.lanes)]

    def _node(self, node: Expr, args: list[Value]) -> Value:
        f, type = self.f, register_type(node.dtype).times(self.lanes)
        match node:
            case Const() if type.kind == "f" and abs(node.value) in (0, math.inf):
                return f.hidden(type, node.value)
            case Const():
                return f.constant(type, node.value)
            case Load():
                return self.read(node.view, *args)
            case Position():
                return f.vector(self._places(node.view)).to(I32)
            case Lookup():
                entries = (args[0] & 0xFF).to(U32)
                return f.vector([f.element(node.entries, entries.lane(lane)) for lane in range(self.lanes)])
            case Quantize():
                low, high = (f.constant(args[0].type, bound - node.zero) for bound in node.bounds)
                raised = args[0].where(low < args[0], low)
                steps = raised.where(raised < high, high)
                whole = f.apply("rint", steps) if steps.type.kind == "f" else steps
                return (whole.to(I32) + node.zero).to(type)
        match node.op:
            case "fail":
                with f.when(args[0]), f.when(f.load(FAULT, I32, 0, is_written=True).equals(0)):
                    for place, word in enumerate(args[1:]):
                        f.store(FAULT, place, word)
                return args[0]
            case "high_product":
                return _high_product(*args)
            case "select":
                return args[1].where(args[0], args[2])
            case "bitcast" if args[0].type != type:
                return args[0].bitcast(type)
            case "cast" | "bitcast":
                return _narrowed(args[0].to(type), node.dtype)
            case "div" if type.times(1) == F32:
                return rounding.quotient(*args)
            case "sqrt" if type.times(1) == F32:
                return rounding.square_root(*args)
            case "rint" if type.bits == 64:
                return rounding.nearest_whole(*args)
            case _:
                return operate(node.op, node.dtype, *args)


def operate(op: str, dtype: DType, x: Value, *rest: Value) -> Value:
    """`op`, with a result of type `dtype`."""
    f = x.builder
    if op == "rem":
        return x % rest[0]
    if op == "abs" and x.type.kind == "u":
        return x
    if op in ("min", "max") and x.type.kind == "f":
        # The second argument is usually a constant, and then its test folds away.
        (y,) = rest
        return y.where(f.apply("le", *((y, x) if op == "min" else (x, y))) | _is_nan(y), x)
    if op in ("lt", "le") and x.type.kind == "b":
        return f.apply(op, x.to(U32), rest[0].to(U32))
    result = f.apply(op, x, *rest)
    return _narrowed(result, dtype) if op in _MAY_OVERFLOW else result


def _high_product(x: Value, y: Value) -> Value:
    """From the two halves of the product, since a device need not have int64."""
    f, word = x.builder, x.builder.type(x.type)
    both = f.result("SMulExtended", f.declare("TypeStruct", word, word), x.id, y.id)
    low, high = (f.pure("CompositeExtract", x.type, both, half) for half in (0, 1))
    return (high << 1) + (((low >> 30 & 3) + 1) >> 1)


def _is_nan(x: Value) -> Value:
    return x.builder.pure("IsNan", BOOLEAN.times(x.type.lanes), x.id)


def _narrowed(x: Value, dtype: DType) -> Value:
    """The number that `dtype` would hold, still in a wide register."""
    spare = 32 - 8 * dtype.itemsize
    if dtype == FLOAT16:
        return rounding.nearest_float16(x)
    if spare <= 0 or dtype.kind == "b":
        return x
    return x << spare >> spare if dtype.kind == "i" else x & (0xFFFFFFFF >> spare)

"""The elementwise operations, each as a formula of real numbers."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from nnapy.compiler.ir import numeric
from nnapy.compiler.ir.expr import (
    FLOAT16,
    FLOAT32,
    INT32,
    Const,
    Expr,
    Opcode,
    apply,
    const,
    extremes,
    load,
    select,
    table,
)
from nnapy.compiler.ir.quantization import to_real
from nnapy.compiler.lowering.held import Held, Lowering, Rules
from nnapy.graph import DType, Op, Operand, Shape
from nnapy.graph.size import typical
from nnapy.ops import activation, arithmetic, conversion, logic, rearranging
from nnapy.ops.attributes import Activation
from nnapy.ops.base.function import Elementwise
from nnapy.ops.base.rounding import CLAMPING, are_bytes, scale32

REPEATED = 16


def _clamped(x: Expr, low: int, high: int | None) -> Expr:
    x = x.max(max(low, extremes(x.dtype)[0]))
    return x if high is None else x.min(high)


ACTIVATIONS: dict[Activation, Callable[[Expr], Expr]] = {
    "none": lambda x: x,
    "relu": lambda x: _clamped(x, 0, None),
    "relu1": lambda x: _clamped(x, -1, 1),
    "relu6": lambda x: _clamped(x, 0, 6),
    "tanh": partial(apply, "tanh"),
    "sigmoid": partial(apply, "logistic"),
}


def divided(x: Expr, y: Expr, floor: bool) -> tuple[Expr, Expr]:
    """The quotient and remainder of integers, both 0 for a divisor of 0."""
    # Processors trap on a divisor of 0, and of -1 when the quotient overflows.
    negates = y.equals(-1) if y.dtype.kind == "i" else const(False, bool)
    safe = select(y.equals(0) | negates, 1, y)
    quotient, rest = select(y.equals(0), 0, select(negates, -x, x / safe)), apply("rem", x, safe)
    if not floor:
        return quotient, rest
    overshot = rest.differs(0) & ((rest < 0) ^ (y < 0))
    return select(overshot, quotient - 1, quotient), select(overshot, rest + y, rest)


def _divide(op: arithmetic.Div, x: Expr, y: Expr) -> Expr:
    return x / y if x.dtype.kind == "f" else divided(x, y, op.rounding == "floor")[0]


def _floor_divide(op: Op, x: Expr, y: Expr) -> Expr:
    return apply("floor", x / y) if x.dtype.kind == "f" else divided(x, y, floor=True)[0]


def _floor_mod(op: Op, x: Expr, y: Expr) -> Expr:
    return apply("mod", x, y) if x.dtype.kind == "f" else divided(x, y, floor=True)[1]


def _fake_quantize(op: rearranging.FakeQuant, x: Expr) -> Expr:
    steps, scale, zero = op.levels
    return (apply("floor", (x / scale + zero).clamp(0, steps) + 0.5) - zero) * scale


def power(x: Expr, y: Expr) -> Expr:
    by_products: dict[float, Expr] = {1: x, 2: x * x, 3: x * x * x, -1: 1 / x}
    return (isinstance(y, Const) and by_products.get(y.value)) or apply("pow", x, y)


def _elu(op: activation.Elu, x: Expr) -> Expr:
    # e^x − 1 through tanh, which keeps its precision near zero.
    half = apply("tanh", x * 0.5)
    return select(x < 0, half / (1 - half) * (2 * op.alpha), x)


def _gelu(op: activation.Gelu, x: Expr) -> Expr:
    if op.approximate:
        factor = 2 * math.sqrt(2 / math.pi)
        return x * apply("logistic", (x * x * (0.044715 * factor) + factor) * x)
    return x * (apply("erf", x * 0.5**0.5) * 0.5 + 0.5)


def _named(function: Opcode) -> Callable[..., Expr]:
    return lambda op, *args: apply(function, *args)


FORMULAS: dict[type[Op], Callable[..., Expr]] = {
    arithmetic.Add: _named("add"),
    arithmetic.Sub: _named("sub"),
    arithmetic.Mul: _named("mul"),
    arithmetic.Div: _divide,
    arithmetic.FloorDiv: _floor_divide,
    arithmetic.FloorMod: _floor_mod,
    arithmetic.Atan2: _named("atan2"),
    rearranging.FakeQuant: _fake_quantize,
    arithmetic.Pow: lambda op, x, y: power(x, y),
    arithmetic.Maximum: _named("max"),
    arithmetic.Minimum: _named("min"),
    arithmetic.SquaredDifference: lambda op, x, y: (x - y) * (x - y),
    arithmetic.Prelu: lambda op, x, alpha: select(x >= 0, x, x * alpha),
    arithmetic.BitwiseXor: _named("xor"),
    arithmetic.RightShift: lambda op, x, by: x >> by.clamp(0, 8 * x.dtype.itemsize - 1),
    arithmetic.Abs: _named("abs"),
    arithmetic.Neg: _named("neg"),
    arithmetic.Exp: _named("exp"),
    arithmetic.Log: _named("log"),
    arithmetic.Sqrt: _named("sqrt"),
    arithmetic.Rsqrt: lambda op, x: 1 / apply("sqrt", x),
    arithmetic.Square: lambda op, x: x * x,
    arithmetic.Sin: _named("sin"),
    arithmetic.Cos: _named("cos"),
    arithmetic.Floor: _named("floor"),
    arithmetic.Ceil: _named("ceil"),
    arithmetic.Round: _named("rint"),
    arithmetic.Sign: lambda op, x: select(x > 0, 1, select(x < 0, -1, abs(x))),
    **dict.fromkeys(
        (activation.Relu, activation.Relu1, activation.Relu6, activation.Relu0To1),
        lambda op, x: _clamped(x, *op.bounds),
    ),
    activation.Logistic: _named("logistic"),
    activation.Tanh: _named("tanh"),
    activation.HardSwish: lambda op, x: x * (x * (1 / 6) + 0.5).clamp(0, 1),
    activation.Elu: _elu,
    activation.LeakyRelu: lambda op, x: select(x > 0, x, x * op.alpha),
    activation.Gelu: _gelu,
    logic.Equal: _named("eq"),
    logic.NotEqual: _named("ne"),
    logic.Less: _named("lt"),
    logic.LessEqual: _named("le"),
    logic.Greater: lambda op, x, y: x > y,
    logic.GreaterEqual: lambda op, x, y: x >= y,
    logic.LogicalAnd: _named("and"),
    logic.LogicalOr: _named("or"),
    logic.LogicalNot: lambda op, x: ~x,
}


def _in_common(reals: list[Expr]) -> list[Expr]:
    return [real.cast(np.result_type(*(other.dtype for other in reals))) for real in reals]


def finished(
    emit: Lowering, steps: Expr, shape: Shape, out: Operand, activation: Activation, by_tflite: bool = False
) -> Held:
    """The 8-bit `out` that lies `steps` from its zero point before `activation`."""
    if activation in CLAMPING:
        return emit.store_steps(steps, shape, out, activation, by_tflite)
    return emit.store(ACTIVATIONS[activation](steps.cast(FLOAT32) * float(scale32(out))), shape, out)


def _spread(emit: Lowering, x: Held, out: Operand, numbers: Callable[[Held], Expr]) -> Expr:
    """`numbers` of `x`, broadcast to `out`. Those that are much repeated are worked out once."""
    if x.quantization is None or typical(x.view.size) * REPEATED > typical(out.size):
        return numbers(x).with_views(lambda view: view.broadcast(out.dims))
    return load(emit.map(numbers(x), x.shape).broadcast(out.dims))


def _precomputed(shape: Shape, part: Expr) -> Expr:
    """A table in place of a formula of int32 constants. Narrower ones would grow by it."""
    is_known = numeric.is_constant(part) and all(view.dtype == INT32 for view in part.views())
    return table(numeric.evaluate(part), shape) if is_known else part


def _by_formula(op: Elementwise, emit: Lowering, out: Operand, *inputs: Held) -> Held:
    declared = [x.declared for x in inputs]
    activation: Activation = getattr(op, "activation", "none")
    if are_bytes(out, *declared):
        if len(inputs) == 1:
            return emit.tabulated(inputs[0], out, partial(op.result, out))
        if steps := op.in_steps(out, declared, *(_spread(emit, x, out, Held.steps) for x in inputs)):
            steps = steps.rewrite(partial(_precomputed, out.dims))
            return finished(emit, steps, out.dims, out, activation, op.is_left_to_tflite(out, declared))
    real = FORMULAS[type(op)](op, *_in_common([_spread(emit, x, out, Held.real) for x in inputs]))
    return emit.store(ACTIVATIONS[activation](real), out.dims, out)


def _select(op: Op, emit: Lowering, out: Operand, condition: Held, x: Held, y: Held) -> Held:
    chosen = select(condition.real(out.dims), *_in_common([x.real(out.dims), y.real(out.dims)]))
    return emit.store(chosen, out.dims, out)


def _convert(op: conversion.Conversion, emit: Lowering, out: Operand, x: Held) -> Held:
    if are_bytes(out, x.declared):
        return emit.tabulated(x, out, partial(op.result, out))
    real = x.real()
    if out.quantization and not x.quantization:
        # Pixels scaled to [-1, 1] all lie a hair from a tie, so this takes LiteRT's very steps.
        steps = real.cast(FLOAT32) * float(1 / scale32(out))
        if are_bytes(out):
            return emit.store_steps(steps, x.shape, out)
        real = apply("rint", steps) * out.quantization.scale
    return emit.store(real, x.shape, out)


def _truncated(x: Expr, dtype: DType, is_nan_zero: bool) -> Expr:
    low, high = extremes(dtype)
    too_large = x >= high if is_nan_zero else ~(x < high)
    return select(too_large, high, select(too_large | x.differs(x), 0, x.max(low)).cast(dtype))


def _cast(op: conversion.Cast, emit: Lowering, out: Operand, x: Held) -> Held:
    value = to_real(x.stored(), None, x.shape)
    if out.dtype.kind in "iu" and value.dtype.kind == "f":
        value = _truncated(value, out.dtype, is_nan_zero=op.saturate)
    elif out.dtype.kind in "iu" and value.dtype.kind in "iu" and op.saturate:
        (low, high), (own_low, own_high) = extremes(out.dtype), extremes(value.dtype)
        value = value.clamp(max(low, own_low), min(high, own_high))
    elif out.dtype == FLOAT16:
        value = value.cast(FLOAT32)
    return Held.of(emit.map_in_place_order(value.cast(out.dtype), x.shape), out)


RULES: Rules = {
    **dict.fromkeys(FORMULAS, _by_formula),
    logic.Select: _select,
    conversion.QuantizeOp: _convert,
    conversion.Dequantize: _convert,
    conversion.Cast: _cast,
}

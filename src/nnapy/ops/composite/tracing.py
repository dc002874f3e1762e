"""Writes graphs of ordinary records as arithmetic on symbols.

An operation on constants is computed at once by its reference. Any other is emitted into the innermost
graph that one of its inputs belongs to, so what a loop does not change stays outside it.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from nnapy.graph import Array, GraphBuilder, Op, Operand, Quantization, Shape, limits
from nnapy.ops.arithmetic import Add, Maximum, Minimum, Mul, RightShift, Sub
from nnapy.ops.control.scan import Scan
from nnapy.ops.conversion import Cast, Dequantize
from nnapy.ops.joining import Concatenation
from nnapy.ops.shaping import Reshape
from nnapy.ops.slicing import Slice

Term: TypeAlias = "Symbol | Array | float"


class Trace:
    """A graph that is being written. `depth` counts the loops around it."""

    def __init__(self, builder: GraphBuilder, depth: int = 0) -> None:
        self.builder = builder
        self.depth = depth
        # The symbols of outer graphs that this one reads, and the operand that stands for each.
        self.captured: dict[Symbol, int] = {}

    def new(self, operand: Operand) -> "Symbol":
        return Symbol(operand, self, self.builder.add(operand))

    def index_of(self, symbol: "Symbol") -> int:
        if symbol.trace is self:
            return symbol.index
        if symbol.trace is None:
            return self.builder.add(symbol.operand)
        if symbol not in self.captured:
            self.captured[symbol] = self.builder.add(symbol.operand)
        return self.captured[symbol]


class Symbol:
    """A tensor of static shape: operand `index` of a trace or, without a trace, a constant."""

    def __init__(self, operand: Operand, trace: Trace | None = None, index: int = 0) -> None:
        self.operand = operand
        self.trace = trace
        self.index = index

    @property
    def shape(self) -> Shape:
        return self.operand.dims

    def apply(self, op: Op, *others: Term) -> "Symbol":
        """`op` on this and `others`. Numbers and the result take this symbol's type."""
        dtype = self.operand.dtype
        terms = [other if isinstance(other, Symbol) else constant(other, dtype) for other in others]
        return apply(op, [self, *terms], dtype, self.operand.quantization)

    def __add__(self, other: Term) -> "Symbol":
        return self.apply(Add(), other)

    def __sub__(self, other: Term) -> "Symbol":
        return self.apply(Sub(), other)

    def __rsub__(self, other: float) -> "Symbol":
        return constant(other, self.operand.dtype) - self

    def __mul__(self, other: Term) -> "Symbol":
        return self.apply(Mul(), other)

    def __rshift__(self, other: Term) -> "Symbol":
        return self.apply(RightShift(), other)

    def clip(self, low: float, high: float) -> "Symbol":
        return self.apply(Maximum(), low).apply(Minimum(), high)

    def cast(self, dtype: DTypeLike, quantization: Quantization | None = None) -> "Symbol":
        """The same stored numbers, with another type or meaning."""
        if (self.operand.dtype, self.operand.quantization) == (dtype, quantization):
            return self
        return apply(Cast(saturate=False), [self], dtype, quantization)

    def real(self) -> "Symbol":
        """The float32 numbers that this stands for."""
        if self.operand.quantization is None:
            return self.cast(np.float32)
        return apply(Dequantize(), [self], np.float32)

    def reshape(self, *shape: int) -> "Symbol":
        return self if shape == self.shape else self.apply(Reshape(shape=shape))

    def columns(self, start: int, count: int) -> "Symbol":
        """A part of the last axis."""
        leading = self.shape[:-1]
        return self.apply(Slice(begin=(*(0 for _ in leading), start), size=(*leading, count)))


def constant(value: Array | float, dtype: DTypeLike) -> Symbol:
    return Symbol(Operand.constant(np.asarray(value, dtype)))


def concatenate(parts: Sequence[Symbol], axis: int) -> Symbol:
    parts = [part for part in parts if part.shape[axis]] or parts[:1]
    return parts[0].apply(Concatenation(axis=axis), *parts[1:]) if len(parts) > 1 else parts[0]


def apply(
    op: Op, inputs: Sequence[Symbol | None], dtype: DTypeLike, quantization: Quantization | None = None
) -> Symbol:
    return _emit(op, inputs, [Operand(np.dtype(dtype), None, quantization)])[0]


def scan(
    step: Callable[[Symbol, Sequence[Symbol]], Sequence[Symbol]],
    sequence: Symbol,
    states: Sequence[Symbol],
    reverse: bool,
) -> tuple[Symbol, Sequence[Symbol]]:
    """Repeats `states = step(sequence[t], states)`. Gives each step's first state, and the last states."""
    depth = max((symbol.trace.depth for symbol in (sequence, *states) if symbol.trace), default=0)
    body = Trace(GraphBuilder(), depth + 1)
    previous = [body.new(_blank(state.operand, state.shape)) for state in states]
    item = body.new(_blank(sequence.operand, sequence.shape[1:]))
    following = step(item, previous)
    made = [body.index_of(state) for state in (*following, following[0])]
    graph = body.builder.build(
        [*(symbol.index for symbol in (*previous, item)), *body.captured.values()], made
    )
    *last, stacked = _emit(
        Scan(body=graph, carried=len(states), stepped=1, reverse=reverse),
        [*states, sequence, *body.captured],
        [graph.operands[index] for index in made],
    )
    return stacked, last


def _blank(like: Operand, shape: Shape | None) -> Operand:
    blank = Operand(like.dtype, shape, like.quantization)
    limits.TENSOR_BYTES.check(blank.nbytes, "a tensor")
    return blank


def _emit(op: Op, inputs: Sequence[Symbol | None], kinds: Sequence[Operand]) -> list[Symbol]:
    """The results of `op`, with the types and quantization of `kinds`."""
    operands = [symbol.operand if symbol else None for symbol in inputs]
    results = [_blank(kind, shape) for kind, shape in zip(kinds, op.shapes(operands), strict=True)]
    traces = [symbol.trace for symbol in inputs if symbol and symbol.trace]
    if not traces:
        with np.errstate(all="ignore"):
            values = op.reference(operands, results)
        return [Symbol(result.holding(value)) for result, value in zip(results, values, strict=True)]
    trace = max(traces, key=lambda trace: trace.depth)
    symbols = [trace.new(result) for result in results]
    reads = [trace.index_of(symbol) if symbol else None for symbol in inputs]
    trace.builder.emit(op, reads, [symbol.index for symbol in symbols])
    return symbols

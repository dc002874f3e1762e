"""The base of records that are defined by other records."""

from collections.abc import Sequence
from typing import TypeAlias

from nnapy.graph import Array, GraphBuilder, Inputs, Op, Operand, Shape
from nnapy.ops.composite.tracing import Symbol, Trace
from nnapy.ops.conversion import Cast

Symbols: TypeAlias = Sequence[Symbol | None]


class Composite(Op):
    """A record whose one definition, `compose`, is both its reference and its decomposition."""

    compiled = True

    def compose(self, inputs: Symbols, outputs: Sequence[Operand]) -> Sequence[Symbol]:
        """The stored numbers of each output, in any type that holds them. The shape rule has passed."""
        raise NotImplementedError

    def passes(self, inputs: Sequence[Shape]) -> int:
        """Some dozens of operations, for each step of a sequence that may lie along any axis."""
        return 32 * max(inputs[0], default=1)

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        results = self.compose(symbols_of(inputs), outputs)
        return [result.cast(out.dtype).operand.data for result, out in zip(results, outputs, strict=True)]

    def decompose(self, builder: GraphBuilder, inputs: Sequence[int | None], outputs: Sequence[int]) -> None:
        """Emits ordinary records, and at most a `Scan` per direction, that write `outputs`.

        The operands must be static, as `specialize` leaves them. Work on constants is done here.
        """
        trace = Trace(builder)

        def symbol(index: int) -> Symbol:
            operand = builder.operands[index]
            return Symbol(operand, trace if operand.value is None else None, index)

        symbols = [None if index is None else symbol(index) for index in inputs]
        results = self.compose(symbols, [builder.operands[index] for index in outputs])
        for result, index in zip(results, outputs, strict=True):
            builder.emit(Cast(saturate=False), [trace.index_of(result)], [index])


def symbols_of(inputs: Inputs) -> list[Symbol | None]:
    return [None if operand is None else Symbol(operand) for operand in inputs]


def operand_of(symbol: Symbol | None) -> Operand | None:
    return None if symbol is None else symbol.operand


def required(symbol: Symbol | None) -> Symbol:
    """An input that the shape rule has found to be present."""
    assert symbol is not None
    return symbol

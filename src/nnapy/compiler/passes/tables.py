"""Turns every formula from one byte to another into a lookup table, or into something cheaper still."""

import numpy as np

from nnapy.compiler.ir import numeric
from nnapy.compiler.ir.expr import (
    UINT8,
    Expr,
    Quantize,
    Viewing,
    extremes,
    lookup,
    quantize,
)
from nnapy.compiler.passes.elementary import EXPANSIONS
from nnapy.compiler.passes.folding import fold
from nnapy.graph import Array


def tabulate(expr: Expr, lookup_cost: int = 0) -> Expr:
    """`expr` with tables in place of the formulas that take more than `lookup_cost` operations."""
    # For each node, the one byte that it is a function of: None for constants, itself if there is none.
    sources: dict[Expr, Expr | None] = {}
    for part in expr.walk():
        found = {sources[arg] for arg in part.args} - {None}
        only = next(iter(found)) if len(found) == 1 else None
        if isinstance(part, Viewing) or part.op in ("accumulator", "fail"):
            sources[part] = part  # more than a function of its arguments, even if those are constant
        elif not found:
            sources[part] = None
        else:
            sources[part] = only if only is not None and only.is_byte else part

    done: dict[Expr, Expr] = {}

    def rebuilt(part: Expr) -> Expr:
        if part not in done:
            source = sources[part]
            simpler = None
            if part.is_byte and source is not None and source is not part:
                values = numeric.evaluate(part, {source: np.arange(256, dtype=UINT8).view(source.dtype)})
                is_costly = _operations(part) - _operations(source) > lookup_cost
                simpler = _from_table(rebuilt(source), values, is_costly)
            done[part] = simpler or part.with_args(tuple(map(rebuilt, part.args)))
        return done[part]

    return fold(rebuilt(expr))


def _operations(expr: Expr) -> int:
    return sum(20 if part.op in (*EXPANSIONS, "lookup") else 1 for part in expr.walk() if part.args)


def _from_table(source: Expr, values: Array, is_costly: bool) -> Expr | None:
    """A formula for values[source], or None if the original is as good."""
    inputs = np.arange(256, dtype=UINT8).view(source.dtype).astype(int)
    shift = int(extremes(values.dtype)[0] - extremes(source.dtype)[0])
    low, high = int(values.min()), int(values.max())
    if np.array_equal(values, np.clip(inputs + shift, low, high)):
        if isinstance(source, Quantize):
            low, high = np.clip(np.add(source.bounds, shift), low, high)
            return quantize(source.args[0], values.dtype, low, high, source.zero + shift)
        moved = source.bitcast(values.dtype) ^ (0x80 if shift else 0)
        return moved if (low, high) == extremes(values.dtype) else moved.clamp(low, high)
    return lookup(values, source) if is_costly else None

"""The running totals of a reduction, for one bundle. Bytes stay packed, four times as many to a vector."""

from nnapy.compiler.ir.emitter import identity
from nnapy.compiler.ir.expr import INT8, INT32, Expr, accumulator, const
from nnapy.compiler.ir.steps import Reduction
from nnapy.drivers.cpu.codegen.ir import I1, I16, I32, Value
from nnapy.drivers.cpu.codegen.targets.base import split
from nnapy.drivers.cpu.codegen.vectors.bundle import Bundle
from nnapy.drivers.cpu.codegen.vectors.operations import operate
from nnapy.drivers.cpu.codegen.vectors.routine import Routine
from nnapy.graph.size import is_open

# Sums of up to this many bytes fit in 16 bits.
MOST_BYTES = 257


class Totals:
    is_packed = False

    def __init__(self, f: Routine, core: Reduction) -> None:
        self.f, self.core = f, core
        self.term, self.neutral = core.body, identity(core.combine, core.body.dtype)

    def combine(self, a: Value, b: Value) -> Value:
        return operate(self.f, self.core.combine, self.core.body.dtype, a, b)

    def start(self, bundle: Bundle) -> list[Value]:
        return self._values(bundle, self.neutral)

    def add(self, totals: list[Value], bundle: Bundle, is_partial: bool = False) -> list[Value]:
        """If `is_partial`, the lanes that are not in use must count for nothing."""
        terms = self._terms(bundle, is_partial)
        return [*map(self.combine, totals, terms), *totals[len(terms) :]]

    def vectors(self, totals: list[Value]) -> list[Value]:
        return split(totals[0], self.f.target.lanes) if self.is_packed else totals

    def supply(self, bundle: Bundle, totals: list[Value]) -> None:
        bundle.known[accumulator(self.core.body.dtype)] = self.vectors(totals)[: bundle.count]

    def _values(self, bundle: Bundle, formula: Expr) -> list[Value]:
        return [bundle.packed(formula)] if self.is_packed else bundle.vectors(formula).copy()

    def _terms(self, bundle: Bundle, is_partial: bool) -> list[Value]:
        terms = self._values(bundle, self.term)
        lanes = terms[-1].type.lanes
        used = bundle.used[(len(terms) - 1) * lanes :][:lanes]
        if is_partial and not all(used):
            mask = self.f.constant(I1.times(lanes), used)
            terms[-1] = self.f.select(mask, terms[-1], self._values(bundle, self.neutral)[0])
        return terms


class ByteTotals(Totals):
    is_packed = True

    def supply(self, bundle: Bundle, totals: list[Value]) -> None:
        bundle.known_bytes[accumulator(self.core.body.dtype)] = totals[0]


class ByteSums(Totals):
    """Adds pairs of bytes as 16-bit numbers, and the high bytes apart. The low bytes' sums follow."""

    is_packed = True

    def __init__(self, f: Routine, core: Reduction, count: int) -> None:
        super().__init__(f, core)
        self.term = core.body.args[0]
        self.neutral = const(0, self.term.dtype)
        self.shift = 128 * (self.term.dtype == INT8)
        self.count = count

    def start(self, bundle: Bundle) -> list[Value]:
        return [self.f.constant(I16.times(2 * self.f.target.lanes), 0)] * 2

    def add(self, totals: list[Value], bundle: Bundle, is_partial: bool = False) -> list[Value]:
        (term,) = self._terms(bundle, is_partial)
        pairs = self.f.bitcast(self.f.freeze(term) ^ self.shift, totals[0].type)
        return [totals[0] + pairs, totals[1] + self.f.binary("lshr", pairs, 8)]

    def vectors(self, totals: list[Value]) -> list[Value]:
        f, (both, high) = self.f, totals
        lanes = high.type.lanes
        order = [source + lane for lane in range(lanes) for source in (0, lanes)]
        sums = f.shuffle(order, both - f.binary("shl", high, 8), high)
        return [
            f.convert("zext", part, I32) - self.shift * self.count for part in split(sums, f.target.lanes)
        ]


def totals_for(f: Routine, core: Reduction, lanes: int, count: int) -> Totals:
    """For bundles of `lanes` elements, each of which is added to `count` times."""
    body = core.body
    if body.is_byte:
        return ByteTotals(f, core)
    sums_bytes = core.combine == "add" and body.op == "cast" and body.dtype == INT32 and body.args[0].is_byte
    if sums_bytes and lanes > f.target.lanes and not is_open(count) and 8 <= count <= MOST_BYTES:
        return ByteSums(f, core, count)
    return Totals(f, core)

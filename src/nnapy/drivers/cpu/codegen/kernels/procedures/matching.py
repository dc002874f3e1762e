"""Finds equal keys with a hash table of positions, which is at most half full."""

from nnapy.compiler.ir.expr import INT32
from nnapy.compiler.ir.procedures import Matching
from nnapy.drivers.cpu.codegen.ir import I1, I32, I64, Type, Value
from nnapy.drivers.cpu.codegen.kernels.procedures.flow import ControlFlow
from nnapy.drivers.cpu.codegen.kernels.procedures.job import RowByRow
from nnapy.graph.size import typical

VACANT, FEWEST_SLOTS = -1, 16
# 2**64 over the golden ratio.
SPREADER = 0x9E3779B97F4A7C15


class MatchKeys(RowByRow[Matching]):
    name = "match"
    own_axes = 1

    def row_cycles(self) -> float:
        return 10 * typical(self.shape[-1])

    def emit_row(self, flow: ControlFlow, row: list[Value]) -> None:
        f, (view,), count = flow.f, self.views, self.shape[-1]
        keys, table = f.element(view, row), self.scratch(f, INT32, 4 * count + FEWEST_SLOTS)
        widest = flow.integer(2 * count - 1) | FEWEST_SLOTS - 1
        unused_bits = f.call("llvm.ctlz.i64", I64, widest, f.constant(I1, True))
        last = f.binary("lshr", flow.integer(-1), unused_bits)
        with flow.each(0, last, FEWEST_SLOTS) as at:
            flow.write(f.constant(I32.times(FEWEST_SLOTS), VACANT), table, at)

        def key_at(position: Value) -> Value:
            return f.convert("zext", flow.read(Type.of(view.dtype), keys, position), I64)

        def holder() -> Value:
            """The position in the slot, which is this key's own if the slot is vacant."""
            held = f.convert("sext", flow.read(I32, table, slot.value), I64)
            return f.select(held.equals(VACANT), at, held)

        with flow.each(0, count) as at:
            key = key_at(at)
            # Mixed twice, since one product leaves some arithmetic progressions in clusters.
            mixed = key * SPREADER
            slot = flow.variable(
                f.binary("lshr", (mixed ^ f.binary("lshr", mixed, 32)) * SPREADER, unused_bits)
            )
            with flow.repeat(lambda: key_at(holder()).differs(key)):
                slot.value = slot.value + 1 & last
            first = f.convert("trunc", holder(), I32)
            flow.write(first, table, slot.value)
            f.store(first, f.element(self.out, [*row, at]))

"""AArch64's NEON, with and without the dot-product extension."""

from collections.abc import Sequence

from nnapy.compiler.ir.expr import INT8
from nnapy.drivers.cpu.codegen.ir import FLOAT, I8, I32, VOID, Builder, Value
from nnapy.drivers.cpu.codegen.targets.base import NativeHalves, split

TRIPLE = "aarch64-unknown-linux-gnu"


class Neon(NativeHalves):
    registers = 32
    lookup_cost = 4
    # For an out-of-order core, LLVM leaves loads beside their uses. Otherwise it hoists them, and spills.
    tuning = "cortex-a76"

    def __init__(self, features: Sequence[str] = ()) -> None:
        super().__init__(TRIPLE, "generic", features)
        self.byte_type = INT8 if "+dotprod" in features else None

    def dot(self, b: Builder, total: Value, x: Value, weights: Value) -> Value:
        if x.type.bits == 8:
            # Only the last operand can be a single lane.
            return b.call("llvm.aarch64.neon.sdot.v4i32.v16i8", total.type, total, weights, x)
        return super().dot(b, total, x, weights)

    def broadcast(self, b: Builder, scalar: Value, lanes: int) -> Value:
        """Products can take a factor from one lane. The fence keeps LLVM from choosing `ld1r`, which
        occupies a vector pipe as well as the load unit.
        """
        whole = scalar.type.times(128 // scalar.type.bits)
        first = b.pure(whole, f"insertelement {whole} poison, {scalar}, i32 0")
        fenced = b.intrinsic("arithmetic.fence", b.bitcast(first, FLOAT.times(4)))
        return b.shuffle([0] * lanes, b.bitcast(fenced, whole))

    def rounded(self, b: Builder, x: Value) -> Value:
        return b.call("llvm.aarch64.neon.fcvtns.v4i32.v4f32", I32.times(4), x)

    def bounded(self, b: Builder, op: str, x: Value, bound: Value) -> Value:
        return b.intrinsic(f"{op}imum", x, bound)

    def lookup(self, b: Builder, table: Value, indexes: Value, count: int) -> Value:
        """Sixty-four entries at a time. An index past them leaves its lane as it was."""
        found = b.constant(indexes.type, 0)
        for first in range(0, 256, 64):
            rows = split(b.load(I8.times(64), b.address(table, first)), 16)
            found = b.call("llvm.aarch64.neon.tbx4.v16i8", indexes.type, found, *rows, indexes - first)
        return found

    def relax(self, b: Builder) -> None:
        b.call("llvm.aarch64.hint", VOID, b.constant(I32, 1), pure=False)

"""AVX2 and AVX-512, each with and without its dot-product extension."""

from collections.abc import Sequence

import numpy as np

from nnapy.compiler.ir.expr import UINT8
from nnapy.drivers.cpu.codegen.ir import I8, I16, I32, VOID, Builder, Type, Value
from nnapy.drivers.cpu.codegen.targets.base import NativeHalves, pairs, split
from nnapy.graph import Array, DType

TRIPLE = "x86_64-unknown-linux-gnu"


class Avx2(NativeHalves):
    lanes = 8
    word_group = 2
    rounds_failures_down = True
    tuning = "znver5"
    # The names of this width's intrinsics.
    _pattern = "llvm.x86.avx2.{}"
    _multiply_words = "pmadd.wd"

    def __init__(self, cpu: str, features: Sequence[str] = ()) -> None:
        super().__init__(TRIPLE, cpu, features)
        # Without VNNI, bytes are widened to words: vpmaddubsw would saturate.
        self.byte_type = UINT8 if any("vnni" in feature for feature in features) else None

    def dot(self, b: Builder, total: Value, x: Value, weights: Value) -> Value:
        if total.type.is_float:
            return super().dot(b, total, x, weights)
        if self.byte_type is None:
            return total + b.call(self._pattern.format(self._multiply_words), total.type, x, weights)
        name = "vpdpbusd" if x.type.bits == 8 else "vpdpwssd"
        return b.call(f"llvm.x86.avx512.{name}.{32 * self.lanes}", total.type, total, x, weights)

    def spare_registers(self, element: Type) -> int:
        return int(not element.is_float and self.byte_type is None)

    def rounded(self, b: Builder, x: Value) -> Value:
        return b.call("llvm.x86.avx.cvt.ps2dq.256", I32.times(self.lanes), x)

    def pack(
        self, b: Builder, vectors: Sequence[Value], zeros: Value | None, dtype: DType, interleaved: bool
    ) -> Value:
        words = [
            b.call(self._pattern.format("packssdw"), I16.times(2 * self.lanes), *pair)
            for pair in pairs(vectors)
        ]
        if zeros is not None:
            words = [b.intrinsic("sadd.sat", each, zeros) for each in words]
        packed = b.call(
            self._pattern.format("packuswb" if dtype == UINT8 else "packsswb"),
            I8.times(4 * self.lanes),
            *words,
        )
        if interleaved:
            return packed
        order = [4 * block + vector for vector in range(4) for block in range(self.lanes // 4)]
        return b.bitcast(b.shuffle(order, b.bitcast(packed, vectors[0].type)), packed.type)

    def lookup_table(self, entries: Array) -> Array:
        """Rows of sixteen, each twice."""
        return np.tile(entries.reshape(16, 16), 2).ravel()

    def lookup(self, b: Builder, table: Value, indexes: Value, count: int) -> Value:
        """A shuffle reads the low four bits, and gives zero if the top one is set. Blends read the rest."""
        # Sixteen indexes meet two rows at once, which halves the work.
        is_half = count <= 16
        indexes = b.shuffle([*range(16)] * 2, indexes) if is_half else indexes
        type, flipped = indexes.type, indexes ^ -128
        has_bit = {bit: b.binary("shl", indexes, 7 - bit) < 0 for bit in (4, 5, 6)}

        def shuffled(row: int, by: Value) -> Value:
            # Volatile, because to keep the rows for the next lookup would take every register.
            address = b.address(table, 32 * row + 16 * is_half)
            entries = b.effect(type, f"load volatile {type}, {address}, align 1")
            return b.call("llvm.x86.avx2.pshuf.b", type, entries, by)

        def chosen(row: int, bit: int) -> Value:
            if bit < 4 + is_half:
                return shuffled(row, indexes) | shuffled(row + 8, flipped)
            clear = chosen(row, bit - 1)
            return b.select(has_bit[bit], chosen(row + 2 ** (bit - 4), bit - 1), clear)

        found = chosen(0, 6)
        return b.select(has_bit[4], b.shuffle([*range(16, 32)] * 2, found), found) if is_half else found

    def relax(self, b: Builder) -> None:
        b.call("llvm.x86.sse2.pause", VOID, pure=False)


class Avx512(Avx2):
    lanes = 16
    registers = 32
    masks_memory = True
    unrolled_products = 100
    lookup_cost = 4
    _pattern = "llvm.x86.avx512.{}.512"
    _multiply_words = "pmaddw.d"

    def rounded(self, b: Builder, x: Value) -> Value:
        type, current_rounding = I32.times(16), b.constant(I32, 4)
        every_lane = b.constant(type, 0), b.constant(I16, -1)
        return b.call("llvm.x86.avx512.mask.cvtps2dq.512", type, x, *every_lane, current_rounding)

    def lookup_table(self, entries: Array) -> Array:
        return entries

    def lookup(self, b: Builder, table: Value, indexes: Value, count: int) -> Value:
        """The table as 128 pairs of entries, for the even bytes and then for the odd."""
        quarters, words = split(b.load(I16.times(128), table), 32), b.bitcast(indexes, I16.times(32))

        def pair_of(index: Value, sign: Value) -> Value:
            name = "llvm.x86.avx512.vpermi2var.hi.512"
            low, high = (b.call(name, words.type, first, index, second) for first, second in pairs(quarters))
            return b.select(sign < 0, high, low)

        even = pair_of(b.binary("lshr", words, 1), b.binary("shl", words, 8))
        odd = pair_of(b.binary("lshr", words, 9), words)
        even = b.select((words & 1).equals(0), even, b.binary("lshr", even, 8))
        odd = b.select((words & 256).equals(0), b.binary("shl", odd, 8), odd)
        return b.shuffle(
            [64 * (lane % 2) + lane for lane in range(64)], *(b.bitcast(v, indexes.type) for v in (even, odd))
        )


class Avx512Vbmi(Avx512):
    lookup_cost = 0

    def lookup(self, b: Builder, table: Value, indexes: Value, count: int) -> Value:
        quarters = split(b.load(I8.times(256), table), 64)
        low, high = (
            b.call("llvm.x86.avx512.vpermi2var.qi.512", indexes.type, first, indexes, second)
            for first, second in pairs(quarters)
        )
        return b.select(indexes < 0, high, low)

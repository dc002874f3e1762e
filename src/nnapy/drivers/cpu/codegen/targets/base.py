"""What differs between processors. This base is the portable target: plain IR that is right anywhere."""

from collections.abc import Sequence

from nnapy.compiler.ir.expr import extremes
from nnapy.drivers.cpu.codegen.ir import FLOAT, I8, I16, I32, I64, PTR, Builder, Type, Value
from nnapy.drivers.cpu.codegen.targets.costs import Costs
from nnapy.graph import Array, DType


def concatenate(vectors: Sequence[Value]) -> Value:
    """End to end, repeating the last until their number is a power of two."""
    builder = vectors[0].builder
    while len(vectors) > 1:
        both = range(2 * vectors[0].type.lanes)
        vectors = [builder.shuffle(both, *pair) for pair in pairs(vectors)]
    return vectors[0]


def pairs(vectors: Sequence[Value]) -> list[tuple[Value, Value]]:
    return [
        (vectors[place], vectors[min(place + 1, len(vectors) - 1)]) for place in range(0, len(vectors), 2)
    ]


def split(vector: Value, lanes: int) -> list[Value]:
    return [
        vector.builder.shuffle(range(first, first + lanes), vector)
        for first in range(0, vector.type.lanes, lanes)
    ]


class Target:
    # Of 32 bits each.
    lanes = 4
    registers = 16
    # Whether a load or store can leave some lanes out at no cost.
    masks_memory = False
    # Whether `rounded` gives the least int32 for NaN and for whatever does not fit.
    rounds_failures_down = False
    # The activations that the 8-bit dot product takes, if there is one. Weights are always signed.
    byte_type: DType | None = None
    # How many 16-bit products one lane sums.
    word_group = 1
    # How many products LLVM can be given in a row before it runs out of registers.
    unrolled_products = 24
    # How many operations of a formula one table lookup is worth.
    lookup_cost = 12
    # The processor that LLVM orders instructions for.
    tuning = "generic"
    costs = Costs()

    def __init__(self, triple: str, cpu: str, features: Sequence[str] = ()) -> None:
        self.triple, self.cpu, self.features = triple, cpu, tuple(features)

    def dot(self, b: Builder, total: Value, x: Value, weights: Value) -> Value:
        """Adds to each lane of `total` the products of the elements that line up with it."""
        if total.type.is_float:
            return b.intrinsic("fmuladd", x, weights, total)
        return total + b.convert("sext", x, I32) * b.convert("sext", weights, I32)

    def broadcast(self, b: Builder, scalar: Value, lanes: int) -> Value:
        """What was just loaded, in every lane, as a factor for `dot`."""
        return b.splat(scalar, lanes)

    def spare_registers(self, element: Type) -> int:
        """How many `dot` needs for itself."""
        return 1

    def rounded(self, b: Builder, x: Value) -> Value:
        """The nearest integers, ties to even, of floats that fit in int32."""
        return b.convert("fptosi", b.intrinsic("roundeven", x), I32)

    def bounded(self, b: Builder, op: str, x: Value, bound: Value) -> Value:
        """The min or max of floats and a bound that is not NaN. A NaN in `x` stays."""
        return b.select(b.compare("olt" if op == "min" else "ogt", bound, x), bound, x)

    def pack(
        self, b: Builder, vectors: Sequence[Value], zeros: Value | None, dtype: DType, interleaved: bool
    ) -> Value:
        """Four vectors of int32 as one of saturated bytes, after `zeros`, a vector of int16, is added.

        If `interleaved`, every 16 bytes take four lanes from each vector in turn.
        """
        assert self.lanes == 4
        low, high = extremes(dtype)
        words = b.convert("trunc", _clamped(b, concatenate(vectors), -(2**15), 2**15 - 1), I16)
        if zeros is not None:
            words = b.intrinsic("sadd.sat", words, concatenate([zeros, zeros]))
        return b.convert("trunc", _clamped(b, words, low, high), I8)

    def lookup_table(self, entries: Array) -> Array:
        """The 256 entries in the form that `lookup` reads."""
        return entries

    def lookup(self, b: Builder, table: Value, indexes: Value, count: int) -> Value:
        """Entries of the 256 bytes at `table`. Only the first `count` lanes matter."""
        return gather(
            b, indexes.type, b.address(table, b.convert("zext", indexes, I64)), [True] * indexes.type.lanes
        )

    def widen_half(self, b: Builder, x: Value) -> Value:
        bits = b.convert("zext", b.bitcast(x, I16.times(x.type.lanes)), I32)
        size = b.binary("shl", bits & 0x7FFF, 13)
        # The multiplication corrects the exponent's bias, for subnormal numbers too.
        finite = b.bitcast(b.bitcast(size, FLOAT.times(x.type.lanes)) * 2.0**112, size.type)
        whole = b.select(size < 0x7C00 << 13, finite, size | 0x7F800000) | b.binary("shl", bits & 0x8000, 16)
        return b.bitcast(whole, FLOAT.times(x.type.lanes))

    def narrow_to_half(self, b: Builder, x: Value) -> Value:
        bits = b.bitcast(x, I32.times(x.type.lanes))
        size = bits & 0x7FFFFFFF
        # Adding one half makes the processor round to the grid of the subnormal numbers.
        tiny = b.bitcast(b.bitcast(size, x.type) + 0.5, size.type) - (126 << 23)
        normal = b.binary("lshr", size + (b.binary("lshr", size, 13) & 1) + (0xFFF - (112 << 23)), 13)
        huge = b.select(size < 0x7F800001, b.constant(size.type, 0x7C00), 0x7E00)
        half = b.select(size < 113 << 23, tiny, b.select(size < 143 << 23, normal, huge))
        signed = b.convert("trunc", half | (b.binary("lshr", bits, 16) & 0x8000), I16)
        return b.bitcast(signed, Type("half", x.type.lanes))

    def relax(self, b: Builder) -> None:
        """Tells the processor that this thread is only waiting."""


class NativeHalves(Target):
    """A processor with instructions that convert float16."""

    def widen_half(self, b: Builder, x: Value) -> Value:
        return b.convert("fpext", x, FLOAT)

    def narrow_to_half(self, b: Builder, x: Value) -> Value:
        return b.convert("fptrunc", x, Type("half"))


def gather(b: Builder, type: Type, addresses: Value, wanted: Sequence[bool]) -> Value:
    mask, name = (
        b.constant(Type("i1", type.lanes), wanted),
        f"llvm.masked.gather.{type.suffix}.{PTR.times(type.lanes).suffix}",
    )
    return b.call(name, type, addresses, mask, b.constant(type, 0))


def _clamped(b: Builder, x: Value, low: float, high: float) -> Value:
    return b.intrinsic("smin", b.intrinsic("smax", x, low), high)

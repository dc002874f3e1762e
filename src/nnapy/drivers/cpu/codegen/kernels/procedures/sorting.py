"""A stable sort of many keys, a byte at a time from the lowest. A byte that all keys share is passed over."""

from collections.abc import Iterator

from nnapy.drivers.cpu.codegen.ir import I32, I64, Type, Value
from nnapy.drivers.cpu.codegen.kernels.procedures.flow import ControlFlow

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS
CYCLES_PER_KEY = 8


def sorting_cycles(count: int, type: Type) -> int:
    return (count * CYCLES_PER_KEY + 2 * DIGITS) * (type.bits // DIGIT_BITS)


def sort(
    flow: ControlFlow, type: Type, given: Value, count: Value, keys: Value, places: Value, tallies: Value
) -> Value:
    """The address of the int32 positions of the `given` keys, from the greatest down.

    `keys` and `places` have room for twice `count`, and each pass moves them to the other half.
    `tallies` has an int64 for each digit.
    """
    f, half = flow.f, flow.variable(0)
    first, differences = flow.read(type, given), flow.variable(f.constant(type, 0))
    with flow.each(0, count) as at:
        key = flow.read(type, given, at)
        flow.write(key ^ (2 ** (type.bits - 1) - 1), keys, at)
        flow.write(f.convert("trunc", at, I32), places, at)
        differences.value |= key ^ first

    def digit_of(key: Value) -> Value:
        return f.binary("lshr", f.convert("zext", key, I64), shift) & DIGITS - 1

    def tallied() -> Iterator[tuple[Value, Value, Value]]:
        with flow.each(half.value, half.value + count) as at:
            key = flow.read(type, keys, at)
            tally = flow.read(I64, tallies, digit_of(key))
            flow.write(tally + 1, tallies, digit_of(key))
            yield at, key, tally

    with flow.each(0, type.bits, DIGIT_BITS) as shift, flow.when(digit_of(differences.value).differs(0)):
        with flow.each(0, DIGITS, 8) as digit:
            flow.write(f.constant(I64.times(8), 0), tallies, digit)
        list(tallied())
        start = flow.variable(count - half.value)
        with flow.each(0, DIGITS) as digit:
            tally = flow.read(I64, tallies, digit)
            flow.write(start.value, tallies, digit)
            start.value += tally
        for at, key, target in tallied():
            flow.write(key, keys, target)
            flow.write(flow.read(I32, places, at), places, target)
        half.value = count - half.value
    return f.address(places, half.value, I32)

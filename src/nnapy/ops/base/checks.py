"""The checks that shape rules share. Each raises BadData with the rule and the values that break it."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Flag, auto
from typing import TypeVar

from nnapy.graph import BadData, Inputs, Operand, Shape
from nnapy.graph.size import is_open, same

Item = TypeVar("Item")


class Kind(Flag):
    """What an input may be."""

    FLOAT = auto()
    QUANTIZED = auto()
    INTEGER = auto()
    BOOL = auto()
    COMPLEX = auto()
    OPAQUE = auto()
    PER_CHANNEL = auto()
    OMITTED = auto()

    REAL = FLOAT | QUANTIZED
    NUMBER = REAL | INTEGER
    ANY = NUMBER | BOOL | COMPLEX | OPAQUE
    WEIGHTS = REAL | PER_CHANNEL
    BIAS = NUMBER | PER_CHANNEL | OMITTED


_PLAIN_KINDS = {"f": Kind.FLOAT, "i": Kind.INTEGER, "u": Kind.INTEGER, "b": Kind.BOOL, "c": Kind.COMPLEX}


def kind_of(operand: Operand | None) -> Kind:
    if operand is None:
        return Kind.OMITTED
    plain = _PLAIN_KINDS.get(operand.dtype.kind, Kind.OPAQUE)
    if operand.quantization is None:
        return plain
    if plain is not Kind.INTEGER:
        raise BadData(f"only integers can be quantized, not {operand}")
    return Kind.QUANTIZED if len(operand.quantization.scales) == 1 else Kind.PER_CHANNEL


def _words(kinds: Kind) -> str:
    return " or ".join(str(kind.name).lower().replace("_", "-") for kind in kinds)


def check_kind(role: str, operand: Operand | None, allowed: Kind) -> None:
    kind = kind_of(operand)
    if kind not in allowed:
        shown = "" if operand is None else f" ({operand})"
        raise BadData(f"the {role} must be {_words(allowed)}, not {_words(kind)}{shown}")


def check_inputs(inputs: Inputs, takes: Mapping[str, Kind]) -> list[Operand | None]:
    """One entry of `inputs` for each role in `takes`. Optional ones may be left off the end."""
    if len(inputs) > len(takes):
        raise BadData(f"it takes {len(takes)} inputs ({', '.join(takes)}), not {len(inputs)}")
    padded = [*inputs, *[None] * (len(takes) - len(inputs))]
    for (role, allowed), operand in zip(takes.items(), padded, strict=True):
        check_kind(role, operand, allowed)
    return padded


def check_alike(first: Operand, *others: Operand) -> None:
    """Operands can be combined if they have one element type, or all stand for real numbers."""
    for other in others:
        if other.dtype != first.dtype and (kind_of(first) | kind_of(other)) not in Kind.WEIGHTS:
            raise BadData(f"the element types of {first} and {other} must agree")


def check_rank(role: str, operand: Operand | None, rank: int, or_more: bool = False) -> Shape:
    if operand is None or operand.rank < rank or (operand.rank > rank and not or_more):
        raise BadData(f"the {role} must have rank {rank}{' or more' * or_more}, not {operand}")
    return operand.dims


def check_equal(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise BadData(f"{what} must be {expected}, not {actual}")


def check_at_least(what: str, values: Sequence[int], least: int, count: int | None = None) -> None:
    if count is not None:
        check_equal(f"the length of {what}", len(values), count)
    if any(value < least for value in values):
        raise BadData(f"{what} must be at least {least}, not {', '.join(map(str, values))}")


def check_divisible(what: str, amount: int, by_what: str, divisor: int) -> int:
    """The quotient, which must be whole."""
    if divisor < 1 or amount % divisor:
        raise BadData(f"{what} ({amount}) must be a multiple of a positive {by_what} ({divisor})")
    return amount // divisor


def check_choice(what: str, value: object, choices: Iterable[object]) -> None:
    if value not in choices:
        raise BadData(f"the {what} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_margins(what: str, margins: Sequence[Sequence[int]], count: int) -> None:
    """Paddings or crops: a pair (before, after) for each of `count` axes."""
    check_equal(f"the number of {what}", len(margins), count)
    for pair in margins:
        check_at_least(f"each pair of {what}", pair, 0, count=2)


def check_channel_axis(role: str, operand: Operand, axis: int | None = None) -> None:
    """Per-channel parameters must lie along `axis` (by default any), one pair for each index."""
    quantization = operand.quantization
    if quantization is None or len(quantization.scales) == 1:
        return
    if axis is not None:
        check_equal(f"the quantized axis of the {role}", quantization.axis, axis)
    if quantization.axis is None or not 0 <= quantization.axis < operand.rank:
        raise BadData(f"the {role}, {operand}, has no axis {quantization.axis} to be quantized along")
    channels = operand.dims[quantization.axis]
    check_equal(f"the number of scales of the {role}", len(quantization.scales), channels)
    if len(quantization.zero_points) != 1:
        check_equal(f"the number of zero points of the {role}", len(quantization.zero_points), channels)


def axis_index(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise BadData(f"axis {axis} is outside rank {rank}")
    return axis % rank


def axis_indexes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """`axes` counted from the front, in order and without repeats."""
    return tuple(sorted({axis_index(axis, rank) for axis in axes}))


def broadcast_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = []
    for lengths in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        # An open length goes with 1 or with itself, whether or not it turns out to be 1.
        stretched = sorted((length for length in lengths if not same(length, 1)), key=is_open)
        if any(length != stretched[0] for length in stretched[1:]):
            raise BadData(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        result.append(stretched[0] if stretched else 1)
    return tuple(result)


def known_lengths(what: str, lengths: Sequence[int]) -> list[int]:
    """`lengths` without the one -1 that may stand for whatever is left over."""
    known = [length for length in lengths if length >= 0]
    if len(lengths) - len(known) > 1 or any(length < -1 for length in lengths):
        raise BadData(f"{what} may hold one -1 and no other negative number, not {list(lengths)}")
    return known


def sole_input(inputs: Inputs, allowed: Kind) -> Operand:
    (operand,) = check_inputs(inputs, {"input": allowed})
    assert operand is not None
    return operand


def fixed_count(inputs: Sequence[Item | None], *counts: int) -> list[Item | None]:
    """`inputs`, which must number one of `counts`, filled up with None to the last of them."""
    if len(inputs) not in counts:
        raise BadData(f"there must be {' or '.join(map(str, counts))} inputs, not {len(inputs)}")
    return [*inputs, *[None] * (counts[-1] - len(inputs))]


def given(inputs: Inputs) -> list[Operand]:
    """The inputs that are not omitted."""
    return [operand for operand in inputs if operand is not None]


def check_positive(role: str, *values: float, or_zero: bool = False) -> None:
    for value in values:
        if not (value > 0 or (or_zero and value == 0)):
            raise BadData(f"the {role} must be positive{' or zero' * or_zero}, not {value}")

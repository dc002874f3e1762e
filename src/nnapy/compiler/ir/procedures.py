"""The core for work that is sequential: each row of the output is computed whole, by one method.

A method does only what no formula can, such as choosing positions. Ordinary steps prepare its input, and
gather the results from its output.
"""

from typing import NamedTuple, TypeAlias

from nnapy.compiler.ir.expr import FLOAT32, INT32, Combine, Expr, select
from nnapy.compiler.ir.view import View

# The key below that of any float. It marks what is no candidate.
ABSENT = -(2**31)


def _turned(bits: Expr) -> Expr:
    """Between sign and magnitude and two's complement, either way."""
    return select(bits < 0, ABSENT - bits, bits)


def key_of(score: Expr) -> Expr:
    """An int32 that compares as the float32 does, unless that is NaN."""
    return _turned(score.bitcast(INT32))


def score_of(key: Expr) -> Expr:
    """`ABSENT` gives zero."""
    return _turned(key).bitcast(FLOAT32)


class Ranking(NamedTuple):
    """keys[*rows, n] -> positions[*rows, k], from the greatest key down, the first of equals first."""


class Suppression(NamedTuple):
    """keys[*rows, n], boxes[*rows, n, 4], images[*rows, n] -> [*rows, slots, 2]

    It keeps the best candidate, lowers the others' scores by their overlap with that, and starts again.
    `images` may be left out. With it, each run of equal numbers is searched apart.
    A slot gets a position and the key of its final score, or 0 and `ABSENT` if it is left over.
    """

    # The most that one search keeps.
    limit: int
    # What a score is multiplied by, with the accumulator as the overlap. NaN drops the candidate.
    decay: Expr
    # A score that the decay leaves below this drops the candidate too.
    least_score: float = -float("inf")
    # If the decay can raise a score, the most that it can raise it to.
    ceiling: float | None = None


class Finding(NamedTuple):
    """flags[*shape] -> [1 + size × rank]: how many are set, their coordinates, and anything."""


class Matching(NamedTuple):
    """keys[*rows, n] -> [*rows, n]: for each, the position of the first that equals it."""


class Running(NamedTuple):
    """x[*rows, n, width] -> [*rows, n, width]: each line combined with all before it."""

    combine: Combine


class Scattering(NamedTuple):
    """start[*rows], positions[*rows, n], x[*rows, n, width] -> [*rows, slots, width].

    Every element begins as `start`. Each line of x in turn is combined into the slot at its position, or
    replaces it, unless that position is negative.
    """

    combine: Combine | None


class Pooling(NamedTuple):
    """x[box, size], and `Taps` for the rows and then the columns -> [box, row, column, channel].

    It combines the channels that start at each sum of two offsets into x, times both their weights.
    """

    combine: Combine


class Taps(NamedTuple):
    """Along one axis. Only the first `counts[box, cell]` are used, but all lie within x."""

    counts: View
    # Both are [box, cell, tap].
    offsets: View
    weights: View


Method: TypeAlias = Ranking | Suppression | Finding | Matching | Running | Scattering | Pooling


class Procedure(NamedTuple):
    """Its step's formula is the bare accumulator. The last axis of keys, flags and lines is contiguous."""

    method: Method
    views: tuple[View, ...]

    def reads(self) -> list[View]:
        return list(self.views)

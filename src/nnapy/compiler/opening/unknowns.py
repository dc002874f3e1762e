"""Gives each unknown a typical value that the shape rules accept, and finds those that must be equal."""

from collections.abc import Iterator

from nnapy.graph.size import (
    NotOpen,
    Requirements,
    Unknown,
    divided,
    is_open,
    size_of,
    substituted,
    typical,
    unknowns_of,
)

_ROUND = (*(1 << power for power in range(20)), 0, -1)
_FARTHEST = 1024


class Unknowns:
    """They are numbered as they are met. What one pass over a graph learns, the next starts with."""

    def __init__(self) -> None:
        self.count = 0
        # The first ones are the inputs' lengths.
        self.given = 0
        self._typical: dict[int, int] = {}
        self._tried: set[tuple[int, int]] = set()
        self._solved: dict[Unknown, int] = {}

    def new(self, least: float, guess: int) -> Unknown:
        self.count += 1
        return Unknown(self.count - 1, least, self._typical.get(self.count - 1, guess))

    def solved(self, unknown: Unknown) -> int:
        """An input's length, in terms of earlier ones if the rules have equated it to them."""
        if unknown not in self._solved:
            return size_of(unknown)
        return substituted(self._solved[unknown], self.solved)

    def equate(self, difference: int) -> bool:
        """Whether an input's length could be eliminated, given that `difference` is 0."""
        difference = substituted(difference, self.solved)
        for unknown in _newest_first(difference)[:1]:
            factor, rest = divided(difference, size_of(unknown))
            is_alone = not is_open(factor) and abs(factor) == 1 and unknown not in unknowns_of(rest)
            if is_alone and unknown.number < self.given:
                self._solved[unknown] = -rest * factor
                return True
        return False

    def adjust(self, refused: Requirements) -> None:
        """Changes a guess, after a rule that made these comparisons has raised. NotOpen if none is left."""
        for size, is_difference in reversed(refused.others):
            if is_difference and self.equate(size):
                return
            for unknown in _newest_first(size):
                for value in _alternatives(size, unknown):
                    outcome = _typical_with(size, unknown, value)
                    is_new = (unknown.number, value) not in self._tried
                    if is_new and value >= unknown.least and (outcome == 0 if is_difference else outcome < 0):
                        self._retry(unknown, value)
                        return
        raise NotOpen("no sizes were found that the shape rules accept")

    def _retry(self, unknown: Unknown, value: int) -> None:
        self._tried.add((unknown.number, unknown.typical))
        self._typical[unknown.number] = value
        self._solved.clear()


def _alternatives(size: int, unknown: Unknown) -> Iterator[int]:
    """Other orders of magnitude, the root of a linear equation, and what is near enough for a remainder."""
    factor, rest = divided(size, size_of(unknown))
    yield from sorted(_ROUND, key=lambda value: abs(value.bit_length() - unknown.typical.bit_length()))
    yield -typical(rest) // (typical(factor) or 1)
    yield from (unknown.typical + sign * step for step in range(1, _FARTHEST) for sign in (1, -1))


def _typical_with(size: int, unknown: Unknown, value: int) -> int:
    return substituted(size, lambda each: value if each == unknown else each.typical)


def _newest_first(size: int) -> list[Unknown]:
    return sorted(unknowns_of(size), key=lambda unknown: -unknown.number)

"""Lengths that are known only at run time, and the arithmetic that shapes do on them.

A `Size` is a polynomial in unknowns, floor quotients and positive parts. It stands wherever a shape holds an
int, and whatever simplifies to a number is a plain int again. A comparison that holds for every value of the
unknowns gives its answer. What any other does depends on who asks:

- A shape rule, inside `assuming`, gets the answer for the unknowns' typical values. That answer is noted as a
  requirement, which generated code checks before any kernel relies on it.
- Elsewhere, two sizes are equal only if they are the same polynomial, and an ordering raises `NotOpen`.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar

Number = TypeVar("Number")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")
# How many quotients and positive parts a proof may look inside.
_PROOF_DEPTH = 6
# A model has few distinct sizes, and does the same arithmetic on them in every layer.
_remembered = functools.lru_cache(1 << 13)


class NotOpen(Exception):
    """Something needs the very number that a size will have."""


def _apart_in_hash(size: int) -> object:
    """Python hashes -1 as it does -2, and 2 ** 63 as it does 4.

    A cache would compare two sizes that hash alike, and inside `assuming` a comparison is a requirement.
    """
    return size if isinstance(size, Size) else (size < 0, *divmod(abs(size), 1 << 32))


def _hashed(sizes: Iterable[int]) -> int:
    return hash(tuple(map(_apart_in_hash, sizes)))


class Atom:
    """A factor of a polynomial. Atoms are ordered so that each comes after those that it is made from."""

    __slots__ = ("_hash", "args", "key", "least", "typical")

    def __init__(self, args: tuple[int, ...], least: float, typical: int, identity: tuple[int, ...]) -> None:
        self.args, self.least, self.typical = args, least, typical
        depth = max((atom.key[0] + 1 for arg in args for atom in atoms_of(arg)), default=0)
        self.key: tuple[int, ...] = (depth, *identity, _hashed(args))
        self._hash = _hashed(self.key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key and all(map(same, self.args, other.args))


class Unknown(Atom):
    def __init__(self, number: int, least: float, typical: int) -> None:
        super().__init__((), least, typical, (number, typical, int(max(least, -1))))
        self.number = number

    def __repr__(self) -> str:
        return f"n{self.number}"


class Quotient(Atom):
    """Rounded down. The divisor is positive."""

    def __init__(self, top: int, divisor: int) -> None:
        floor = least(top)
        if isinstance(divisor, Size) or floor == -math.inf:
            floor = min(floor, 0)
        else:
            floor //= divisor
        super().__init__((top, divisor), floor, typical(top) // max(typical(divisor), 1), (0,))

    def __repr__(self) -> str:
        return "(({}) // {})".format(
            self.args[0], f"({self.args[1]})" if is_open(self.args[1]) else self.args[1]
        )


class PositivePart(Atom):
    def __init__(self, size: int) -> None:
        super().__init__((size,), 0, max(typical(size), 0), (1,))

    def __repr__(self) -> str:
        return f"max({self.args[0]}, 0)"


Terms = Mapping[tuple[Atom, ...], int]


class Requirements:
    """What shape rules took to be true."""

    def __init__(self) -> None:
        # Each must be at least 0.
        self.sizes: dict[int, None] = {}
        # The differences between sizes that were taken to be equal.
        self.equal: list[int] = []
        # In order, those that were taken to differ (True), and the sizes taken to be at least 0 (False).
        self.others: list[tuple[int, bool]] = []

    def add(self, size: int) -> None:
        if not at_most(0, size):
            self.sizes[size] = None


_requirements: ContextVar[Requirements | None] = ContextVar("requirements", default=None)


@contextmanager
def assuming(requirements: Requirements) -> Iterator[None]:
    token = _requirements.set(requirements)
    try:
        yield
    finally:
        _requirements.reset(token)


def as_ruled(rule: Callable[Arguments, Result], *args: Arguments.args, **named: Arguments.kwargs) -> Result:
    """Calls again a part of a shape rule, whose requirements have been noted."""
    with assuming(Requirements()):
        return rule(*args, **named)


if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object


class Size(_Integer):
    __slots__ = ("_hash", "terms", "typical")

    def __init__(self, terms: Terms) -> None:
        # The coefficient of each product of atoms. The empty product is the constant.
        self.terms = terms
        self.typical: int = evaluated(self, operator.attrgetter("typical"))
        self._hash = hash(frozenset(zip(terms, map(_apart_in_hash, terms.values()), strict=True)))

    if TYPE_CHECKING:

        def __new__(cls, terms: Terms) -> "Size": ...

    def __hash__(self) -> int:
        return self._hash

    def __add__(self, other: int) -> int:
        return _added(self, _whole(other))

    def __mul__(self, other: int) -> int:
        return _multiplied(self, _whole(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: int) -> int:
        return self + -other

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __abs__(self) -> int:
        return larger(self, -self)

    def __floordiv__(self, other: int) -> int:
        return _floor_divided(self, other)

    def __rfloordiv__(self, other: int) -> int:
        return _floor_divided(other, self)

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __ge__(self, other: int) -> bool:
        return _is_not_negative(self - other)

    def __le__(self, other: int) -> bool:
        return _is_not_negative(other - self)

    def __gt__(self, other: int) -> bool:
        return not self <= other

    def __lt__(self, other: int) -> bool:
        return not self >= other

    def __eq__(self, other: object) -> bool:
        requirements = _requirements.get()
        if (is_same := same(self, other)) or requirements is None or not isinstance(other, int | Size):
            return is_same
        difference = self - other
        if typical(difference):
            requirements.others.append((difference, True))
            requirements.add(abs(difference) - 1)
            return False
        requirements.equal.append(difference)
        requirements.add(difference)
        requirements.add(-difference)
        return True

    def __bool__(self) -> bool:
        return self != 0

    def _needs_its_number(self, *_: Any) -> Any:
        raise NotOpen(f"the value of {self} is needed")

    __index__ = __float__ = __truediv__ = __rtruediv__ = __pow__ = __rpow__ = _needs_its_number
    __and__ = __rand__ = __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _needs_its_number

    def __format__(self, _: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        ordered = sorted(self.terms.items(), key=_leading, reverse=True)
        terms = (
            "×".join(map(str, (factor,) * (factor != 1 or not atoms) + atoms)) for atoms, factor in ordered
        )
        return " + ".join(terms).replace("+ -", "− ").replace("− 1×", "− ")


_ORDER = operator.attrgetter("key")


def _leading(term: tuple[tuple[Atom, ...], int]) -> Any:
    return len(term[0]), [atom.key for atom in reversed(term[0])]


def _whole(size: int) -> int:
    if isinstance(size, Size | int):
        return size
    if not hasattr(size, "__index__"):
        raise NotOpen(f"a size cannot be combined with {size!r}")
    return operator.index(size)


def _terms(size: int) -> Terms:
    return size.terms if isinstance(size, Size) else {(): int(_whole(size))}


@_remembered
def _added(first: int, second: int) -> int:
    return _sum((*_terms(first).items(), *_terms(second).items()))


@_remembered
def _multiplied(first: int, second: int) -> int:
    return _sum(
        (tuple(sorted(left + right, key=_ORDER)), a * b)
        for left, a in _terms(first).items()
        for right, b in _terms(second).items()
    )


def _sum(terms: Iterable[tuple[tuple[Atom, ...], int]]) -> int:
    totals: dict[tuple[Atom, ...], int] = {}
    for atoms, factor in terms:
        totals[atoms] = totals.get(atoms, 0) + factor
    totals = {atoms: factor for atoms, factor in totals.items() if factor}
    return Size(totals) if any(totals) else totals.get((), 0)


def size_of(atom: Atom) -> int:
    return Size({(atom,): 1})


def apart(size: int) -> tuple[int, int]:
    """The part that is open, and the constant."""
    constant = size.terms.get((), 0) if isinstance(size, Size) else size
    return size - constant, constant


def atoms_of(size: int) -> set[Atom]:
    return {atom for atoms in _terms(size) for atom in atoms}


def unknowns_of(size: int) -> set[Unknown]:
    atoms = atoms_of(size)
    inner = (unknowns_of(arg) for atom in atoms for arg in atom.args)
    return {atom for atom in atoms if isinstance(atom, Unknown)}.union(*inner)


def is_open(*sizes: object) -> bool:
    return Size in map(type, sizes)


def same(first: object, second: object) -> bool:
    """Whether two sizes are one polynomial. This requires nothing."""
    if isinstance(first, Size):
        return first is second or (
            isinstance(second, Size) and first._hash == second._hash and first.terms == second.terms
        )
    return not isinstance(second, Size) and first == second


def evaluated(size: int, value_of: Callable[[Atom], Number]) -> Number | int:
    """`size` in any arithmetic, given its atoms in that."""
    if not isinstance(size, Size):
        return size
    total: Any = 0
    for atoms, factor in size.terms.items():
        total = functools.reduce(operator.mul, map(value_of, atoms), factor) + total
    return total  # type: ignore[no-any-return]


def typical(size: int) -> int:
    """A likely value, for cost models."""
    return size.typical if isinstance(size, Size) else size


def substituted(size: int, value_of: Callable[[Unknown], int]) -> int:
    @functools.cache
    def replaced(atom: Atom) -> int:
        if isinstance(atom, Unknown):
            return value_of(atom)
        first, *rest = (evaluated(arg, replaced) for arg in atom.args)
        return first // larger(rest[0], 1) if rest else larger(first, 0)

    return evaluated(size, replaced)


def larger(first: int, second: int) -> int:
    """`max`, without a comparison that would have to be required."""
    if not is_open(first, second):
        return max(first, second)
    return _larger(first, second)


@_remembered
def _larger(first: int, second: int) -> int:
    if at_most(second, first):
        return first
    if at_most(first, second):
        return second
    # One atom serves a difference and its negative.
    if max(_terms(first - second).items(), key=_leading)[1] < 0:
        first, second = second, first
    return second + size_of(PositivePart(first - second))


def smaller(first: int, second: int) -> int:
    return first + second - larger(first, second)


def is_negative(size: int) -> int:
    """1 or 0."""
    if at_most(0, size) or at_most(size, -1):
        return int(at_most(size, -1))
    return larger(-size, 0) - larger(-size - 1, 0)


class Span(NamedTuple):
    """`length` positions along an axis, all within it."""

    start: int
    length: int
    step: int = 1

    @staticmethod
    def of(item: slice, length: int) -> "Span":
        """What Python's slicing takes from an axis of `length`."""
        step = 1 if item.step is None else item.step
        backwards = int(step < 0)

        def clamped(bound: int | None, default: int) -> int:
            if bound is None:
                return default
            return smaller(larger(bound + is_negative(bound) * length, -backwards), length - backwards)

        start = clamped(item.start, backwards * (length - 1))
        stop = clamped(item.stop, -1 if backwards else length)
        return Span(start, larger(-((start - stop) // step), 0), step)

    def as_slice(self) -> slice:
        stop = self.start + self.length * self.step
        return slice(self.start, None if stop < 0 else stop, self.step) if self.length else slice(0)


def at_most(first: int, second: int) -> bool:
    """Whether `first <= second` can be proved."""
    return least(second - first) >= 0


def least(size: int) -> float:
    """A lower bound, which may be minus infinity."""
    return _least(size, _PROOF_DEPTH) if isinstance(size, Size) else size


@_remembered
def _least(size: int, depth: int) -> float:
    """The better of two bounds: with the atoms independent, and with the last of them looked into."""
    atoms, bound = atoms_of(size), -math.inf
    if not atoms:
        return size
    if all(atom.least > -math.inf for atom in atoms):
        shifted = _terms(evaluated(size, lambda atom: size_of(atom) + int(atom.least)))
        if all(factor > 0 for product, factor in shifted.items() if product):
            bound = shifted.get((), 0)
    last = max(atoms, key=_ORDER)
    if not depth or not last.args or is_open(*last.args[1:]):
        return bound
    factor, rest = divided(size, size_of(last))
    rises = _least(factor, depth - 1) >= 0
    if last in atoms_of(factor) or not (rises or _least(-factor, depth - 1) >= 0):
        return bound
    if isinstance(last, PositivePart):
        cases = _least(rest, depth - 1), _least(last.args[0] * factor + rest, depth - 1)
        return max(bound, max(cases) if rises else min(cases))
    top, divisor = last.args
    scaled = _least((top - (divisor - 1) * rises) * factor + rest * divisor, depth - 1)
    return bound if scaled == -math.inf else max(bound, -(-scaled // divisor))


def _is_not_negative(size: int) -> bool:
    if at_most(0, size) or at_most(size, -1):
        return at_most(0, size)
    requirements = _requirements.get()
    if requirements is None:
        raise NotOpen(f"the sign of {size} is needed")
    holds = typical(size) >= 0
    requirements.add(size if holds else -1 - size)
    requirements.others.append((size if holds else -1 - size, False))
    return holds


def divided(top: int, divisor: int) -> tuple[int, int]:
    """Long division of polynomials: `top` is the first result times `divisor`, plus the second."""
    if not is_open(top, divisor):
        return divmod(top, divisor)
    return _long_divided(top, divisor)


@_remembered
def _long_divided(top: int, divisor: int) -> tuple[int, int]:
    if not isinstance(divisor, Size):
        whole = _sum((atoms, factor // divisor) for atoms, factor in _terms(top).items())
        return whole, top - whole * divisor
    lead, lead_factor = max(divisor.terms.items(), key=_leading)
    whole = 0
    while True:
        for atoms, factor in sorted(_terms(top).items(), key=_leading, reverse=True):
            if factor % lead_factor == 0 and all(atoms.count(atom) >= lead.count(atom) for atom in lead):
                break
        else:
            return whole, top
        others = list(atoms)
        for atom in lead:
            others.remove(atom)
        part = _sum([(tuple(others), factor // lead_factor)])
        whole, top = whole + part, top - part * divisor


def _floor_divided(top: int, divisor: int) -> int:
    if isinstance(divisor, Size) and not same(divided(top, divisor)[1], 0) and divisor < 1:
        raise NotOpen(f"the divisor {divisor} is not positive")
    return _quotient(top, divisor)


@_remembered
def _quotient(top: int, divisor: int) -> int:
    if not isinstance(divisor, Size) and divisor < 0:
        top, divisor = -top, -divisor
    if not is_open(divisor) and max(_terms(top).items(), key=_leading)[1] < 0:
        # So that rounding up gives the same atom however it is written.
        return -((divisor - 1 - top) // divisor)
    whole, rest = divided(top, divisor)
    if same(rest, 0):
        return whole
    if isinstance(divisor, Size):
        return size_of(Quotient(top, divisor))
    if at_most(0, rest) and at_most(rest, divisor - 1):
        return whole
    common = math.gcd(divisor, *(factor for atoms, factor in _terms(rest).items() if atoms))
    rest, divisor = divided(rest, common)[0], divisor // common
    inner = max(atoms_of(rest), key=_ORDER)
    if isinstance(inner, Quotient) and not is_open(inner.args[1], added := rest - size_of(inner)):
        # (a // b + c) // d is (a + c b) // (b d), so that every way to halve a length twice gives one atom.
        return whole + (inner.args[0] + added * inner.args[1]) // (inner.args[1] * divisor)
    return whole + size_of(Quotient(rest, divisor))

"""Arithmetic on open sizes, against the same arithmetic on the numbers that they turn out to be."""

import operator
import random

import pytest

from nnapy.graph.operand import ceil_div
from nnapy.graph.size import (
    NotOpen,
    Requirements,
    Span,
    Unknown,
    assuming,
    is_negative,
    is_open,
    larger,
    least,
    size_of,
    smaller,
    substituted,
)

N, M, ANY = (size_of(Unknown(*fields)) for fields in ((0, 1, 128), (1, 0, 2), (2, float("-inf"), 5)))
BINARY = [(operator.add,) * 2, (operator.sub,) * 2, (operator.mul,) * 2, (larger, max), (smaller, min)]


def at(size, values):
    return substituted(size, lambda unknown: values[unknown.number])


def drawn(rng, depth):
    """A size, and a function that works it out from numbers alone."""
    if not depth:
        place, number = rng.randrange(5), rng.randint(-4, 9)
        return ((N, M, ANY)[place], operator.itemgetter(place)) if place < 3 else (number, lambda _: number)
    (x, x_of), (y, y_of) = drawn(rng, depth - 1), drawn(rng, rng.randrange(depth))
    if rng.random() < 0.4:
        by, way = rng.choice([2, 2, 3, 4, 6, -2, N, N + 1]), rng.choice([operator.floordiv, operator.mod])
        return way(x, by), lambda values: way(x_of(values), at(by, values))
    on_sizes, on_numbers = rng.choice(BINARY)
    return on_sizes(x, y), lambda values: on_numbers(x_of(values), y_of(values))


def some_values(rng):
    return [[rng.randint(1, 40), rng.randint(0, 9), rng.randint(-20, 20)] for _ in range(20)] + [[1, 0, 0]]


@pytest.mark.parametrize("seed", range(10))
def test_simplifying_keeps_the_value_and_a_bound_holds(seed):
    rng = random.Random(seed)
    for _ in range(40):
        size, plainly = drawn(rng, rng.randint(1, 3))
        for values in some_values(rng):
            assert least(size) <= at(size, values) == plainly(values), size
            assert at(is_negative(size), values) == (plainly(values) < 0)


@pytest.mark.parametrize("compare", [operator.lt, operator.ge, operator.eq, operator.ne])
def test_an_assumed_answer_is_right_wherever_its_requirements_hold(compare):
    rng = random.Random(0)
    for _ in range(100):
        (x, _), (y, _) = drawn(rng, 2), drawn(rng, 1)
        with assuming(requirements := Requirements()):
            answer = compare(x, y)
        for values in some_values(rng):
            holds = all(at(size, values) >= 0 for size in requirements.sizes)
            assert holds == (compare(at(x, values), at(y, values)) == answer), (x, y)


@pytest.mark.parametrize("step", [1, 2, 3, -1, -2])
def test_a_span_is_what_python_slices(step):
    for bounds in (ANY, None), (None, ANY), (ANY, M), (1, -1), (-3, ANY + 2):
        span = Span.of(slice(*bounds, step), N)
        for values in some_values(random.Random(0)):
            start, length = at(span.start, values), at(span.length, values)
            known = (bound if bound is None else at(bound, values) for bound in bounds)
            assert range(start, start + length * step, step) == range(values[0])[slice(*known, step)]


def test_the_usual_arithmetic_of_shapes_needs_no_requirement():
    assert ceil_div(ceil_div(N, 2), 2) == (N + 3) // 4
    assert N * M * 12 // (4 * N) == 3 * M
    assert not is_open(N - N, 6 * N % 3)
    assert (N + 1) // 2 <= N and 2 * (N // 2) <= N


def test_what_needs_the_number_says_so():
    for use in (range, float, lambda n: n > 5, lambda n: n * 0.5):
        with pytest.raises(NotOpen):
            use(N)


def test_unknowns_that_differ_only_in_a_negative_guess_are_not_confused():
    for guess in (-1, -2):
        with assuming(requirements := Requirements()):
            assert size_of(Unknown(3, float("-inf"), guess)) < 0
        assert len(requirements.sizes) == 1


@pytest.mark.parametrize(("first", "second"), [(-1, -2), (-1, -(2**60)), (3, 2**63 - 1), (1, 2**61)])
def test_numbers_that_python_hashes_alike_are_not_confused(first, second):
    for form in (lambda number: N + number, lambda number: number * N, lambda number: number // (N + 1)):
        sizes = form(first), form(second)
        with assuming(requirements := Requirements()):
            assert [at(size + M, [1, 0]) for size in sizes] == [at(size, [1]) for size in sizes]
            assert len(set(sizes)) == 2
        assert not requirements.sizes

"""Lays a program's loops and branches out in a line, with jumps, so that the call table can hold them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from nnapy.compiler.ir.steps import Branch, Item, Loop, Measure, Program, Step
from nnapy.compiler.ir.view import View
from nnapy.drivers.cpu.codegen.kernels.job import Job
from nnapy.graph.size import Unknown


class Label:
    """A place between two stages."""


class Jump(NamedTuple):
    """Always, or if the bool in `condition` is true."""

    target: Label
    condition: View | None = None
    # Whether it enters an outermost WHILE, or with a condition may leave one. Only those are timed.
    is_timing: bool = False

    def reads(self) -> list[View]:
        return [self.condition] if self.condition else []


class Turn(NamedTuple):
    """Points a loop's ports at a turn. The first jumps if there is none, and the others if there is one."""

    target: Label
    loop: Loop
    counter: Unknown
    is_first: bool

    def reads(self) -> list[View]:
        return [port.outer for port in (*self.loop.inputs, *self.loop.outputs)]


Steering: TypeAlias = Measure | Jump | Turn
Line: TypeAlias = Job | Label | Steering


def flattened(program: Program, jobs_of: Callable[[Step], list[Job]]) -> tuple[list[Line], int]:
    """Also gives the number of unknowns, now that each `Loop` has one to count in."""
    numbers = itertools.count(program.unknowns)

    def lines(items: Sequence[Item], is_timed: bool) -> Iterator[Line]:
        for item in items:
            first, second = Label(), Label()
            if isinstance(item, Step):
                yield from jobs_of(item)
            elif isinstance(item, Loop):
                counter = Unknown(next(numbers), 0, 0)
                yield from (Turn(second, item, counter, True), first, *lines(item.body, is_timed))
                yield from (Turn(first, item, counter, False), second)
            elif isinstance(item, Branch) and item.repeats:
                yield from (Jump(second, None, not is_timed), first, *lines(item.then, True))
                yield from (second, *lines(item.test, True), Jump(first, item.condition, not is_timed))
            elif isinstance(item, Branch):
                yield from (*lines(item.test, is_timed), Jump(first, item.condition))
                yield from (*lines(item.otherwise, is_timed), Jump(second))
                yield from (first, *lines(item.then, is_timed), second)
            else:
                yield item

    return list(lines(program.steps, False)), next(numbers)

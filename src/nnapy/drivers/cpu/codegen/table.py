"""The table of calls that a run walks, in the form that `abi` describes."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from nnapy.compiler.ir.view import RawBuffer
from nnapy.drivers.cpu import abi
from nnapy.drivers.cpu.codegen.schedule.sliding import Place
from nnapy.graph import Array


class TableEntry(NamedTuple):
    kernel: str
    job: int
    ranges: tuple[int, ...]
    pointers: list[Place]
    cycles: float = 0
    # The stage that it may jump to.
    target: int | None = None
    # The calls that it makes itself.
    inner: tuple["TableEntry", ...] = ()

    def buffers(self) -> Iterator[RawBuffer]:
        return (buffer for entry in (self, *self.inner) for buffer, _ in entry.pointers)


Stages = list[list[list[TableEntry]]]


def table(
    stages: Stages, starts: Mapping[str, int], places: Mapping[RawBuffer, tuple[int, int]]
) -> tuple[Array, int]:
    """The words, and where among them a second run starts, which has only the first stage."""
    *heads_at, end = itertools.accumulate((len(stage) + abi.StageWords.STARTS for stage in stages), initial=0)
    repeated = heads_at[1] if len(stages) > 1 else end

    def words(entry: TableEntry) -> list[int]:
        ranges = entry.ranges if entry.target is None else ([*heads_at, end][entry.target], *entry.ranges[1:])
        own = [starts[entry.kernel], entry.job, *ranges]
        for buffer, offset in entry.pointers:
            slot, start = places[buffer.home]
            own += [slot, start + offset]
        own += [word for inner in entry.inner for word in words(inner)]
        return [len(own) + 1, *own]

    heads: list[int] = []
    calls: list[int] = []
    for stage in stages:
        heads += [len(stage), int(max(sum(entry.cycles for entry in task) for task in stage))]
        for task in stage:
            heads.append(end + repeated + 2 + len(calls))
            calls += [*(word for entry in task for word in words(entry)), 0]
    return np.array([*heads, 0, *heads[:repeated], 0, *calls], np.int64), end + 1

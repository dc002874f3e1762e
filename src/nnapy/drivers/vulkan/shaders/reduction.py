"""Elementwise steps, and reductions, where a team of threads shares each result if results are few."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nnapy.compiler.ir.emitter import identity
from nnapy.compiler.ir.steps import CoreT, Reduction, Step
from nnapy.compiler.ir.view import View, coalesced
from nnapy.drivers.vulkan.shaders.builder import Index, SharedArray, Value, Variable, unravelled
from nnapy.drivers.vulkan.shaders.formulas import Site, operate
from nnapy.drivers.vulkan.shaders.shader import QUAD, Shader
from nnapy.drivers.vulkan.target import Target
from nnapy.graph.operand import ceil_div

# Enough to fill any device's subgroups, and few enough to spread a small tensor over its cores.
THREADS = 64
# A member of a team takes at least the first number of elements, and if it can at most the second.
LEAST_SHARE, MOST_SHARE = 4, 4096
# So many loads of a thread wait together.
UNROLLED = 16


def lanes_for(length: int) -> int:
    return 1 if length % QUAD else QUAD


@contextmanager
def each_element(f: Shader, shape: Sequence[int]) -> Iterator[list[Index]]:
    """One thread for each index of `shape`."""
    number = _thread_number(f, math.prod(shape))
    with f.when(number < math.prod(shape)):
        yield unravelled(number, shape)


def elementwise(f: Shader, *steps: Step) -> None:
    """Each step has threads of its own."""
    steps = tuple(map(_with_fewest_axes, steps))
    counts = [step.out.size // lanes_for(step.out.shape[-1]) for step in steps]
    number = _thread_number(f, sum(counts))
    for step, count, first in zip(steps, counts, itertools.accumulate([0, *counts]), strict=False):
        *leading, length = step.out.shape
        lanes = lanes_for(length)
        with f.when(number - first < count):
            *index, last = unravelled(number - first, (*leading, length // lanes))
            Site(f, [*index, last * lanes], len(leading), lanes).finish(step)


def _thread_number(f: Shader, count: int) -> Value:
    group, thread = f.launch(ceil_div(count, THREADS), THREADS)
    return group * THREADS + thread


def reduce(f: Shader, step: Step[Reduction]) -> None:
    step = _with_fewest_axes(step, step.core.body.views())
    (combine, body, extent, in_order), (*leading, length), axis = step.core, step.out.shape, step.out.rank - 1
    if body.views():
        extent = coalesced(body.views(), axis + 1, axis + 1 + len(extent))
        body = body.with_views(lambda view: view.regroup(axis + 1, view.rank, extent))
    # Neighbouring threads should read neighbouring elements.
    along_rows = not any(abs(node.view.strides[axis]) == 1 for node in body.loads())
    lanes = 1 if along_rows else lanes_for(length)
    count, size = step.out.size // lanes, math.prod(extent)
    team, teams = (1, THREADS) if in_order else _teams(f.target, count, size, along_rows)

    group, thread = f.launch(-(-count // teams), team * teams)
    place, member = (
        unravelled(thread, (teams, team)) if along_rows else unravelled(thread, (team, teams))[::-1]
    )
    number = group * teams + place
    *index, last = unravelled(number.min(count - 1), (*leading, length // lanes))
    site = Site(f, [*index, last * lanes], axis, lanes)
    site.preload(step.result)
    neutral = site.evaluate(identity(combine, body.dtype))
    running, turns = Variable(neutral), ceil_div(size, team)
    rounds = ceil_div(turns, UNROLLED)
    unrolled = ceil_div(turns, rounds)
    with f.loop(rounds) as turn, f.loop(unrolled, unrolled=True) as within:
        at = f.lifted((turn * unrolled + within) * team + member)
        is_ragged = rounds * unrolled * team > size
        taken = unravelled(at.min(size - 1) if is_ragged else at, extent)
        value = site._replace(start=[*site.start, *taken]).evaluate(body)
        value = value.where(at < size, neutral) if is_ragged else value
        running.set(operate(combine, body.dtype, running.get(), value))
    total, is_writer = running.get(), number < count
    if team > 1:
        total = _over_team(f, step.core, total, thread, f.lifted(member), team, 1 if along_rows else teams)
        is_writer &= f.lifted(member).equals(0)
    with f.when(is_writer):
        site.finish(step, total)


def _over_team(
    f: Shader, core: Reduction, own: Value, thread: Value, member: Value, team: int, spacing: int
) -> Value:
    """The team's total, which only its first member gets. The order is fixed, so that runs agree."""
    totals = SharedArray(f, own.type, f.threads)
    totals[thread] = own
    while team > 1:
        count = min(team, UNROLLED)
        team //= count
        f.barrier()
        with f.when(member < team):
            parts = (totals[thread + n * team * spacing] for n in range(count))
            totals[thread] = functools.reduce(
                functools.partial(operate, core.combine, core.body.dtype), parts
            )
    return totals[thread]


def _teams(target: Target, results: int, size: int, along_rows: bool) -> tuple[int, int]:
    """The threads of a team, and the teams of a workgroup."""
    team = 1
    while team < target.workgroup and size >= 2 * team * LEAST_SHARE:
        is_scattered = along_rows and team < target.subgroup
        if results * team >= target.busy_threads and size <= team * MOST_SHARE and not is_scattered:
            break
        team *= 2
    return team, min(max(THREADS // team, 1 if along_rows else 8), target.workgroup // team)


def _with_fewest_axes(step: Step[CoreT], others: Sequence[View] = ()) -> Step[CoreT]:
    rank = step.out.rank
    shape = coalesced([step.out, *step.result.views(), *others], 0, rank)
    return step.with_views(lambda view: view.regroup(0, rank, shape))

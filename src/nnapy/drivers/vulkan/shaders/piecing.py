"""Puts the elementwise steps that fill one tensor, such as the borders of a padded one, in one dispatch."""

import itertools
from typing import NamedTuple

from nnapy.compiler.ir.expr import accumulator
from nnapy.compiler.ir.steps import Item, Loop, Step
from nnapy.compiler.ir.view import View
from nnapy.drivers.vulkan.shaders.legalising import buffers_of, room_for_reads
from nnapy.drivers.vulkan.target import Target

MOST_PIECES = 16


class Pieces(NamedTuple):
    """The core of a step that stands for all of these."""

    steps: tuple[Step, ...]

    def reads(self) -> list[View]:
        return [view for step in self.steps for view in step.reads()]


def pieced(steps: list[Item], target: Target) -> list[Item]:
    runs: list[list[Step] | Item] = []
    for step in steps:
        if isinstance(step, Loop):
            runs.append(step._replace(body=pieced(step.body, target)))
        elif not isinstance(step, Step) or step.core or step.result.op == "fail":
            runs.append(step)
        elif runs and isinstance(last := runs[-1], list) and _fit([*last, step], target):
            last.append(step)
        else:
            runs.append([step])
    return [_as_one(run) if isinstance(run, list) else run for run in runs]


def _fit(steps: list[Step], target: Target) -> bool:
    if len(steps) > MOST_PIECES or steps[0].out.buffer is not steps[-1].out.buffer:
        return False
    return len({buffer for step in steps for buffer in buffers_of(step.result)}) <= room_for_reads(target)


def _as_one(steps: list[Step]) -> Step:
    if len(steps) == 1:
        return steps[0]
    out = max((step.out for step in steps), key=lambda view: view.size)
    operands = tuple(dict.fromkeys(itertools.chain.from_iterable(step.operands for step in steps)))
    return Step(out, accumulator(out.dtype), Pieces(tuple(steps)), operands)
